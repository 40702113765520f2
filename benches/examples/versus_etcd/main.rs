//! Three withy nodes against three etcd members, under one load generator. `benches/versus-etcd.sh` runs it.
//!
//! Each run starts each cluster afresh, and only one cluster is alive at a time. Both have their default settings, so
//! a write is synced on a majority and a read is linearizable.

#[path = "../cluster/mod.rs"]
mod cluster;
mod etcd;
mod failover;
mod figures;
mod grpc;
mod idle;
mod throughput;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};

use crate::cluster::{Result, Withy};
use crate::etcd::Etcd;
use crate::figures::{Figures, Subject};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: usize = 3;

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
    /// Measure these sections alone
    #[arg(long, value_delimiter = ',', value_name = "SECTION,..")]
    only: Vec<Section>,
    /// The folder that holds nycflights13/flights.csv.gz, for the import
    #[arg(long, env = "WITHY_DATA", value_name = "FOLDER")]
    data: Option<PathBuf>,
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
    /// Loading the flights into withy
    Import,
}

impl Args {
    fn wants(&self, section: Section) -> bool {
        self.only.is_empty() || self.only.contains(&section)
    }

    /// The numbers of clients to measure with.
    fn crowds(&self) -> Vec<usize> {
        let all = [(Section::Throughput, 64), (Section::Latency, 1)];
        all.into_iter().filter(|&(section, _)| self.wants(section)).map(|(_, clients)| clients).collect()
    }

    /// The file to import, if that section is to run.
    fn flights(&self) -> Result<Option<PathBuf>> {
        match self
            .data
            .as_ref()
            .filter(|_| self.wants(Section::Import))
            .map(|folder| folder.join("nycflights13/flights.csv.gz"))
        {
            Some(file) if !file.is_file() => Err(format!("there is no file {}", file.display()).into()),
            None if self.only.contains(&Section::Import) => Err("the import needs WITHY_DATA or --data".into()),
            file => Ok(file),
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    match compare_until_interrupted(&Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn compare_until_interrupted(args: &Args) -> Result<()> {
    let interrupted = cluster::interrupted()?;
    tokio::select! {
        outcome = compare(args) => outcome,
        () = interrupted => Err("interrupted".into()),
    }
}

async fn compare(args: &Args) -> Result<()> {
    let flights = args.flights()?;
    let has_peer = args.only.is_empty() || args.only.iter().any(|&section| section != Section::Import);
    let mut figures = Figures::default();
    let mut peer = String::new();
    for run in 1..=args.runs {
        eprintln!("run {run} of {}", args.runs);
        if has_peer {
            peer = format!(" against etcd {}", measure_etcd(args, &mut figures).await?);
            measure_withy(args, &mut figures).await?;
        }
        if let Some(file) = &flights {
            measure_import(&args.withy, file, &mut figures).await?;
        }
    }
    let cores = std::thread::available_parallelism()?;
    println!("withy{peer}: {NODES} nodes and the load generator on {cores} cores, over loopback.");
    println!("Medians of {} runs of {:?}. A ratio is withy's figure over etcd's.\n", args.runs, args.duration);
    print!("{figures}");
    Ok(())
}

/// Returns etcd's version.
async fn measure_etcd(args: &Args, figures: &mut Figures) -> Result<String> {
    let mut etcd = Etcd::start(NODES)?;
    let (leader, version) = etcd.leader().await?;
    if args.wants(Section::Idle) {
        let processes: Vec<_> = etcd.members.iter().map(|member| &member.process).collect();
        idle::measure(&processes, args.duration, Subject::Etcd, figures).await?;
    }
    let store = etcd.members[leader].store.clone();
    throughput::measure(&store, &args.crowds(), args.duration, Subject::Etcd, figures).await?;
    if args.wants(Section::Failover) {
        figures.add(failover::FIGURE, Subject::Etcd, failover::of_etcd(&mut etcd).await?.as_secs_f64());
    }
    Ok(version)
}

async fn measure_withy(args: &Args, figures: &mut Figures) -> Result<()> {
    let mut withy = Withy::start(&args.withy, NODES).await?;
    if args.wants(Section::Idle) {
        let processes: Vec<_> = withy.nodes.iter().map(|node| &node.process).collect();
        idle::measure(&processes, args.duration, Subject::Withy, figures).await?;
    }
    let (client, plain) = (withy.client().await?, grpc::Plain::open(&withy.nodes[0].address)?);
    throughput::measure(&client, &args.crowds(), args.duration, Subject::Withy, figures).await?;
    throughput::measure(&plain, &args.crowds(), args.duration, Subject::Plain, figures).await?;
    if args.wants(Section::Failover) {
        figures.add(failover::FIGURE, Subject::Withy, failover::of_withy(&mut withy).await?.as_secs_f64());
    }
    Ok(())
}

/// Times the whole command, its first pass over the file included.
async fn measure_import(binary: &Path, file: &Path, figures: &mut Figures) -> Result<()> {
    let withy = Withy::start(binary, NODES).await?;
    let file = file.to_str().ok_or("the path of the flights is not UTF-8")?;
    let import = ["import", file, "--table", "flights", "--key", "carrier,flight,time_hour", "--null", "NA"];
    let began = Instant::now();
    let rows = withy.command(&import).await?["rows"].as_u64().ok_or("the import did not report its rows")?;
    let seconds = began.elapsed().as_secs_f64();
    let stored = withy.client().await?.table("flights").await?.count(withy_client::Scan::default()).await?;
    if stored != rows {
        return Err(format!("the import reported {rows} rows, but the table holds {stored}").into());
    }
    figures.add("import of the flights, rows/s", Subject::Withy, rows as f64 / seconds);
    Ok(())
}
