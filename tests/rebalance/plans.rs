//! Making a rebalance plan changes nothing, and a plan is run only while it still fits the cluster.

use crate::harness::Setup;

#[tokio::test]
async fn an_empty_cluster_is_balanced_by_the_plan_that_it_was_shown() {
    let mut cluster = Setup::nodes(3).start().await;
    assert!(cluster.quiescent().await.status.balanced);
    assert!(cluster.planned_moves().await.is_empty());

    cluster.add_node(&[]).await;
    let before = cluster.quiescent().await;
    assert!(!before.status.balanced);
    let old = cluster.report("rebalance plan").await;
    let moves = old["moves"].as_array().unwrap();
    assert!(
        !moves.is_empty() && moves.iter().all(|step| step["to"] == "n3"),
        "{old}"
    );
    let moved = old["moved_fraction"].as_f64().unwrap();
    let minimum = old["minimum_fraction"].as_f64().unwrap();
    assert!(
        (minimum - 0.25).abs() < 0.01 && (0.9 * minimum..=1.15 * minimum).contains(&moved),
        "{old}"
    );
    assert_eq!(
        cluster.report("rebalance plan").await["steps"],
        old["steps"]
    );
    assert!(
        cluster
            .run("rebalance plan")
            .await
            .exits(0)
            .text()
            .contains("n3")
    );
    assert_eq!(cluster.report("rebalance status").await["state"], "idle");
    assert_eq!(
        cluster.quiescent().await.layout.groups,
        before.layout.groups
    );

    let old = cluster.report("rebalance plan").await;
    cluster.add_node(&[]).await;
    cluster
        .refuses(
            &format!("rebalance apply {}", old["id"].as_str().unwrap()),
            "STALE_PLAN",
            "plan",
        )
        .await;
    assert_eq!(cluster.quiescent().await.node("n3").partitions, 0);

    let plan = cluster.report("rebalance plan").await;
    cluster
        .run(&format!(
            "rebalance apply {} --wait",
            plan["id"].as_str().unwrap()
        ))
        .await
        .exits(0);
    let job = cluster.report("rebalance status").await;
    let count = plan["moves"].as_array().unwrap().len();
    assert!(
        job["state"] == "idle" && job["moves_done"] == count && job["moves_total"] == count,
        "{job}"
    );

    let after = cluster
        .quiescent_where("each node leads", |it| {
            it.status.nodes.iter().all(|node| node.leaders > 0)
        })
        .await;
    after.assert_shares(&[1.0; 5], |node| u64::from(node.partitions));
    for share in plan["shares"].as_array().unwrap() {
        assert_eq!(
            share["partitions_after"],
            after.node(share["node"].as_str().unwrap()).partitions,
            "{share}"
        );
    }
    assert!(after.status.balanced);
    assert!(cluster.planned_moves().await.is_empty());
}
