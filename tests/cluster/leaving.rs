//! Draining and removing nodes, and what is refused because it would cost data or a majority.

use withy_client::Partitioning;
use withy_model::GroupId;

use crate::harness::{Setup, Workload, check_filled, fill};

#[tokio::test]
async fn the_founder_is_drained_and_removed_and_cannot_return() {
    let mut cluster = Setup::nodes(4).start().await;
    let mut workload = Workload::gentle(&cluster).await;
    workload.advance(2).await;

    cluster.run("node drain n0 --wait").await.exits(0);
    let view = cluster.quiescent().await;
    let founder = view.node("n0");
    assert!(
        founder.state == "draining" && founder.drained,
        "{founder:?}"
    );
    assert_eq!(
        (founder.partitions, founder.leaders, founder.bytes),
        (0, 0, 0)
    );
    for group in &view.layout.groups {
        assert_eq!(
            view.voters(group.group),
            ["n1", "n2", "n3"],
            "group {}",
            group.group
        );
    }
    assert!(cluster.planned_moves().await.is_empty());

    let mut founder = cluster.remove_node("n0").await;
    founder.check_turned_away().await;
    assert_eq!(cluster.quiescent().await.names(), ["n1", "n2", "n3"]);

    // The three that are left have every vote, so they can spare one.
    cluster.nodes[0].kill();
    workload.advance(2).await;
    workload.finish().await.check(&cluster.client().await).await;
}

#[tokio::test]
async fn a_node_removed_while_it_was_down_is_refused_when_it_returns() {
    let mut cluster = Setup::nodes(4).start().await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Hash(Vec::new()),
        200,
    )
    .await;
    cluster.nodes[1].kill();
    cluster.run("node remove n1 --wait").await.exits(0);

    cluster.nodes[1].check_turned_away().await;
    let view = cluster.quiescent().await;
    assert_eq!(view.names(), ["n0", "n2", "n3"]);
    assert_eq!(view.voters(GroupId::META.0), ["n0", "n2", "n3"]);
    assert_eq!(view.status.can_lose, 1);
    check_filled(&table, 0..200).await;
}

#[tokio::test]
async fn what_would_cost_a_copy_or_a_majority_is_refused() {
    let mut cluster = Setup::nodes(3).start().await;
    cluster
        .refuses("node drain nobody", "NODE_NOT_FOUND", "nobody")
        .await;
    cluster
        .refuses("node drain n2", "REFUSED", "replicas")
        .await;
    cluster
        .refuses("node remove n2", "REFUSED", "replicas")
        .await;

    // Partition 0 loses its majority, while the meta group keeps its own and there are nodes
    // enough.
    cluster.add_node(&[]).await;
    cluster.add_node(&[]).await;
    cluster.move_partition(0, "n0", "n3").await;
    cluster.move_partition(0, "n1", "n4").await;
    cluster.quiescent().await;
    cluster.nodes[3].kill();
    cluster.nodes[4].kill();
    cluster
        .view_where("the group is unavailable", |view| {
            view.status.unavailable_groups == 1
        })
        .await;
    cluster
        .refuses("node remove n3", "REFUSED", "majority")
        .await;

    cluster.restart(&[3, 4]).await;
    let view = cluster.quiescent().await;
    assert_eq!(view.holders(0), ["n2", "n3", "n4"]);
    let states: Vec<&str> = view
        .status
        .nodes
        .iter()
        .map(|node| node.state.as_str())
        .collect();
    assert_eq!(states, ["up"; 5]);
}
