//! Watches, expiry and locks on three withy nodes, against three etcd members and against plain
//! puts. `benches/live.sh` runs it.
//!
//! Each run starts each cluster afresh with its default settings, and only one cluster is alive at
//! a time. Every other run takes its turns in reverse, so that a drift in the machine's speed
//! favours neither side.

mod catch_up;
#[path = "../cluster/mod.rs"]
mod cluster;
mod delay;
#[path = "../versus_etcd/etcd.rs"]
mod etcd;
mod etcd_api;
mod fan_out;
#[allow(dead_code, reason = "this example uses a part of it")]
#[path = "../versus_etcd/grpc.rs"]
mod grpc;
mod locks;
mod mass_expiry;
mod puts;
mod report;
mod sequence;
mod system;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use crate::cluster::{Figures, Result, Withy};
use crate::etcd::Etcd;
use crate::mass_expiry::Trigger;
use crate::puts::Variant;
use crate::system::{Subject, System};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: usize = 3;

/// Measures watches, expiry and locks, and prints Markdown tables
#[derive(Parser)]
struct Args {
    /// The withy binary to measure
    #[arg(long, value_name = "FILE")]
    withy: PathBuf,
    /// An earlier withy binary, to compare plain puts with
    #[arg(long, value_name = "FILE", required_if_eq("only", "before"))]
    before: Option<PathBuf>,
    /// How many runs each figure is the median of. The mass expiries are run once
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long each load is measured
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How many rows expire at one instant
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    rows: u32,
    /// Measure these sections alone
    #[arg(long, value_delimiter = ',', value_name = "SECTION,..")]
    only: Vec<Section>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// From a put's start to its event, at 1,000 puts a second
    Delay,
    /// Events delivered to 1,000 watchers of one prefix
    FanOut,
    /// Puts with a watcher, a history or a time to live, against plain ones
    Puts,
    /// Plain puts, against those of --before
    Before,
    /// Reading a history, against writing it
    CatchUp,
    /// Hand-overs of one lock among 16 contenders
    Locks,
    /// Many rows expire at one instant, and are left to the sweeper
    Expiry,
    /// The same, and a count of their table begins at that instant
    ExpiryCount,
}

impl Args {
    fn wants(&self, section: Section) -> bool {
        self.only.is_empty() || self.only.contains(&section)
    }

    /// The wanted sections that share one cluster of `subject`, the lightest loads first.
    fn sections_of(&self, subject: Subject) -> Vec<Section> {
        let mut sections = vec![Section::Delay, Section::Locks];
        if subject != Subject::SixGroups {
            sections.push(Section::FanOut);
        }
        if subject != Subject::Etcd {
            sections.push(Section::CatchUp);
        }
        sections.retain(|&section| self.wants(section));
        sections
    }

    fn put_variants(&self) -> Vec<Variant> {
        let mut variants = Vec::new();
        if self.wants(Section::Before) && self.before.is_some() {
            variants.push(Variant::Before);
        }
        if self.wants(Section::Puts) || !variants.is_empty() {
            variants.push(Variant::Plain);
        }
        if self.wants(Section::Puts) {
            variants.extend([
                Variant::Watched,
                Variant::History,
                Variant::LongTtl,
                Variant::ShortTtl,
            ]);
        }
        variants
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    cluster::until_interrupted(compare(&Args::parse())).await
}

/// Prints what was measured even if a later section fails.
async fn compare(args: &Args) -> Result<()> {
    if args.duration < Duration::from_millis(100) {
        return Err("--duration must be at least 100ms".into());
    }
    let cores = std::thread::available_parallelism()?;
    let mut figures = Figures::default();
    let outcome = measure(args, &mut figures).await;
    println!("{NODES} nodes and the load on {cores} cores, over loopback.");
    match &outcome {
        Ok(()) => println!(
            "Medians of {} runs of {:?}. A mass expiry is one run, of {} rows.",
            args.runs, args.duration, args.rows
        ),
        Err(_) => println!("The benchmark failed, so these figures are incomplete."),
    }
    report::print(&figures);
    outcome
}

async fn measure(args: &Args, figures: &mut Figures) -> Result<()> {
    let mut subjects = [Subject::Etcd, Subject::Withy, Subject::SixGroups];
    let mut variants = args.put_variants();
    for run in 1..=args.runs {
        eprintln!("run {run} of {}", args.runs);
        for subject in subjects {
            measure_subject(args, subject, figures).await?;
        }
        for &variant in &variants {
            let binary = match (variant, &args.before) {
                (Variant::Before, Some(before)) => before,
                _ => &args.withy,
            };
            let withy = Withy::start(binary, NODES).await?;
            puts::measure(&withy, variant, args.duration, figures).await?;
        }
        subjects.reverse();
        variants.reverse();
    }
    for (section, trigger) in [
        (Section::Expiry, Trigger::Sweeper),
        (Section::ExpiryCount, Trigger::Count),
    ] {
        if args.wants(section) {
            mass_expiry::measure(&args.withy, args.rows, trigger, args.duration, figures).await?;
        }
    }
    Ok(())
}

async fn measure_subject(args: &Args, subject: Subject, figures: &mut Figures) -> Result<()> {
    if args.sections_of(subject).is_empty() {
        return Ok(());
    }
    if subject == Subject::Etcd {
        let mut etcd = Etcd::start(NODES)?;
        let system = System::of_etcd(&mut etcd).await?;
        return measure_system(args, &system, figures).await;
    }
    let mut flags: Vec<&str> = Vec::new();
    if subject == Subject::SixGroups {
        flags.extend(["--groups", "6"]);
    }
    let withy = Withy::start_with(&args.withy, NODES, &flags).await?;
    let system = System::of_withy(&withy, subject).await?;
    measure_system(args, &system, figures).await
}

async fn measure_system(args: &Args, system: &System, figures: &mut Figures) -> Result<()> {
    for section in args.sections_of(system.subject) {
        match section {
            Section::Delay => delay::measure(system, args.duration, figures).await?,
            Section::Locks => locks::measure(system, args.duration, figures).await?,
            Section::FanOut => fan_out::measure(system, args.duration, figures).await?,
            Section::CatchUp => catch_up::measure(system, args.duration, figures).await?,
            Section::Puts | Section::Before | Section::Expiry | Section::ExpiryCount => {}
        }
    }
    Ok(())
}
