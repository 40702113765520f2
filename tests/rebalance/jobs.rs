//! The rebalance job: pausing, resuming and cancelling it, its rate limit, and automatic
//! rebalancing.

use std::time::Instant;

use withy_client::Partitioning;

use crate::harness::{Hold, Setup, check_filled, fill};

#[tokio::test]
async fn a_job_is_paused_resumed_and_cancelled() {
    let cluster = Setup::nodes(4).faults().start().await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Hash(Vec::new()),
        1_000,
    )
    .await;

    let copying = Hold::at("copy", &cluster.nodes);
    cluster.run("rebalance apply").await.exits(0);
    copying.reached().await;
    let job = cluster.report("rebalance status").await;
    assert!(job["state"] == "running" && job["moves_done"] == 0, "{job}");
    assert!(
        job["moves_total"].as_u64().unwrap() > 0 && job["bytes_left"].as_u64().unwrap() > 0,
        "{job}"
    );
    cluster.refuses("rebalance apply", "REFUSED", "job").await;
    cluster.run("rebalance cancel").await.exits(0);
    drop(copying);
    assert_eq!(cluster.quiescent().await.node("n3").partitions, 0);
    assert_eq!(cluster.report("rebalance status").await["state"], "idle");

    let copying = Hold::at("copy", &cluster.nodes);
    cluster.run("rebalance apply").await.exits(0);
    copying.reached().await;
    cluster.run("rebalance pause").await.exits(0);
    drop(copying);
    assert_eq!(cluster.quiescent().await.node("n3").partitions, 0);
    check_filled(&table, 0..1_000).await;
    let job = cluster.report("rebalance status").await;
    assert!(job["state"] == "paused" && job["moves_done"] == 0, "{job}");

    cluster.run("rebalance resume").await.exits(0);
    let job = cluster.job_is("idle").await;
    assert_eq!((job.moves_done, job.bytes_left), (job.moves_total, 0));
    cluster
        .quiescent()
        .await
        .assert_shares(&[1.0; 4], |node| node.bytes);
    check_filled(&table, 0..1_000).await;
}

#[tokio::test]
async fn a_job_keeps_to_its_rate_and_outlives_its_command() {
    const RATE_BYTES: u64 = 512 << 10;
    let cluster = Setup::nodes(4).start().await;
    fill(
        &cluster.client().await,
        "filled",
        Partitioning::Hash(Vec::new()),
        3_000,
    )
    .await;

    let began = Instant::now();
    let mut command = cluster
        .command("rebalance apply --wait --rate 512KiB")
        .spawn()
        .unwrap();
    assert_eq!(cluster.job_is("running").await.rate_bytes, RATE_BYTES);
    command.kill().await.unwrap();
    cluster.job_is("idle").await;
    let seconds = began.elapsed().as_secs_f64();

    let view = cluster.quiescent().await;
    view.assert_shares(&[1.0; 4], |node| node.bytes);
    // Each donor may send its last chunk without waiting for the time that it takes up.
    let moved = view.node("n3").bytes as f64;
    let allowed = 2.0 * RATE_BYTES as f64 * seconds;
    assert!(moved <= allowed, "{moved} bytes moved in {seconds} seconds");
}

#[tokio::test]
async fn with_auto_on_a_new_node_gets_its_share_unasked() {
    let mut cluster = Setup::nodes(4).start().await;
    assert_eq!(cluster.report("rebalance status").await["auto"], false);
    assert_eq!(cluster.quiescent().await.node("n3").partitions, 0);

    cluster.run("rebalance auto on").await.exits(0);
    let view = cluster
        .quiescent_where("four nodes are balanced", |view| view.status.balanced)
        .await;
    view.assert_shares(&[1.0; 4], |node| u64::from(node.partitions));
    cluster.add_node(&[]).await;
    let view = cluster
        .quiescent_where("five nodes are balanced", |view| view.status.balanced)
        .await;
    view.assert_shares(&[1.0; 5], |node| u64::from(node.partitions));

    cluster.run("rebalance auto off").await.exits(0);
    assert_eq!(cluster.report("rebalance status").await["auto"], false);
}
