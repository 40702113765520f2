//! Three withy nodes against three etcd members, under one load generator. `benches/versus-etcd.sh`
//! runs it.
//!
//! Each run starts each cluster afresh, and only one cluster is alive at a time. Both have their
//! default settings, so a write is synced on a majority and a read is linearizable.

#[path = "../cluster/mod.rs"]
mod cluster;
mod etcd;
mod failover;
mod floors;
mod grpc;
mod throughput;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use crate::cluster::{Figures, Result, Withy, idle, load};
use crate::etcd::Etcd;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: usize = 3;
const ETCD: &str = "etcd";
/// Through the Rust client, which routes to leaders.
const WITHY: &str = "withy";
const PLAIN: &str = "withy, plain gRPC";

/// Measures three withy nodes against three etcd members, and prints a Markdown table
#[derive(Parser)]
struct Args {
    /// The withy binary to measure
    #[arg(long, value_name = "FILE")]
    withy: PathBuf,
    /// How many runs each figure is the median of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long each load, and the idle time, is measured
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Found withy's cluster with so many groups, and not with its default
    #[arg(long, value_name = "N")]
    groups: Option<String>,
    /// Measure these sections alone
    #[arg(long, value_delimiter = ',', value_name = "SECTION,..")]
    only: Vec<Section>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Memory and CPU of a node with nothing to do
    Idle,
    /// Puts and gets from 64 clients
    Throughput,
    /// Puts and gets from one client
    Latency,
    /// The pause in writes when a leader is killed
    Failover,
    /// An empty gRPC call, a sync, and the engine alone
    Floors,
}

impl Args {
    fn wants(&self, section: Section) -> bool {
        self.only.is_empty() || self.only.contains(&section)
    }

    /// The numbers of clients to measure with.
    fn client_counts(&self) -> Vec<usize> {
        let all = [(Section::Throughput, 64), (Section::Latency, 1)];
        all.into_iter()
            .filter(|&(section, _)| self.wants(section))
            .map(|(_, clients)| clients)
            .collect()
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    cluster::until_interrupted(compare(&Args::parse())).await
}

async fn compare(args: &Args) -> Result<()> {
    let mut figures = Figures::default();
    let mut floors = Figures::default();
    let mut version = String::new();
    for run in 1..=args.runs {
        eprintln!("run {run} of {}", args.runs);
        version = measure_etcd(args, &mut figures).await?;
        measure_withy(args, &mut figures).await?;
        if args.wants(Section::Floors) {
            floors::measure(args.duration / 2, &mut floors).await?;
        }
    }
    let cores = std::thread::available_parallelism()?;
    println!(
        "withy against etcd {version}: {NODES} nodes and the load generator on {cores} cores, \
         over loopback."
    );
    println!(
        "Medians of {} runs of {:?}. A ratio is withy's figure over etcd's.",
        args.runs, args.duration
    );
    print!("{figures}{floors}");
    Ok(())
}

/// Returns etcd's version.
async fn measure_etcd(args: &Args, figures: &mut Figures) -> Result<String> {
    let mut etcd = Etcd::start(NODES)?;
    let (leader, version) = etcd.leader().await?;
    if args.wants(Section::Idle) {
        let processes: Vec<_> = etcd.members.iter().map(|member| &member.process).collect();
        idle::measure(&processes, args.duration, ETCD, figures).await?;
    }
    let store = etcd.members[leader].store.clone();
    throughput::measure(&store, &args.client_counts(), args.duration, ETCD, figures).await?;
    if args.wants(Section::Failover) {
        let gap = failover::of_etcd(&mut etcd).await?;
        figures.add(failover::FIGURE, ETCD, gap.as_secs_f64());
    }
    Ok(version)
}

async fn measure_withy(args: &Args, figures: &mut Figures) -> Result<()> {
    let flags: Vec<_> = args.groups.iter().flat_map(|it| ["--groups", it]).collect();
    let mut withy = Withy::start_with(&args.withy, NODES, &flags).await?;
    if args.wants(Section::Idle) {
        idle::measure(&withy.processes(), args.duration, WITHY, figures).await?;
    }
    let client = withy.client().await?;
    let plain = grpc::Plain::open(&withy.nodes[0].address)?;
    let terms = withy.total_of("withy_raft_term").await?;
    throughput::measure(
        &client,
        &args.client_counts(),
        args.duration,
        WITHY,
        figures,
    )
    .await?;
    throughput::measure(&plain, &args.client_counts(), args.duration, PLAIN, figures).await?;
    if args.wants(Section::Throughput) {
        load::cost_of_puts(&withy, 64, args.duration, WITHY, figures).await?;
    }
    let risen = withy.total_of("withy_raft_term").await? - terms;
    figures.add("elections under those loads", WITHY, risen / NODES as f64);
    if args.wants(Section::Failover) {
        let gap = failover::of_withy(&mut withy).await?;
        figures.add(failover::FIGURE, WITHY, gap.as_secs_f64());
    }
    Ok(())
}
