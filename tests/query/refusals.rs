//! SQL that is too long or too deep, or that names a node's files, is refused and harms nothing. So
//! is a field of a request that would be ignored.

use std::fs;

use tonic::Code;
use withy_client::Reason;
use withy_client::Strategy::Auto;
use withy_model::limits::{SQL_BYTES, SQL_DEPTH};
use withy_proto::v1::{ExplainRequest, SqlRequest, explain_request};

use super::answer::ask;
use super::case::{Case, Mismatches};
use crate::harness::{Setup, assert_refused};

/// A statement is its first part, the second many times, the third, and the fourth as many times.
const NESTINGS: [[&str; 4]; 12] = [
    ["select ", "(", "1", ")"],
    ["select ", "abs(", "1", ")"],
    ["select ", "1+", "1", ""],
    ["select ", "not ", "true", ""],
    ["select ", "", "1", "::int"],
    ["select ", "case when true then ", "1", " end"],
    ["select key from kv where ", "key > 'a' and ", "true", ""],
    ["", "select * from (", "select 1", ")"],
    ["", "select 1 union all ", "select 1", ""],
    ["select 1 from kv", " cross join kv", "", ""],
    ["", "explain ", "select 1", ""],
    ["select 1", " |> where true", "", ""],
];

fn nest([start, open, core, close]: [&str; 4], levels: usize) -> String {
    format!(
        "{start}{}{core}{}",
        open.repeat(levels),
        close.repeat(levels)
    )
}

#[tokio::test]
async fn sql_past_its_length_or_depth_is_refused() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let padded = |bytes: usize| format!("select 1{}", " ".repeat(bytes - "select 1".len()));

    let mut statements = vec![padded(SQL_BYTES + 1)];
    for parts in NESTINGS {
        let deepest = (SQL_BYTES - 100) / (parts[1].len() + parts[3].len());
        statements.extend([nest(parts, 2 * SQL_DEPTH), nest(parts, deepest)]);
    }
    let mut mismatches = Mismatches::default();
    for statement in statements {
        let outcome = ask(&client, statement.as_str())
            .await
            .map(|answer| answer.lines.len());
        let is_refused =
            matches!(&outcome, Err(error) if error.reason.code() == "INVALID_ARGUMENT");
        mismatches.expect(
            is_refused,
            format!(
                "{statement:.60} of {} bytes gave {outcome:?}",
                statement.len()
            ),
        );
    }

    // A list is long, but not deep.
    let list: Vec<String> = (0..4 * SQL_DEPTH)
        .map(|number| format!("'{number}'"))
        .collect();
    let levels = SQL_DEPTH / 2;
    client.put("7", "seven").await.unwrap();
    for case in [
        Case::new(padded(SQL_BYTES), ["1"]),
        Case::new(nest(NESTINGS[0], levels), ["1"]),
        Case::new(nest(NESTINGS[2], levels), [(levels + 1).to_string()]),
        Case::new(
            format!("select key from kv where key in ({})", list.join(", ")),
            ["7"],
        ),
    ] {
        mismatches.check(&client, &case, &[Auto]).await;
    }
}

#[tokio::test]
async fn each_term_of_a_union_is_one_level() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    client.put("7", "seven").await.unwrap();
    let mut mismatches = Mismatches::default();
    for terms in [129, SQL_DEPTH - 1] {
        let statement = vec!["select key from kv"; terms].join(" union all ");
        mismatches
            .check(&client, &Case::new(statement, vec!["7"; terms]), &[Auto])
            .await;
    }
}

/// Expanded, the longer chains would not fit in any memory.
#[tokio::test]
async fn common_tables_that_double_are_refused_before_they_are_expanded() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    client.put("7", "seven").await.unwrap();
    let chain = |links: usize, last: &str| {
        let link = |from: usize| {
            format!(
                ", a{} as (select * from a{from} union all select * from a{from})",
                from + 1
            )
        };
        let tables: String = (0..links).map(link).collect();
        format!("with a0 as (select key from kv){tables} select count(*) from {last}")
    };
    for statement in [chain(18, "a18"), chain(100, "a100"), chain(100, "kv")] {
        let error = ask(&client, statement).await.unwrap_err();
        assert_eq!(error.reason, Reason::LimitExceeded, "{error}");
        assert!(error.message.contains("operators"), "{error}");
    }
    assert_eq!(ask(&client, chain(5, "a5")).await.unwrap().lines, ["32"]);
}

/// Each level is read twice: for a match, and for a NULL.
#[tokio::test]
async fn subqueries_that_double_as_they_become_joins_are_refused() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let statement = nest(
        [
            "",
            "select nullif(key, '') from kv where key not in (",
            "select key from kv",
            ")",
        ],
        30,
    );
    let error = ask(&client, statement).await.unwrap_err();
    assert_eq!(error.reason, Reason::LimitExceeded, "{error}");
    assert!(error.message.contains("made into joins"), "{error}");
}

#[tokio::test]
async fn the_call_that_runs_nothing_refuses_explain_analyze() {
    let cluster = Setup::nodes(1).start().await;
    let sql = SqlRequest {
        sql: "explain analyze select 1".to_owned(),
        ..Default::default()
    };
    let request = ExplainRequest {
        query: Some(explain_request::Query::Sql(sql)),
    };
    let status = cluster.nodes[0]
        .queries()
        .await
        .explain(request)
        .await
        .unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert!(status.message().contains("EXPLAIN ANALYZE"), "{status:?}");
}

#[tokio::test]
async fn no_statement_reads_or_writes_a_file() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let present = cluster.path("present.csv");
    let absent = cluster.path("absent.csv");
    fs::write(&present, "word\nhello\n").unwrap();
    let read = present.display();
    let written = absent.display();

    let external = format!("create external table words stored as csv location '{read}'");
    assert_refused(
        ask(&client, external).await,
        Reason::PermissionDenied,
        "without --files",
    );
    let mut mismatches = Mismatches::default();
    for statement in [
        format!("select * from '{read}'"),
        format!("select * from \"{read}\""),
        format!("select * from read_csv('{read}')"),
        format!("describe '{read}'"),
        format!("copy (select 1) to '{written}'"),
        format!("copy kv to '{written}' stored as csv"),
        format!("explain analyze copy (select 1) to '{written}'"),
    ] {
        let outcome = ask(&client, statement.as_str()).await;
        let is_refused = matches!(&outcome, Err(error) if matches!(error.reason.name(), "INVALID_ARGUMENT" | "TABLE_NOT_FOUND"));
        mismatches.expect(is_refused, format!("{statement} gave {outcome:?}"));
        mismatches.expect(
            !absent.exists(),
            format!("there is a new file after {statement}"),
        );
    }
}
