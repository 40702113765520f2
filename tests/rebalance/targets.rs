//! When the target of a move is drained or runs short of disk, the job goes elsewhere or says why
//! it cannot.

use withy_client::Partitioning;

use crate::harness::{Cluster, Fault, Hold, Setup, check_filled, ensure, eventually, fill};

const ROWS: i64 = 1_000;

#[derive(Clone, Copy)]
enum Trouble {
    Drained,
    DiskFull,
}

impl Trouble {
    async fn befall_n3(self, cluster: &Cluster) {
        match self {
            Self::Drained => {
                cluster.run("node drain n3").await.exits(0);
            }
            Self::DiskFull => {
                cluster.nodes[3].begin(Fault::DiskFull);
                cluster
                    .view_where("the node notices", |it| {
                        it.status.problems.iter().any(|line| line.contains("disk"))
                    })
                    .await;
            }
        }
    }
}

#[tokio::test]
async fn a_rebalance_goes_elsewhere_when_its_target_is_drained() {
    rebalance_meets(Trouble::Drained, "copy").await;
}

#[tokio::test]
async fn a_rebalance_goes_elsewhere_when_its_target_is_short_of_disk() {
    let cluster = rebalance_meets(Trouble::DiskFull, "add").await;
    let plan = cluster.report("rebalance plan").await;
    assert!(plan["notes"].to_string().contains("n3"), "{plan}");
}

/// `n3` and `n4` are new, and the trouble comes while the moves wait at `step`.
async fn rebalance_meets(trouble: Trouble, step: &str) -> Cluster {
    let cluster = Setup::nodes(5).faults().start().await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Hash(Vec::new()),
        ROWS,
    )
    .await;
    assert!(
        cluster
            .planned_moves()
            .await
            .iter()
            .any(|planned| planned["to"] == "n3")
    );

    let hold = Hold::at(step, &cluster.nodes);
    cluster.run("rebalance apply").await.exits(0);
    hold.reached().await;
    trouble.befall_n3(&cluster).await;
    drop(hold);

    let view = cluster
        .quiescent_where("n3 holds nothing", |view| view.node("n3").partitions == 0)
        .await;
    view.assert_shares(&[1.0, 1.0, 1.0, 0.0, 1.0], |node| node.bytes);
    cluster.job_is("idle").await;
    check_filled(&table, 0..ROWS).await;
    cluster
}

#[tokio::test]
async fn a_move_by_hand_fails_and_says_why() {
    let cluster = Setup::nodes(4).faults().start().await;
    for (trouble, cause) in [(Trouble::Drained, "drain"), (Trouble::DiskFull, "disk")] {
        let hold = Hold::at("add", &cluster.nodes);
        cluster.begin_move(0, "n0", "n3").await;
        hold.reached().await;
        trouble.befall_n3(&cluster).await;
        drop(hold);

        let job = cluster.job_is("failed").await;
        assert!(
            job.problem.contains("n3") && job.problem.contains(cause),
            "{job:?}"
        );
        assert_eq!(cluster.quiescent().await.holders(0), ["n0", "n1", "n2"]);
        cluster
            .run("partition move 0 --from n0 --to n3")
            .await
            .fails()
            .says("n3")
            .says(cause);
        cluster.run("node set n3 --active").await.exits(0);
    }

    cluster.nodes[3].end(Fault::DiskFull);
    eventually("the move is accepted", async || {
        let output = cluster.run("partition move 0 --from n0 --to n3").await;
        ensure(output.code == Some(0), &output)
    })
    .await;
    assert_eq!(cluster.quiescent().await.holders(0), ["n1", "n2", "n3"]);
}

#[tokio::test]
async fn a_target_that_dies_and_is_removed_leaves_the_only_copy_where_it_was() {
    let mut cluster = Setup::nodes(2)
        .flag("--replicas", "1")
        .faults()
        .start()
        .await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Hash(Vec::new()),
        300,
    )
    .await;
    let copying = Hold::at("copy", &cluster.nodes);
    cluster.run("rebalance apply").await.exits(0);
    copying.reached().await;
    cluster.nodes[1].kill();
    drop(copying);

    cluster.run("node remove n1 --wait").await.exits(0);
    assert_eq!(cluster.quiescent().await.names(), ["n0"]);
    check_filled(&table, 0..300).await;
}
