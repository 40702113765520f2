//! Finding and stopping what is slow: the list of running statements, cancels, timeouts and the log.

use std::time::Duration;

use serde_json::Value as Json;
use withy_client::{Client, QueryInfo, Reason, Role, Sql};

use super::answer::{Answer, ask, lines_of};
use super::layouts::{hashed, one_copy, spread};
use crate::harness::{Output, Setup, assert_refused, create_items, ensure, eventually};

/// It compares 64,000,000,000 triples.
pub const RUNAWAY: &str =
    "select count(*) from items a, items b, items c where a.id + b.id + c.id < a.size - 10";
pub const RUNAWAY_ROWS: i64 = 4_000;

async fn listed(client: &Client, state: &str) -> QueryInfo {
    eventually(&format!("a statement is {state}"), async || {
        let running = client.queries().await?.running;
        Ok(running
            .iter()
            .find(|it| it.state == state)
            .ok_or(format!("{running:?}"))?
            .clone())
    })
    .await
}

#[tokio::test]
async fn a_runaway_join_is_found_read_and_cancelled_from_another_node() {
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    create_items(&client, "items", hashed(&[]), RUNAWAY_ROWS).await;
    let runaway = cluster
        .command(&format!("--output json sql '{RUNAWAY}'"))
        .spawn()
        .unwrap();
    let node = listed(&client, "running").await.node;
    let other = &cluster
        .nodes
        .iter()
        .find(|it| it.name != node)
        .unwrap()
        .address;

    let found: Json = eventually("the join holds memory", async || {
        let found = cluster
            .report(&format!("--endpoints {other} query list"))
            .await;
        ensure(
            found["memory_bytes"].as_u64() > Some(0) && found["age_ms"].as_u64() > Some(1_000),
            &found,
        )?;
        Ok(found)
    })
    .await;
    assert!(
        found["text"] == RUNAWAY && found["node"] == node.as_str(),
        "{found}"
    );
    assert!(
        found["client"].as_str().unwrap().starts_with("127."),
        "{found}"
    );
    let id = found["id"].as_str().unwrap();
    assert!(
        cluster
            .run("--output table query list")
            .await
            .text()
            .contains(id)
    );
    cluster
        .run(&format!("--endpoints {other} query cancel {id}"))
        .await
        .exits(0);

    assert_eq!(
        Output::of(runaway, b"").await.fails().error()["reason"],
        "QUERY_CANCELLED"
    );
    cluster.idle().await;
    assert_eq!(cluster.rows("query list").await, [] as [Json; 0]);
    let slowest = cluster.rows("query list --slowest").await;
    assert!(
        slowest
            .iter()
            .any(|it| it["id"] == id && it["state"] == "cancelled"),
        "{slowest:?}"
    );
    cluster
        .refuses(&format!("query cancel {id}"), "QUERY_NOT_FOUND", id)
        .await;
}

#[tokio::test]
async fn cancelling_an_idle_transaction_frees_its_rows_and_writes_nothing() {
    let cluster = Setup::nodes(2).start().await;
    let client = cluster.client().await;
    create_items(&client, "items", hashed(&[]), 10).await;
    let mut holder = client.session();
    for statement in [
        "begin",
        "update items set size = 50 where id = 1",
        "select * from items where id = 1 for update",
    ] {
        Answer::read(holder.sql(Sql::new(statement)).await.unwrap())
            .await
            .unwrap();
    }
    let waiting = lines_of(&client, "select size from items where id = 1 for update");
    let cancelling = async {
        assert_eq!(
            listed(&client, "waiting").await.waits_for.as_deref(),
            Some("a row")
        );
        client
            .cancel_query(&listed(&client, "idle in transaction").await.id)
            .await
            .unwrap();
    };
    assert_eq!(tokio::join!(waiting, cancelling).0, ["1"]);
    assert_refused(
        holder.sql(Sql::new("commit")).await,
        Reason::TransactionFailed,
        "cancelled",
    );
    assert_eq!(
        lines_of(&client, "select size from items where id = 1").await,
        ["1"]
    );
}

