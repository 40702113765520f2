//! Converting rows to and from messages, which hold their columns in a map by name.

use withy_model::{Error, Result, Row, Table, Value};
use withy_proto::{decode_time, v1};

/// The row's key, unless it is left to a default.
pub(crate) fn key_of(table: &Table, row: &Row) -> Option<Vec<Value>> {
    table
        .key_columns()
        .map(|column| row.get(&column.name).cloned())
        .collect()
}

/// Puts a reply's columns in the table's order, if that is known.
pub(crate) fn row_from(table: Option<&Table>, row: v1::Row) -> Result<Row> {
    let expiry = row.expire_time.map(decode_time).transpose()?;
    let mut cells: Vec<_> = row.columns.into_iter().collect();
    if let Some(table) = table {
        cells.sort_by_cached_key(|(name, _)| table.position(name).unwrap_or(usize::MAX));
    }
    let cells = cells
        .into_iter()
        .map(|(name, value)| Ok((name, value.try_into()?)));
    let decoded = cells.collect::<Result<Row>>()?;
    Ok(decoded.with_version(row.version).with_expiry(expiry))
}

/// The row of a get's reply, with the version and the expiry that stand beside it.
pub(crate) fn found_row(table: Option<&Table>, found: v1::GetResponse) -> Result<Row> {
    let mut row = found.row.unwrap_or_default();
    row.version = row.version.max(found.version);
    row.expire_time = row.expire_time.or(found.expire_time);
    row_from(table, row)
}

/// Refuses a row that names a column twice, since the message's map would silently keep one value.
pub(crate) fn named_row(row: Row) -> Result<v1::Row> {
    let cells = row.values().len();
    let message = v1::Row::from(row);
    if message.columns.len() != cells {
        return Err(Error::invalid("the row names a column twice"));
    }
    Ok(message)
}
