//! Range partitions split when they grow or when asked, and are then spread over the nodes.

use serde_json::{Value as Json, json};
use withy_client::Partitioning;

use crate::harness::{Setup, check_filled, ensure, eventually, fill};

#[tokio::test]
async fn ranges_split_by_themselves_and_are_spread() {
    const ROWS: i64 = 4_000;
    let cluster = Setup::nodes(2)
        .flag("--replicas", "1")
        .flag("--range-size", "1MiB")
        .start()
        .await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Range(Vec::new()),
        ROWS,
    )
    .await;

    let ranges = eventually("no range is past the size", async || {
        let ranges = table.partitions().await?;
        let rows: u64 = ranges.iter().map(|range| range.rows).sum();
        ensure(
            rows == ROWS as u64 && ranges.iter().all(|range| range.bytes <= 1 << 20),
            &ranges,
        )?;
        Ok(ranges)
    })
    .await;
    assert!((4..=16).contains(&ranges.len()), "{ranges:?}");
    assert!(
        ranges.windows(2).all(|pair| pair[0].to == pair[1].from),
        "{ranges:?}"
    );

    cluster
        .rebalance()
        .await
        .assert_shares(&[1.0; 2], |node| node.bytes);
    check_filled(&table, 0..ROWS).await;
}

#[tokio::test]
async fn a_range_is_split_by_hand() {
    let cluster = Setup::nodes(3).start().await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Range(Vec::new()),
        100,
    )
    .await;
    // The second cut at 30 changes nothing.
    for at in [30, 30, -5] {
        cluster
            .run(&format!("partition split --table filled --at {at}"))
            .await
            .exits(0);
    }
    let ranges = cluster.rows("partition list --table filled").await;
    let seen: Vec<Json> = ranges
        .iter()
        .map(|range| json!([range["from"], range["to"], range["rows"]]))
        .collect();
    assert_eq!(
        seen,
        [
            json!([[], [-5], 0]),
            json!([[-5], [30], 30]),
            json!([[30], [], 70])
        ]
    );
    check_filled(&table, 0..100).await;

    cluster
        .run("partition split --table kv --at m")
        .await
        .fails()
        .says("range");
    cluster
        .run("partition split --table filled --at many")
        .await
        .exits(2)
        .says("many");
    cluster
        .refuses(
            "partition split --table nothing --at 1",
            "TABLE_NOT_FOUND",
            "nothing",
        )
        .await;
}
