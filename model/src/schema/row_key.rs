//! The key of a row: the [key encoding](crate::key) of its key columns, one after another.
//!
//! No value's encoding is a prefix of another's, so the rows that share leading columns are one
//! range of keys.

use super::Table;
use crate::{Error, KeyRange, Result, Type, Value, key, limits};

/// See [`Table::row_key`].
pub(super) fn of_row(table: &Table, row: &[Value]) -> Result<Vec<u8>> {
    concatenate(table.key().iter().map(|&position| &row[position]))
}

/// See [`Table::encode_key`].
pub(super) fn encode(table: &Table, values: Vec<Value>) -> Result<Vec<u8>> {
    if values.len() < table.key().len() {
        return Err(wrong_length(table, values.len()));
    }
    encode_prefix(table, values)
}

/// See [`Table::encode_key_prefix`].
pub(super) fn encode_prefix(table: &Table, mut values: Vec<Value>) -> Result<Vec<u8>> {
    if values.len() > table.key().len() {
        return Err(wrong_length(table, values.len()));
    }
    for (value, column) in values.iter_mut().zip(table.key_columns()) {
        *value = column.admit_any_length(std::mem::take(value))?;
    }
    concatenate(values.iter())
}

/// See [`Table::decode_key_prefix`].
pub(super) fn decode_prefix(table: &Table, mut key: &[u8]) -> Vec<Value> {
    table
        .key_columns()
        .map_while(|column| key::decode(&mut key, column.ty))
        .collect()
}

/// See [`Table::partition_key`].
pub(super) fn partition_prefix<'a>(table: &Table, key: &'a [u8]) -> Option<&'a [u8]> {
    let mut end = 0usize;
    for column in table.key_columns().take(table.partition_columns()) {
        end += key::width(key.get(end..)?, column.ty)?;
    }
    key.get(..end)
}

/// See [`Table::key_range`].
pub(super) fn range(
    table: &Table,
    equal: &[Value],
    prefix: Option<Value>,
    from: &[Value],
    to: &[Value],
) -> Result<KeyRange> {
    let mut shared = table.encode_key_prefix(equal)?;
    if let Some(prefix) = prefix {
        let next = table.key_columns().nth(equal.len());
        let Some(column) = next.filter(|column| matches!(column.ty, Type::Text | Type::Bytes))
        else {
            return Err(Error::invalid(
                "a prefix needs the next column of the key to be text or bytes",
            ));
        };
        match column.admit_any_length(prefix)? {
            long if long.size_bytes() > limits::KEY_BYTES => {
                return Err(Error::limit(
                    "the prefix is over the limit of 4 KiB for a key",
                ));
            }
            Value::Text(text) => key::escape(text.as_bytes(), &mut shared),
            Value::Bytes(bytes) => key::escape(&bytes, &mut shared),
            _ => {}
        }
    }
    let start = table.encode_key_prefix([equal, from].concat())?;
    let end = if to.is_empty() {
        None
    } else {
        Some(table.encode_key_prefix([equal, to].concat())?)
    };
    Ok(KeyRange::prefix(&shared).intersect(&KeyRange { start, end }))
}

/// Encodes values that have their columns' types. Refuses them if they are over the limit together.
fn concatenate<'a>(values: impl Iterator<Item = &'a Value> + Clone) -> Result<Vec<u8>> {
    let size: usize = values.clone().map(Value::size_bytes).sum();
    if size > limits::KEY_BYTES {
        return Err(Error::limit(format!(
            "the key is {size} bytes, over the limit of 4 KiB"
        )));
    }
    let mut encoded = Vec::with_capacity(size + 8);
    for value in values {
        key::encode(value, &mut encoded);
    }
    Ok(encoded)
}

fn wrong_length(table: &Table, given: usize) -> Error {
    let names: Vec<_> = table
        .key_columns()
        .map(|column| column.name.as_str())
        .collect();
    let table = table.name();
    let names = names.join(", ");
    Error::invalid(format!(
        "the key of {table} is ({names}), but {given} values were given for it"
    ))
}
