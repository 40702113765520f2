//! An operator's controls over placement: weights, zones, pinned partitions and the number of
//! replicas.

use withy_client::Partitioning;

use crate::harness::{Setup, Workload, check_filled, fill, partition_of};

#[tokio::test]
async fn shares_follow_weights() {
    let mut cluster = Setup::nodes(2).flag("--replicas", "1").start().await;
    cluster.add_node(&["--weight", "2"]).await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Hash(Vec::new()),
        2_000,
    )
    .await;
    cluster
        .rebalance()
        .await
        .assert_shares(&[1.0, 1.0, 2.0], |node| node.bytes);

    cluster.run("node set n2 --weight 0.5").await.exits(0);
    assert_eq!(cluster.rows("node list").await[2]["weight"], 0.5);
    cluster
        .rebalance()
        .await
        .assert_shares(&[1.0, 1.0, 0.5], |node| node.bytes);
    check_filled(&table, 0..2_000).await;

    cluster
        .run("node set n2 --weight 0")
        .await
        .exits(2)
        .says("weight");
    cluster
        .refuses("node set nobody --weight 1", "NODE_NOT_FOUND", "nobody")
        .await;
}

#[tokio::test]
async fn copies_are_spread_over_zones() {
    let mut cluster = Setup::nodes(3).flag("--zone", "north").start().await;
    cluster.run("node set n2 --zone east").await.exits(0);
    let mut node = cluster.spare_node("n3");
    node.start(&[
        "--zone",
        "west",
        "--join",
        cluster.nodes[0].address.as_str(),
    ])
    .await
    .unwrap();
    cluster.nodes.push(node);

    let view = cluster.rebalance().await;
    for group in view.data_groups() {
        let mut zones: Vec<&str> = view
            .voters(group)
            .into_iter()
            .map(|name| view.node(name).zone.as_str())
            .collect();
        zones.sort_unstable();
        assert_eq!(zones, ["east", "north", "west"], "group {group}");
    }
    view.assert_shares(&[0.5, 0.5, 1.0, 1.0], |node| u64::from(node.partitions));
    assert!(cluster.planned_moves().await.is_empty());
}

#[tokio::test]
async fn a_partition_moved_by_hand_stays_until_it_is_released() {
    let cluster = Setup::nodes(4).start().await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Range(Vec::new()),
        1_000,
    )
    .await;
    let id = partition_of(&table, 0).await;
    cluster
        .refuses(
            "partition move 99999 --from n0 --to n3",
            "PARTITION_NOT_FOUND",
            "99999",
        )
        .await;
    cluster
        .refuses(
            &format!("partition move {id} --from n0 --to nobody"),
            "NODE_NOT_FOUND",
            "nobody",
        )
        .await;
    cluster
        .run(&format!("partition move {id} --from n0 --to n1"))
        .await
        .fails()
        .says("n1");
    cluster
        .run(&format!("partition move {id} --from n3 --to n0"))
        .await
        .fails();

    cluster.move_partition(id, "n0", "n3").await;
    let moved = cluster.quiescent().await;
    assert_eq!(moved.holders(id), ["n1", "n2", "n3"]);
    assert_eq!(moved.node("n3").partitions, 1);
    assert_eq!(
        cluster.report("partition locate --table filled 0").await["pinned"],
        true
    );

    // But for the pin, a plan would now take nearly everything off n3.
    cluster.run("node set n3 --weight 0.001").await.exits(0);
    assert_eq!(
        cluster.rebalance().await.node("n3").bytes,
        moved.node("n3").bytes
    );

    cluster
        .run(&format!("partition release {id}"))
        .await
        .exits(0);
    assert_eq!(
        cluster.report("partition locate --table filled 0").await["pinned"],
        false
    );
    assert!(cluster.rebalance().await.node("n3").bytes < moved.node("n3").bytes / 10);
    check_filled(&table, 0..1_000).await;
}

#[tokio::test]
async fn the_number_of_replicas_goes_down_and_up_under_load() {
    let mut cluster = Setup::nodes(3).start().await;
    let mut workload = Workload::gentle(&cluster).await;
    cluster.run("cluster set --replicas 0").await.exits(2);

    for (replicas, can_lose) in [(1_usize, 0_u32), (3, 1)] {
        workload.advance(2).await;
        cluster
            .run(&format!("cluster set --replicas {replicas}"))
            .await
            .exits(0);
        let view = cluster
            .quiescent_where("every group has that many", |view| {
                view.data_groups()
                    .into_iter()
                    .all(|group| view.voters(group).len() == replicas)
            })
            .await;
        assert_eq!(
            (view.status.replicas as usize, view.status.can_lose),
            (replicas, can_lose)
        );
    }
    cluster.nodes[0].kill();
    workload.advance(2).await;
    workload.finish().await.check(&cluster.client().await).await;
}
