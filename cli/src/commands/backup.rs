//! `withy backup`: writes one snapshot of the tables to a folder or an S3-compatible store, or checks one.

use clap::builder::NonEmptyStringValueParser;
use withy_transfer::Location;

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::progress;
use crate::reports::backup::{print_contents, print_summary, show_progress};

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    /// A folder or s3://BUCKET/PREFIX, new or empty
    #[arg(required = true)]
    dest: Option<String>,

    /// Back up only this table, with its indexes and views; repeat it for more [default: all]
    #[arg(long, short, value_parser = NonEmptyStringValueParser::new())]
    table: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Read a backup through and list what it holds. It needs no cluster
    Check {
        /// The folder or s3://BUCKET/PREFIX that `withy backup` wrote
        source: String,
    },
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    if let Some(Action::Check { source }) = args.action {
        return check(&Location::parse(&source)?, context).await;
    }
    let location = Location::parse(&args.dest.unwrap_or_default())?;
    let client = context.connect().await?;
    let bar = progress::rows("backing up", None);
    let outcome = withy_transfer::backup_tables(&client, &location, &args.table, |event| {
        show_progress(event, &bar)
    })
    .await;
    bar.finish_and_clear();
    let summary = outcome?;
    let action = format!("backed up to {location}");
    Ok(print_summary(&summary, &location, &action, context.output)?)
}

async fn check(location: &Location, context: &Context) -> Result<(), Failure> {
    let bar = progress::rows("checking", Some(0));
    let outcome = withy_transfer::check_backup(location, |event| show_progress(event, &bar)).await;
    bar.finish_and_clear();
    Ok(print_contents(&outcome?, location, context.output)?)
}
