//! What it costs to repartition a table: in time, in memory, and to its writers. `benches/shapes.sh`
//! runs it.
//!
//! A failed put or a missing row ends the run with an error. A missed target only shows in the table.

#[path = "cluster/mod.rs"]
mod cluster;

use std::cell::Cell;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use futures::future::{try_join, try_join_all};
use tokio::time::sleep;
use withy_client::{Condition, Row, Scan, TableClient, Value};

use crate::cluster::table::{Table, Target};
use crate::cluster::{Result, Withy, memory, rest};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FLIGHTS: u64 = 336_776;
const KEY: &str = "origin,time_hour,carrier,flight";
const WRITERS: usize = 32;
const QUIET: Duration = Duration::from_secs(5);
/// Small, so that caches which fill up do not pass for a job that holds its rows in memory.
const SMALL_MEMORY: &str = "128MiB";

/// Measures repartitioning a table on three withy nodes, and prints a Markdown table
#[derive(Parser)]
struct Args {
    /// The withy binary to measure
    #[arg(long, value_name = "FILE")]
    withy: PathBuf,
    /// The folder that holds nycflights13
    #[arg(long, env = "WITHY_DATA", value_name = "DIR")]
    data: PathBuf,
    /// The rows of the smaller of two generated tables. The larger has ten times as many
    #[arg(long, default_value_t = FLIGHTS)]
    rows: u64,
}

#[tokio::main]
async fn main() -> ExitCode {
    cluster::until_interrupted(measure(&Args::parse())).await
}

async fn measure(args: &Args) -> Result<()> {
    let mut table = Table::default();
    measure_flights(args, &mut table).await?;
    let mut costs = Vec::new();
    for rows in [args.rows, 10 * args.rows] {
        let (micros, _) = cost_of(&args.withy, rows, &[]).await?;
        table.add(
            &format!("{rows} generated rows, no limit: µs a row"),
            micros,
        );
        let (_, megabytes) = cost_of(&args.withy, rows, &["--memory", SMALL_MEMORY]).await?;
        table.add(
            &format!("{rows} generated rows: peak memory of the largest node, MB"),
            megabytes,
        );
        costs.push((micros, megabytes));
    }
    table.judge(
        "ten times the rows: time a row",
        costs[1].0 / costs[0].0,
        Target::AtMost(1.5),
    );
    table.judge(
        "ten times the rows: memory",
        costs[1].1 / costs[0].1,
        Target::AtMost(1.25),
    );
    let cores = std::thread::available_parallelism()?;
    println!("Three nodes and the load on {cores} cores and one disk, over loopback.");
    println!("Memory is RssAnon, with --memory {SMALL_MEMORY}.\n");
    print!("{table}");
    Ok(())
}

/// Runs a command whose words hold no spaces, and `file` after them. Returns its time in seconds.
async fn timed(withy: &Withy, command: &str, file: Option<&Path>) -> Result<f64> {
    let mut words: Vec<_> = command.split(' ').collect();
    words.extend(file.and_then(Path::to_str));
    let began = Instant::now();
    withy.command(&words).await?;
    Ok(began.elapsed().as_secs_f64())
}

async fn check_count(withy: &Withy, table: &str, expected: u64) -> Result<()> {
    let found = withy
        .client()
        .await?
        .table(table)
        .await?
        .count(Scan::default())
        .await?;
    if found != expected {
        return Err(format!("table {table} has {found} rows, not {expected}").into());
    }
    Ok(())
}

