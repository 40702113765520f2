//! A snapshot is one instant whatever the clocks say, and opens with no log entry in no more groups
//! than it reads.

use withy_client::{Client, Condition, Partitioning, Scan, Snapshot, TableClient, Txn, Value};

use crate::harness::{
    Cluster, ClusterView, Fault, Hold, Setup, create_items, ensure, eventually, item, key,
    partition_of, put_all, scan_values, stored_size,
};

const HOUR_MICROS: u64 = 3_600_000_000;

/// A table of two rows, 0 and 1, whose ranges lie in two groups.
async fn two_rows(setup: Setup) -> (Cluster, Client, TableClient) {
    let cluster = setup.faults().start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", Partitioning::Range(vec![1.into()]), 2).await;
    (cluster, client, table)
}

async fn sizes(table: &TableClient, snapshot: &Snapshot) -> Vec<Value> {
    let rows = scan_values(table, Scan::default().at(snapshot)).await;
    rows.into_iter().map(|mut row| row.remove(1)).collect()
}

/// Writes row 0 and then row 1 once a snapshot has opened in the first one's group, whose clock is
/// an hour ahead, and before it has in the other's.
async fn sizes_around_two_writes(setup: Setup) -> Vec<Value> {
    let (cluster, client, table) = two_rows(setup).await;
    let ahead = cluster.leader_of(&table, Value::Int(0)).await;
    assert_ne!(ahead, cluster.leader_of(&table, Value::Int(1)).await);
    let version = async || table.get(key(0)).await.unwrap().unwrap().version();
    let before = version().await;
    cluster.nodes[ahead].set_fault("clock", &HOUR_MICROS.to_string());
    eventually("the clock is ahead", async || {
        table.put(item(0, 0), Condition::default()).await?;
        ensure(version().await >= before + HOUR_MICROS, "it is not")
    })
    .await;

    let second = cluster.view().await.group_of(partition_of(&table, 1).await);
    let hold = Hold::of_group("snapshot", second, &cluster.nodes);
    let writing = async {
        let has_opened = |view: &ClusterView| view.status.nodes.iter().any(|it| it.snapshots > 0);
        cluster
            .view_where("the first group has it", has_opened)
            .await;
        for id in [0, 1] {
            table.put(item(id, 7), Condition::default()).await.unwrap();
        }
        drop(hold);
    };
    let snapshot = tokio::join!(client.snapshot(&["items"]), writing)
        .0
        .unwrap();
    sizes(&table, &snapshot).await
}

#[tokio::test]
async fn a_snapshot_never_has_the_later_of_two_writes_alone() {
    let sizes = sizes_around_two_writes(Setup::nodes(3)).await;
    assert_eq!(sizes, [7, 7].map(Value::Int));
    let wrong = sizes_around_two_writes(Setup::nodes(3).planted("no-hold")).await;
    assert_eq!(wrong, [0, 7].map(Value::Int));
}

#[tokio::test]
async fn a_snapshot_has_a_commit_whose_home_is_in_a_group_that_it_does_not_read() {
    let (cluster, client, table) = two_rows(Setup::nodes(1)).await;
    let homes = create_items(&client, "homes", Partitioning::Replicated, 1).await;
    let hold = Hold::at("committed", &cluster.nodes);
    let txn = Txn::default()
        .put("homes", item(0, 7))
        .put("items", item(1, 7));
    let reading = async {
        hold.reached().await;
        assert_eq!(stored_size(&homes, 0).await, Some(7));
        let snapshot = client.snapshot(&["items"]).await.unwrap();
        drop(hold);
        sizes(&table, &snapshot).await
    };
    let (outcome, sizes) = tokio::join!(client.txn(txn), reading);
    assert!(outcome.unwrap().committed);
    assert_eq!(sizes, [0, 7].map(Value::Int));
}

#[tokio::test]
async fn a_snapshot_lacks_a_later_commit_whose_home_is_in_a_group_that_it_does_not_read() {
    let (cluster, client, table) = two_rows(Setup::nodes(1)).await;
    create_items(&client, "homes", Partitioning::Replicated, 1).await;
    // The intent's group gets a clock that is ahead of the home's.
    let version = async || table.get(key(1)).await.unwrap().unwrap().version();
    let before = version().await;
    cluster.nodes[0].set_fault("clock", &HOUR_MICROS.to_string());
    eventually("the clock is ahead", async || {
        table.put(item(1, 1), Condition::default()).await?;
        ensure(version().await >= before + HOUR_MICROS, "it is not")
    })
    .await;
    cluster.nodes[0].set_fault("clock", "0");

    let hold = Hold::at("prepared", &cluster.nodes);
    let txn = Txn::default()
        .put("homes", item(0, 7))
        .put("items", item(1, 7));
    let opening = async {
        hold.reached().await;
        let snapshot = client.snapshot(&["items"]).await.unwrap();
        drop(hold);
        snapshot
    };
    let (outcome, snapshot) = tokio::join!(client.txn(txn), opening);
    assert!(outcome.unwrap().committed);
    assert_eq!(sizes(&table, &snapshot).await, [0, 1].map(Value::Int));
}

#[tokio::test]
async fn a_snapshot_opens_and_closes_while_no_log_can_be_synced() {
    let (cluster, client, table) = two_rows(Setup::nodes(3)).await;
    // The first has its groups log what the later ones may be promised.
    client
        .snapshot(&["items"])
        .await
        .unwrap()
        .close()
        .await
        .unwrap();
    cluster.quiescent().await;
    cluster
        .nodes
        .iter()
        .for_each(|node| node.begin(Fault::StallLog));
    for _ in 0..20 {
        let snapshot = client.snapshot(&["items"]).await.unwrap();
        assert_eq!(sizes(&table, &snapshot).await, [0, 1].map(Value::Int));
        snapshot.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_snapshot_that_was_never_logged_outlasts_its_leaders() {
    let (mut cluster, client, table) = two_rows(Setup::nodes(3)).await;
    client
        .snapshot(&["items"])
        .await
        .unwrap()
        .close()
        .await
        .unwrap();
    let snapshot = client.snapshot(&["items"]).await.unwrap();
    cluster.kill_all();
    cluster.restart(&[0, 1, 2]).await;
    cluster.healthy().await;
    put_all(&table, [item(0, 7), item(1, 7), item(2, 7)]).await;
    assert_eq!(sizes(&table, &snapshot).await, [0, 1].map(Value::Int));
    snapshot.close().await.unwrap();
}

#[tokio::test]
async fn a_snapshot_needs_no_group_that_it_does_not_read() {
    let setup = Setup::nodes(2).flag("--replicas", "1");
    let (mut cluster, client, table) = two_rows(setup).await;
    let other = create_items(&client, "other", Partitioning::Range(Vec::new()), 1).await;
    let lost = partition_of(&other, 0).await;
    cluster.move_partition(lost, "n0", "n1").await;
    cluster.quiescent().await;
    cluster.nodes[1].kill();
    let snapshot = client.snapshot(&["items"]).await.unwrap();
    assert_eq!(sizes(&table, &snapshot).await, [0, 1].map(Value::Int));
}
