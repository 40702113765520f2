//! Requests that are routed by a stale lookup table get the right answers, at little cost.

use futures::future::join_all;
use withy_client::{Client, Condition, Partitioning, Scan, Update, Value};

use crate::harness::{
    Relay, Setup, add_one, create_counter, ensure, eventually, fill, partition_of,
    send_until_answered, total_of,
};

const REQUESTS: usize = 200;
/// A refusal that comes in just after a refresh asks for one more.
const MOST_REFRESHES: usize = 5;

#[tokio::test]
async fn many_requests_with_one_stale_route_share_a_refresh() {
    let cluster = Setup::nodes(2).flag("--replicas", "1").start().await;
    let partition = partition_of(&create_counter(&cluster.client().await).await, 1).await;
    // A client sends first attempts straight to leaders, and retries and refreshes to its endpoint.
    let relay = Relay::to(&cluster.nodes[1]).await;
    let client = Client::connect([relay.serve().await]).await.unwrap();
    let counter = client.table("counter").await.unwrap();
    cluster.move_partition(partition, "n0", "n1").await;
    cluster.quiescent().await;

    relay.forget_calls();
    let add = || {
        counter.update(
            vec![Value::Int(1)],
            Update::default().plus("total", 1),
            Condition::default(),
        )
    };
    let rows = join_all((0..REQUESTS).map(|_| add())).await;
    let totals: Vec<Value> = rows
        .into_iter()
        .map(|row| row.unwrap().get("total").unwrap().clone())
        .collect();
    assert!(
        (1..=REQUESTS as i64).all(|total| totals.contains(&Value::Int(total))),
        "{totals:?}"
    );
    let retries = relay.calls("/Update");
    assert!(
        (1..=REQUESTS).contains(&retries),
        "{REQUESTS} requests were tried again {retries} times"
    );

    eventually("a request goes straight to the new place", async || {
        let before = relay.calls("/Get");
        assert_eq!(total_of(&counter).await, Value::Int(REQUESTS as i64));
        ensure(relay.calls("/Get") == before, "a retry")
    })
    .await;
    let refreshes = relay.calls("/GetLayout");
    assert!(
        (1..=MOST_REFRESHES).contains(&refreshes),
        "the layout was fetched {refreshes} times"
    );
}

#[tokio::test]
async fn a_request_repeated_after_a_split_and_a_move_counts_once() {
    let cluster = Setup::nodes(2).flag("--replicas", "1").start().await;
    let counter = create_counter(&cluster.client().await).await;
    let first = send_until_answered(&cluster.nodes[0], &add_one(1)).await;
    // After this, the first answer differs from the stored row.
    send_until_answered(&cluster.nodes[0], &add_one(2)).await;

    cluster
        .move_partition(partition_of(&counter, 1).await, "n0", "n1")
        .await;
    for node in &cluster.nodes {
        assert_eq!(
            send_until_answered(node, &add_one(1)).await,
            first,
            "through {}",
            node.name
        );
    }
    assert_eq!(total_of(&counter).await, Value::Int(2));
}

#[tokio::test]
async fn a_scan_of_a_range_table_goes_straight_to_a_leader() {
    let cluster = Setup::nodes(2).flag("--replicas", "1").start().await;
    let relay = Relay::to(&cluster.nodes[1]).await;
    fill(
        &cluster.client().await,
        "filled",
        Partitioning::Range(vec![Value::Int(5)]),
        10,
    )
    .await;
    let client = Client::connect([relay.serve().await]).await.unwrap();
    let table = client.table("filled").await.unwrap();
    eventually("no scan goes by the endpoint", async || {
        relay.forget_calls();
        assert_eq!(table.count(Scan::default().from(3)).await?, 7);
        ensure(relay.calls("/Scan") == 0, "a detour")
    })
    .await;
}
