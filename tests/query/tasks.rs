//! Admission of queries: they queue, leave room for gets and puts, and free everything when they
//! are cancelled.

use withy_client::Client;
use withy_proto::v1::Activity;

use super::answer::lines_of;
use super::calls::Call;
use super::layouts::{hashed, one_copy, spread};
use crate::harness::{Cluster, Hold, create_items};

const CALLS: usize = 6;
const JOIN: &str = "select count(*), sum(b.id) from items a join items b on a.size = b.id";
const ANSWER: &str = "2000|9000";
/// It would try billions of pairs.
const ENDLESS: &str = "select count(*) from many a, many b where a.note || b.note = 'none'";

async fn start(max_tasks: &str) -> (Cluster, Client) {
    let cluster = spread(one_copy(3).flag("--max-tasks", max_tasks).faults()).await;
    let client = cluster.client().await;
    create_items(&client, "items", hashed(&[]), 2_000).await;
    (cluster, client)
}

/// The nodes take turns to coordinate.
async fn start_calls(cluster: &Cluster, statement: &str, count: usize) -> Vec<Call> {
    let mut calls = Vec::new();
    for node in cluster.nodes.iter().cycle().take(count) {
        calls.push(Call::start(node, statement).await);
    }
    calls
}

/// Waits until every query is accepted and some wait, and checks meanwhile that no node runs more
/// than one task.
async fn queued(cluster: &Cluster) {
    let is_queued = |all: &[Activity]| {
        assert!(all.iter().all(|it| it.running_tasks <= 1), "{all:?}");
        all.iter().map(|it| it.queries as usize).sum::<usize>() == CALLS
            && all.iter().any(|it| it.queued_tasks > 0)
    };
    cluster
        .activity_where("tasks wait for their turn", is_queued)
        .await;
}

async fn check_gets_and_puts(client: &Client) {
    for number in 0..30 {
        let key = format!("key{number}");
        let value = format!("value{number}");
        client.put(&key, value.as_str()).await.unwrap();
        assert_eq!(
            client.get(&key).await.unwrap().unwrap().value,
            value.as_bytes()
        );
    }
}

#[tokio::test]
async fn tasks_past_the_cap_queue_while_gets_and_puts_go_on() {
    let (cluster, client) = start("1").await;
    let hold = Hold::at("query-scan", &cluster.nodes);
    let calls = start_calls(&cluster, JOIN, CALLS).await;
    hold.reached().await;
    queued(&cluster).await;
    check_gets_and_puts(&client).await;
    queued(&cluster).await;

    // Each needs a turn on every node, so they would deadlock if each kept one node and waited for
    // another.
    drop(hold);
    for call in calls {
        assert_eq!(call.finish().await.0, [ANSWER]);
    }
    cluster.idle().await;
}

#[tokio::test]
async fn cancelling_frees_tasks_that_run_and_tasks_that_wait() {
    let (cluster, client) = start("1").await;
    let hold = Hold::at("query-scan", &cluster.nodes);
    let calls = start_calls(&cluster, JOIN, CALLS).await;
    hold.reached().await;
    queued(&cluster).await;

    drop(calls);
    cluster.idle().await;
    drop(hold);
    assert_eq!(lines_of(&client, JOIN).await, [ANSWER]);
}

#[tokio::test]
async fn queries_that_only_compute_starve_nothing_and_can_be_cancelled() {
    let (cluster, client) = start("4").await;
    create_items(&client, "many", hashed(&[]), 60_000).await;
    let calls = start_calls(&cluster, ENDLESS, 3).await;
    let is_busy = |all: &[Activity]| {
        all.iter().all(|it| it.queries == 1) && all.iter().any(|it| it.memory_bytes > 0)
    };
    cluster.activity_where("the queries compute", is_busy).await;
    check_gets_and_puts(&client).await;
    cluster.healthy().await;
    assert!(
        !calls.iter().any(Call::is_finished),
        "an endless query ended"
    );

    drop(calls);
    cluster.idle().await;
}
