//! `withy backup`: writes one snapshot of every table to a folder or an S3-compatible store.

use bytesize::ByteSize;
use indicatif::ProgressBar;
use serde_json::json;
use withy_transfer::{Location, Progress, Summary};

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{counted, printable};
use crate::progress;

#[derive(clap::Args)]
pub struct Args {
    /// A folder or s3://BUCKET/PREFIX, new or empty
    dest: String,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let location = Location::parse(&args.dest)?;
    let client = context.connect().await?;
    let bar = progress::rows("backing up", None);
    let outcome = withy_transfer::backup(&client, &location, |event| show(event, &bar)).await;
    bar.finish_and_clear();
    report(&outcome?, &location, &format!("backed up to {location}"), context)
}

pub fn show(event: Progress, bar: &ProgressBar) {
    match event {
        Progress::Rows { stage, done, total } => {
            let stage = printable(&stage).into_owned();
            if bar.prefix() != stage {
                bar.reset();
                bar.set_prefix(stage);
            }
            if let Some(total) = total {
                bar.set_length(total);
            }
            bar.set_position(done);
        }
        Progress::Notice(text) => bar.suspend(|| progress::notice(format_args!("note: {text}"))),
        _ => {}
    }
}

/// `deed` starts the sentence for people.
pub fn report(summary: &Summary, location: &Location, deed: &str, context: &Context) -> Result<(), Failure> {
    let Summary { id, taken_at, tables, indexes, rows, bytes, .. } = summary;
    let sentence = format!(
        "{deed}: {}, {} and {} ({}), as of {taken_at}",
        counted(*tables, "table"),
        counted(*indexes, "index"),
        counted(*rows, "row"),
        ByteSize(*bytes),
    );
    let object = json!({
        "id": id,
        "location": location.to_string(),
        "taken_at": taken_at,
        "tables": tables,
        "indexes": indexes,
        "rows": rows,
        "bytes": bytes,
    });
    Ok(context.output.report(&object, sentence)?)
}
