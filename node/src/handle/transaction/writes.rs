//! The write set: the rows that a transaction will write, as its own reads see them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use withy_indexer::{entry_of, term_keys};
use withy_model::{Filter, Index, KeyRange, Result, Table, TableId, Value, limits};
use withy_proto::store::{Update, update};

use super::reads::Seen;

/// A transaction with more bytes than this, or over [`limits::BATCH_ROWS`] rows, is staged.
const SMALL_BYTES: usize = 8 << 20;

/// Whether writes of this size are too many for an intent on each key.
pub fn is_large(rows: usize, bytes: usize) -> bool {
    rows > limits::BATCH_ROWS || bytes > SMALL_BYTES
}

/// What a statement writes under one key.
#[derive(Clone, Default)]
pub struct NewRow {
    /// `None` deletes the row.
    pub body: Option<Bytes>,
    /// Whether it expires by its table's time to live, which counts from the commit.
    pub has_ttl: bool,
}

/// A change to a row that holds whatever else is in the row, as long as that passes `filters`. So it
/// conflicts with no other write. It leaves keys and unique indexes alone.
#[derive(Clone, Default)]
pub struct Delta {
    pub filters: Vec<Filter>,
    /// Values of their columns' own types, by position.
    pub set: Vec<(usize, Value)>,
    pub add: Vec<(usize, Value)>,
}

impl Delta {
    /// The body of the row afterwards. `None` if it does not pass the filters.
    pub fn apply(&self, table: &Table, key: &[u8], body: &[u8]) -> Result<Option<Bytes>> {
        let mut row = table.decode_row(key, body)?;
        if !table
            .bind(self.filters.clone())?
            .iter()
            .all(|it| it.matches(&row))
        {
            return Ok(None);
        }
        for (position, value) in &self.set {
            row[*position] = value.clone();
        }
        for (position, value) in &self.add {
            let column = &table.columns()[*position];
            if !row[*position].is_null() {
                let sum = row[*position].add(value, column.ty);
                row[*position] = sum.map_err(|error| column.blame(error))?;
            }
        }
        withy_indexer::check_terms(table, table.indexes(), key, &row)?;
        Ok(Some(table.encode_body(&row)?.into()))
    }

