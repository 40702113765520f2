//! `withy get`: reads one row by its key.

use std::io::{self, IsTerminal, Write};

use withy_model::{Error, Reason, Value};

use crate::arguments::unmarked;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::target::{self, Target, print_row};

#[derive(clap::Args)]
pub struct Args {
    /// The key: one value for each of its columns
    #[arg(required = true, value_parser = unmarked)]
    key: Vec<String>,

    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let table = args.target.open(context).await?;
    let Some(row) = table.get(target::key(table.definition(), args.key.clone())?).await? else {
        let key: Vec<_> = args.key.iter().map(|word| format!("{word:?}")).collect();
        let message = format!("table {} has no row with the key {}", args.target.table, key.join(", "));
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

/// A pipe or a file gets the very bytes. A terminal gets lines that cannot drive it.
fn print_value(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout();
    if out.is_terminal() {
        return output::paragraph(String::from_utf8_lossy(bytes));
    }
    out.write_all(bytes)?;
    out.flush()
}
