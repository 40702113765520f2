//! `withy scan`: streams or counts the rows that match.

use futures::StreamExt;
use serde_json::json;
use withy_model::{Error, Table, parse_names};

use crate::context::Context;
use crate::failure::Failure;
use crate::selection::Selection;
use crate::target::{Target, shown};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    selection: Selection,

    /// The columns to show, in this order [default: all but _id]
    #[arg(long, value_name = "A,B")]
    columns: Option<String>,

    /// Go from the highest key down; --from and --to keep their meaning
    #[arg(long)]
    reverse: bool,

    /// Take rows in any order, which is faster on a hash table
    #[arg(long)]
    unordered: bool,

    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,

    /// The most rows to fetch at a time [default: 2000]
    #[arg(long, value_name = "N")]
    page_size: Option<u32>,

    /// Print only how many rows match
    #[arg(long)]
    count: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let table = args.target.open(context).await?;
    let definition = table.definition();
    let names = column_names(definition, args.columns.as_deref())?;
    let mut scan = args.selection.into_scan(definition);
    scan.columns.clone_from(&names);
    scan.reverse = args.reverse;
    scan.unordered = args.unordered;
    scan.limit = args.limit;
    scan.page_size = args.page_size;
    if args.count {
        let count = table.count(scan).await?;
        return Ok(context.output.report(&json!({"count": count}), count)?);
    }
    let mut found = table.scan(scan);
    // A scan that is refused prints no header.
    let mut next = found.next().await.transpose()?.map(Ok::<_, Error>);
    let mut rows = context.output.rows(&names)?;
    while let Some(Ok(row)) = next {
        rows.push(&shown(definition, context.output, row))?;
        next = found.next().await;
    }
    rows.finish()?;
    match next {
        Some(Err(error)) => Err(error.into()),
        _ => Ok(()),
    }
}

/// Names every column, so that one added during the scan does not change the shape of its rows.
fn column_names(table: &Table, asked: Option<&str>) -> Result<Vec<String>, Error> {
    let Some(asked) = asked else { return Ok(table.spec().columns.iter().map(|it| it.name.clone()).collect()) };
    let positions = table.positions(parse_names(asked)?.iter().map(String::as_str))?;
    Ok(positions.into_iter().map(|position| table.columns()[position].name.clone()).collect())
}