async fn measure_flights(args: &Args, table: &mut Table) -> Result<()> {
    let mut withy = Withy::start(&args.withy, 3).await?;
    let file = args.data.join("nycflights13/flights.csv.gz");
    let import = "import --table flights --null NA --partition round-robin";
    let imported = timed(&withy, import, Some(&file)).await?;
    table.add("importing the flights, s", imported);
    for (name, flags) in [
        ("round-robin to a hash key", format!("--key {KEY}")),
        ("hash to ranges", "--split-at JFK --split-at LGA".to_owned()),
    ] {
        rest::wait(&mut withy).await?;
        let seconds = timed(
            &withy,
            &format!("table repartition flights --rate 0 {flags}"),
            None,
        )
        .await?;
        table.add(&format!("{name}, no limit, s"), seconds);
        table.judge(
            &format!("{name}, over the import"),
            seconds / imported,
            Target::AtMost(2.0),
        );
    }

    rest::wait(&mut withy).await?;
    let writers = Writers {
        table: withy.client().await?.table("flights").await?,
        written: Cell::new(0),
    };
    let pause = async |time| {
        sleep(time).await;
        Ok(0.0)
    };
    writers.during(pause(QUIET / 5)).await?;
    let (quiet_rate, quiet_wait) = writers.during(pause(QUIET)).await?;
    table.add(&format!("{WRITERS} writers before, puts/s"), quiet_rate);
    table.add("their longest wait, s", quiet_wait);
    for (name, flags) in [("the default rate", "hash"), ("no limit", "range --rate 0")] {
        let command = format!("table repartition flights --partition {flags}");
        let (rate, wait) = writers.during(timed(&withy, &command, None)).await?;
        table.add(&format!("during a job at {name}, puts/s"), rate);
        let [share, longest] =
            ["over before", "longest wait, s"].map(|it| format!("at {name}: {it}"));
        if flags == "hash" {
            table.judge(&share, rate / quiet_rate, Target::AtLeast(0.5));
            table.judge(&longest, wait, Target::AtMost(1.0));
        } else {
            table.add(&share, rate / quiet_rate);
            table.add(&longest, wait);
        }
    }
    check_count(&withy, "flights", FLIGHTS + writers.written.get()).await
}

/// Each puts new rows, one after the other.
struct Writers {
    table: TableClient,
    written: Cell<u64>,
}

impl Writers {
    /// Returns the puts a second while `work` runs, and the longest of them in seconds.
    async fn during(&self, work: impl Future<Output = Result<f64>>) -> Result<(f64, f64)> {
        let is_over = Cell::new(false);
        let write = async |_| {
            let mut longest = Duration::ZERO;
            while !is_over.get() {
                let number = self.written.replace(self.written.get() + 1);
                let row = Row::from([
                    (
                        "origin",
                        Value::from(["EWR", "JFK", "LGA"][number as usize % 3]),
                    ),
                    ("time_hour", Value::Timestamp(0)),
                    ("carrier", Value::from("ZZ")),
                    ("flight", Value::Int(number as i64)),
                ]);
                let sent = Instant::now();
                self.table.put(row, Condition::default()).await?;
                longest = longest.max(sent.elapsed());
            }
            Ok(longest)
        };
        let work = async {
            let outcome = work.await;
            is_over.set(true);
            outcome
        };
        let before = self.written.get();
        let began = Instant::now();
        let (waits, _) = try_join(try_join_all((0..WRITERS).map(write)), work).await?;
        let rate = (self.written.get() - before) as f64 / began.elapsed().as_secs_f64();
        Ok((
            rate,
            waits.into_iter().max().unwrap_or_default().as_secs_f64(),
        ))
    }
}

/// Gives generated rows a key that scatters them. Returns the microseconds a row, and the highest peak of
/// any node's memory in megabytes.
async fn cost_of(binary: &Path, rows: u64, flags: &[&str]) -> Result<(f64, f64)> {
    let mut withy = Withy::start_with(binary, 3, flags).await?;
    let path = withy.folder().join("rows.csv");
    let mut file = BufWriter::new(File::create(&path)?);
    writeln!(file, "id,code,note")?;
    for id in 0..rows {
        let code = id.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        writeln!(
            file,
            "{id},c{code:016x},the note of row {id} is as long as the others"
        )?;
    }
    file.flush()?;
    timed(&withy, "import --table t --key id", Some(&path)).await?;
    rest::wait(&mut withy).await?;
    let [a, b, c] = [0, 1, 2].map(|it| &withy.nodes[it].process);
    let job = timed(&withy, "table repartition t --key code --rate 0", None);
    let (((seconds, of_a), of_b), of_c) =
        memory::watch(c, memory::watch(b, memory::watch(a, job))).await?;
    check_count(&withy, "t", rows).await?;
    let peak_bytes = of_a.peak_bytes.max(of_b.peak_bytes).max(of_c.peak_bytes);
    Ok((1e6 * seconds / rows as f64, peak_bytes as f64 / 1e6))
}
