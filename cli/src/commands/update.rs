//! `withy update`: changes columns of one row, atomically.

use std::time::Duration;

use withy_client::{Condition, Update};
use withy_model::Value;

use crate::exit::Failure;
use crate::flags::negative_numbers::unescape;
use crate::flags::retention::parse_ttl;
use crate::flags::values::{kv_text_as_bytes, parse_key};
use crate::flags::{Context, Target};
use crate::reports::rows::print_row;

#[derive(clap::Args)]
pub struct Args {
    /// The key: one value for each of its columns
    #[arg(required = true, value_parser = unescape)]
    key: Vec<String>,

    #[command(flatten)]
    target: Target,

    /// Set a column; all that follows the = is its value, less any quotes around it
    #[arg(long, value_name = "COLUMN=VALUE")]
    set: Vec<String>,

    /// Add to a number column. NULL counts as 0, and a sum that does not fit is refused
    #[arg(long, value_name = "COLUMN=DELTA")]
    add: Vec<String>,

    /// Set a column to NULL
    #[arg(long, value_name = "COLUMN")]
    unset: Vec<String>,

    /// The row expires after this long from now, such as 30s [default: it keeps its expiry]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_ttl)]
    ttl: Option<Duration>,

    /// The row no longer expires
    #[arg(long, conflicts_with = "ttl")]
    no_ttl: bool,

    /// Write only if the stored row has this _version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let keeps_columns = args.set.is_empty() && args.add.is_empty() && args.unset.is_empty();
    if keeps_columns && args.ttl.is_none() && !args.no_ttl {
        return Err(Failure::usage(
            "an update needs --set, --add, --unset, --ttl or --no-ttl",
        ));
    }
    let table = args.target.open(context).await?;
    let definition = table.definition();
    let mut update = match args.ttl {
        Some(ttl) => Update::default().ttl(ttl),
        None if args.no_ttl => Update::default().no_ttl(),
        None => Update::default(),
    };
    for assignment in &args.set {
        let (column, text) = definition.parse_assignment(assignment)?;
        let value = kv_text_as_bytes(definition, &column, Value::Text(text));
        update = update.set(column, value);
    }
    for assignment in &args.add {
        let (column, delta) = definition.parse_assignment(assignment)?;
        update = update.plus(column, delta);
    }
    for column in args.unset {
        update = update.set(column, Value::Null);
    }
    let condition = args.if_version.map(Condition::version).unwrap_or_default();
    let key = parse_key(definition, args.key)?;
    let stored = table.update(key, update, condition).await?;
    Ok(print_row(definition, context.output, stored)?)
}
