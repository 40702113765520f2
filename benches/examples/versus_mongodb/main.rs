//! YCSB's mixes on three withy nodes and on a MongoDB replica set of three.
//! `benches/versus-mongodb.sh` runs it.
//!
//! Each run starts each cluster afresh, and only one cluster is alive at a time.

#[path = "../cluster/mod.rs"]
mod cluster;
mod mongo;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use withy_benches::{Plan, Store, Workload};

use crate::cluster::{Figures, Result, Withy, load};
use crate::mongo::Mongo;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: usize = 3;
/// The workloads that run on each table. YCSB E has a table of its own, since it needs ranges and
/// adds keys.
const SETS: [(&str, &[Workload]); 2] = [
    (
        "hashed",
        &[
            Workload::YcsbA,
            Workload::YcsbB,
            Workload::YcsbC,
            Workload::YcsbF,
        ],
    ),
    ("ranges", &[Workload::YcsbE]),
];

/// Measures three withy nodes against three MongoDB members, and prints a Markdown table
#[derive(Parser)]
struct Args {
    /// The withy binary to measure
    #[arg(long, value_name = "FILE")]
    withy: PathBuf,
    /// How many runs each figure is the median of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long each load is measured
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

#[tokio::main]
async fn main() -> ExitCode {
    cluster::until_interrupted(compare(&Args::parse())).await
}

async fn compare(args: &Args) -> Result<()> {
    let mut figures = Figures::default();
    let mut version = String::new();
    for run in 1..=args.runs {
        eprintln!("run {run} of {}", args.runs);
        let mongo = Mongo::start(NODES).await?;
        version = mongo.version().await?;
        for (name, workloads) in SETS {
            let collection = mongo.collection(name);
            measure(
                &collection,
                workloads,
                args.duration,
                "MongoDB",
                &mut figures,
            )
            .await?;
        }
        drop(mongo);
        let withy = Withy::start(&args.withy, NODES).await?;
        for (name, workloads) in SETS {
            let spec = withy_benches::table_for(name, workloads[0]);
            let table = withy.client().await?.create_table(spec).await?;
            measure(&table, workloads, args.duration, "withy", &mut figures).await?;
        }
    }
    let cores = std::thread::available_parallelism()?;
    println!(
        "withy against MongoDB {version}: {NODES} nodes and 64 clients on {cores} cores, \
         over loopback."
    );
    println!(
        "Medians of {} runs of {:?}. A ratio is withy's figure over MongoDB's.",
        args.runs, args.duration
    );
    print!("{figures}");
    Ok(())
}

async fn measure(
    store: &impl Store,
    workloads: &[Workload],
    duration: Duration,
    subject: &str,
    figures: &mut Figures,
) -> Result<()> {
    let base = Plan {
        duration,
        ..Plan::new(workloads[0])
    };
    withy_benches::load(store, &base, drop).await?;
    for &workload in workloads {
        let all = load::checked(store, &Plan { workload, ..base }).await?.all;
        figures.add(&format!("{workload}, per second"), subject, all.per_second);
        figures.add(&format!("{workload}, p99 ms"), subject, all.p99_ms);
    }
    Ok(())
}
