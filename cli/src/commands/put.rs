//! `withy put`: stores a value of `kv`, or a whole row of any table.

use std::ffi::OsString;
use std::io::{self, Read};

use withy_client::Condition;
use withy_model::{Error, Row, Table, limits};

use crate::arguments::{MARK, unmarked};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::target::{Target, kv_row, print_row};

#[derive(clap::Args)]
pub struct Args {
    /// The key in the built-in table kv
    #[arg(value_parser = unmarked, requires = "value")]
    key: Option<String>,

    /// Its value, or - to read that from stdin
    value: Option<OsString>,

    #[command(flatten)]
    target: Target,

    /// The row as a JSON object, or - to read that from stdin. A column left out gets its default
    #[arg(long, value_name = "JSON", conflicts_with = "key")]
    row: Option<String>,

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
        (Some(object), ..) => put_row(&args.target, object, condition, context).await,
        (None, Some(key), Some(value)) if args.target.is_kv() => put_value(&key, value, condition, context).await,
        _ => Err(Failure::usage("write `withy put KEY VALUE` for kv, or `withy put --table T --row '{\"id\": 1}'`")),
    }
}

async fn put_value(key: &str, value: OsString, condition: Condition, context: &Context) -> Result<(), Failure> {
    let value = match value.as_encoded_bytes() {
        b"-" => read_stdin("value", limits::ROW_BYTES)?,
        bytes => bytes.strip_prefix(MARK.as_bytes()).unwrap_or(bytes).to_vec(),
    };
    let version = context.connect().await?.put_if(key, value.clone(), condition).await?;
    match context.output {
        Output::Table => output::line(format_args!("stored at version {version}"))?,
        output => print_row(&Table::kv(), output, kv_row(key, value, version))?,
    }
    Ok(())
}

async fn put_row(target: &Target, mut object: String, condition: Condition, context: &Context) -> Result<(), Failure> {
    if object == "-" {
        object = String::from_utf8(read_stdin("row's JSON", limits::REQUEST_BYTES)?)
            .map_err(|_| Failure::usage("the row on stdin is not UTF-8"))?;
    }
    let table = target.open(context).await?;
    let stored = table.put(Row::from_json(&object, table.definition())?, condition).await?;
    Ok(print_row(table.definition(), context.output, stored)?)
}

/// Reads no further than one byte past the limit.
fn read_stdin(what: &str, limit_bytes: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    io::stdin().take(limit_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit_bytes {
        return Err(Error::limit(format!("the {what} on stdin is over the limit of {} MiB", limit_bytes >> 20)).into());
    }
    Ok(bytes)
}
