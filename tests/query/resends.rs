//! A statement whose answer was lost is retried under its request id, after the rows that it reads
//! have changed. It takes effect once, and gets its first answer.

use futures::TryStreamExt;
use withy_client::{Error, Reason, Result, Value};
use withy_proto::{error_of, v1};

use super::answer::lines_of;
use super::layouts::{one_copy, spread};
use crate::harness::{Node, assert_refused, request_id};

const ID: &str = "abcd0000-0000-4000-8000-000000000001";

/// Sends a statement once, with no client to repeat it. Returns its count.
async fn send(node: &Node, request_id: &str, statement: &str) -> Result<Value> {
    let request = v1::SqlRequest {
        sql: statement.to_owned(),
        request_id: request_id.to_owned(),
        ..Default::default()
    };
    let stream = node
        .queries()
        .await
        .sql(request)
        .await
        .unwrap()
        .into_inner();
    let messages: Vec<v1::QueryResponse> = stream
        .try_collect()
        .await
        .map_err(|status| error_of(&status).unwrap_or(Error::internal("no reason")))?;
    Value::try_from(messages[0].rows[0].columns["count"].clone())
}

#[tokio::test]
async fn an_insert_that_was_applied_is_not_applied_again_nor_said_to_have_failed() {
    let cluster = spread(one_copy(2)).await;
    let client = cluster.client().await;
    // What each statement meets the second time, and what happens in between. Each writes two rows
    // the first time.
    let cases = [
        (
            "the same rows",
            "insert into t select id from source",
            "select 1",
        ),
        (
            "no rows",
            "insert into t select id from source where id not in (select id from t)",
            "select 1",
        ),
        (
            "more rows",
            "insert into t select id from source",
            "insert into source values (3)",
        ),
        (
            "other keys",
            "insert into t select id + (select count(*) from t) from source",
            "select 1",
        ),
        (
            "a failure",
            "insert into t select id * 2 / (2 - (select count(*) from t)) from source",
            "select 1",
        ),
        (
            "twin keys",
            "insert into t select id * (2 - (select count(*) from t)) from source",
            "select 1",
        ),
        (
            "no source",
            "insert into t select id from source",
            "drop table source",
        ),
    ];
    for (number, (case, statement, meanwhile)) in cases.into_iter().enumerate() {
        for step in [
            "drop table if exists t",
            "drop table if exists source",
            "create table t (id int primary key)",
            "create table source (id int primary key)",
            "insert into source values (1), (2)",
        ] {
            lines_of(&client, step).await;
        }
        let id = format!("abcd0000-0000-4000-8000-00000000010{number}");
        assert_eq!(
            send(&cluster.nodes[0], &id, statement).await,
            Ok(Value::Int(2)),
            "{case}"
        );
        let written = lines_of(&client, "select id from t").await;
        lines_of(&client, meanwhile).await;

        for node in &cluster.nodes {
            let again = send(node, &id, statement).await;
            assert_eq!(again, Ok(Value::Int(2)), "{case} on {}", node.name);
        }
        assert_eq!(
            lines_of(&client, "select id from t").await,
            written,
            "{case}"
        );
    }
}

#[tokio::test]
async fn a_write_of_any_kind_takes_effect_once_and_gets_its_first_count() {
    let cluster = spread(one_copy(2)).await;
    let client = cluster.client().await;
    lines_of(&client, "create table t (id serial primary key, n int)").await;
    lines_of(&client, "insert into t values (-1, 0), (-2, 0), (-3, 0)").await;
    let cases = [
        ("update t set n = n + 1 where id = -1", 1),
        ("update t set n = n + 1 where id = -1 and n < 2", 1),
        ("update t set n = n + 5 where n < 2", 2),
        (
            "update t set n = n + 1 where id = -2 returning n as count",
            6,
        ),
        ("update t set id = id - 10", 3),
        (
            "insert into t values (-11, 0), (-4, 0) on conflict do nothing",
            1,
        ),
        (
            "insert into t values (-4, 0) on conflict (id) do update set n = t.n + 1",
            1,
        ),
        ("delete from t where id = -4", 1),
        ("delete from t where n = (select max(n) from t)", 1),
        // A second run would draw other ids.
        ("insert into t (n) values (0)", 1),
        ("insert into t (n) select n from t", 3),
    ];
    for (number, (statement, count)) in (0..).zip(cases) {
        let id = request_id(number);
        let first = send(&cluster.nodes[0], &id, statement).await;
        assert_eq!(first, Ok(Value::Int(count)), "{statement}");
        let written = lines_of(&client, "select * from t").await;
        for node in &cluster.nodes {
            let again = send(node, &id, statement).await;
            assert_eq!(again, first, "{statement} on {}", node.name);
        }
        let after = lines_of(&client, "select * from t").await;
        assert_eq!(after, written, "{statement}");
    }
}

#[tokio::test]
async fn an_insert_that_was_said_to_have_failed_is_not_applied_by_a_late_attempt() {
    let cluster = spread(one_copy(2)).await;
    let client = cluster.client().await;
    let statement = "insert into t select id from source";
    lines_of(&client, "create table t (id int primary key)").await;
    assert_refused(
        send(&cluster.nodes[0], ID, statement).await,
        Reason::TableNotFound,
        "source",
    );

    lines_of(&client, "create table source (id int primary key)").await;
    lines_of(&client, "insert into source values (1), (2)").await;
    assert!(send(&cluster.nodes[1], ID, statement).await.is_err());
    assert_eq!(lines_of(&client, "select count(*) from t").await, ["0"]);
}

#[tokio::test]
async fn a_request_id_that_is_no_uuid_is_refused_whatever_the_statement() {
    let cluster = spread(one_copy(2)).await;
    for statement in [
        "insert into kv select * from kv",
        "select count(*) as count from kv",
    ] {
        assert_refused(
            send(&cluster.nodes[0], "first", statement).await,
            Reason::InvalidArgument,
            "request_id",
        );
    }
}