    pub(super) fn to_update(&self) -> Update {
        let set = self.set.iter().map(|it| (it, false));
        let add = self.add.iter().map(|it| (it, true));
        let change = |((position, value), add): (&(usize, Value), bool)| update::Change {
            position: *position as u32,
            value: Some(value.clone().into()),
            add,
            keeps_null: add,
        };
        Update {
            changes: set.chain(add).map(change).collect(),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Pending {
    pub row: NewRow,
    /// If there are any, they are what is sent, and `row` is only what they gave when they were made.
    pub deltas: Vec<Delta>,
    /// The stored row that the deltas were first tried on.
    pub base: Option<Seen>,
}

/// A transaction's writes to one table.
#[derive(Clone)]
pub struct TableWrites {
    /// The definition that they were built on.
    pub table: Arc<Table>,
    pub(super) rows: BTreeMap<Bytes, Pending>,
    /// The key of the row that has each term of a unique index.
    terms: HashMap<(TableId, Vec<u8>), Bytes>,
}

/// The keys of the entries of a unique index that a row's own would collide with, if there can be any.
pub fn term_of(index: &Index, key: &[u8], row: &[Value]) -> Option<KeyRange> {
    let entry = entry_of(index, key, row).filter(|it| it.is_exclusive)?;
    term_keys(&entry.key).ok()
}

impl TableWrites {
    pub fn has(&self, key: &[u8]) -> bool {
        self.rows.contains_key(key)
    }

    /// Whether it deletes or overwrites the row under a key, which then gives up its stored terms.
    pub(super) fn replaces(&self, key: &[u8]) -> bool {
        self.rows.get(key).is_some_and(|it| it.deltas.is_empty())
    }

    /// The body of the row that it puts under a key.
    pub fn body(&self, key: &[u8]) -> Option<&Bytes> {
        self.rows.get(key)?.row.body.as_ref()
    }

    /// The keys and bodies of the rows in a span that it puts.
    pub fn rows_in(&self, keys: KeyRange) -> impl Iterator<Item = (&Bytes, &Bytes)> {
        let from = self.rows.range(Bytes::from(keys.start.clone())..);
        let within = from.take_while(move |(key, _)| keys.contains(key));
        within.filter_map(|(key, pending)| Some((key, pending.row.body.as_ref()?)))
    }

    /// The key of the row that it puts with a term of a unique index.
    pub(super) fn holder(&self, index: &Index, term: &KeyRange) -> Option<Bytes> {
        self.terms.get(&(index.id(), term.start.clone())).cloned()
    }

    /// Notes that a key's row has changed its unique terms.
    fn note_terms(&mut self, key: &Bytes, old: Option<&Pending>, new: Option<&Pending>) {
        for term in unique_terms(&self.table, key, old) {
            // Another row of the statement may have it by now.
            if self.terms.get(&term) == Some(key) {
                self.terms.remove(&term);
            }
        }
        for term in unique_terms(&self.table, key, new) {
            self.terms.insert(term, key.clone());
        }
    }
}

impl Pending {
    /// The row that it puts, if the table has a unique index. A delta puts none: its row's terms are
    /// the stored ones, which others may have changed since it was made.
    pub fn unique_row(&self, table: &Table, key: &[u8]) -> Option<Vec<Value>> {
        let body = self
            .row
            .body
            .as_ref()
            .filter(|_| self.deltas.is_empty())
            .filter(|_| table.unique_indexes().next().is_some())?;
        table.decode_row(key, body).ok()
    }
}

fn unique_terms(table: &Table, key: &[u8], pending: Option<&Pending>) -> Vec<(TableId, Vec<u8>)> {
    let Some(row) = pending.and_then(|it| it.unique_row(table, key)) else {
        return Vec::new();
    };
    table
        .unique_indexes()
        .filter_map(|index| Some((index.id(), term_of(index, key, &row)?.start)))
        .collect()
}

/// All writes of a transaction. A clone is cheap, and does not see later ones.
#[derive(Clone, Default)]
pub struct WriteSet {
    pub(super) tables: BTreeMap<TableId, Arc<TableWrites>>,
    rows: usize,
    bytes: usize,
}

fn size_of(key: &[u8], pending: &Pending) -> usize {
    let body_bytes = pending.row.body.as_ref().map_or(0, Bytes::len);
    (key.len() + body_bytes) * pending.deltas.len().max(1)
}

impl WriteSet {
    /// `None` if it writes no row there.
    pub fn of(&self, table: TableId) -> Option<&Arc<TableWrites>> {
        self.tables.get(&table)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, table: TableId, key: &[u8]) -> Option<&Pending> {
        self.of(table)?.rows.get(key)
    }

    /// Replaces or withdraws the write of a key, and returns the one before.
    pub(super) fn set(
        &mut self,
        table: &Arc<Table>,
        key: Bytes,
        new: Option<Pending>,
    ) -> Option<Pending> {
        let writes = self.tables.entry(table.id()).or_insert_with(|| {
            Arc::new(TableWrites {
                table: table.clone(),
                rows: BTreeMap::new(),
                terms: HashMap::new(),
            })
        });
        let writes = Arc::make_mut(writes);
        let old = writes.rows.remove(&key);
        writes.note_terms(&key, old.as_ref(), new.as_ref());
        if let Some(new) = new {
            self.rows += new.deltas.len().max(1);
            self.bytes += size_of(&key, &new);
            writes.rows.insert(key.clone(), new);
        }
        if let Some(old) = &old {
            self.rows -= old.deltas.len().max(1);
            self.bytes -= size_of(&key, old);
        }
        if writes.rows.is_empty() {
            self.tables.remove(&table.id());
        }
        old
    }
}
