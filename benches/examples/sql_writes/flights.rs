//! One UPDATE of every row of nycflights13's flights, in withy and in PostgreSQL.
//!
//! Both have the same columns and key, and no other index. Before each run withy is idle, and
//! PostgreSQL has had a vacuum and a checkpoint. After it, both must have the right sum.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use withy_client::{Client, Options, Sql};

use crate::cluster::table::{Table, Target};
use crate::cluster::{Result, Withy, rest};
use crate::postgres::Postgres;
use crate::{Args, median, tables};

const UPDATE: &str = "UPDATE flights SET dep_delay = dep_delay + 1";
const TOTALS: &str = "select count(*), count(dep_delay), sum(dep_delay) from flights";
/// In the file's order.
const COLUMNS: &str = "year int, month int, day int, dep_time int, sched_dep_time int, \
    dep_delay int, arr_time int, sched_arr_time int, arr_delay int, carrier text, flight int, \
    tailnum text, origin text, dest text, air_time int, distance int, hour int, minute int, \
    time_hour timestamp";
const KEY: &str = "carrier,flight,time_hour";
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Inputs {
    file: PathBuf,
    postgres_programs: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Totals {
    rows: i64,
    /// The rows whose delay is not NULL.
    delays: i64,
    sum: i64,
}

impl Inputs {
    pub fn from_environment() -> Result<Self> {
        let folder = |name: &str, content: &str| {
            std::env::var_os(name).map(PathBuf::from).ok_or_else(|| {
                format!("set {name} to the folder of {content}, or leave out flights with --only")
            })
        };
        Ok(Self {
            file: folder("WITHY_DATA", "nycflights13")?.join("nycflights13/flights.csv.gz"),
            postgres_programs: folder("WITHY_POSTGRES", "PostgreSQL's programs")?,
        })
    }
}

impl Totals {
    /// Reads the row of [`TOTALS`], with `|` between its values.
    fn parse(line: &str) -> Result<Self> {
        let [rows, delays, sum] = line.split('|').collect::<Vec<_>>()[..] else {
            return Err(format!("{line} are no totals").into());
        };
        Ok(Self {
            rows: rows.parse()?,
            delays: delays.parse()?,
            sum: sum.parse()?,
        })
    }

    async fn of_withy(client: &Client) -> Result<Self> {
        let mut result = client.sql(Sql::new(TOTALS)).await?;
        let row = result.next().await?.ok_or("an aggregate gave no row")?;
        let values: Vec<_> = row.values().iter().map(ToString::to_string).collect();
        Self::parse(&values.join("|"))
    }

    fn of_postgres(postgres: &Postgres) -> Result<Self> {
        Self::parse(&postgres.query(TOTALS)?)
    }

    fn check(self, system: &str, expected: Self) -> Result<()> {
        if self != expected {
            return Err(format!("{system} has {self:?}, and should have {expected:?}").into());
        }
        Ok(())
    }
}

pub async fn measure(withy: &mut Withy, args: &Args, table: &mut Table) -> Result<()> {
    let inputs = Inputs::from_environment()?;
    eprintln!("loading the flights");
    load_withy(withy, &inputs).await?;
    let postgres = load_postgres(&inputs)?;
    let addresses = withy.nodes.iter().map(|node| node.address.as_str());
    let client = Client::connect_with(addresses, Options::default().timeout(TIMEOUT)).await?;

    let mut expected = Totals::of_postgres(&postgres)?;
    let mut withy_times = Vec::new();
    let mut postgres_times = Vec::new();
    for run in 1..=args.runs {
        expected.sum += expected.delays;
        postgres.query("vacuum analyze")?;
        rest::wait(withy).await?;
        postgres.query("checkpoint")?;
        let postgres_time = postgres.time(UPDATE)?;
        Totals::of_postgres(&postgres)?.check("PostgreSQL", expected)?;

        // Or else its autovacuum and its writes to disk would run beside withy's turn.
        postgres.query("vacuum analyze")?;
        postgres.query("checkpoint")?;
        let withy_time = time_withy(&client, expected).await?;

        eprintln!("  run {run}: PostgreSQL {postgres_time:.2?}, withy {withy_time:.2?}");
        postgres_times.push(postgres_time.as_secs_f64());
        withy_times.push(withy_time.as_secs_f64());
    }

    let postgres_s = median(postgres_times);
    let withy_s = median(withy_times);
    let name = format!("UPDATE of all {} flights, s", expected.rows);
    let version = postgres.query("show server_version")?;
    let version = version.split(' ').next().unwrap_or_default();
    table.add(&format!("{name}: PostgreSQL {version}"), postgres_s);
    table.add(&format!("{name}: withy"), withy_s);
    let ratio = withy_s / postgres_s;
    table.judge("the same over PostgreSQL", ratio, Target::AtMost(2.0));
    Ok(())
}

async fn time_withy(client: &Client, expected: Totals) -> Result<Duration> {
    let began = Instant::now();
    let written = client.execute(Sql::new(UPDATE)).await?;
    let time = began.elapsed();
    if written != expected.rows as u64 {
        return Err(format!("withy wrote {written} of {} flights", expected.rows).into());
    }
    Totals::of_withy(client).await?.check("withy", expected)?;
    tables::wait_for_intents(client).await?;
    // This shows whether the time was bought by leaving work for later.
    let resolved = began.elapsed();
    eprintln!("  withy gave the new sum, and had no intent left, after {resolved:.2?}");
    Ok(time)
}

async fn load_withy(withy: &Withy, inputs: &Inputs) -> Result<()> {
    let file = inputs.file.to_str().ok_or("WITHY_DATA is not UTF-8")?;
    let mut arguments = vec!["import", file, "--table", "flights", "--null", "NA"];
    arguments.extend(["--key", KEY, "--columns", COLUMNS]);
    withy.command(&arguments).await.map(drop)
}

fn load_postgres(inputs: &Inputs) -> Result<Postgres> {
    let postgres = Postgres::start(&inputs.postgres_programs)?;
    // Its `int` is narrower than withy's, and its `timestamp` has no zone.
    let columns = COLUMNS
        .replace(" int", " bigint")
        .replace(" timestamp", " timestamptz");
    postgres.query(&format!(
        "create table flights ({columns}, primary key ({KEY}))"
    ))?;
    let mut gzip = Command::new("gzip")
        .args(["--decompress", "--stdout"])
        .arg(&inputs.file)
        .stdout(Stdio::piped())
        .spawn()?;
    let text = gzip.stdout.take().ok_or("gzip has no output")?;
    let statement = "copy flights from stdin (format csv, header, null 'NA')";
    let copied = postgres.copy(statement, text);
    let status = gzip.wait()?;
    copied?;
    if !status.success() {
        return Err(format!("gzip ended with {status}").into());
    }
    Ok(postgres)
}
