//! What it costs to move data between nodes: in time, in memory, and to other requests.
//! `benches/moving.sh` runs it.
//!
//! Each measurement has a cluster of its own, and only one is alive at a time. A failed request or
//! a missing row ends the run with an error. A missed target only shows in the table.

#[path = "../cluster/mod.rs"]
mod cluster;
mod foreground;
mod handover;
mod ingestion;
mod rows;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bytesize::ByteSize;
use clap::{Parser, ValueEnum};

use crate::cluster::Result;
use crate::cluster::table::{Table, Target};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Below this a move is over before it can be measured.
const LEAST_SIZE: ByteSize = ByteSize(50_000_000);
/// Small, so that caches which fill up do not pass for a move that holds its rows in memory.
const SMALL_MEMORY: &str = "128MiB";

/// Measures moving data between withy nodes, and prints a Markdown table
#[derive(Parser)]
struct Args {
    /// The withy binary to measure
    #[arg(long, value_name = "FILE")]
    withy: PathBuf,
    /// How much is moved to measure speed. The other sections load half as much
    #[arg(long, default_value = "1GB")]
    size: ByteSize,
    /// Measure these sections alone
    #[arg(long, value_delimiter = ',', value_name = "SECTION,..")]
    only: Vec<Section>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// A move with no rate limit, beside the engine's bulk ingestion
    Speed,
    /// The memory that a move takes, as six groups and as one
    Memory,
    /// Puts and gets while a fourth node takes its share
    Foreground,
}

impl Args {
    fn wants(&self, section: Section) -> bool {
        self.only.is_empty() || self.only.contains(&section)
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    cluster::until_interrupted(measure(&Args::parse())).await
}

async fn measure(args: &Args) -> Result<()> {
    if args.size < LEAST_SIZE {
        return Err(format!("--size must be at least {}MB", LEAST_SIZE.0 / 1_000_000).into());
    }
    let count = args.size.0.div_ceil(rows::ROW_BYTES);
    let mut table = Table::default();
    if args.wants(Section::Speed) {
        measure_speed(&args.withy, count, &mut table).await?;
    }
    if args.wants(Section::Memory) {
        measure_memory(&args.withy, count / 2, &mut table).await?;
    }
    if args.wants(Section::Foreground) {
        measure_foreground(&args.withy, count / 2, &mut table).await?;
    }
    let cores = std::thread::available_parallelism()?;
    println!("All nodes and the load on {cores} cores and one disk, over loopback.");
    println!(
        "Values are {} random bytes. Memory is RssAnon, with --memory {SMALL_MEMORY}.\n",
        rows::VALUE_BYTES
    );
    print!("{table}");
    Ok(())
}

fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / 1e6
}

async fn measure_speed(binary: &Path, count: u64, table: &mut Table) -> Result<()> {
    let ingested = ingestion::measure(count).await?.as_secs_f64();
    let handed_over = handover::measure(binary, count, &[]).await?;
    let moved = handed_over.time.as_secs_f64();
    let size = megabytes(count * rows::ROW_BYTES);
    table.add(
        &format!("moving {size:.0} MB with no limit, until every new replica votes, s"),
        moved,
    );
    table.add("that move, MB/s", size / moved);
    table.add(
        "fjall's bulk ingestion of as many rows, median of 3, MB/s",
        size / ingested,
    );
    table.judge(
        "move over ingestion",
        ingested / moved,
        Target::AtLeast(0.25),
    );
    Ok(())
}

async fn measure_memory(binary: &Path, count: u64, table: &mut Table) -> Result<()> {
    let small = handover::measure(binary, count, &["--memory", SMALL_MEMORY]).await?;
    let large = handover::measure(
        binary,
        count,
        &["--memory", SMALL_MEMORY, "--partitions", "1"],
    )
    .await?;
    let small_group = megabytes(small.largest_group_bytes);
    let large_group = megabytes(large.largest_group_bytes);
    for (end, in_small, in_large) in [
        ("sender", small.sender, large.sender),
        ("receiver", small.receiver, large.receiver),
    ] {
        for (layout, usage) in [
            (format!("six groups of {small_group:.0} MB"), in_small),
            (format!("one group of {large_group:.0} MB"), in_large),
        ] {
            table.add(
                &format!("{end}, {layout}: peak, MB"),
                megabytes(usage.peak_bytes),
            );
            table.add(
                &format!("{end}, {layout}: rise, MB"),
                megabytes(usage.rise_bytes()),
            );
        }
        let more_rise = megabytes(in_large.rise_bytes()) - megabytes(in_small.rise_bytes());
        let growth = more_rise / (large_group - small_group);
        table.judge(
            &format!("{end}: more rise for each byte more in a group"),
            growth,
            Target::AtMost(0.1),
        );
    }
    Ok(())
}

async fn measure_foreground(binary: &Path, count: u64, table: &mut Table) -> Result<()> {
    let found = foreground::measure(binary, count).await?;
    let size = megabytes(found.moved_bytes);
    table.add(
        &format!("3 → 4 nodes at the default rate, moving {size:.0} MB, s"),
        found.moving.time.as_secs_f64(),
    );
    let kinds = [
        ("put", found.quiet.put_p99, found.moving.put_p99),
        ("get", found.quiet.get_p99, found.moving.get_p99),
    ];
    for (kind, quiet, moving) in kinds {
        let name = format!("{} {kind}s a second, p99", foreground::PER_SECOND);
        table.add(&format!("{name} when quiet, ms"), 1e3 * quiet.as_secs_f64());
        table.add(
            &format!("{name} during that move, ms"),
            1e3 * moving.as_secs_f64(),
        );
        table.judge(
            &format!("{kind} p99, moving over quiet"),
            moving.div_duration_f64(quiet),
            Target::AtMost(3.0),
        );
    }
    Ok(())
}
