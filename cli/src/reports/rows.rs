//! Stored rows, with their versions and expiries.
//!
//! `bytes` are shown as base64. The values of `kv` are the exception: in the table form they are
//! shown as text, where they are UTF-8.

use std::io;

use withy_model::{EXPIRY_COLUMN, Row, Table, TableId, Value};

use crate::output::Output;

/// A row's values as `output` shows them.
pub fn displayed_values(table: &Table, output: Output, row: Row) -> Vec<Value> {
    let bytes_as_text = table.id() == TableId::KV && output == Output::Table;
    let show = |value| match value {
        Value::Bytes(bytes) if bytes_as_text => match String::from_utf8(bytes) {
            Ok(text) => Value::Text(text),
            Err(error) => Value::Bytes(error.into_bytes()),
        },
        value => value,
    };
    row.into_values().into_iter().map(show).collect()
}

/// Prints a stored row with its `_version`, and its `_expires` if it has one.
pub fn print_row(table: &Table, output: Output, row: Row) -> io::Result<()> {
    let mut names: Vec<&str> = row.names().iter().map(String::as_str).collect();
    names.push("_version");
    let expiry = row.expiry().map(Value::Timestamp);
    if expiry.is_some() {
        names.push(EXPIRY_COLUMN);
    }
    let mut rows = output.rows(&names)?;
    let version = version_of(&row);
    let mut values = displayed_values(table, output, row);
    values.push(version);
    values.extend(expiry);
    rows.push(&values)?;
    rows.finish()
}

/// The name and the value of a row's `_expires`, if it expires.
pub fn expiry_field<'a>(row: &Row) -> Option<(&'a str, Value)> {
    Some((EXPIRY_COLUMN, Value::Timestamp(row.expiry()?)))
}

/// A row's `_version`.
pub fn version_of(row: &Row) -> Value {
    match i64::try_from(row.version()) {
        Ok(version) => Value::Int(version),
        // The text of a JSON number holds any u64, which an int does not.
        Err(_) => Value::Json(row.version().to_string()),
    }
}
