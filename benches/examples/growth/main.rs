//! Whether costs stay the same with more rows, time, tables and nodes. `benches/growth.sh` runs it.
//!
//! Each measurement has a cluster of its own with default settings, and only one is alive at a
//! time. A failed request or a wrong answer ends the run with an error.

#[path = "../cluster/mod.rs"]
mod cluster;
mod items;
mod overwrites;
mod rows;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use withy_benches::{Plan, Store, Workload};

use crate::cluster::{Figures, Result, Withy, idle, load, rest};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures withy at growing sizes, and prints Markdown tables
#[derive(Parser)]
struct Args {
    /// The withy binary to measure
    #[arg(long, value_name = "FILE")]
    withy: PathBuf,
    /// How many runs each figure is the median of. The overwrites run once
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The rows of the smaller table. The larger has ten times as many
    #[arg(
        long,
        default_value_t = 1_000_000,
        value_parser = clap::value_parser!(i64).range(1_000..=100_000_000)
    )]
    rows: i64,
    /// How long each load, and the idle time, is measured
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How long the overwrites go on
    #[arg(long, default_value = "20m", value_parser = humantime::parse_duration)]
    overwrite_for: Duration,
    /// Measure these sections alone
    #[arg(long, value_delimiter = ',', value_name = "SECTION,..")]
    only: Vec<Section>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// The time for each row, at two sizes
    Rows,
    /// Disk use and p99 while the same keys are written again and again
    Overwrites,
    /// Idle nodes with one table and with a hundred
    Tables,
    /// What a put costs with one replica and with three
    Replicas,
    /// What a put costs on 3, 6 and 12 nodes
    Nodes,
}

#[tokio::main]
async fn main() -> ExitCode {
    cluster::until_interrupted(measure(&Args::parse())).await
}

async fn measure(args: &Args) -> Result<()> {
    let cores = std::thread::available_parallelism()?;
    println!(
        "All nodes and the load on {cores} cores and one disk. Medians of {} runs (overwrites: 1).",
        args.runs
    );
    let sections = if args.only.is_empty() {
        Section::value_variants()
    } else {
        args.only.as_slice()
    };
    for &section in sections {
        let figures = &mut Figures::default();
        let runs = match section {
            Section::Overwrites => 1,
            _ => args.runs,
        };
        for _ in 0..runs {
            match section {
                Section::Rows => {
                    rows::measure(&args.withy, args.rows, figures).await?;
                    rows::measure(&args.withy, 10 * args.rows, figures).await?;
                }
                Section::Overwrites => {
                    overwrites::measure(&args.withy, args.overwrite_for, figures).await?
                }
                Section::Tables => measure_tables(args, figures).await?,
                Section::Replicas => measure_replicas(args, figures).await?,
                Section::Nodes => measure_nodes(args, figures).await?,
            }
        }
        print!("{figures}");
    }
    Ok(())
}

async fn measure_tables(args: &Args, figures: &mut Figures) -> Result<()> {
    let withy = Withy::start(&args.withy, 3).await?;
    let client = withy.client().await?;
    for (numbers, subject) in [(0..1, "1 table"), (1..100, "100 tables")] {
        for number in numbers {
            let spec = withy_benches::table_for(&format!("t{number}"), Workload::Put);
            let table = client.create_table(spec).await?;
            let rows = (0..1_000).map(|key| (key.to_string(), vec![7; 16]));
            table.write_all(rows.collect()).await?;
        }
        idle::measure(&withy.processes(), args.duration, subject, figures).await?;
    }
    Ok(())
}

async fn measure_replicas(args: &Args, figures: &mut Figures) -> Result<()> {
    for (nodes, subject) in [(1, "1 node, 1 replica"), (3, "3 nodes, 3 replicas")] {
        let withy = Withy::start(&args.withy, nodes).await?;
        load::cost_of_puts(&withy, 64, args.duration, subject, figures).await?;
    }
    Ok(())
}

/// One cluster grows, as a user's would.
async fn measure_nodes(args: &Args, figures: &mut Figures) -> Result<()> {
    let mut withy = Withy::start(&args.withy, 3).await?;
    withy_benches::load(
        &withy.client().await?.table("kv").await?,
        &Plan::new(Workload::Put),
        drop,
    )
    .await?;
    for nodes in [3, 6, 12] {
        while withy.nodes.len() < nodes {
            withy.add_node().await?;
        }
        withy
            .command(&["rebalance", "apply", "--wait", "--rate", "0"])
            .await?;
        rest::wait(&mut withy).await?;
        let clients = 64 * nodes / 3;
        let subject = format!("{nodes} nodes");
        load::cost_of_puts(&withy, clients, args.duration, &subject, figures).await?;
    }
    Ok(())
}
