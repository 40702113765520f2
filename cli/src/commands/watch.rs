//! `withy watch`: prints the changes to a table as they happen.

use std::time::{Duration, Instant};

use clap::builder::NonEmptyStringValueParser;
use withy_client::WatchEvent;

use crate::exit::Failure;
use crate::flags::retention::open_table;
use crate::flags::selection::Selection;
use crate::flags::{Context, Target};
use crate::output::progress;
use crate::reports::changes::Changes;

/// The least time between two `progress` lines. A mark follows each batch of changes.
const PROGRESS_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    selection: Selection,

    /// First print the rows of one snapshot, and then every change after it
    #[arg(long)]
    initial: bool,

    /// Go on after this cursor, from --output json or --progress
    #[arg(long, value_name = "CURSOR", conflicts_with = "initial")]
    #[arg(allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    after: Option<String>,

    /// Also print a cursor at least every second, even if nothing changes
    #[arg(long)]
    progress: bool,

    /// Stop after this many changes and initial rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = context.connect().await?;
    let table = open_table(&client, &args.target.table, args.selection.names_expiry()).await?;
    let definition = table.definition();
    let mut watch = args.selection.into_watch(definition)?;
    watch.initial = args.initial;
    watch.after = args.after;
    let mut watcher = table.watch(watch).await?;
    progress::notice(format_args!("watching table {}", definition.name()));

    let mut changes = Changes::new(context.output)?;
    let mut left = args.limit.unwrap_or(u64::MAX);
    let mut next_progress = Instant::now();
    while left > 0 {
        match watcher.next().await? {
            WatchEvent::Change(change) => {
                changes.push(definition, change)?;
                left -= 1;
            }
            // The watcher waits only after a mark, so no change stays in the buffer meanwhile.
            WatchEvent::Progress(mark) => {
                if args.progress && Instant::now() >= next_progress {
                    changes.push_progress(&mark)?;
                    next_progress = Instant::now() + PROGRESS_PAUSE;
                }
                changes.flush()?;
            }
        }
    }
    Ok(changes.flush()?)
}
