//! What SQL's writes and transactions cost, beside plain requests and PostgreSQL.
//! `benches/sql-writes.sh` runs it.
//!
//! Each section has a cluster of its own, and only one is alive at a time. What is compared takes
//! turns, so that a machine that slows down costs all alike. A wrong result ends the run with an
//! error. A missed target only shows in the table.

mod clients;
#[path = "../cluster/mod.rs"]
mod cluster;
mod flights;
#[path = "../versus_etcd/grpc.rs"]
#[allow(dead_code, reason = "only its connection is used here")]
mod grpc;
mod points;
mod postgres;
mod tables;
mod transfers;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use crate::cluster::table::Table;
use crate::cluster::{Result, Withy};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: usize = 3;
const WARM_UP: Duration = Duration::from_millis(500);

/// Measures SQL's writes and transactions, and prints a Markdown table
#[derive(Parser)]
struct Args {
    /// The withy binary to measure
    #[arg(long, value_name = "FILE")]
    withy: PathBuf,
    /// How many runs each figure is the median of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long each load is measured
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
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
    /// UPDATE by key and INSERT of one row, against plain gRPC puts
    Points,
    /// Transfers between random accounts, against one-request transactions
    Transfers,
    /// The same over 10 accounts
    Contention,
    /// An UPDATE of every flight, against PostgreSQL
    Flights,
}

#[tokio::main]
async fn main() -> ExitCode {
    cluster::until_interrupted(compare(&Args::parse())).await
}

/// Prints what was measured even if a later section fails.
async fn compare(args: &Args) -> Result<()> {
    let mut table = Table::default();
    let outcome = measure(args, &mut table).await;
    let cores = std::thread::available_parallelism()?;
    println!(
        "{NODES} nodes and {} clients on {cores} cores and one disk, over loopback. Groups: {}. \
         Rates and times are medians of {} runs.\n",
        clients::COUNT,
        args.groups.as_deref().unwrap_or("the default"),
        args.runs,
    );
    print!("{table}");
    outcome
}

async fn measure(args: &Args, table: &mut Table) -> Result<()> {
    let sections = if args.only.is_empty() {
        Section::value_variants()
    } else {
        args.only.as_slice()
    };
    if sections.contains(&Section::Flights) {
        // What is missing is told before the other sections take their minutes.
        flights::Inputs::from_environment()?;
    }
    let flags: Vec<_> = args.groups.iter().flat_map(|it| ["--groups", it]).collect();
    for section in sections {
        let mut withy = Withy::start_with(&args.withy, NODES, &flags).await?;
        match section {
            Section::Points => points::measure(&withy, args, table).await?,
            Section::Transfers => transfers::measure_spread(&withy, args, table).await?,
            Section::Contention => transfers::measure_contended(&withy, args, table).await?,
            Section::Flights => flights::measure(&mut withy, args, table).await?,
        }
    }
    Ok(())
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}
