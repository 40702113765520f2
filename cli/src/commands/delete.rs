//! `withy delete`: removes one row by its key, or every row that matches.

use serde_json::json;
use withy_client::Condition;

use crate::exit::Failure;
use crate::flags::negative_numbers::unescape;
use crate::flags::retention::open_table;
use crate::flags::selection::Selection;
use crate::flags::values::parse_key;
use crate::flags::{Context, Target};
use crate::output::{counted, progress};

#[derive(clap::Args)]
pub struct Args {
    /// The key: one value for each of its columns. With none, every match is deleted, not
    /// atomically
    #[arg(value_parser = unescape)]
    #[arg(conflicts_with_all = ["equal", "prefix", "from", "to", "filters"])]
    key: Vec<String>,

    #[command(flatten)]
    target: Target,

    /// Delete only if the row with the key has this _version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,

    #[command(flatten)]
    selection: Selection,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    if args.key.is_empty() {
        delete_matches(args, context).await
    } else {
        delete_row(args, context).await
    }
}

async fn delete_row(args: Args, context: &Context) -> Result<(), Failure> {
    let table = args.target.open(context).await?;
    let condition = args.if_version.map(Condition::version).unwrap_or_default();
    let key = parse_key(table.definition(), args.key)?;
    let deleted = table.delete(key, condition).await?;
    let sentence = if deleted {
        "deleted 1 row"
    } else {
        "no row has that key"
    };
    Ok(context
        .output
        .report(&json!({"deleted": deleted}), sentence)?)
}

async fn delete_matches(args: Args, context: &Context) -> Result<(), Failure> {
    if args.if_version.is_some() {
        return Err(Failure::usage("--if-version needs the key of one row"));
    }
    // A forgotten key or filter must not delete every row.
    if args.selection.is_everything() {
        let all = if args.target.is_kv() {
            "--where 'key is not null' matches every row"
        } else {
            "`withy table drop` removes a whole table"
        };
        return Err(Failure::usage(format!(
            "give a key, or a filter such as --eq or --where; {all}"
        )));
    }
    let client = context.connect().await?;
    let table = open_table(&client, &args.target.table, args.selection.names_expiry()).await?;
    let mut scan = args.selection.into_scan(table.definition())?;
    scan.unordered = true;
    let spinner = progress::spinner("deleting");
    let count = table.delete_matching(scan).await?;
    spinner.finish_and_clear();
    Ok(context.output.report(
        &json!({"count": count}),
        format_args!("deleted {}", counted(count, "row")),
    )?)
}
