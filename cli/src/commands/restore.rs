//! `withy restore`: brings the tables of a backup into a cluster that does not have them.

use withy_transfer::{Location, RestoreOptions};

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::progress;
use crate::reports::backup::{print_summary, show_progress};

#[derive(clap::Args)]
pub struct Args {
    /// The folder or s3://BUCKET/PREFIX that `withy backup` wrote
    source: String,

    /// Restore only this table, with its indexes and views; repeat it for more [default: all]
    #[arg(long, short)]
    table: Vec<String>,

    /// Give the one --table this name, so that it can stand beside the live table. Its indexes get
    /// NEW_ in front of their names
    #[arg(long = "as", value_name = "NEW", requires = "table")]
    rename: Option<String>,

    /// Leave out this index; repeat it for more
    #[arg(long, value_name = "INDEX")]
    skip_index: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let location = Location::parse(&args.source)?;
    let mut options = RestoreOptions::default();
    options.tables = args.table;
    options.rename = args.rename;
    options.skip_indexes = args.skip_index;
    let client = context.connect().await?;
    let bar = progress::rows("checking", Some(0));
    let outcome = withy_transfer::restore(&client, &location, options, |event| {
        show_progress(event, &bar)
    })
    .await;
    bar.finish_and_clear();
    let summary = outcome?;
    let action = format!("restored from {location}");
    Ok(print_summary(&summary, &location, &action, context.output)?)
}
