//! A query whose client stops reading gives up its turns, and goes on when the client reads again.

use withy_client::{Client, QueryResult, Reason, Sql};
use withy_proto::v1::Activity;

use super::answer::{Answer, lines_of};
use super::layouts::{hashed, one_copy, spread};
use crate::harness::{Cluster, Setup, create_items};

const ROWS: usize = 2_000;
/// 40 MB, which is more than all buffers on the way hold.
const LARGE: &str = "select id, repeat('x', 20000) from items";
/// How many paused tasks a node keeps.
const MOST_PAUSED: usize = 16;

/// Starts a query, and reads one row of it.
async fn stall(client: &Client, statement: &str) -> QueryResult {
    let mut result = client.sql(Sql::new(statement)).await.unwrap();
    result.next().await.unwrap().unwrap();
    result
}

async fn paused(cluster: &Cluster, queries: usize) {
    let is_paused = |all: &[Activity]| {
        all.iter().map(|it| it.queries as usize).sum::<usize>() == queries
            && all.iter().all(|it| it.running_tasks + it.queued_tasks == 0)
    };
    cluster.activity_where("the queries pause", is_paused).await;
}

#[tokio::test]
async fn stalled_queries_hold_no_turn_on_any_node_and_go_on_later() {
    let setup = one_copy(3).flag("--max-tasks", "1");
    let cluster = spread(setup.flag("--memory", "256MiB")).await;
    let client = cluster.client().await;
    create_items(&client, "items", hashed(&[]), ROWS as i64).await;
    let mut stalled = Vec::new();
    for _ in 0..3 {
        stalled.push(stall(&client, LARGE).await);
    }
    paused(&cluster, 3).await;
    let count = lines_of(&client, "select count(*) from items").await;
    assert_eq!(count, [ROWS.to_string()]);

    drop(stalled.pop());
    paused(&cluster, 2).await;
    // Both need a turn on every node again.
    let [one, other] = [0, 1].map(|_| Answer::read(stalled.pop().unwrap()));
    let (one, other) = tokio::join!(one, other);
    for answer in [one, other] {
        assert_eq!(answer.unwrap().lines.len(), ROWS - 1);
    }
    cluster.idle().await;
}

#[tokio::test]
async fn the_oldest_of_too_many_stalled_queries_is_ended() {
    let setup = Setup::nodes(1).flag("--max-tasks", "1");
    let cluster = setup.flag("--memory", "256MiB").start().await;
    let client = cluster.client().await;
    let endless = "select repeat('x', 20000), value from generate_series(1, 1000000000)";
    let oldest = stall(&client, endless).await;
    let mut others = Vec::new();
    for _ in 0..MOST_PAUSED {
        others.push(stall(&client, endless).await);
    }
    assert_eq!(lines_of(&client, "select 1").await, ["1"]);
    paused(&cluster, MOST_PAUSED).await;

    let error = Answer::read(oldest).await.unwrap_err();
    assert_eq!(error.reason, Reason::QueryInterrupted, "{error}");
    assert!(error.message.contains("read nothing"), "{error}");
    drop(others);
    cluster.idle().await;
}
