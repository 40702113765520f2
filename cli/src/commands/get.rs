//! `withy get`: reads one row by its key.

use std::io::{self, IsTerminal, Write};

use withy_model::{Error, Reason, Value};

use crate::exit::Failure;
use crate::flags::negative_numbers::unescape;
use crate::flags::replicas::Replicas;
use crate::flags::values::parse_key;
use crate::flags::{Context, Target};
use crate::output::{self, Output};
use crate::reports::rows::print_row;

#[derive(clap::Args)]
pub struct Args {
    /// The key: one value for each of its columns
    #[arg(required = true, value_parser = unescape)]
    key: Vec<String>,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    replicas: Replicas,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let table = args
        .replicas
        .connect(context)
        .await?
        .table(&args.target.table)
        .await?;
    let key = parse_key(table.definition(), args.key.clone())?;
    let Some(row) = table.get(key).await? else {
        let key: Vec<_> = args.key.iter().map(|word| format!("{word:?}")).collect();
        let message = format!(
            "table {} has no row with the key {}",
            args.target.table,
            key.join(", ")
        );
        return Err(Error::new(Reason::RowNotFound, message).into());
    };
    if !args.target.is_kv() || context.output == Output::Json {
        return Ok(print_row(table.definition(), context.output, row)?);
    }
    match row.get("value") {
        Some(Value::Bytes(bytes)) => Ok(print_value(bytes)?),
        _ => Ok(()),
    }
}

/// Prints a value of `kv`. A pipe or a file gets its exact bytes, and a terminal gets text with its
/// control characters escaped.
fn print_value(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout();
    if out.is_terminal() {
        return output::paragraph(String::from_utf8_lossy(bytes));
    }
    out.write_all(bytes)?;
    out.flush()
}
