//! `withy verify`: compares the replicas of each group, and each index with its table.

use std::io;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use withy_client::Verification;

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::{self, Output, counted, progress};

const DIFFERENCE_FIELDS: [&str; 8] = [
    "kind",
    "table",
    "index",
    "node",
    "partition",
    "key",
    "repaired",
    "summary",
];

#[derive(clap::Args)]
pub struct Args {
    /// The table to verify [default: all]
    #[arg(long, short, value_parser = NonEmptyStringValueParser::new())]
    table: Option<String>,

    /// Mend the indexes that differ, and rebuild each replica that differs from the majority of its
    /// group
    #[arg(long)]
    repair: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = context.connect().await?;
    let spinner = progress::spinner("verifying");
    let found = client.verify(args.table.as_deref(), args.repair).await?;
    spinner.finish_and_clear();
    // Differences decide the exit status, even if stdout is closed.
    let printed = print(&found, context.output);
    let left = found.difference_count.saturating_sub(found.repaired_count);
    if left > 0 {
        let count = counted(left, "difference");
        return Err(Failure::Differs(if args.repair {
            format!("{count} could not be repaired")
        } else {
            format!("found {count}; `withy verify --repair` mends indexes and rebuilds replicas")
        }));
    }
    Ok(printed?)
}

fn print(found: &Verification, output: Output) -> io::Result<()> {
    match output {
        Output::Json => output::line(json!(found)),
        Output::Csv => {
            for note in &found.notes {
                progress::notice(format_args!("note: {note}"));
            }
            output.list(
                &DIFFERENCE_FIELDS,
                found.differences.iter().map(|difference| json!(difference)),
            )
        }
        Output::Table => output::paragraph(summary(found)),
    }
}

fn summary(found: &Verification) -> String {
    let result = if found.clean {
        "no differences".to_owned()
    } else {
        format!(
            "{}, {} repaired",
            counted(found.difference_count, "difference"),
            found.repaired_count
        )
    };
    let groups = counted(found.groups.into(), "group");
    let indexes = counted(found.indexes.into(), "index");
    let entries = counted(found.entries, "entry");
    let mut lines = vec![format!(
        "compared the replicas of {groups}, and {indexes} with {entries}: {result}"
    )];
    for difference in &found.differences {
        let repaired = if difference.repaired {
            " (repaired)"
        } else {
            ""
        };
        lines.push(format!("- {}{repaired}", difference.summary));
    }
    let more = found
        .difference_count
        .saturating_sub(found.differences.len() as u64);
    if more > 0 {
        lines.push(format!("- and {more} more"));
    }
    lines.extend(found.notes.iter().map(|note| format!("note: {note}")));
    lines.join("\n")
}
