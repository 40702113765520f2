//! The changes of a watch, one a line.
//!
//! Rows are serialized straight to text, since a `serde_json::Value` would round the numbers inside
//! a `json` value.

use std::io::{self, BufWriter, Stdout, Write};

use serde_json::json;
use withy_client::{Change, Progress};
use withy_model::{Row, Table, Value};

use super::rows::{displayed_values, expiry_field};
use crate::output::{Output, Rows, printable};

const FIELDS: [&str; 7] = ["op", "key", "row", "old", "version", "last", "cursor"];

/// Changes on their way to stdout. The last of them show only after [`flush`](Self::flush).
pub enum Changes {
    Table(BufWriter<Stdout>),
    Json(BufWriter<Stdout>),
    Csv(Rows),
}

impl Changes {
    pub fn new(output: Output) -> io::Result<Self> {
        let stdout = || BufWriter::with_capacity(64 << 10, io::stdout());
        Ok(match output {
            Output::Table => Self::Table(stdout()),
            Output::Json => Self::Json(stdout()),
            Output::Csv => Self::Csv(output.rows(&FIELDS)?),
        })
    }

    pub fn push(&mut self, table: &Table, change: Change) -> io::Result<()> {
        match self {
            Self::Table(out) => write_line(out, printable(&sentence(table, change)).into_owned()),
            Self::Json(out) => write_line(out, object(&change)?),
            Self::Csv(rows) => rows.push(&cells(change)?),
        }
    }

    pub fn push_progress(&mut self, mark: &Progress) -> io::Result<()> {
        let cursor = mark.cursor.as_str();
        let version = mark.complete_version;
        match self {
            Self::Table(out) => write_line(out, format!("progress  {}", printable(cursor))),
            Self::Json(out) => {
                let mark = json!({"op": "progress", "version": version, "cursor": cursor});
                write_line(out, mark.to_string())
            }
            Self::Csv(rows) => {
                let mut cells = vec![Value::from("progress")];
                cells.extend([Value::Null, Value::Null, Value::Null]);
                cells.extend([
                    Value::Json(version.to_string()),
                    Value::Null,
                    Value::from(cursor),
                ]);
                rows.push(&cells)
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Table(out) | Self::Json(out) => out.flush(),
            Self::Csv(rows) => rows.flush(),
        }
    }
}

/// One write for the line and its end, so that the buffer never goes out in the middle of a line.
fn write_line(out: &mut impl Write, mut line: String) -> io::Result<()> {
    line.push('\n');
    out.write_all(line.as_bytes())
}

/// As in `12  put     key=greeting  value=hello`.
fn sentence(table: &Table, change: Change) -> String {
    let mut parts = vec![format!("{}  {:6}", change.version, change.op.name())];
    if let Some(row) = change.row.or(change.old) {
        let row = with_expiry(&row);
        let names = row.names().clone();
        let values = displayed_values(table, Output::Table, row);
        for (name, value) in names.iter().zip(values) {
            parts.push(format!("{name}={value}"));
        }
    }
    parts.join("  ")
}

fn object(change: &Change) -> io::Result<String> {
    let op = change.op.name();
    let key = serde_json::to_string(&change.key)?;
    let row = row_json(change.row.as_ref())?;
    let old = row_json(change.old.as_ref())?;
    let cursor = serde_json::to_string(&change.cursor)?;
    Ok(format!(
        r#"{{"op":"{op}","key":{key},"row":{},"old":{},"version":{},"last":{},"cursor":{cursor}}}"#,
        row.as_deref().unwrap_or("null"),
        old.as_deref().unwrap_or("null"),
        change.version,
        change.last,
    ))
}

fn cells(change: Change) -> io::Result<Vec<Value>> {
    Ok(vec![
        Value::from(change.op.name()),
        Value::Json(serde_json::to_string(&change.key)?),
        row_json(change.row.as_ref())?.map_or(Value::Null, Value::Json),
        row_json(change.old.as_ref())?.map_or(Value::Null, Value::Json),
        Value::Json(change.version.to_string()),
        Value::Bool(change.last),
        Value::Text(change.cursor),
    ])
}

fn row_json(row: Option<&Row>) -> io::Result<Option<String>> {
    Ok(match row {
        None => None,
        Some(row) if row.expiry().is_none() => Some(serde_json::to_string(row)?),
        Some(row) => Some(serde_json::to_string(&with_expiry(row))?),
    })
}

/// The row with `_expires` as its last column, if it expires.
fn with_expiry(row: &Row) -> Row {
    row.iter()
        .map(|(name, value)| (name, value.clone()))
        .chain(expiry_field(row))
        .collect()
}
