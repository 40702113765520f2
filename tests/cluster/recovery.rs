//! `withy cluster recover`: making a cluster serve again after a majority is permanently lost.

use serde_json::json;
use withy_client::{Partitioning, Scan, Value};

use crate::harness::{Setup, check_filled, fill, filler, put_all};

const ROWS: i64 = 500;

#[tokio::test]
async fn one_node_of_three_is_enough() {
    let mut cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    let replicated = fill(&client, "replicated", Partitioning::Replicated, 10).await;
    let hashed = fill(&client, "hashed", Partitioning::Hash(Vec::new()), ROWS).await;
    let ranged = fill(
        &client,
        "ranged",
        Partitioning::Range(vec![Value::Int(100)]),
        ROWS,
    )
    .await;
    let before = cluster.quiescent().await;
    cluster.copies_agree().await;

    cluster.nodes[0].kill();
    cluster
        .refuses("cluster recover --dead n0,n1 --yes", "REFUSED", "n1")
        .await;
    cluster.nodes[1].kill();
    cluster
        .refuses(
            "cluster recover --dead n0,nobody --yes",
            "NODE_NOT_FOUND",
            "nobody",
        )
        .await;
    cluster
        .refuses("cluster recover --dead n0 --yes", "REFUSED", "n1")
        .await;

    let preview = cluster.report("cluster recover --dead n0,n1").await;
    assert!(
        preview["recovered"] == false && preview["lost_partitions"] == json!([]),
        "{preview}"
    );
    let stranded = preview["groups"].as_array().unwrap();
    assert_eq!(stranded.len(), before.layout.groups.len(), "{preview}");
    assert!(
        stranded.iter().all(|group| group["survivor"] == "n2"),
        "{preview}"
    );
    cluster.run("get colour --timeout 2s").await.exits(3);
    let unchanged = cluster.view().await;
    assert_eq!(unchanged.names(), ["n0", "n1", "n2"]);
    assert_eq!(unchanged.layout.groups, before.layout.groups);

    cluster.recover("n0,n1").await;
    assert_eq!(cluster.quiescent().await.names(), ["n2"]);
    put_all(&hashed, (ROWS..2 * ROWS).map(filler)).await;
    for index in [0_usize, 1] {
        cluster.nodes[index].check_turned_away().await;
    }

    cluster.add_node(&[]).await;
    cluster.add_node(&[]).await;
    let regrown = cluster
        .quiescent_where("it can lose a node again", |view| view.status.can_lose == 1)
        .await;
    assert_eq!(regrown.names(), ["n2", "n3", "n4"]);
    cluster.nodes[2].kill();
    let client = cluster.client().await;
    for (table, rows) in [(replicated, 10), (hashed, 2 * ROWS), (ranged, ROWS)] {
        check_filled(
            &client.table(table.definition().name()).await.unwrap(),
            0..rows,
        )
        .await;
    }
}

#[tokio::test]
async fn the_most_advanced_survivor_is_kept() {
    let mut cluster = Setup::nodes(5).flag("--replicas", "5").start().await;
    cluster.nodes[3].stop().await;
    // The survivor that comes first knows neither the rows nor their table.
    fill(
        &cluster.client().await,
        "filled",
        Partitioning::Hash(Vec::new()),
        ROWS,
    )
    .await;
    cluster.copies_agree().await;
    for node in &mut cluster.nodes[..3] {
        node.kill();
    }
    cluster.restart(&[3]).await;

    cluster.recover("n0,n1,n2").await;
    assert_eq!(cluster.quiescent().await.names(), ["n3", "n4"]);
    cluster.copies_agree().await;
    check_filled(
        &cluster.client().await.table("filled").await.unwrap(),
        0..ROWS,
    )
    .await;
}

#[tokio::test]
async fn partitions_with_no_survivor_are_named_and_start_empty() {
    let mut cluster = Setup::nodes(3).flag("--replicas", "1").start().await;
    let client = cluster.client().await;
    let hashed = fill(&client, "hashed", Partitioning::Hash(Vec::new()), ROWS).await;
    let ranged = fill(
        &client,
        "ranged",
        Partitioning::Range(vec![Value::Int(100)]),
        200,
    )
    .await;
    let range = ranged.locate(vec![Value::Int(0)]).await.unwrap();
    cluster.move_partition(range.id, "n0", "n2").await;
    cluster.rebalance().await;

    let partitions = client.partitions().await.unwrap();
    let mut lost: Vec<u32> = partitions
        .iter()
        .filter(|it| it.nodes == ["n2"])
        .map(|it| it.id)
        .collect();
    lost.sort_unstable();
    let buckets = hashed.partitions().await.unwrap();
    let kept_rows: u64 = buckets
        .iter()
        .filter(|it| !lost.contains(&it.id))
        .map(|it| it.rows)
        .sum();
    assert!(
        lost.contains(&range.id) && (1..ROWS as u64).contains(&kept_rows),
        "{lost:?}, {kept_rows}"
    );

    cluster.nodes[2].kill();
    cluster
        .view_where("its groups are unavailable", |view| {
            view.status.unavailable_groups > 0
        })
        .await;
    cluster.run("node remove n2").await.exits(1);
    assert_eq!(
        cluster.report("cluster recover --dead n2").await["lost_partitions"],
        json!(lost)
    );
    assert_eq!(cluster.recover("n2").await["lost_partitions"], json!(lost));

    assert_eq!(cluster.quiescent().await.names(), ["n0", "n1"]);
    assert_eq!(hashed.count(Scan::default()).await.unwrap(), kept_rows);
    assert_eq!(ranged.count(Scan::default().to(100)).await.unwrap(), 0);
    put_all(&hashed, (0..ROWS).map(filler)).await;
    put_all(&ranged, (0..200).map(filler)).await;
    check_filled(&hashed, 0..ROWS).await;
    check_filled(&ranged, 0..200).await;
}
