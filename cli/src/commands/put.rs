//! `withy put`: stores a value of `kv`, or a whole row of any table.

use std::ffi::OsString;
use std::io::{self, Read};
use std::time::Duration;

use withy_client::{Condition, TableClient};
use withy_model::{Error, Row, Value, limits};

use crate::exit::Failure;
use crate::flags::negative_numbers::{ESCAPE, unescape};
use crate::flags::retention::parse_ttl;
use crate::flags::{Context, Target};
use crate::output::{self, Output};
use crate::reports::rows::print_row;

#[derive(clap::Args)]
pub struct Args {
    /// The key in the built-in table kv
    #[arg(value_parser = unescape, requires = "value")]
    key: Option<String>,

    /// Its value, or - to read that from stdin
    value: Option<OsString>,

    #[command(flatten)]
    target: Target,

    /// The row as a JSON object, or - to read that from stdin. A column left out gets its default
    #[arg(long, value_name = "JSON", conflicts_with = "key")]
    row: Option<String>,

    /// The row expires after this long, such as 30s [default: the table's, or never]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_ttl)]
    ttl: Option<Duration>,

    /// Write only if no row has the key
    #[arg(long, conflicts_with = "if_version")]
    if_absent: bool,

    /// Write only if the stored row has this _version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let condition = match args.if_version {
        Some(version) => Condition::version(version),
        None if args.if_absent => Condition::absent(),
        None => Condition::default(),
    };
    match (args.row, args.key, args.value) {
        (Some(object), ..) => put_row(&args.target, object, args.ttl, condition, context).await,
        (None, Some(key), Some(value)) if args.target.is_kv() => {
            put_value(&key, value, args.ttl, condition, context).await
        }
        _ => Err(Failure::usage(
            "write `withy put KEY VALUE` for kv, or `withy put --table T --row '{\"id\": 1}'`",
        )),
    }
}

async fn put_value(
    key: &str,
    value: OsString,
    ttl: Option<Duration>,
    condition: Condition,
    context: &Context,
) -> Result<(), Failure> {
    let value = match value.as_encoded_bytes() {
        b"-" => read_stdin("value", limits::ROW_BYTES)?,
        // The value need not be UTF-8, so it cannot go through `unescape`.
        bytes => bytes
            .strip_prefix(ESCAPE.as_bytes())
            .unwrap_or(bytes)
            .to_vec(),
    };
    let client = context.connect().await?;
    if context.output != Output::Table {
        // Only the reply to a put of a row says when that expires.
        let table = client.table("kv").await?;
        let row = Row::from([("key", Value::from(key)), ("value", Value::Bytes(value))]);
        return store(&table, row, ttl, condition, context.output).await;
    }
    let version = match ttl {
        Some(ttl) => client.put_expiring_if(key, value, ttl, condition).await?,
        None => client.put_if(key, value, condition).await?,
    };
    Ok(output::line(format_args!("stored at version {version}"))?)
}

async fn put_row(
    target: &Target,
    mut object: String,
    ttl: Option<Duration>,
    condition: Condition,
    context: &Context,
) -> Result<(), Failure> {
    if object == "-" {
        object = String::from_utf8(read_stdin("row's JSON", limits::REQUEST_BYTES)?)
            .map_err(|_| Failure::usage("the row on stdin is not UTF-8"))?;
    }
    let table = target.open(context).await?;
    let row = Row::from_json(&object, table.definition())?;
    store(&table, row, ttl, condition, context.output).await
}

/// Puts a row, and prints it as it was stored.
async fn store(
    table: &TableClient,
    row: Row,
    ttl: Option<Duration>,
    condition: Condition,
    output: Output,
) -> Result<(), Failure> {
    let stored = match ttl {
        Some(ttl) => table.put_expiring(row, ttl, condition).await?,
        None => table.put(row, condition).await?,
    };
    Ok(print_row(table.definition(), output, stored)?)
}

/// Reads all of stdin, but no further than one byte past the limit. `what` names it in the error.
fn read_stdin(what: &str, limit_bytes: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    io::stdin()
        .take(limit_bytes as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > limit_bytes {
        let limit_mib = limit_bytes >> 20;
        let message = format!("the {what} on stdin is over the limit of {limit_mib} MiB");
        return Err(Error::limit(message).into());
    }
    Ok(bytes)
}
