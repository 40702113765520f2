//! The entry that a row has in an index, and the way back.

use withy_model::{Error, Index, IndexKind, KeyRange, Result, Table, Type, Value, key, limits};

use crate::name_row;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Vec<u8>,
    pub body: Vec<u8>,
    /// No other row may have its term.
    pub is_exclusive: bool,
}

/// An entry to put, or with no body one to remove.
#[derive(Clone, Debug, PartialEq)]
pub struct Change<'a> {
    pub index: &'a Index,
    pub key: Vec<u8>,
    pub body: Option<Vec<u8>>,
    pub is_exclusive: bool,
}

impl Entry {
    pub fn put(self, index: &Index) -> Change<'_> {
        Change { index, key: self.key, body: Some(self.body), is_exclusive: self.is_exclusive }
    }

    pub fn remove(self, index: &Index) -> Change<'_> {
        Change { body: None, ..self.put(index) }
    }
}

/// `None` for a row that no lookup could find, or whose term is over the limit.
pub fn entry_of(index: &Index, row_key: &[u8], row: &[Value]) -> Option<Entry> {
    let values = || index.term().iter().map(|&position| &row[position]);
    let (kind, has_null) = (index.spec().kind, values().any(Value::is_null));
    if row[index.term()[0]].is_null() || has_null && kind == IndexKind::GlobalHash {
        return None;
    }
    let is_exclusive = index.spec().unique && !has_null;
    let is_keyed_by_term = is_exclusive && kind != IndexKind::Local;
    let mut cells = vec![Value::Null; Index::OWNER];
    cells.push(if is_keyed_by_term { Value::from(row_key) } else { Value::Null });
    cells.extend(index.copied().iter().map(|&position| row[position].clone()));
    let key = Index::entry_key(&Index::encode_term(values()).ok()?, if is_keyed_by_term { &[] } else { row_key });
    Some(Entry { key, body: index.entries().reencode_body(&cells), is_exclusive })
}

/// Refuses a row whose term in one of `indexes` is over the limit.
pub fn check_terms<'a>(
    table: &Table,
    indexes: impl IntoIterator<Item = &'a Index>,
    row_key: &[u8],
    row: &[Value],
) -> Result<()> {
    let size = |index: &Index| index.term().iter().map(|&position| row[position].size_bytes()).sum::<usize>();
    indexes.into_iter().find(|index| size(index) > limits::KEY_BYTES).map_or(Ok(()), |index| {
        let (row, name, bytes) = (name_row(table, row_key), &index.spec().name, size(index));
        Err(Error::limit(format!("the row {row} has {bytes} bytes for index {name}, over the limit of 4 KiB")))
    })
}

/// What a write does to the table's indexes. An entry that stays the same is left alone.
pub fn changes<'a>(table: &'a Table, row_key: &[u8], old: Option<&[Value]>, new: Option<&[Value]>) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    for index in table.indexes() {
        let [old, new] = [old, new].map(|row| entry_of(index, row_key, row?));
        if old != new {
            let removed = old.filter(|old| new.as_ref().is_none_or(|new| new.key != old.key));
            changes.extend(removed.map(|old| old.remove(index)).into_iter().chain(new.map(|new| new.put(index))));
        }
    }
    changes
}

fn damaged() -> Error {
    Error::internal("a stored index entry is damaged")
}

/// The `term` and the `row` in an entry's key.
pub(crate) fn split_key(mut key: &[u8]) -> Result<(Vec<u8>, Vec<u8>)> {
    match (key::decode(&mut key, Type::Bytes), key::decode(&mut key, Type::Bytes)) {
        (Some(Value::Bytes(term)), Some(Value::Bytes(row))) => Ok((term, row)),
        _ => Err(damaged()),
    }
}

/// The keys of all entries that have the term of this one.
pub fn term_keys(entry_key: &[u8]) -> Result<KeyRange> {
    let mut prefix = Vec::new();
    key::encode(&Value::Bytes(split_key(entry_key)?.0), &mut prefix);
    Ok(KeyRange::prefix(&prefix))
}

/// The key of an entry's row. The body matters only in a unique global index.
pub fn owner_of(index: &Index, entry_key: &[u8], body: &[u8]) -> Result<Vec<u8>> {
    let (_, row) = split_key(entry_key)?;
    if !row.is_empty() {
        return Ok(row);
    }
    let mut cells = Vec::new();
    index.entries().decode_into(entry_key, body, |position| position == Index::OWNER, &mut cells)?;
    if let Value::Bytes(owner) = cells.swap_remove(Index::OWNER) { Ok(owner) } else { Err(damaged()) }
}

/// As much of its row as an entry holds. The other columns are NULL.
pub fn row_of(table: &Table, index: &Index, entry_key: &[u8], body: &[u8]) -> Result<Vec<Value>> {
    let mut row = vec![Value::Null; table.columns().len()];
    let key = table.decode_key_prefix(&owner_of(index, entry_key, body)?);
    let mut cells = Vec::new();
    index.entries().decode_into(entry_key, body, |position| position > Index::OWNER, &mut cells)?;
    let copies = index.copied().iter().zip(cells.drain(Index::OWNER + 1..));
    table.key().iter().zip(key).chain(copies).for_each(|(&position, value)| row[position] = value);
    Ok(row)
}
