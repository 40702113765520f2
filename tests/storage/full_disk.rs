//! A disk that fills up: writes are refused in time, and reads, restarts, deletes and drops go on
//! by themselves.

use std::fmt::Write as _;
use std::fs;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::select;
use withy_client::{Client, Condition, Partitioning, Reason, Scan, TableClient, Value, Write};

use crate::harness::{
    Cluster, Setup, Volume, assert_refused, check_filled, eventually, fill, filler, on_both_engines,
};

const MB: u64 = 1_000_000;
const BATCH_ROWS: i64 = 1_000;

on_both_engines!(
    deleted_rows_make_room_for_new_ones,
    a_dropped_table_makes_room_after_a_restart
);

/// The last node has the small disk.
async fn start(nodes: usize, engine: &str, disk_bytes: u64) -> (Cluster, Volume) {
    let mut cluster = Setup::nodes(0).engine(engine).prepare();
    for _ in 1..nodes {
        cluster.add_node(&[]).await;
    }
    let mut node = cluster.spare_node("small");
    let volume = Volume::for_node(&mut node, disk_bytes);
    let seeds = cluster.endpoints().join(",");
    let flags = ["--engine", engine, "--join", &seeds];
    node.start(&flags[..if seeds.is_empty() { 2 } else { 4 }])
        .await
        .unwrap();
    cluster.nodes.push(node);
    cluster.healthy().await;
    (cluster, volume)
}

async fn empty_table(client: &Client, name: &str) -> TableClient {
    fill(client, name, Partitioning::Hash(Vec::new()), 0).await
}

/// The ids of the rows that were taken. The others must have been refused for want of room.
async fn put(table: &TableClient, ids: Range<i64>) -> Vec<i64> {
    let results = table
        .batch_write(
            ids.clone()
                .map(|id| Write::Put(filler(id), Condition::default()))
                .collect(),
        )
        .await;
    for refusal in results.iter().filter(|result| result.is_err()) {
        assert_refused(refusal.clone(), Reason::DiskFull, "the disk of small");
    }
    ids.zip(results)
        .filter(|(_, result)| result.is_ok())
        .map(|(id, _)| id)
        .collect()
}

async fn put_until_refused(table: &TableClient, volume: &Volume) -> Vec<i64> {
    let mut taken = Vec::new();
    for first in (0..volume.bytes as i64 / 1_000).step_by(BATCH_ROWS as usize) {
        taken.extend(put(table, first..first + BATCH_ROWS).await);
        if (taken.len() as i64) < first + BATCH_ROWS {
            return taken;
        }
    }
    panic!("the node took more than its disk holds");
}

/// Each batch is repeated until there is room for it.
async fn put_patiently(table: &TableClient, ids: Range<i64>) {
    for first in ids.step_by(BATCH_ROWS as usize) {
        eventually("there is room again", async || {
            match put(table, first..first + BATCH_ROWS).await.len() as i64 {
                BATCH_ROWS => Ok(()),
                taken => Err(format!("{taken} rows from {first} on were taken").into()),
            }
        })
        .await;
    }
}

