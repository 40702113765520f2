//! From a stored index entry back to its term and its row.

use withy_model::{Error, Index, KeyRange, Result, Table, Type, Value, key};

fn damaged() -> Error {
    Error::internal("a stored index entry is damaged")
}

/// The `term` and the `row` in an entry's key.
fn split_key(mut key: &[u8]) -> Result<(Vec<u8>, Vec<u8>)> {
    let term = take_bytes(&mut key)?;
    let row = take_bytes(&mut key)?;
    Ok((term, row))
}

fn take_bytes(key: &mut &[u8]) -> Result<Vec<u8>> {
    match key::decode(key, Type::Bytes) {
        Some(Value::Bytes(bytes)) => Ok(bytes),
        _ => Err(damaged()),
    }
}

/// The keys of all entries that have the term of this one.
pub fn term_keys(entry_key: &[u8]) -> Result<KeyRange> {
    let (term, _) = split_key(entry_key)?;
    let mut prefix = Vec::new();
    key::encode_bytes(&term, &mut prefix);
    Ok(KeyRange::prefix(&prefix))
}

/// The values of the term that an entry's key, or one of [`term_keys`], starts with. It has no NULL.
pub fn term_values(index: &Index, mut entry_key: &[u8]) -> Vec<Value> {
    let term = take_bytes(&mut entry_key).unwrap_or_default();
    let mut rest = &term[..];
    let values = index.term().iter().map_while(|column| {
        // Skips the byte that says whether the value is NULL.
        rest.split_off_first()?;
        key::decode(&mut rest, column.ty)
    });
    values.collect()
}

/// The key of an entry's row. The body matters only in a unique global index.
pub fn owner_of(index: &Index, entry_key: &[u8], body: &[u8]) -> Result<Vec<u8>> {
    let (_, row) = split_key(entry_key)?;
    if !row.is_empty() {
        return Ok(row);
    }
    let mut cells = Vec::new();
    index.entries().decode_into(
        entry_key,
        body,
        |position| position == Index::OWNER,
        &mut cells,
    )?;
    if let Value::Bytes(owner) = cells.swap_remove(Index::OWNER) {
        Ok(owner)
    } else {
        Err(damaged())
    }
}

/// As much of its row as an entry holds. The other columns are NULL.
pub fn row_of(table: &Table, index: &Index, entry_key: &[u8], body: &[u8]) -> Result<Vec<Value>> {
    let mut row = vec![Value::Null; table.columns().len()];
    let key = table.decode_key_prefix(&owner_of(index, entry_key, body)?);
    let mut cells = Vec::new();
    index.entries().decode_into(
        entry_key,
        body,
        |position| position > Index::OWNER,
        &mut cells,
    )?;
    for (&position, value) in table.key().iter().zip(key) {
        row[position] = value;
    }
    let copies = cells.drain(Index::OWNER + 1..);
    for (&position, value) in index.copied().iter().zip(copies) {
        row[position] = value;
    }
    Ok(row)
}
