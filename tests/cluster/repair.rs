//! The replicas of a node that is lost, or that lost its folder, are rebuilt.

use withy_client::Partitioning;
use withy_model::GroupId;

use crate::harness::{Setup, check_filled, fill};

const ROWS: i64 = 500;

#[tokio::test]
async fn a_node_that_stays_down_is_rebuilt_on_a_standby_first() {
    let mut cluster = Setup::nodes(4).flag("--repair-after", "2s").start().await;
    cluster.add_node(&["--standby"]).await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Hash(Vec::new()),
        ROWS,
    )
    .await;
    let before = cluster.rebalance().await;
    assert_eq!(
        (
            before.node("n4").state.as_str(),
            before.node("n4").partitions
        ),
        ("standby", 0)
    );
    before.assert_shares(&[1.0, 1.0, 1.0, 1.0, 0.0], |node| node.bytes);

    cluster.nodes[1].kill();
    let after = cluster
        .quiescent_where("n1 is replaced", |view| view.node("n1").partitions == 0)
        .await;
    assert_eq!(after.node("n4").partitions, before.node("n1").partitions);
    assert_eq!(after.status.can_lose, 1);
    assert!(!after.voters(GroupId::META.0).contains(&"n1"), "{after:?}");

    // With no standby left, the others take the replicas of the next one.
    cluster.nodes[0].kill();
    let last = cluster
        .quiescent_where("n0 is replaced", |view| view.node("n0").partitions == 0)
        .await;
    for group in &last.layout.groups {
        assert_eq!(
            last.voters(group.group),
            ["n2", "n3", "n4"],
            "group {}",
            group.group
        );
    }

    cluster.restart(&[1]).await;
    cluster
        .quiescent_where("n1 drops its old replicas", |it| {
            it.node("n1").state == "up" && it.node("n1").bytes == 0
        })
        .await;
    check_filled(&table, 0..ROWS).await;
}

#[tokio::test]
async fn an_empty_node_at_the_address_of_one_that_is_down_replaces_it_at_once() {
    let mut cluster = Setup::nodes(3).start().await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Hash(Vec::new()),
        ROWS,
    )
    .await;
    let old_id = cluster.quiescent().await.node("n0").id;

    let seed = cluster.nodes[1].address.clone();
    cluster.nodes[0].wipe();
    cluster.nodes[0]
        .start(&["--join", seed.as_str()])
        .await
        .unwrap();
    let view = cluster
        .quiescent_where("it has a new id", |view| view.node("n0").id != old_id)
        .await;
    assert_eq!(view.names(), ["n1", "n2", "n0"]);
    assert_eq!(view.status.can_lose, 1);
    assert!(
        view.layout
            .groups
            .iter()
            .flat_map(|group| &group.members)
            .all(|member| member.node != old_id)
    );

    cluster.copies_agree().await;
    cluster.nodes[1].kill();
    check_filled(&table, 0..ROWS).await;
}

#[tokio::test]
async fn a_wiped_node_never_votes_as_its_old_self() {
    let mut cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    client.put("colour", "old").await.unwrap();
    let old_id = cluster.quiescent().await.node("n2").id;
    cluster.nodes[1].stop().await;
    client.put("colour", "new").await.unwrap();

    // Only n0 has the write now. With the vote of a blank n2, n1 would lead without it.
    cluster.nodes[2].wipe();
    cluster.nodes[0].kill();
    cluster.restart(&[1]).await;
    let seed = cluster.nodes[1].address.clone();
    let address = cluster.nodes[2].address.clone();
    cluster.nodes[2].launch(&[
        "--listen",
        address.as_str(),
        "--name",
        "n2",
        "--join",
        seed.as_str(),
    ]);
    cluster.run("get colour --timeout 4s").await.exits(3);

    cluster.restart(&[0]).await;
    cluster.nodes[2].serving().await.unwrap();
    cluster
        .quiescent_where("it has a new id", |view| view.node("n2").id != old_id)
        .await;
    assert_eq!(client.get("colour").await.unwrap().unwrap().value, b"new");
}
