//! Finding the rows whose time has run out, which are *due*, in each partition's index by expiry.
//!
//! For each partition a leader keeps a time before which none of its rows expires. So most requests
//! learn from memory that nothing is due. A write lowers that bound, and a seek raises it.

use std::collections::HashMap;
use std::io;

use bytes::Bytes;
use parking_lot::Mutex;
use withy_model::{KeyRange, PartitionId, TableId};

use super::usage::Slot;
use crate::engine::Engine;
use crate::error::damaged;
use crate::keys;

/// A seek looks this far past the present. Renewed rows leave tombstones all along the index, and
/// to step over more of them now would not save any later.
const HORIZON_MICROS: i64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Dues {
    bounds: Mutex<Bounds>,
    /// Held throughout a search, so that there is one at a time.
    searching: Mutex<()>,
}

/// Nothing is known of a table or a slot that is not here.
#[derive(Default)]
struct Bounds {
    tables: HashMap<TableId, i64>,
    slots: HashMap<Slot, SlotBound>,
}

#[derive(Default)]
struct SlotBound {
    /// No row expires before this.
    first: i64,
    /// The earliest expiry that was written since the last seek began, which that may have missed.
    written: i64,
}

impl Dues {
    pub fn may_have(&self, table: TableId, now: i64) -> bool {
        let bounds = self.bounds.lock();
        bounds.tables.get(&table).is_none_or(|&first| first <= now)
    }

    /// Called with the expiries of rows once those are in the engine.
    pub fn note(&self, written: Vec<(Slot, i64)>) {
        if written.is_empty() {
            return;
        }
        let mut bounds = self.bounds.lock();
        for (slot @ (table, _), micros) in written {
            if let Some(bound) = bounds.slots.get_mut(&slot) {
                bound.first = bound.first.min(micros);
                bound.written = bound.written.min(micros);
            }
            if let Some(first) = bounds.tables.get_mut(&table) {
                *first = micros.min(*first);
            }
        }
    }

    /// Called when partitions or their rows were replaced.
    pub fn forget(&self) {
        *self.bounds.lock() = Bounds::default();
    }

    /// The keys of up to `limit` rows that are due. `partitions` gives all of the table's.
    pub fn find(
        &self,
        engine: &dyn Engine,
        table: TableId,
        partitions: impl Fn() -> Vec<PartitionId>,
        now: i64,
        limit: usize,
    ) -> io::Result<Vec<Bytes>> {
        let _searching = self.searching.lock();
        let mut due = Vec::new();
        for partition in partitions() {
            if due.len() < limit {
                self.seek(engine, (table, partition), now, limit, &mut due)?;
            }
        }
        let mut bounds = self.bounds.lock();
        let first_of = |partition| {
            bounds
                .slots
                .get(&(table, partition))
                .map_or(0, |it| it.first)
        };
        let first = partitions().into_iter().map(first_of).min();
        bounds.tables.insert(table, first.unwrap_or(i64::MAX));
        Ok(due)
    }

    fn seek(
        &self,
        engine: &dyn Engine,
        slot @ (table, partition): Slot,
        now: i64,
        limit: usize,
        due: &mut Vec<Bytes>,
    ) -> io::Result<()> {
        let from = {
            let mut bounds = self.bounds.lock();
            let bound = bounds.slots.entry(slot).or_default();
            bound.written = i64::MAX;
            bound.first
        };
        if from > now {
            return Ok(());
        }
        let mut first = now + HORIZON_MICROS;
        let span = KeyRange {
            start: keys::expiry(table, partition, from, &[]),
            end: Some(keys::expiry(table, partition, first, &[])),
        };
        let time_at = keys::index_entry(table, partition, &[]).len();
        for pair in engine.view().range(&span, false) {
            let (entry, _) = pair?;
            let (micros, key) = split_entry(&entry[time_at..])?;
            first = first.min(micros);
            if micros > now || due.len() >= limit {
                break;
            }
            due.push(Bytes::copy_from_slice(key));
        }
        if let Some(bound) = self.bounds.lock().slots.get_mut(&slot) {
            bound.first = first.min(bound.written);
        }
        Ok(())
    }
}

/// The time and the row's key of an entry, given without the prefix of its partition.
pub(crate) fn split_entry(entry: &[u8]) -> io::Result<(i64, &[u8])> {
    let (time, key) = entry
        .split_first_chunk()
        .ok_or_else(|| damaged("an entry of an index by expiry is cut short"))?;
    Ok((i64::from_be_bytes(*time), key))
}
