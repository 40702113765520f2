//! `withy bench`: runs a workload on a table of its own, which is dropped however the run ends. No
//! other row is touched.

use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde_json::{Value as Json, json};
use tokio::signal::unix::SignalKind;
use withy_benches::{Plan, Report, Workload};
use withy_client::{Client, TableClient};
use withy_model::Reason;

use crate::exit::{Failure, Signals};
use crate::flags::{Context, parse_duration};
use crate::output::{Output, counted, progress};

const COLUMNS: [&str; 8] = [
    "operation",
    "count",
    "per_second",
    "p50_ms",
    "p95_ms",
    "p99_ms",
    "p999_ms",
    "max_ms",
];

/// Large values get fewer keys by default, to keep the table within this.
const DEFAULT_TABLE_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The mix of operations
    #[arg(value_parser = workloads())]
    workload: Workload,

    /// How many requests are under way at a time
    #[arg(long, default_value_t = 64, value_name = "N")]
    clients: usize,

    /// How long to measure
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = parse_duration)]
    duration: Duration,

    /// How long to run before measuring
    #[arg(long, default_value = "1s", value_name = "TIME")]
    #[arg(value_parser = humantime::parse_duration)]
    warm_up: Duration,

    /// How many keys to use [default: 100000, or fewer to stay within 64 MiB]
    #[arg(long, value_name = "N")]
    keys: Option<u64>,

    /// The size of each value
    #[arg(long, default_value_t = 200, value_name = "BYTES")]
    value_size: usize,

    /// Decides the keys and the order of operations
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,

    /// Read from a replica in this zone, if there is one
    #[arg(long)]
    zone: Option<String>,
}

/// The value parser for a workload's name. It also gives `--help` each workload's summary.
fn workloads() -> impl TypedValueParser<Value = Workload> {
    PossibleValuesParser::new(
        Workload::ALL.map(|it| PossibleValue::new(it.name()).help(it.summary())),
    )
    .try_map(|name: String| name.parse::<Workload>())
}

impl Args {
    fn into_plan(self) -> Plan {
        let fitting_keys = (DEFAULT_TABLE_BYTES / self.value_size.max(1)).max(1) as u64;
        let default_keys = Plan::new(self.workload).keys.min(fitting_keys);
        Plan {
            workload: self.workload,
            clients: self.clients,
            warm_up: self.warm_up,
            duration: self.duration,
            keys: self.keys.unwrap_or(default_keys),
            value_bytes: self.value_size,
            seed: self.seed,
        }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let options = context.options_in(args.zone.as_deref())?;
    let plan = args.into_plan();
    plan.check()?;
    let client = context.connect_with(options).await?;

    // From here on, a signal ends the command only after the table is dropped.
    let mut signals = Signals::listen(&[
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ])?;
    let name = format!("withy_bench_{:016x}", rand::random::<u64>());
    let table = create_table(&client, &name, plan.workload).await?;
    let measured = tokio::select! {
        report = measure(&table, &plan) => report.map_err(Failure::from),
        signal = signals.next() => Err(Failure::Interrupted(signal)),
    };
    let dropped = drop_table(&client, &name).await;

    let report = measured?;
    print(&plan, &report, context.output)?;
    if let Some(error) = report.error {
        let failed = counted(report.errors, "operation");
        return Err(error.context(format!("{failed} failed, such as")).into());
    }
    dropped
}

async fn create_table(
    client: &Client,
    name: &str,
    workload: Workload,
) -> withy_model::Result<TableClient> {
    let spec = withy_benches::table_for(name, workload);
    match client.create_table(spec).await {
        Err(error) if error.reason == Reason::OutcomeUnknown => {
            let doing = format!("creating the table {name}, which you may need to drop");
            Err(error.context(doing))
        }
        created => created,
    }
}

async fn measure(table: &TableClient, plan: &Plan) -> withy_model::Result<Report> {
    if plan.workload.needs_rows() {
        let bar = progress::rows("Loading", Some(plan.keys));
        withy_benches::load(table, plan, |rows| bar.set_position(rows)).await?;
    }
    let _spinner = progress::spinner(&format!("Running {}", plan.workload));
    withy_benches::run(table, plan).await
}

/// If the drop fails, it says so at once, since the command may end with another error.
async fn drop_table(client: &Client, name: &str) -> Result<(), Failure> {
    let dropped = client.drop_table(name).await;
    if dropped.is_err() {
        progress::notice(format_args!(
            "The benchmark's table may be left. To remove it: withy table drop {name}"
        ));
    }
    Ok(dropped?)
}

fn print(plan: &Plan, report: &Report, output: Output) -> std::io::Result<()> {
    let mut measures: Vec<Json> = report
        .operations
        .iter()
        .map(|measure| json!(measure))
        .collect();
    let Report {
        all,
        conflicts,
        errors,
        ..
    } = report;
    let summary = json!({
        "workload": plan.workload.name(),
        "clients": plan.clients,
        "keys": plan.keys,
        "value_size": plan.value_bytes,
        "seconds": report.elapsed.as_secs_f64(),
        "count": all.count,
        "per_second": all.per_second,
        "p50_ms": all.p50_ms,
        "p95_ms": all.p95_ms,
        "p99_ms": all.p99_ms,
        "p999_ms": all.p999_ms,
        "max_ms": all.max_ms,
        "conflicts": conflicts,
        "errors": errors,
        "operations": measures,
    });
    let retried = if *conflicts > 0 {
        format!(", {} retried", counted(*conflicts, "conflict"))
    } else {
        String::new()
    };
    let sentence = format!(
        "{}: {} for {:.1?} on {} with {}-byte values; {}{retried}",
        plan.workload,
        counted(plan.clients as u64, "client"),
        report.elapsed,
        counted(plan.keys, "key"),
        plan.value_bytes,
        counted(*errors, "error"),
    );
    if measures.len() > 1 {
        measures.push(json!(all));
    }
    match output {
        Output::Json => output.report(&summary, sentence),
        Output::Csv => output.list(&COLUMNS, measures),
        Output::Table => {
            output.report(&summary, sentence)?;
            output.list(&COLUMNS, measures)
        }
    }
}
