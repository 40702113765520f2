//! Indexes on expressions and on some rows: every way to write keeps them exact, and reads use them.

use std::fs;

use withy_client::{Client, Field, Reason};

use crate::harness::{Setup, assert_refused};
use crate::query::answer::{ask, lines_of};

const TABLE: [&str; 5] = [
    "create table people (id int primary key, email text, attrs jsonb, status text)",
    "create unique index by_email on people (lower(email))",
    "create index by_color on people ((attrs->>'color'))",
    "create unique index one_open on people ((attrs->>'desk')) where status = 'open'",
    "insert into people select value, 'P' || value || '@x', jsonb_build_object('color', 'c' || value % 100, 'desk', value % 500), \
     case when value <= 500 then 'open' else 'closed' end from generate_series(1, 2000)",
];

async fn create(client: &Client) {
    for statement in TABLE {
        ask(client, statement).await.unwrap();
    }
}

#[tokio::test]
async fn queries_and_find_read_only_the_rows_that_the_index_has() {
    let cluster = Setup::nodes(2).start().await;
    let client = cluster.client().await;
    create(&client).await;
    for (condition, count, is_indexed) in [
        ("lower(email) = 'p7@x'", 1, true),
        ("attrs->>'color' in ('c1', 'c2')", 40, true),
        ("attrs->>'desk' = '7' and status = 'open'", 1, true),
        ("attrs->>'desk' = '7'", 4, false),
        (
            "attrs->>'desk' = '7' and status in ('open', 'closed')",
            4,
            false,
        ),
        ("upper(email) = 'P7@X'", 1, false),
    ] {
        let answer = ask(&client, format!("select id from people where {condition}"))
            .await
            .unwrap();
        assert_eq!(answer.lines.len(), count, "{condition}");
        assert_eq!(
            answer.stats.rows_read < 200,
            is_indexed,
            "{condition}: {:?}",
            answer.stats
        );
    }
    assert_eq!(
        cluster.report("find --index by_email --eq p7@x").await["id"],
        7
    );
    assert_eq!(
        cluster.report("find --index one_open --eq 7").await["id"],
        7
    );
}

#[tokio::test]
async fn every_way_to_write_keeps_them_exact() {
    let cluster = Setup::nodes(2).start().await;
    let client = cluster.client().await;
    create(&client).await;
    let taken = ask(&client, "insert into people (id, email) values (0, 'p1@X')")
        .await
        .unwrap_err();
    assert_eq!(taken.reason, Reason::UniqueViolation);
    assert_eq!(
        [Field::Table, Field::Index].map(|it| taken.field(it)),
        [Some("people"), Some("by_email")]
    );
    assert_refused(
        ask(&client, "update people set status = 'open' where id = 501").await,
        Reason::UniqueViolation,
        "one_open",
    );
    for statement in [
        "update people set status = case status when 'open' then 'closed' else 'open' end where id in (1, 501)",
        "update people set attrs = jsonb_set(attrs, '{color}', '\"red\"') where id = 2",
        "insert into people (id, email) values (0, 'p3@X') on conflict (lower(email)) do update set attrs = '{\"color\":\"red\"}'",
        "delete from people where attrs->>'color' = 'c4'",
        "alter table people rename column email to mail",
        "alter table people add column extra int",
    ] {
        ask(&client, statement)
            .await
            .unwrap_or_else(|error| panic!("{statement}: {error}"));
    }
    fs::write(
        cluster.path("more.jsonl"),
        r#"{"id":5,"attrs":{"color":"red"}}"#,
    )
    .unwrap();
    for line in [
        r#"put --table people --row '{"id":6,"mail":"SIX@x","attrs":{"color":"red"}}'"#,
        "import more.jsonl --table people --on-duplicate update",
        "backup saved",
        "sql 'drop table people'",
        "restore saved",
    ] {
        cluster.run(line).await.exits(0);
    }
    assert_eq!(
        lines_of(
            &client,
            "select id from people where attrs->>'color' = 'red'"
        )
        .await,
        ["2", "3", "5", "6"]
    );
    assert_eq!(
        cluster.report("find --index one_open --eq 1").await["id"],
        501
    );
    assert_eq!(
        cluster.report("find --index by_email --eq six@x").await["id"],
        6
    );
    cluster.verified().await;
    for (definition, cause) in [
        ("(random())", "random"),
        ("(id) where mail > now()::text", "now"),
        ("((attrs->'a'))", "json"),
    ] {
        let refusal = ask(&client, format!("create index on people {definition}")).await;
        assert_refused(refusal, Reason::InvalidArgument, cause);
    }
}

#[tokio::test]
async fn verify_computes_each_entry_from_its_row() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    for statement in [
        "create table t (id int primary key, a int, code text, flag bool)",
        "insert into t values (1, 5, '7', true), (2, null, null, false)",
        "create index on t (coalesce(a, 0))",
        "create unique index on t ((code::int))",
        "create index on t (id) where flag",
    ] {
        ask(&client, statement).await.unwrap();
    }
    assert_eq!(cluster.verified().await["entries"], 2 + 1 + 1);
}

#[tokio::test]
async fn a_transaction_finds_its_own_rows_by_an_expression_and_keeps_them_unique() {
    let cluster = Setup::nodes(2).start().await;
    create(&cluster.client().await).await;
    let script = "begin; update people set email = 'NEW@x' where id = 1; insert into people (id, email) values (0, 'P1@X'); \
                  select id from people where lower(email) in ('p1@x', 'new@x') order by id; commit";
    let rows = cluster.rows(&format!("sql \"{script}\"")).await;
    assert_eq!(
        Vec::from_iter(rows.iter().filter_map(|it| it["id"].as_i64())),
        [0, 1]
    );
    let twins = "begin; insert into people (id, email) values (-1, 'a@b'); insert into people (id, email) values (-2, 'A@B'); commit";
    cluster
        .run(&format!("sql \"{twins}\""))
        .await
        .exits(1)
        .says("by_email");
    cluster.verified().await;
}
