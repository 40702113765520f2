//! `withy backup`: writes one snapshot of every table to a folder or an S3-compatible store.

use withy_transfer::Location;

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::progress;
use crate::reports::backup::{print_summary, show_progress};

#[derive(clap::Args)]
pub struct Args {
    /// A folder or s3://BUCKET/PREFIX, new or empty
    dest: String,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let location = Location::parse(&args.dest)?;
    let client = context.connect().await?;
    let bar = progress::rows("backing up", None);
    let outcome =
        withy_transfer::backup(&client, &location, |event| show_progress(event, &bar)).await;
    bar.finish_and_clear();
    let summary = outcome?;
    let action = format!("backed up to {location}");
    Ok(print_summary(&summary, &location, &action, context.output)?)
}