/// Runs `work`, and checks that the node never comes near the end of its disk.
async fn leaving_room<T>(volume: &Volume, work: impl Future<Output = T>) -> T {
    let watch = async {
        loop {
            assert!(
                volume.free_bytes() > MB,
                "the node used the last of its disk"
            );
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    select(Box::pin(work), Box::pin(watch))
        .await
        .factor_first()
        .0
}

#[tokio::test]
async fn an_import_is_refused_in_time_and_the_node_restarts_reads_drops_and_writes_again() {
    let (mut cluster, volume) = start(1, "fjall", 300 * MB).await;
    let client = cluster.client().await;
    // More than the room that will be left, so that a drop cannot afford a copy of it.
    let kept = fill(&client, "kept", Partitioning::Hash(Vec::new()), 90_000).await;
    let bulk = empty_table(&client, "bulk").await;
    let mut text = "id,noise\n".to_owned();
    for id in 0..250_000 {
        let Value::Bytes(noise) = &filler(id).into_values()[1] else {
            unreachable!()
        };
        writeln!(text, "{id},{}", BASE64_STANDARD.encode(noise)).unwrap();
    }
    fs::write(cluster.path("bulk.csv"), text).unwrap();

    let refusal = leaving_room(
        &volume,
        cluster.run("--output json import bulk.csv --table bulk --timeout 90s"),
    )
    .await;
    assert_eq!(refusal.fails().error()["reason"], "DISK_FULL");
    // Where an import stops depends on how far compaction lags. How much the disk holds in the end
    // does not.
    let loaded = bulk.count(Scan::default()).await.unwrap() as i64;
    assert!(loaded > 0);
    let missing = (80_000_u64
        .saturating_sub(loaded as u64)
        .div_ceil(BATCH_ROWS as u64)) as i64
        * BATCH_ROWS;
    put_patiently(&bulk, 250_000..250_000 + missing).await;
    let imported = (loaded + missing) as u64;

    cluster.nodes[0].kill();
    cluster.restart(&[0]).await;
    leaving_room(&volume, async {
        assert_eq!(bulk.count(Scan::default()).await.unwrap(), imported);
        check_filled(&kept, 0..90_000).await;
        cluster.run("table drop bulk").await.exits(0);
        let again = empty_table(&client, "again").await;
        put_patiently(&again, 0..60_000).await;
        check_filled(&again, 0..60_000).await;
        check_filled(&kept, 0..90_000).await;
    })
    .await;
    cluster.verified().await;
}

async fn deleted_rows_make_room_for_new_ones(engine: &str) {
    let (cluster, volume) = start(1, engine, 200 * MB).await;
    let client = cluster.client().await;
    let table = empty_table(&client, "items").await;
    let later = empty_table(&client, "later").await;
    leaving_room(&volume, async {
        let (gone, kept): (Vec<_>, Vec<_>) = put_until_refused(&table, &volume)
            .await
            .into_iter()
            .partition(|id| id % 3 > 0);
        for ids in gone.chunks(BATCH_ROWS as usize) {
            let deletes = ids
                .iter()
                .map(|&id| Write::Delete(vec![Value::Int(id)], Condition::exists()));
            table
                .batch_write(deletes.collect())
                .await
                .into_iter()
                .for_each(|result| assert!(result.unwrap() > 0));
        }
        let rows = gone.len() as i64 / 2 / BATCH_ROWS * BATCH_ROWS;
        assert!(rows > 0);
        put_patiently(&later, 0..rows).await;
        check_filled(&table, kept).await;
        check_filled(&later, 0..rows).await;
    })
    .await;
}

async fn a_dropped_table_makes_room_after_a_restart(engine: &str) {
    let (mut cluster, volume) = start(1, engine, 300 * MB).await;
    let client = cluster.client().await;
    let kept = fill(&client, "kept", Partitioning::Hash(Vec::new()), 1_000).await;
    let bulk = empty_table(&client, "bulk").await;
    let taken = leaving_room(&volume, put_until_refused(&bulk, &volume)).await;
    cluster.nodes[0].kill();
    cluster.restart(&[0]).await;
    leaving_room(&volume, async {
        check_filled(&bulk, taken).await;
        client.drop_table("bulk").await.unwrap();
        put_patiently(&kept, 1_000..20_000).await;
        check_filled(&kept, 0..20_000).await;
    })
    .await;
}

#[tokio::test]
async fn a_disk_that_another_program_fills_takes_a_restart_and_a_drop() {
    let (mut cluster, volume) = start(1, "fjall", 300 * MB).await;
    let client = cluster.client().await;
    let kept = fill(&client, "kept", Partitioning::Hash(Vec::new()), 1_000).await;
    fill(&client, "bulk", Partitioning::Hash(Vec::new()), 120_000).await;

    let refusal = eventually("the node notices", async || {
        // The node may still be freeing old files.
        volume.fill();
        Ok(client.put("probe", "x").await.err().ok_or("a write")?)
    })
    .await;
    assert_refused(Err::<(), _>(refusal), Reason::DiskFull, "the disk of small");
    cluster.nodes[0].kill();
    volume.fill();
    assert!(volume.free_bytes() < 64 << 10);
    cluster.restart(&[0]).await;
    assert!(
        kept.delete(vec![Value::Int(0)], Condition::exists())
            .await
            .unwrap()
    );
    check_filled(&kept, 1..1_000).await;

    client.drop_table("bulk").await.unwrap();
    put_patiently(&kept, 1_000..3_000).await;
    check_filled(&kept, 1..3_000).await;
}

#[tokio::test]
async fn a_follower_with_a_small_disk_keeps_up_and_gets_its_room_back() {
    let (cluster, volume) = start(3, "fjall", 100 * MB).await;
    let client = cluster.client().await;
    let bulk = empty_table(&client, "bulk").await;
    leaving_room(&volume, async {
        let taken = put_until_refused(&bulk, &volume).await;
        check_filled(&bulk, taken).await;
        cluster.healthy().await;
        client.drop_table("bulk").await.unwrap();
        put_patiently(&empty_table(&client, "again").await, 0..20_000).await;
    })
    .await;
    cluster.healthy().await;
    cluster.verified().await;
}
