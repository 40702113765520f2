//! What old versions and deleted rows cost in space, memory and the time of reads.
//! `benches/churn.sh` runs it.

#[path = "cluster/mod.rs"]
mod cluster;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use std::{fs, io};

use clap::Parser;
use futures::TryStreamExt;
use rand::RngCore;
use withy_client::{
    Client, Condition, Partitioning, Row, Scan, TableClient, TableSpec, Value, Write, parse_columns,
};

use crate::cluster::table::{Table, Target};
use crate::cluster::{Result, Withy, wait_for};

const MEMORY_MIB: u64 = 256;
const ROUNDS: usize = 300;
const ROUND_ROWS: i64 = 2_000;
const ROW_BYTES: usize = 1_000;
const QUEUED_ROWS: i64 = 200_000;
/// So many rows are replaced under one snapshot, which is more than `--memory`.
const FREED_ROWS: i64 = 300_000;
const BATCH_ROWS: i64 = 1_000;

/// Measures what old versions and deleted rows cost, and prints a Markdown table
#[derive(Parser)]
struct Args {
    /// The withy binary to measure
    #[arg(long, value_name = "FILE")]
    withy: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    cluster::until_interrupted(measure(&Args::parse())).await
}

async fn measure(args: &Args) -> Result<()> {
    let mut figures = Table::default();
    overlapping_snapshots(&args.withy, &mut figures).await?;
    queue(&args.withy, &mut figures).await?;
    freeing(&args.withy, &mut figures).await?;
    println!("{figures}");
    Ok(())
}

/// One node with one range table.
async fn start(binary: &Path) -> Result<(Withy, Client, TableClient)> {
    let withy = Withy::start_with(binary, 1, &["--memory", &format!("{MEMORY_MIB}MiB")]).await?;
    let client = withy.client().await?;
    let spec = TableSpec::new("rows", parse_columns("id int, noise bytes")?, &["id"]);
    let spec = spec.partitioned(Partitioning::Range(Vec::new()));
    let table = client.create_table(spec).await?;
    Ok((withy, client, table))
}

fn put(id: i64, bytes: usize) -> Write {
    let mut noise = vec![0; bytes];
    rand::rng().fill_bytes(&mut noise);
    let row = Row::from([("id", Value::Int(id)), ("noise", Value::Bytes(noise))]);
    Write::Put(row, Condition::default())
}

async fn write(table: &TableClient, writes: impl Iterator<Item = Write>) -> Result<()> {
    for result in table.batch_write(writes.collect()).await {
        result?;
    }
    Ok(())
}

async fn overwrite(table: &TableClient, rows: i64) -> Result<()> {
    for first in (0..rows).step_by(BATCH_ROWS as usize) {
        write(
            table,
            (first..first + BATCH_ROWS).map(|id| put(id, ROW_BYTES)),
        )
        .await?;
    }
    Ok(())
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// A file that is deleted meanwhile counts as empty.
fn bytes_under(path: &Path) -> u64 {
    let sum = |entries: fs::ReadDir| entries.flatten().map(|it| bytes_under(&it.path())).sum();
    let of_file = |_: io::Error| fs::metadata(path).map_or(0, |it| it.len());
    fs::read_dir(path).map_or_else(of_file, sum)
}

/// Each round opens a snapshot, closes the last, overwrites all rows, and counts them as they were.
async fn overlapping_snapshots(binary: &Path, figures: &mut Table) -> Result<()> {
    let (withy, client, table) = start(binary).await?;
    overwrite(&table, ROUND_ROWS).await?;
    let mut last = client.snapshot(&["rows"]).await?;
    let mut megabytes = Vec::new();
    let mut counts_ms = Vec::new();
    for _ in 0..ROUNDS {
        let next = client.snapshot(&["rows"]).await?;
        std::mem::replace(&mut last, next).close().await?;
        overwrite(&table, ROUND_ROWS).await?;
        let began = Instant::now();
        let count = table.count(Scan::default().at(&last)).await?;
        counts_ms.push(began.elapsed().as_secs_f64() * 1e3);
        if count != ROUND_ROWS as u64 {
            return Err(format!("a snapshot has {count} rows").into());
        }
        megabytes.push(bytes_under(withy.folder()) as f64 / 1e6);
    }
    for (name, samples) in [
        ("The node's folder, MB", megabytes),
        ("A count, ms", counts_ms),
    ] {
        let [first, last] = [&samples[..ROUNDS / 3], &samples[2 * ROUNDS / 3..]].map(median);
        figures.add(&format!("{name}: first third of the rounds"), first);
        figures.add(&format!("{name}: last third"), last);
        figures.judge(&format!("{name}: ratio"), last / first, Target::AtMost(1.5));
    }
    Ok(())
}

/// The median time to read the first row, which must have this key.
async fn head_ms(table: &TableClient, id: i64) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..101 {
        let mut scan = Scan::default();
        scan.limit = Some(1);
        let began = Instant::now();
        let rows: Vec<Row> = table.scan(scan).try_collect().await?;
        samples.push(began.elapsed().as_secs_f64() * 1e3);
        if rows.first().and_then(|row| row.get("id")) != Some(&Value::Int(id)) {
            return Err(format!("the head of the queue is {rows:?}").into());
        }
    }
    Ok(median(&samples))
}

/// Rows are put at the tail of a table, and deleted at its head.
async fn queue(binary: &Path, figures: &mut Table) -> Result<()> {
    let (_withy, _, table) = start(binary).await?;
    write(&table, (0..BATCH_ROWS).map(|id| put(id, 100))).await?;
    let first = head_ms(&table, 0).await?;
    for head in (0..QUEUED_ROWS).step_by(BATCH_ROWS as usize) {
        let ids = head..head + BATCH_ROWS;
        write(&table, ids.clone().map(|id| put(id + BATCH_ROWS, 100))).await?;
        write(
            &table,
            ids.map(|id| Write::Delete(vec![id.into()], Condition::default())),
        )
        .await?;
    }
    let last = head_ms(&table, QUEUED_ROWS).await?;
    figures.add("The head of a queue, ms: at first", first);
    figures.add("The head of a queue, ms: after 200,000 rows", last);
    figures.judge(
        "The head of a queue: ratio",
        last / first,
        Target::AtMost(1.5),
    );
    Ok(())
}

/// A snapshot under which all rows were replaced is closed.
async fn freeing(binary: &Path, figures: &mut Table) -> Result<()> {
    let (withy, client, table) = start(binary).await?;
    overwrite(&table, FREED_ROWS).await?;
    let snapshot = client.snapshot(&["rows"]).await?;
    overwrite(&table, FREED_ROWS).await?;
    let folder = withy.folder().to_owned();
    let freed_bytes = FREED_ROWS as u64 * ROW_BYTES as u64;
    let target_bytes = bytes_under(&folder) - freed_bytes / 2;
    snapshot.close().await?;
    wait_for("the space to come back", async || {
        Ok((bytes_under(&folder) < target_bytes).then_some(()))
    })
    .await?;
    let peak = withy.nodes[0].process.peak_bytes()? as f64 / (MEMORY_MIB << 20) as f64;
    let name = "Peak resident memory over --memory, to keep and free 300 MB of old versions";
    figures.judge(name, peak, Target::AtMost(1.5));
    Ok(())
}
