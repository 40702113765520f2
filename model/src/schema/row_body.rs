//! The body of a stored row, laid out as [`crate::stored`] describes.
//!
//! A body names the version of the definition that it was written under. So any later version can
//! read it, and gives the columns that were added since their [fill](super::Added).

use super::{Table, fill};
use crate::{Error, Result, Value, block, key, limits, stored};

/// See [`Table::encode_body`].
pub(super) fn encode(table: &Table, row: &[Value]) -> Result<Vec<u8>> {
    let size: usize = table
        .others()
        .iter()
        .map(|&position| row[position].size_bytes())
        .sum();
    if size > limits::ROW_BYTES {
        return Err(Error::limit(format!(
            "the row is {size} bytes, over the limit of 4 MiB"
        )));
    }
    table.enforce_checks(|position| row.get(position))?;
    Ok(encode_any_size(table, row, size))
}

/// `size_hint` is about the size of the values, and only saves reallocation.
pub(super) fn encode_any_size(table: &Table, row: &[Value], size_hint: usize) -> Vec<u8> {
    let mut body = Vec::with_capacity(size_hint + 16);
    stored::put_varint(table.version().into(), &mut body);
    let nulls = body.len();
    body.resize(nulls + table.others().len().div_ceil(8), 0);
    for (bit, &position) in table.others().iter().enumerate() {
        body[nulls + bit / 8] |= u8::from(row[position].is_null()) << (bit % 8);
        stored::encode(&row[position], &mut body);
    }
    body
}

/// See [`Table::check_block`].
pub(super) fn check_block(table: &Table, rows: &[u8]) -> Result<()> {
    let malformed = || Error::invalid("it is not encoded as the table's definition has it");
    let mut values = Vec::new();
    let mut check = |(key, body): (&[u8], &[u8])| {
        decode_into(table, key, body, |_| true, &mut values).map_err(|_| malformed())?;
        fill::admit(table, &mut values)?;
        // A second spelling of a key would be a second row.
        let is_canonical = table.row_key(&values)? == key && encode(table, &values)? == body;
        is_canonical.then_some(()).ok_or_else(malformed)
    };
    for (row, number) in block::rows(rows).zip(1..) {
        check(row?).map_err(|error| error.context(format_args!("row {number} of the block")))?;
    }
    Ok(())
}

/// See [`Table::decode_into`].
pub(super) fn decode_into(
    table: &Table,
    key: &[u8],
    body: &[u8],
    wanted: impl Fn(usize) -> bool,
    row: &mut Vec<Value>,
) -> Result<()> {
    row.clear();
    row.resize(table.columns().len(), Value::Null);
    decode_columns(table, key, body, wanted, row).ok_or_else(|| damaged(table))
}

/// The timestamp at `position`, which is outside the key. It allocates nothing.
pub(super) fn time_at(table: &Table, mut body: &[u8], position: usize) -> Result<Option<i64>> {
    let columns = table.columns();
    let mut read = || {
        let version = u32::try_from(stored::take_varint(&mut body)?).ok()?;
        let in_body = &table.others()[..count_in_body(table, version)];
        let nulls = body.split_off(..in_body.len().div_ceil(8))?;
        for (bit, &at) in in_body.iter().enumerate() {
            if nulls[bit / 8] >> (bit % 8) & 1 == 0 {
                match stored::decode(&mut body, columns[at].ty, at == position)? {
                    Value::Timestamp(micros) => return Some(Some(micros)),
                    _ => continue,
                }
            }
        }
        Some(None)
    };
    read().ok_or_else(|| damaged(table))
}

/// See [`Table::has_dropped_value`].
pub(super) fn has_dropped_value(table: &Table, mut body: &[u8]) -> Result<bool> {
    let mut read = || {
        let version = u32::try_from(stored::take_varint(&mut body)?).ok()?;
        let in_body = &table.others()[..count_in_body(table, version)];
        let nulls = body.get(..in_body.len().div_ceil(8))?;
        let is_left = |(bit, &at): (usize, &usize)| {
            table.columns()[at].is_dropped && nulls[bit / 8] >> (bit % 8) & 1 == 0
        };
        Some(in_body.iter().enumerate().any(is_left))
    };
    read().ok_or_else(|| damaged(table))
}

fn damaged(table: &Table) -> Error {
    Error::internal(format!("a stored row of table {} is damaged", table.name()))
}

/// How many of the columns outside the key a body of this version has. Columns are only appended,
/// so they are the first.
fn count_in_body(table: &Table, version: u32) -> usize {
    table.others().partition_point(|&position| {
        let added = table.columns()[position].added.as_ref();
        added.is_none_or(|added| added.version <= version)
    })
}

/// Gives `None` if the key or the body is malformed, or if the body's version is newer than the
/// table's.
fn decode_columns(
    table: &Table,
    mut key: &[u8],
    mut body: &[u8],
    wanted: impl Fn(usize) -> bool,
    row: &mut [Value],
) -> Option<()> {
    let columns = table.columns();
    if table.key().iter().any(|&position| wanted(position)) {
        for &position in table.key() {
            row[position] = key::decode(&mut key, columns[position].ty)?;
        }
    }
    let version = u32::try_from(stored::take_varint(&mut body)?).ok()?;
    if version > table.version() {
        return None;
    }
    let (in_body, newer) = table.others().split_at(count_in_body(table, version));
    let nulls = body.split_off(..in_body.len().div_ceil(8))?;
    for (bit, &position) in in_body.iter().enumerate() {
        if nulls[bit / 8] >> (bit % 8) & 1 == 0 {
            let column = &columns[position];
            let is_wanted = wanted(position) && !column.is_dropped;
            row[position] = stored::decode(&mut body, column.ty, is_wanted)?;
        }
    }
    for &position in newer.iter().filter(|&&position| wanted(position)) {
        row[position] = columns[position].added.as_ref()?.fill.clone();
    }
    body.is_empty().then_some(())
}
