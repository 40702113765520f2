//! A table's time to live, its history, and the watches on it.

use std::io;

use bytesize::ByteSize;
use serde_json::{Value as Json, json};
use withy_client::TableHistory;
use withy_model::{History, Table};

use crate::output::{self, Output, counted, duration};

/// The word for who decides about a history.
pub fn mode(history: History) -> &'static str {
    match history {
        History::Auto => "auto",
        History::Watched => "watched",
        History::Kept(_) => "kept",
        History::Off => "off",
    }
}

/// Both settings, for people.
pub fn summary(table: &Table) -> String {
    let ttl = match table.spec().ttl {
        Some(ttl) => format!("time to live {}", duration(ttl)),
        None => "no time to live".to_owned(),
    };
    let history = table.spec().history;
    let keep = history.keep().map(duration).unwrap_or_default();
    match history {
        History::Auto => format!("{ttl}, no history until it is watched"),
        History::Watched => format!("{ttl}, history of {keep} while it is watched"),
        History::Kept(_) => format!("{ttl}, history of {keep}"),
        History::Off => format!("{ttl}, history off"),
    }
}

/// Adds the history's size and its watches to the fields of a table.
pub fn add_usage(object: &mut Json, history: Option<&TableHistory>) {
    let watches = history.map(|it| it.watches.as_slice()).unwrap_or_default();
    object["history_bytes"] = json!(history.map_or(0, |it| it.bytes));
    object["watch_count"] = json!(history.map_or(0, |it| it.watch_count));
    object["watches"] = json!(watches);
}

/// The paragraph of `table describe`. A table that is as it was by default has none.
pub fn print(table: &Table, history: Option<&TableHistory>) -> io::Result<()> {
    if table.spec().ttl.is_none() && table.spec().history == History::Auto {
        return Ok(());
    }
    output::paragraph(format_args!("\n{}", summary(table)))?;
    let Some(history) = history else {
        return Ok(());
    };
    let size = ByteSize(history.bytes);
    let watches = counted(history.watch_count, "watch");
    output::line(format_args!("the history holds {size}, and has {watches}"))?;
    if history.watches.is_empty() {
        return Ok(());
    }
    output::line("")?;
    let rows = history.watches.iter().map(|watch| json!(watch));
    Output::Table.list(&["node", "id", "lag_ms"], rows)
}
