//! The flags of `withy txn`, reading its input, and printing the outcome.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use serde_json::json;
use withy_client::TxnOutcome;
use withy_model::{Error, Reason, Row, limits};

use super::script::{Script, Tables};
use crate::exit::Failure;
use crate::flags::Context;
use crate::flags::retention::{names_expiry, open_table};
use crate::output::{self, progress};
use crate::reports::rows::{expiry_field, version_of};

const EXAMPLE: &str = r#"Example:
  {"if":   [{"table": "accounts", "key": [1], "where": "balance >= 10"}],
   "then": [{"update": {"table": "accounts", "key": [1], "add": {"balance": -10}}},
            {"update": {"table": "accounts", "key": [2], "add": {"balance": 10}}}]}

A condition has "key", and "exists", "version" or "where". "get" and "delete" have "key", "put" has "row", and
"update" has "key" with "set" or "add". "table" is kv if it is left out. "put" and "update" take a "ttl" such
as "30s", and "update" takes "no_ttl": true."#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The transaction, as JSON [default: stdin]
    file: Option<PathBuf>,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let text = read(args.file.as_deref().filter(|path| path.as_os_str() != "-"))?;
    let script = Script::parse(text.trim_start_matches('\u{feff}'))?;
    let client = context.connect().await?;
    let mut tables = Tables::new();
    let may_name_expiry = names_expiry(&text);
    for name in script.tables() {
        let table = open_table(&client, name, may_name_expiry).await?;
        tables.insert(name.to_owned(), table.definition().clone());
    }
    let outcome = client.txn(script.bind(&tables)?).await?;
    // A condition that fails decides the exit status, even if stdout is closed.
    let printed = print(&outcome);
    if !outcome.committed {
        let place = outcome.failed_condition.unwrap_or_default();
        let message = format!(
            "if[{place}] does not hold, so nothing was written: {}",
            outcome.message
        );
        return Err(Error::new(Reason::ConditionFailed, message).into());
    }
    Ok(printed?)
}

/// Reads `file`, or else stdin, but no further than one byte past the limit of a request.
fn read(file: Option<&Path>) -> Result<String, Error> {
    let place = file.map_or_else(|| "stdin".to_owned(), |path| path.display().to_string());
    let unreadable = |cause: io::Error| Error::invalid(format!("cannot read {place}: {cause}"));
    if file.is_none() && io::stdin().is_terminal() {
        progress::notice("reading the transaction from the terminal; end it with Ctrl-D");
    }
    let input: Box<dyn Read> = match file {
        Some(path) => Box::new(File::open(path).map_err(unreadable)?),
        None => Box::new(io::stdin()),
    };
    let mut bytes = Vec::new();
    input
        .take(limits::REQUEST_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if bytes.len() > limits::REQUEST_BYTES {
        return Err(Error::limit(format!(
            "{place} is over the limit of 16 MiB for a transaction"
        )));
    }
    String::from_utf8(bytes).map_err(|_| Error::invalid(format!("{place} is not UTF-8")))
}

fn print(outcome: &TxnOutcome) -> io::Result<()> {
    let rows: Vec<Option<Row>> = outcome
        .results
        .iter()
        .map(|row| row.as_ref().map(with_version))
        .collect();
    // Serialized straight to text, since a `serde_json::Value` would round the numbers inside a
    // `json` value.
    let results = serde_json::to_string(&rows)?;
    let committed = outcome.committed;
    let failed = json!(outcome.failed_condition);
    output::line(format_args!(
        r#"{{"committed":{committed},"failed_condition":{failed},"results":{results}}}"#
    ))
}

fn with_version(row: &Row) -> Row {
    row.iter()
        .map(|(name, value)| (name, value.clone()))
        .chain([("_version", version_of(row))])
        .chain(expiry_field(row))
        .collect()
}
