//! A move that is cancelled, or that loses a node, at any of its steps is finished and leaves
//! nothing behind.

use withy_client::{Partitioning, Value};

use crate::harness::{Cluster, Hold, Setup, Workload, check_filled, fill, partition_of};

/// In the order of a move. Only the first move of a partition splits its group.
const STEPS: [&str; 8] = [
    "split", "add", "copy", "install", "promote", "demote", "drop", "clear",
];
/// The steps at which the new replica has no vote yet.
const EARLY_STEPS: usize = 5;
const ROWS: i64 = 300;
/// One of the workload's writers that writes to `load_leading`.
const WRITER: i64 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Interruption {
    Cancel,
    KillDonor,
    KillReceiver,
    KillDriver,
}

#[tokio::test]
async fn a_move_is_cancelled_at_each_step() {
    // The job is over before the source deletes its replica.
    interrupt(Interruption::Cancel, &STEPS[..STEPS.len() - 1]).await;
}

#[tokio::test]
async fn the_donor_dies_at_each_step() {
    interrupt(Interruption::KillDonor, &STEPS).await;
}

#[tokio::test]
async fn the_receiver_dies_at_each_step() {
    interrupt(Interruption::KillReceiver, &STEPS).await;
}

#[tokio::test]
async fn the_driver_dies_at_each_step() {
    interrupt(Interruption::KillDriver, &STEPS).await;
}

/// Moves a partition that is being written, once for each step, from its leader to the one node
/// that lacks it.
async fn interrupt(interruption: Interruption, steps: &[&str]) {
    let mut cluster = Setup::nodes(3)
        .flag("--partitions", "12")
        .faults()
        .start()
        .await;
    cluster.add_node(&["--engine", "sled"]).await;
    let client = cluster.client().await;
    let filled = fill(&client, "filled", Partitioning::Hash(Vec::new()), ROWS).await;
    let mut workload = Workload::gentle(&cluster).await;
    let written = client.table("load_leading").await.unwrap();
    let partition = partition_of(&written, WRITER).await;

    for &step in steps {
        println!("-- {interruption:?} at {step}");
        let start = cluster.quiescent().await;
        let before = start.holders(partition);
        let from = cluster.nodes[cluster.leader_of(&written, Value::Int(WRITER)).await]
            .name
            .clone();
        let to = start
            .names()
            .into_iter()
            .find(|name| !before.contains(name))
            .unwrap();
        let after: Vec<&str> = start
            .names()
            .into_iter()
            .filter(|&name| name != from.as_str())
            .collect();

        let hold = Hold::at(step, &cluster.nodes);
        cluster.begin_move(partition, &from, to).await;
        hold.reached().await;
        let victim = match interruption {
            Interruption::Cancel => None,
            Interruption::KillDonor if step == "clear" => Some(cluster.index_of(&from)),
            Interruption::KillDonor => Some(cluster.leader_of(&written, Value::Int(WRITER)).await),
            Interruption::KillReceiver => Some(cluster.index_of(to)),
            Interruption::KillDriver => Some(driver(&cluster).await),
        };
        if let Some(victim) = victim {
            cluster.nodes[victim].kill();
            drop(hold);
            cluster.restart(&[victim]).await;
        } else {
            cluster.run("rebalance cancel").await.exits(0);
            drop(hold);
        }
        workload.advance(2).await;

        if interruption == Interruption::Cancel {
            let cancelled = cluster.quiescent().await;
            if cancelled.holders(partition) == before {
                cluster.move_partition(partition, &from, to).await;
            } else {
                assert!(
                    !STEPS[..EARLY_STEPS].contains(&step),
                    "the move went on: {cancelled:?}"
                );
            }
        }
        cluster
            .quiescent_where("the move is finished", |view| {
                view.holders(partition) == after
            })
            .await;
        cluster.job_is("idle").await;
        check_filled(&filled, 0..ROWS).await;
    }
    workload.finish().await.check(&client).await;
}

async fn driver(cluster: &Cluster) -> usize {
    let view = cluster
        .view_where("a node drives", |view| view.controller().is_some())
        .await;
    cluster.index_of(view.controller().unwrap())
}
