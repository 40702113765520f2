//! A cluster starts with one group for its partitions, and gets more only when load needs them.

use withy_client::Partitioning;

use crate::harness::{Setup, WorkerPool, Workload, fill, key};

#[tokio::test]
async fn a_saturated_leader_splits_its_group_until_every_node_leads() {
    let cluster = Setup::nodes(3).one_group().faults().start().await;
    assert_eq!(cluster.quiescent().await.data_groups(), [3]);
    let workload = Workload::gentle(&cluster).await;
    let client = cluster.client().await;
    let table = fill(&client, "read", Partitioning::Hash(Vec::new()), 0).await;
    let pool = WorkerPool::default();
    let reads = pool.repeat(async || {
        let keys = (0..2_000).map(key).collect();
        table.batch_get(keys).await.unwrap();
    });

    for (node, percent) in cluster.nodes.iter().zip(["100", "0", "0"]) {
        node.set_fault("busy-percent", percent);
    }
    let spread = async {
        let view = cluster
            .view_where("every node leads a group", |view| {
                view.status.nodes.iter().all(|node| node.leaders > 0)
            })
            .await;
        assert_eq!(view.data_groups(), [3, 4, 5]);
    };
    pool.during(reads, spread).await;

    workload.finish().await.check(&client).await;
    cluster.verified().await;
}

#[tokio::test]
async fn the_groups_at_founding_are_checked() {
    let cluster = Setup::nodes(1).start().await;
    assert_eq!(cluster.view().await.data_groups().len(), 6);
    let founder = cluster.nodes[0].address.as_str();
    for (flags, words) in [
        (&["--groups", "0"][..], "from 1 to 256"),
        (&["--groups", "5", "--partitions", "4"], "--partitions"),
        (&["--groups", "2", "--join", founder], "--groups 2"),
    ] {
        let refusal = cluster.spare_node("refused").start(flags).await;
        refusal.unwrap_err().exits(2).says(words);
    }
}
