//! The table that a command works on, and how its values are typed and shown.
//!
//! A value on the command line is text that the column's type reads, so `bytes` are base64. The values of `kv` are the
//! exception: they are typed as they are, and shown so to people where they are UTF-8.

use std::io;

use clap::builder::NonEmptyStringValueParser;
use withy_client::TableClient;
use withy_model::{Error, Filter, Row, Table, TableId, Type, Value};

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Target {
    /// The table
    #[arg(long, short, value_name = "TABLE", default_value = "kv", value_parser = NonEmptyStringValueParser::new())]
    pub table: String,
}

impl Target {
    pub fn is_kv(&self) -> bool {
        self.table == "kv"
    }

    pub async fn open(&self, context: &Context) -> Result<TableClient, Failure> {
        Ok(context.connect().await?.table(&self.table).await?)
    }
}

pub fn check_key_width(table: &Table, given: usize) -> Result<(), Error> {
    if given != table.key().len() {
        let names: Vec<_> = table.key_columns().map(|column| column.name.as_str()).collect();
        let (name, names) = (table.name(), names.join(", "));
        return Err(Error::invalid(format!("the key of {name} is ({names}): give one value for each, not {given}")));
    }
    Ok(())
}

/// The values of a whole key.
pub fn key(table: &Table, words: Vec<String>) -> Result<Vec<Value>, Error> {
    check_key_width(table, words.len())?;
    key_prefix(table, words)
}

/// The values of a key's leading columns.
pub fn key_prefix(table: &Table, words: Vec<String>) -> Result<Vec<Value>, Error> {
    if words.len() > table.key().len() {
        check_key_width(table, words.len())?;
    }
    table.key_columns().zip(words).map(|(column, word)| column.coerce(Value::Text(word))).collect()
}

/// Turns the text typed for a value of `kv` into its bytes.
pub fn typed(table: &Table, column: &str, value: Value) -> Value {
    let is_bytes = || table.position(column).is_ok_and(|position| table.columns()[position].ty == Type::Bytes);
    match value {
        Value::Text(text) if table.id() == TableId::KV && is_bytes() => Value::Bytes(text.into_bytes()),
        value => value,
    }
}

/// The filters that `text` joins with `and`.
pub fn parse_filters(table: &Table, text: &str) -> Result<Vec<Filter>, Error> {
    let convert =
        |Filter { column, comparison, value }| Filter { value: typed(table, &column, value), column, comparison };
    Ok(Filter::parse_all(text, &[table])?.into_iter().map(convert).collect())
}

/// A row's values as `output` shows them.
pub fn shown(table: &Table, output: Output, row: Row) -> Vec<Value> {
    let is_plain = table.id() == TableId::KV && output == Output::Table;
    let show = |value| match value {
        Value::Bytes(bytes) if is_plain => {
            String::from_utf8(bytes).map_or_else(|error| Value::Bytes(error.into_bytes()), Value::Text)
        }
        value => value,
    };
    row.into_values().into_iter().map(show).collect()
}

/// Prints a stored row and its `_version`.
pub fn print_row(table: &Table, output: Output, row: Row) -> io::Result<()> {
    let names: Vec<&str> = row.names().iter().map(String::as_str).chain(["_version"]).collect();
    let mut rows = output.rows(&names)?;
    let version = version_of(&row);
    let mut values = shown(table, output, row);
    values.push(version);
    rows.push(&values)?;
    rows.finish()
}

/// A row's `_version`.
pub fn version_of(row: &Row) -> Value {
    // The text of a JSON number holds any u64, which an int does not.
    i64::try_from(row.version()).map_or_else(|_| Value::Json(row.version().to_string()), Value::Int)
}

/// A row of `kv`.
pub fn kv_row(key: &str, value: Vec<u8>, version: u64) -> Row {
    Row::from([("key", Value::from(key)), ("value", Value::Bytes(value))]).with_version(version)
}