#[tokio::test]
async fn a_statement_ends_at_its_timeout_and_has_written_nothing() {
    let cluster = Setup::nodes(2).start().await;
    let client = cluster.client().await;
    create_items(&client, "items", hashed(&[]), RUNAWAY_ROWS).await;
    let write = format!("update items set size = ({RUNAWAY}) + 77 where id = 1");
    for statement in [RUNAWAY, &write] {
        let timed = Sql::new(statement).timeout(Duration::from_millis(300));
        assert_refused(
            ask(&client, timed).await,
            Reason::QueryCancelled,
            "timeout of 300ms",
        );
    }
    for line in [
        format!("sql --statement-timeout 300ms '{RUNAWAY}'"),
        format!("sql \"set statement_timeout = '0.3s'; {RUNAWAY}\""),
        format!("sql \"begin; set local statement_timeout to 300; {write}; commit\""),
    ] {
        cluster.run(&line).await.fails().says("timeout of 300ms");
    }
    cluster.idle().await;
    assert_eq!(
        lines_of(&client, "select size from items where id = 1").await,
        ["1"]
    );
    cluster
        .run("sql \"set statement_timeout = 'soon'\"")
        .await
        .exits(2)
        .says("not a valid time");
}

#[tokio::test]
async fn the_log_has_a_slow_statement_without_its_parameters() {
    let cluster = Setup::nodes(1).flag("--slow-query", "100ms").start().await;
    let client = cluster.client().await;
    create_items(&client, "items", hashed(&[]), RUNAWAY_ROWS).await;
    let slow = Sql::new(format!("{RUNAWAY} and a.note <> $1"))
        .bind("a secret")
        .timeout(Duration::from_millis(300));
    assert_refused(ask(&client, slow).await, Reason::QueryCancelled, "timeout");
    let log = eventually("it is logged", async || {
        let log = cluster.nodes[0].log();
        ensure(log.contains("a.note <> $1"), &log).map(|()| log)
    })
    .await;
    assert!(!log.contains("a secret"), "{log}");
}

#[tokio::test]
async fn only_an_admin_sees_or_ends_the_statements_of_another_token() {
    let cluster = Setup::nodes(2).secure().start().await;
    let admin = cluster.client().await;
    create_items(&admin, "items", hashed(&[]), RUNAWAY_ROWS).await;
    let holder_of = async |role| {
        let options = cluster.options(&cluster.token(role).await);
        Client::connect_with(cluster.endpoints(), options)
            .await
            .unwrap()
    };
    let (owner, other) = (holder_of(Role::Read).await, holder_of(Role::Write).await);
    for canceller in [&owner, &admin] {
        let cancelling = async {
            let query = listed(canceller, "running").await;
            assert!(query.token.is_some());
            assert_eq!(other.queries().await.unwrap().running, []);
            assert_refused(
                other.cancel_query(&query.id).await,
                Reason::QueryNotFound,
                &query.id,
            );
            eventually("it is slow", async || {
                ensure(listed(canceller, "running").await.age.as_secs() >= 1, ())
            })
            .await;
            canceller.cancel_query(&query.id).await.unwrap();
        };
        assert_refused(
            tokio::join!(ask(&owner, RUNAWAY), cancelling).0,
            Reason::QueryCancelled,
            "cancelled",
        );
    }
    assert_ne!(owner.queries().await.unwrap().slowest, []);
    assert_eq!(other.queries().await.unwrap().slowest, []);
    let name = owner.queries().await.unwrap().slowest[0]
        .token
        .clone()
        .unwrap();
    admin.revoke_token(&name).await.unwrap();
    let options = cluster.options(&admin.create_token(&name, Role::Read).await.unwrap());
    let namesake = Client::connect_with(cluster.endpoints(), options)
        .await
        .unwrap();
    assert_eq!(namesake.queries().await.unwrap().slowest, []);
}

#[tokio::test]
async fn explain_analyze_gives_each_operator_its_rows_and_time() {
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    create_items(&client, "items", hashed(&[]), 1_000).await;
    let statement = "explain analyze select a.size, count(*) from items a join items b on a.size = b.id group by 1";
    let plan = ask(&client, statement).await.unwrap().lines.join("\n");
    let has_rows = |operator: &str, rows: &str| {
        plan.lines()
            .any(|it| it.contains(operator) && it.contains(rows))
    };
    assert!(
        has_rows("Join", "rows=1000 time=") && has_rows("Aggregate", "rows=10 time="),
        "{plan}"
    );
}
