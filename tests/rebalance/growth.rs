//! A cluster grows and shrinks under load, stays balanced, and moves little more data than it must.

use std::path::Path;

use withy_client::Partitioning;

use crate::harness::{Cluster, Scanners, Setup, Workload, check_filled, fill, on_both_engines};

on_both_engines!(generated_rows_go_from_three_nodes_to_five_and_back);

const FLIGHTS: usize = 336_776;
const ROWS: i64 = 4_000;

#[tokio::test]
#[cfg_attr(
    not(all(has_data, has_time)),
    ignore = "needs WITHY_DATA and WITHY_LONG"
)]
async fn hashed_flights_go_from_three_nodes_to_five_and_back() {
    move_flights("hash").await;
}

#[tokio::test]
#[cfg_attr(
    not(all(has_data, has_time)),
    ignore = "needs WITHY_DATA and WITHY_LONG"
)]
async fn flights_in_ranges_go_from_three_nodes_to_five_and_back() {
    move_flights("range").await;
}

async fn move_flights(partitioning: &str) {
    let setup = Setup::nodes(3).one_group().flag("--range-size", "4MiB");
    let mut cluster = setup.start().await;
    let data =
        std::env::var("WITHY_DATA").expect("WITHY_DATA names the folder that holds nycflights13");
    let path = Path::new(&data)
        .join("nycflights13/flights.csv.gz")
        .canonicalize()
        .unwrap();
    let path = shlex::try_quote(path.to_str().unwrap()).unwrap();
    let layout = format!("--key carrier,flight,time_hour --partition {partitioning}");
    cluster
        .run(&format!(
            "import {path} --table flights --null NA --timeout 60s {layout}"
        ))
        .await
        .exits(0);

    let mut scanners = Scanners::default();
    scanners
        .watch(
            &cluster.client().await.table("flights").await.unwrap(),
            FLIGHTS,
        )
        .await;
    grow_and_shrink(&mut cluster).await;
    scanners.finish().await;
}

async fn generated_rows_go_from_three_nodes_to_five_and_back(engine: &str) {
    // One engine starts as a default cluster does, and the other as one of format 1.
    let setup = match engine {
        "fjall" => Setup::nodes(3).one_group(),
        _ => Setup::nodes(3),
    };
    let mut cluster = setup
        .engine(engine)
        .flag("--range-size", "1MiB")
        .start()
        .await;
    let client = cluster.client().await;
    let hashed = fill(&client, "hashed", Partitioning::Hash(Vec::new()), ROWS).await;
    let ranged = fill(&client, "ranged", Partitioning::Range(Vec::new()), ROWS).await;

    let mut scanners = Scanners::default();
    scanners.watch(&hashed, ROWS as usize).await;
    scanners.watch(&ranged, ROWS as usize).await;
    grow_and_shrink(&mut cluster).await;
    scanners.finish().await;
    check_filled(&hashed, 0..ROWS).await;
    check_filled(&ranged, 0..ROWS).await;
}

async fn grow_and_shrink(cluster: &mut Cluster) {
    let mut workload = Workload::gentle(cluster).await;
    for _ in 0..2 {
        cluster.add_node(&[]).await;
        measure(cluster, "rebalance apply --wait --rate 0", None).await;
        workload.advance(1).await;
    }
    for name in ["n4", "n0"] {
        // Drained first, since the status of a node that is gone cannot say what it received.
        measure(cluster, &format!("node drain {name} --wait"), Some(name)).await;
        cluster.remove_node(name).await;
        workload.advance(1).await;
    }
    assert_eq!(cluster.quiescent().await.names(), ["n1", "n2", "n3"]);
    workload.finish().await.check(&cluster.client().await).await;
}

/// Runs a command that fills one new node or empties one, and checks the outcome and its cost.
async fn measure(cluster: &Cluster, command: &str, leaving: Option<&str>) {
    let before = cluster.quiescent().await;
    cluster.run(command).await.exits(0);
    let after = cluster.quiescent().await;
    let moves = cluster.planned_moves().await;
    assert!(moves.is_empty(), "a plan after `{command}` has {moves:?}");

    let weights: Vec<f64> = after
        .names()
        .into_iter()
        .map(|name| if leaving == Some(name) { 0.0 } else { 1.0 })
        .collect();
    after.assert_shares(&weights, |node| node.bytes);

    let share = before.bytes() as f64 / weights.iter().sum::<f64>();
    let mut minimum = 0.0_f64;
    let mut moved = 0.0_f64;
    for (node, weight) in before.status.nodes.iter().zip(&weights) {
        minimum += (share * weight - node.bytes as f64).max(0.0);
        moved += (after.node(&node.name).bytes_received - node.bytes_received) as f64;
    }
    // A step has no cause to copy a partition twice, so it copies each new row once at most.
    let written =
        after.bytes().saturating_sub(before.bytes()) as f64 / f64::from(after.status.replicas);
    let figures = format!(
        "`{command}` moved {moved} bytes; the minimum was {minimum}, and {written} were written"
    );
    println!("{figures}");
    assert!(moved <= 1.15 * minimum + written, "{figures}");
    assert!(
        moved >= 0.8 * minimum - written,
        "the receivers count too little: {figures}"
    );
}

#[tokio::test]
async fn cycles_of_growing_and_shrinking_leave_few_replicas() {
    const CYCLES: usize = if cfg!(has_time) { 20 } else { 3 };
    let mut cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    fill(&client, "hashed", Partitioning::Hash(Vec::new()), 600).await;
    fill(&client, "ranged", Partitioning::Range(Vec::new()), 300).await;

    for cycle in 0..CYCLES {
        for engine in ["fjall", "sled"] {
            cluster.add_node(&["--engine", engine]).await;
            cluster
                .rebalance()
                .await
                .assert_shares(&vec![1.0; cluster.nodes.len()], |node| node.bytes);
        }
        // Old nodes and new ones take turns to leave, two at once.
        let leaving = [cycle % 5, (cycle + 2) % 5].map(|index| cluster.nodes[index].name.clone());
        for name in &leaving {
            cluster.run(&format!("node remove {name}")).await.exits(0);
        }
        cluster
            .view_where("two nodes are gone", |view| view.status.nodes.len() == 3)
            .await;
        cluster.nodes.retain(|node| !leaving.contains(&node.name));

        // Each of three nodes has a replica of every group, so none ever has more than now.
        let nodes = cluster.quiescent().await.status.nodes;
        assert!(
            nodes.iter().all(|node| node.replicas <= 48),
            "after cycle {cycle}: {nodes:?}"
        );
    }
    let client = cluster.client().await;
    check_filled(&client.table("hashed").await.unwrap(), 0..600).await;
    check_filled(&client.table("ranged").await.unwrap(), 0..300).await;
}
