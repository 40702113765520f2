//! A move frees the disk space at its source, and never brings a deleted row back.

use std::ops::Range;

use withy_client::{Condition, Partitioning, TableClient, Value};

use crate::harness::{
    Cluster, Hold, Setup, check_filled, ensure, eventually, fill, partition_of, used_bytes,
};

const BALLAST_ROWS: i64 = 6_000;

#[tokio::test]
async fn space_returns_at_the_source() {
    let cluster = Setup::nodes(2).flag("--replicas", "1").start().await;
    let ballast = fill(
        &cluster.client().await,
        "ballast",
        Partitioning::Range(Vec::new()),
        BALLAST_ROWS,
    )
    .await;
    pass_through_n1(&cluster, &ballast).await;
    check_filled(&ballast, 0..BALLAST_ROWS).await;
}

#[tokio::test]
async fn a_deleted_key_stays_deleted_through_a_slow_move_and_compaction() {
    // With one copy, every read is of the replica that moved.
    let mut cluster = Setup::nodes(2)
        .flag("--replicas", "1")
        .faults()
        .start()
        .await;
    let client = cluster.client().await;
    let table = fill(&client, "notes", Partitioning::Range(Vec::new()), 100).await;
    let ballast = fill(
        &client,
        "ballast",
        Partitioning::Range(Vec::new()),
        BALLAST_ROWS,
    )
    .await;
    let partition = partition_of(&table, 0).await;

    // So the target's files hold an old copy of every row.
    cluster.move_partition(partition, "n0", "n1").await;
    cluster.move_partition(partition, "n1", "n0").await;
    delete(&table, 0..10).await;

    let copying = Hold::at("copy", &cluster.nodes);
    let installing = Hold::at("install", &cluster.nodes);
    cluster.begin_move(partition, "n0", "n1").await;
    copying.reached().await;
    delete(&table, 10..20).await;
    drop(copying);
    installing.reached().await;
    delete(&table, 20..30).await;
    drop(installing);
    cluster
        .quiescent_where("the move is finished", |view| {
            view.holders(partition) == ["n1"]
        })
        .await;
    delete(&table, 30..40).await;
    check_filled(&table, 40..100).await;

    pass_through_n1(&cluster, &ballast).await;
    check_filled(&table, 40..100).await;
    cluster.nodes[1].kill();
    cluster.restart(&[1]).await;
    check_filled(&table, 40..100).await;
}

async fn delete(table: &TableClient, ids: Range<i64>) {
    for id in ids {
        assert!(
            table
                .delete(vec![Value::Int(id)], Condition::exists())
                .await
                .unwrap()
        );
    }
}

/// Moves the ballast to `n1` and back, and waits until `n1` has compacted its files to give the
/// space back.
async fn pass_through_n1(cluster: &Cluster, ballast: &TableClient) {
    let partition = partition_of(ballast, 0).await;
    let folder = cluster.nodes[1].dir.join("rows");
    let ballast_bytes = BALLAST_ROWS as u64 * 1_000;
    cluster.move_partition(partition, "n0", "n1").await;
    eventually("the rows are in files", async || {
        let bytes = used_bytes(&folder);
        ensure(bytes >= ballast_bytes, bytes)
    })
    .await;
    cluster.move_partition(partition, "n1", "n0").await;
    eventually("the space is free", async || {
        let bytes = used_bytes(&folder);
        ensure(bytes < ballast_bytes / 4, bytes)
    })
    .await;
}
