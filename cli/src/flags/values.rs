//! Parses the keys, values and filters that are typed on the command line.
//!
//! A value is text that its column's type parses, so `bytes` are base64. The values of `kv` are the
//! exception: their bytes are the typed text itself.

use withy_model::{Error, Filter, Table, TableId, Type, Value, parse_names};

/// The names in an optional flag such as `--key a,b`. There are none if it was left out.
pub fn optional_names(flag: Option<&str>) -> Result<Vec<String>, Error> {
    match flag {
        Some(text) => parse_names(text),
        None => Ok(Vec::new()),
    }
}

/// Refuses a number of values other than that of the key's columns.
pub fn check_key_width(table: &Table, given: usize) -> Result<(), Error> {
    if given == table.key().len() {
        return Ok(());
    }
    let names: Vec<_> = table
        .key_columns()
        .map(|column| column.name.as_str())
        .collect();
    let name = table.name();
    let names = names.join(", ");
    Err(Error::invalid(format!(
        "the key of {name} is ({names}): give one value for each, not {given}"
    )))
}

/// The values of a whole key.
pub fn parse_key(table: &Table, words: Vec<String>) -> Result<Vec<Value>, Error> {
    check_key_width(table, words.len())?;
    parse_key_prefix(table, words)
}

/// The values of a key's leading columns.
pub fn parse_key_prefix(table: &Table, words: Vec<String>) -> Result<Vec<Value>, Error> {
    if words.len() > table.key().len() {
        check_key_width(table, words.len())?;
    }
    table
        .key_columns()
        .zip(words)
        .map(|(column, word)| column.coerce(Value::Text(word)))
        .collect()
}

/// Turns text for a `bytes` column of `kv` into its own bytes, so that it is not decoded as base64.
/// Any other value is returned as it is.
pub fn kv_text_as_bytes(table: &Table, column: &str, value: Value) -> Value {
    let is_bytes = || {
        table
            .position(column)
            .is_ok_and(|position| table.columns()[position].ty == Type::Bytes)
    };
    match value {
        Value::Text(text) if table.id() == TableId::KV && is_bytes() => {
            Value::Bytes(text.into_bytes())
        }
        value => value,
    }
}

/// The filters that `text` joins with `and`.
pub fn parse_filters(table: &Table, text: &str) -> Result<Vec<Filter>, Error> {
    let mut filters = Vec::new();
    for mut filter in Filter::parse_all(text, &[table])? {
        filter.value = kv_text_as_bytes(table, &filter.column, filter.value);
        filters.push(filter);
    }
    Ok(filters)
}
