//! What an index costs a write, and what a lookup costs. `benches/indexes.sh` runs it.
//!
//! Each section has a cluster of its own, and only one is alive at a time. A failed request, a
//! wrong answer or a difference that verify finds ends the run with an error. A missed target only
//! shows in the table.

#[path = "../cluster/mod.rs"]
mod cluster;
mod contention;
mod hot_row;
mod latency;
mod puts;
mod reach;
mod rows;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use withy_client::{Client, IndexKind};

use crate::cluster::table::{Table, Target};
use crate::cluster::{Result, Withy};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CLIENTS: usize = 64;

/// Measures writes and lookups with withy's indexes, and prints a Markdown table
#[derive(Parser)]
struct Args {
    /// The withy binary to measure
    #[arg(long, value_name = "FILE")]
    withy: PathBuf,
    /// How long each run of puts lasts
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Found each cluster with so many groups, and not with the default
    #[arg(long, value_name = "N")]
    groups: Option<String>,
    /// Measure these sections alone
    #[arg(long, value_delimiter = ',', value_name = "SECTION,..")]
    only: Vec<Section>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Puts to tables with no index, a local one and a global one
    Puts,
    /// A lookup that a global index answers alone, beside a get
    Latency,
    /// All clients add to one row
    HotRow,
    /// Transactions on three of five rows, from all clients and from one
    Contention,
    /// The nodes that a lookup contacts, as the cluster grows
    Reach,
}

#[tokio::main]
async fn main() -> ExitCode {
    cluster::until_interrupted(measure(&Args::parse())).await
}

async fn measure(args: &Args) -> Result<()> {
    let sections = if args.only.is_empty() {
        Section::value_variants()
    } else {
        args.only.as_slice()
    };
    let mut table = Table::default();
    let flags: Vec<_> = args.groups.iter().flat_map(|it| ["--groups", it]).collect();
    for section in sections {
        let mut withy = Withy::start_with(&args.withy, 3, &flags).await?;
        let client = withy.client().await?;
        match section {
            Section::Puts => measure_puts(&client, args.duration, &mut table).await?,
            Section::Latency => measure_latency(&client, &mut table).await?,
            Section::HotRow => measure_hot_row(&client, &mut table).await?,
            Section::Contention => measure_contention(&client, args.duration, &mut table).await?,
            Section::Reach => measure_reach(&mut withy, &client, &mut table).await?,
        }
        rows::verify(&client).await?;
    }
    let cores = std::thread::available_parallelism()?;
    println!(
        "All nodes and the load on {cores} cores and one disk, over loopback. \
         Three nodes unless a row says more."
    );
    println!(
        "Rows have {} random bytes. Global indexes are hashed. Verify found no difference.\n",
        rows::FILLING_BYTES
    );
    print!("{table}");
    Ok(())
}

async fn measure_puts(client: &Client, duration: Duration, table: &mut Table) -> Result<()> {
    let [bare, local, global] = puts::measure(client, duration).await?;
    table.add(
        &format!(
            "{CLIENTS} clients put new rows, median of {} runs: no index, puts/s",
            puts::RUNS
        ),
        bare,
    );
    table.add("with a local index, puts/s", local);
    table.add("with a global index, puts/s", global);
    table.judge("local index over none", local / bare, Target::AtLeast(0.75));
    table.judge(
        "global index over none",
        global / bare,
        Target::AtLeast(0.5),
    );
    Ok(())
}

async fn measure_latency(client: &Client, table: &mut Table) -> Result<()> {
    let found = latency::measure(client).await?;
    table.add("one client: get, p50, µs", 1e6 * found.get.as_secs_f64());
    table.add(
        "one client: covered global lookup, p50, µs",
        1e6 * found.lookup.as_secs_f64(),
    );
    table.judge(
        "covered global lookup over get",
        found.lookup.div_duration_f64(found.get),
        Target::AtMost(1.5),
    );
    Ok(())
}

async fn measure_hot_row(client: &Client, table: &mut Table) -> Result<()> {
    for (name, kind) in [("bare", None), ("indexed", Some(IndexKind::GlobalHash))] {
        let words = if kind.is_some() {
            "a global index"
        } else {
            "no index"
        };
        let found = hot_row::measure(client, name, kind).await?;
        table.add(
            &format!("{CLIENTS} clients add to one row, with {words}; all finish: adds/s"),
            found.per_second,
        );
        table.add(
            "the slowest of those adds, ms",
            1e3 * found.slowest.as_secs_f64(),
        );
    }
    Ok(())
}

async fn measure_contention(client: &Client, duration: Duration, table: &mut Table) -> Result<()> {
    let [alone, together] = contention::measure(client, duration).await?;
    table.add("one client: transactions on three of five rows/s", alone);
    table.add(&format!("the same from {CLIENTS} clients"), together);
    table.judge("all over one", together / alone, Target::AtLeast(2.0));
    Ok(())
}

async fn measure_reach(withy: &mut Withy, client: &Client, table: &mut Table) -> Result<()> {
    for found in reach::measure(withy, client).await? {
        for (lookup, mean) in [
            ("global, covered", found.covered),
            ("global", found.global),
            ("local", found.local),
        ] {
            table.add(
                &format!(
                    "nodes that a lookup of one row contacts on {} nodes: {lookup}",
                    found.nodes
                ),
                mean,
            );
        }
    }
    Ok(())
}
