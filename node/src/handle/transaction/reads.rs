//! The read set: the keys that a transaction has read, and the spans that it has scanned.
//!
//! It may claim more than was read, which only makes conflicts likelier. That is how it stays small.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::reshaped;
use bytes::Bytes;
use parking_lot::Mutex;
use withy_model::{Filter, KeyRange, Result, SnapshotId, Table, TableId, limits};
use withy_proto::encode_all;
use withy_proto::store::{Guard, Guards, guard};

/// A table with more scans than this counts as read whole.
const MOST_SCANS: usize = 256;

/// What was found under a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Seen {
    Absent,
    Version(u64),
    /// Whatever the snapshot has there.
    AtSnapshot,
}

/// What one scan of a query may read.
pub enum Scanned {
    Keys(Vec<Bytes>),
    /// The rows in some spans, which are in order and disjoint, that pass some filter of each list.
    Spans(Vec<KeyRange>, Vec<Vec<Filter>>),
}

#[derive(Default)]
pub(super) struct ReadSet {
    pub keys: BTreeMap<(TableId, Bytes), Seen>,
    /// Whether answers rest on two states of one row, so that they hold at no one instant.
    pub is_torn: bool,
    scans: BTreeMap<TableId, Vec<Guard>>,
    /// The tables that statements have used, as they were first seen.
    shapes: Vec<Arc<Table>>,
    /// For each unique term that a statement has found free, filters for the rows with it. They are
    /// not merged: once the statement has written the terms, the commit checks those.
    pub free_terms: Vec<(TableId, Vec<Filter>)>,
}

/// The reads of the statement at hand. They count only once it has ended, since it may start again.
#[derive(Clone, Default)]
pub struct StatementReads(pub(super) Arc<Mutex<ReadSet>>);

impl StatementReads {
    /// Counts the unique terms that were found free as read, since the statement may not write them.
    pub fn add_free_terms(&self) {
        let mut reads = self.0.lock();
        for (table, filters) in std::mem::take(&mut reads.free_terms) {
            reads.add_matches(table, filters);
        }
    }

    pub fn add(&self, table: TableId, scanned: Scanned) {
        let mut reads = self.0.lock();
        match scanned {
            Scanned::Keys(keys) => {
                for key in keys {
                    reads.add_key(table, key, Seen::AtSnapshot);
                }
            }
            Scanned::Spans(spans, conditions) => reads.add_scan(guard_of(table, spans, conditions)),
        }
    }
}

fn guard_of(table: TableId, spans: Vec<KeyRange>, conditions: Vec<Vec<Filter>>) -> Guard {
    let span = |keys: KeyRange| guard::Span {
        start: keys.start.into(),
        end: keys.end.map(Bytes::from),
    };
    let condition = |filters| guard::Condition {
        filters: encode_all(filters),
    };
    Guard {
        table: table.0,
        table_version: 0,
        changed_at: 0,
        spans: spans.into_iter().map(span).collect(),
        conditions: conditions.into_iter().map(condition).collect(),
    }
}

fn whole(table: TableId) -> Guard {
    guard_of(table, vec![KeyRange::default()], Vec::new())
}

impl ReadSet {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.scans.is_empty()
    }

    pub fn has_none_but(&self, table: TableId, key: &[u8]) -> bool {
        self.scans.is_empty() && self.keys.keys().all(|it| it.0 == table && it.1 == key)
    }

    /// Fails if an earlier statement has seen other columns under the table's name, or it under another.
    pub fn add_shape(&mut self, table: &Arc<Table>) -> Result<()> {
        let shape = |it: &Table| {
            (
                it.id(),
                it.spec().lineage.changed_at,
                it.spec().columns.len(),
            )
        };
        let is_it = |it: &&Arc<Table>| it.origin() == table.origin() || it.name() == table.name();
        match self.shapes.iter().find(is_it) {
            Some(seen) if shape(seen) != shape(table) => return Err(reshaped(table)),
            Some(_) => {}
            None => self.shapes.push(table.clone()),
        }
        Ok(())
    }

    pub fn add_key(&mut self, table: TableId, key: Bytes, seen: Seen) {
        let known = self.keys.entry((table, key)).or_insert(seen);
        if *known == Seen::AtSnapshot {
            *known = seen;
        }
        self.is_torn |= seen != Seen::AtSnapshot && *known != seen;
    }

    /// Counts the rows that pass all of some filters as read.
    pub fn add_matches(&mut self, table: TableId, filters: Vec<Filter>) {
        let conditions = filters.into_iter().map(|it| vec![it]).collect();
        self.add_scan(guard_of(table, vec![KeyRange::default()], conditions));
    }

    fn add_scan(&mut self, guard: Guard) {
        let table = TableId(guard.table);
        let scans = self.scans.entry(table).or_default();
        if scans.len() >= MOST_SCANS || guard == whole(table) {
            *scans = vec![whole(table)];
        } else if !guard.spans.is_empty()
            && !scans.contains(&guard)
            && scans.first() != Some(&whole(table))
        {
            scans.push(guard);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.is_torn |= other.is_torn;
        for ((table, key), seen) in other.keys {
            self.add_key(table, key, seen);
        }
        for guard in other.scans.into_values().flatten() {
            self.add_scan(guard);
        }
    }

    pub fn has_many_keys(&self) -> bool {
        self.keys.len() > limits::BATCH_ROWS
    }

    /// Counts the tables of its keys as read whole. All must have been read at the snapshot.
    pub fn widen_keys(&mut self) {
        for (table, _) in std::mem::take(&mut self.keys).into_keys() {
            self.add_scan(whole(table));
        }
    }

    /// Turns its keys into spans. All must have been read at the snapshot.
    pub fn guard_keys(&mut self) {
        let keys: Vec<_> = std::mem::take(&mut self.keys).into_keys().collect();
        for of_table in keys.chunk_by(|a, b| a.0 == b.0) {
            let spans = of_table.iter().map(|(_, key)| KeyRange::prefix(key));
            self.add_scan(guard_of(of_table[0].0, spans.collect(), Vec::new()));
        }
    }

    /// The guards of its scans at `snapshot`, and `others`. `None` if there are none.
    pub fn guards(&self, snapshot: Option<SnapshotId>, others: Vec<Guard>) -> Option<Guards> {
        let snapshot = snapshot?;
        let mut guards: Vec<_> = self.scans.values().flatten().cloned().collect();
        guards.extend(others);
        guards.sort_by_key(|guard| guard.table);
        for guard in &mut guards {
            let seen = self.shapes.iter().find(|it| it.id().0 == guard.table);
            guard.changed_at = seen.map_or(0, |it| it.spec().lineage.changed_at);
        }
        (!guards.is_empty()).then_some(Guards {
            snapshot: snapshot.number,
            snapshot_tick: snapshot.tick?,
            guards,
        })
    }

    pub fn tables(&self) -> impl Iterator<Item = TableId> {
        let keyed = self.keys.keys().map(|(table, _)| *table);
        keyed.chain(self.scans.keys().copied())
    }
}
