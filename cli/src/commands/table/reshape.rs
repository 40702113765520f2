//! Changing a table's key or partitioning, and steering the job that does it.

use serde_json::json;
use withy_client::{Alter, Alteration, JobControl};

use super::create::Layout;
use crate::exit::Failure;
use crate::flags::Context;
use crate::output::progress;
use crate::reports::{table_jobs, tables};
use crate::wait;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("layout").required(true).multiple(true).args(["key", "partition", "split_at"]))]
pub struct Repartition {
    /// The table's name
    table: String,

    #[command(flatten)]
    layout: Layout,

    /// The most rows to copy in a second; 0 means no limit [default: 50000]
    #[arg(long, value_name = "ROWS")]
    rate: Option<u32>,

    /// Only say what it would copy, and check that there is room
    #[arg(long)]
    dry_run: bool,

    /// Return once the job has started
    #[arg(long)]
    no_wait: bool,
}

pub async fn repartition(args: Repartition, context: &Context) -> Result<(), Failure> {
    let output = context.output;
    let key = args.layout.key()?;
    let key = (!key.is_empty()).then_some(Alteration::SetKey(key));
    let partitioning = args.layout.partitioning()?.map(Alteration::SetPartitioning);
    let mut alter = Alter::new(&args.table, key.into_iter().chain(partitioning));
    if let Some(rate_rows) = args.rate {
        alter = alter.rate(rate_rows);
    }
    if args.dry_run {
        alter = alter.dry_run();
    }
    let client = context.connect().await?;
    let outcome = client.alter_table(alter).await?;
    let Some(job) = outcome.job else {
        let sentence = format!("table {} already has that key and partitioning", args.table);
        return Ok(tables::print_changed(&outcome.table, output, &sentence)?);
    };
    let work = table_jobs::work(&job);
    if args.dry_run || args.no_wait {
        let verb = if args.dry_run { "would" } else { "will" };
        return Ok(output.report(
            &table_jobs::fields(&job),
            format_args!("the job {verb} {work}"),
        )?);
    }
    progress::notice(format_args!("the job will {work}"));
    let done = wait::build::wait_for_table(&client, &job, context).await?;
    let sentence = format!("changed table {}: {}", done.table, done.description);
    Ok(output.report(&table_jobs::fields(&done), sentence)?)
}

pub async fn show_job(table: &str, waits: bool, context: &Context) -> Result<(), Failure> {
    let client = context.connect().await?;
    let mut job = client.table_job(table).await?;
    if waits {
        job = wait::build::wait_for_table(&client, &job, context).await?;
    }
    Ok(context
        .output
        .report(&table_jobs::fields(&job), table_jobs::sentence(&job))?)
}

pub async fn control(table: &str, control: JobControl, context: &Context) -> Result<(), Failure> {
    context
        .connect()
        .await?
        .control_table_job(table, control)
        .await?;
    let done = match control {
        JobControl::Pause => "paused",
        JobControl::Cancel => "cancelled",
        _ => "resumed",
    };
    let object = json!({"table": table, done: true});
    Ok(context
        .output
        .report(&object, format_args!("{done} the job on table {table}"))?)
}
