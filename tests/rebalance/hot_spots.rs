//! Busy keys, busy partitions and skewed tables are reported, with what to do about them.

use futures::future::join_all;
use rand::seq::SliceRandom;
use serde_json::{Value as Json, json};
use withy_client::{Partitioning, Value};

use crate::harness::{Setup, fill, filler, partition_of, put_all, seeded_rng};

/// Only a part of the requests is sampled.
const REQUESTS: i64 = 3_000;

/// The first entry about `table` in one of the report's lists.
#[track_caller]
fn first_of<'a>(report: &'a Json, list: &str, table: &str) -> &'a Json {
    let found = report[list]
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["table"] == table);
    found.unwrap_or_else(|| panic!("the {list} lack {table}: {report}"))
}

fn has_remedy(entry: &Json) -> bool {
    !entry["remedy"].as_str().unwrap_or_default().is_empty()
}

#[tokio::test]
async fn a_hot_key_is_named() {
    let cluster = Setup::nodes(3).start().await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Hash(Vec::new()),
        200,
    )
    .await;
    for round in 0..REQUESTS / 30 {
        // Two reads in three are of key 7.
        let keys = (0..30).map(|place| {
            if place < 20 {
                7
            } else {
                (round * 10 + place) % 200
            }
        });
        for row in join_all(keys.map(|key| table.get(vec![Value::Int(key)]))).await {
            assert!(row.unwrap().is_some());
        }
    }

    let report = cluster.report("partition hot").await;
    let id = partition_of(&table, 7).await;
    let key = first_of(&report, "keys", "filled");
    assert!(
        key["key"] == json!([7]) && key["partition"] == id && has_remedy(key),
        "{report}"
    );
    assert!(
        (0.4..0.85).contains(&key["share"].as_f64().unwrap()),
        "{report}"
    );
    let partition = first_of(&report, "partitions", "filled");
    assert!(
        partition["id"] == id && partition["rising"] == false,
        "{report}"
    );
    assert!(
        partition["reads_per_second"].as_f64().unwrap()
            > partition["writes_per_second"].as_f64().unwrap()
    );
}

#[tokio::test]
async fn the_hot_tail_of_ever_rising_keys_is_reported_with_its_remedy() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let ranges = || Partitioning::Range(vec![Value::Int(100), Value::Int(200)]);
    let rising = fill(&client, "rising", ranges(), 0).await;
    let scattered = fill(&client, "scattered", ranges(), 0).await;
    let mut ids: Vec<i64> = (0..REQUESTS).collect();
    for batch in ids.chunks(20) {
        put_all(&rising, batch.iter().copied().map(filler)).await;
    }
    ids.shuffle(&mut seeded_rng());
    for batch in ids.chunks(20) {
        put_all(&scattered, batch.iter().copied().map(filler)).await;
    }

    let report = cluster.report("partition hot").await;
    let id = partition_of(&rising, REQUESTS).await;
    let tail = first_of(&report, "partitions", "rising");
    assert!(
        tail["id"] == id && tail["rising"] == true && has_remedy(tail),
        "{report}"
    );
    // Its last range is as busy, but a split would fix that.
    assert_eq!(
        first_of(&report, "partitions", "scattered")["rising"],
        false,
        "{report}"
    );

    // Of three ranges, one has 2,800 rows in 3,000.
    let skew = first_of(&report, "tables", "rising");
    assert!(
        skew["largest_partition"] == id && (2.7..2.9).contains(&skew["skew"].as_f64().unwrap()),
        "{report}"
    );
    assert!(
        cluster
            .run("partition hot")
            .await
            .exits(0)
            .text()
            .contains("rising")
    );
}
