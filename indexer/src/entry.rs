//! The entry that a row has in an index, and how a write changes it.
//!
//! An entry depends on its row alone, so every replica works out the same one.

use withy_model::{Index, IndexKind, Table, Value};

/// The key and the body of one index entry.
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
    /// As in [`Entry`].
    pub is_exclusive: bool,
}

impl Entry {
    pub fn put(self, index: &Index) -> Change<'_> {
        Change {
            index,
            key: self.key,
            body: Some(self.body),
            is_exclusive: self.is_exclusive,
        }
    }

    pub fn remove(self, index: &Index) -> Change<'_> {
        Change {
            body: None,
            ..self.put(index)
        }
    }
}

/// The entry of a row. `None` if the index leaves the row out or would [refuse](crate::check_terms) it, or if no
/// lookup could find it: that is so when the term starts with NULL, and in a hashed index when it holds any NULL.
pub fn entry_of(index: &Index, row_key: &[u8], row: &[Value]) -> Option<Entry> {
    let term = index.term_of(|position| &row[position]).ok()??;
    let values = || term.iter().map(|value| &**value);
    let kind = index.spec().kind;
    let has_null = values().any(Value::is_null);
    if term[0].is_null() || has_null && kind == IndexKind::GlobalHash {
        return None;
    }
    let is_exclusive = index.spec().unique && !has_null;
    // A unique global index leaves the row out of the key, so that two rows with one term conflict
    // on one key. The body then names the row.
    let is_keyed_by_term = is_exclusive && kind != IndexKind::Local;
    let term = Index::encode_term(values()).ok()?;
    let mut cells = vec![Value::Null; Index::OWNER];
    let key = if is_keyed_by_term {
        cells.push(Value::from(row_key));
        Index::entry_key(&term, &[])
    } else {
        cells.push(Value::Null);
        Index::entry_key(&term, row_key)
    };
    cells.extend(index.copied().iter().map(|&position| row[position].clone()));
    Some(Entry {
        key,
        body: index.entries().reencode_body(&cells),
        is_exclusive,
    })
}

/// What a write does to the table's indexes. An entry that stays the same is left alone.
pub fn changes<'a>(
    table: &'a Table,
    row_key: &[u8],
    old: Option<&[Value]>,
    new: Option<&[Value]>,
) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    for index in table.indexes() {
        let before = old.and_then(|row| entry_of(index, row_key, row));
        let after = new.and_then(|row| entry_of(index, row_key, row));
        if before == after {
            continue;
        }
        // A put under the same key replaces the old entry.
        if let Some(before) = before
            && after.as_ref().is_none_or(|after| after.key != before.key)
        {
            changes.push(before.remove(index));
        }
        if let Some(after) = after {
            changes.push(after.put(index));
        }
    }
    changes
}
