//! Giving back the space of deleted and overwritten rows, with little room to work in.
//!
//! Leveled compaction may not reach them for long, and a major compaction needs room for a copy of
//! everything. So the tables that hold much waste are taken one key range at a time: the live rows
//! are written again through the memtable, and then the range's old tables are dropped whole.
//! Readers see no change, and a crash at any point leaves at worst two copies of a row.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lsm_tree::table::filter::standard_bloom::Builder as Bloom;
use lsm_tree::{AbstractTree, InternalValue, KeyRange, SeqNo, Table, TableId};
use parking_lot::Mutex;

use super::compaction::Compactor;
use super::from_lsm_error;
use super::tree::{MAX_RUNS, Tree};
use crate::engine::{Batch, Slice};

/// How many keys of each table are looked up in those below it.
const SAMPLES: u64 = 256;
/// Writers wait while so many rows, or so many bytes, are written again.
const BATCH_ROWS: usize = 256;
const BATCH_BYTES: usize = 256 << 10;
/// A range is rewritten if one part in so many is waste.
const WASTE_PARTS: u64 = 4;
/// The same, on a disk that is short of space.
const WASTE_PARTS_WHEN_SHORT: u64 = 16;
/// Rewriting leaves a little waste of its own, which must not set off another rewrite.
const MIN_WASTE_BYTES: u64 = 64 << 10;
/// A range that takes in more than so many tables is left to compaction.
const MAX_TABLES: u64 = 16;
/// After a pass that freed nothing, a disk that stays short gets its next only after this many
/// times as long as that pass took.
const BACKOFF_FACTOR: u32 = 8;

pub(super) struct Reclaimer {
    tree: Arc<Tree>,
    compactor: Arc<Compactor>,
    /// Set after a pass that freed nothing.
    backoff: Mutex<Option<Backoff>>,
}

/// A pass is not worth repeating before more is written and some time has gone by.
#[derive(Clone, Copy)]
struct Backoff {
    /// What was written when the pass began.
    written: SeqNo,
    until: Instant,
}

/// An estimate of what newer tables have overwritten or deleted in one table.
#[derive(Clone, Copy, Default)]
struct Shadowed {
    items: u64,
    bytes: u64,
}

/// The tables that lie wholly within a range, and the others that overlap it.
struct TablesInRange {
    keys: KeyRange,
    within: Vec<Table>,
    overlapping: Vec<Table>,
}

fn item_bytes(item: &InternalValue) -> u64 {
    (item.key.user_key.len() + item.value.len()) as u64
}

fn look_up(table: &Table, key: &[u8]) -> io::Result<Option<InternalValue>> {
    if !table.metadata.key_range.contains_key(key) {
        return Ok(None);
    }
    table
        .get(key, SeqNo::MAX, Bloom::get_hash(key))
        .map_err(from_lsm_error)
}

impl Reclaimer {
    pub fn new(tree: Arc<Tree>, compactor: Arc<Compactor>) -> Self {
        Self {
            tree,
            compactor,
            backoff: Mutex::new(None),
        }
    }

    /// Makes a pass over the wasteful ranges, if one is due. Returns whether it made a whole one.
    pub fn reclaim(
        &self,
        freed_bytes: u64,
        should_continue: &dyn Fn() -> bool,
    ) -> io::Result<bool> {
        let tree = &self.tree;
        let is_short = tree.disk.is_short();
        let written = *tree.written.lock();
        let backoff = *self.backoff.lock();
        let is_backing_off =
            backoff.is_some_and(|it| it.written == written || Instant::now() < it.until);
        let has_much_waste = freed_bytes >= (tree.lsm.disk_space() / 8).max(1 << 20);
        let is_due = has_much_waste || (is_short && !is_backing_off);
        if !is_due {
            return Ok(false);
        }
        let began = Instant::now();
        let parts = if is_short {
            WASTE_PARTS_WHEN_SHORT
        } else {
            WASTE_PARTS
        };
        // Each flush adds a run, and there may be no room to merge them.
        if tree.backlog.lock().first_level_runs < MAX_RUNS {
            tree.sync(Duration::ZERO)?;
        }
        let mut has_freed = false;
        for keys in self.wasteful_ranges(parts)? {
            if !should_continue() {
                return Ok(false);
            }
            has_freed |= self.rewrite(keys, parts)?;
            while should_continue() && self.compactor.step()? {}
        }
        *self.backoff.lock() = (!has_freed).then(|| Backoff {
            written,
            until: Instant::now() + began.elapsed() * BACKOFF_FACTOR,
        });
        Ok(true)
    }

    /// The key ranges of the tables of which, by a sample, one part in `parts` is tombstones or
    /// shadowed items. Lower levels come first, since their ranges are narrower.
    fn wasteful_ranges(&self, parts: u64) -> io::Result<Vec<KeyRange>> {
        let version = self.tree.lsm.current_version();
        let runs: Vec<_> = version
            .iter_levels()
            .flat_map(|level| level.iter())
            .collect();
        let mut shadowed = HashMap::<TableId, Shadowed>::new();
        for (position, run) in runs.iter().enumerate().take(runs.len().saturating_sub(1)) {
            for table in run.iter() {
                let step = (table.metadata.item_count / SAMPLES).max(1);
                for item in table.iter().step_by(step as usize) {
                    let key = item.map_err(from_lsm_error)?.key.user_key;
                    for lower in runs[position + 1..]
                        .iter()
                        .filter_map(|run| run.get_for_key(&key))
                    {
                        if let Some(older) = look_up(lower, &key)? {
                            let total = shadowed.entry(lower.id()).or_default();
                            total.items += step;
                            total.bytes += step * item_bytes(&older);
                        }
                    }
                }
            }
        }
        let is_wasteful = |table: &&Table| {
            let Shadowed { items, bytes } = shadowed.get(&table.id()).copied().unwrap_or_default();
            (items + table.tombstone_count()) * parts >= table.metadata.item_count
                || bytes * parts >= table.metadata.file_size
        };
        let tables = runs.iter().rev().flat_map(|run| run.iter());
        Ok(tables
            .filter(is_wasteful)
            .map(|table| table.metadata.key_range.clone())
            .collect())
    }

    fn tables_in(&self, keys: KeyRange) -> TablesInRange {
        let version = self.tree.lsm.current_version();
        let touching = version
            .iter_tables()
            .filter(|it| keys.overlaps_with_key_range(&it.metadata.key_range));
        let (within, overlapping) = touching
            .cloned()
            .partition(|table| keys.contains_range(&table.metadata.key_range));
        TablesInRange {
            keys,
            within,
            overlapping,
        }
    }

    /// Whether dropping the range's tables could change what is read under the item's key.
    fn is_needed(&self, range: &TablesInRange, item: &InternalValue) -> io::Result<bool> {
        let key = &item.key.user_key;
        let current = self.tree.lsm.get(key, SeqNo::MAX).map_err(from_lsm_error)?;
        if !item.is_tombstone() || current.is_some() {
            return Ok(!item.is_tombstone() && current.as_ref() == Some(&item.value));
        }
        for table in &range.overlapping {
            if look_up(table, key)?.is_some_and(|older| !older.is_tombstone()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Copies the live rows of a range and drops its tables. Returns whether it did: not if they
    /// hold little waste, or there is no room.
    fn rewrite(&self, keys: KeyRange, parts: u64) -> io::Result<bool> {
        let tree = &self.tree;
        let _tables = self.compactor.lock_tables();
        let range = self.tables_in(keys);
        let sizes = || range.within.iter().map(|table| table.metadata.file_size);
        let max_bytes =
            (MAX_TABLES * self.compactor.table_bytes).max(2 * sizes().max().unwrap_or(0));
        if range.within.is_empty() || sizes().sum::<u64>() > max_bytes {
            return Ok(false);
        }
        let mut all_bytes = 0;
        let mut needed_bytes = 0;
        for item in range.within.iter().flat_map(Table::iter) {
            let item = item.map_err(from_lsm_error)?;
            all_bytes += item_bytes(&item);
            if self.is_needed(&range, &item)? {
                needed_bytes += item_bytes(&item);
            }
        }
        let waste_bytes = all_bytes - needed_bytes;
        if needed_bytes > 0 && (waste_bytes * parts < all_bytes || waste_bytes < MIN_WASTE_BYTES) {
            return Ok(false);
        }
        let Ok(_reservation) = tree.disk.reserve(needed_bytes) else {
            return Ok(false);
        };
        self.copy_needed(&range)?;
        tree.sync(Duration::ZERO)?;

        let flushing = tree.lsm.get_flush_lock();
        // A table that came meanwhile would be dropped too, with rows that were not copied.
        if self.tables_in(range.keys.clone()).within.len() != range.within.len() {
            return Ok(false);
        }
        let keys = range.keys.min().clone()..=range.keys.max().clone();
        tree.disk.retry_while_full(0, || {
            tree.lsm.drop_range(keys.clone()).map_err(from_lsm_error)
        })?;
        drop(flushing);
        // A table's file stays for as long as a handle to it does.
        drop(range);
        tree.release_old_versions()?;
        Ok(true)
    }

    fn copy_needed(&self, range: &TablesInRange) -> io::Result<()> {
        let mut keys = Vec::new();
        let mut bytes = 0;
        for item in range.within.iter().flat_map(Table::iter) {
            let item = item.map_err(from_lsm_error)?;
            if self.is_needed(range, &item)? {
                bytes += item_bytes(&item) as usize;
                keys.push(item.key.user_key);
            }
            if keys.len() >= BATCH_ROWS || bytes >= BATCH_BYTES {
                self.write_again(range, std::mem::take(&mut keys))?;
                bytes = 0;
            }
        }
        self.write_again(range, keys)
    }

    /// Writes what each key holds now, which changes nothing for readers.
    fn write_again(&self, range: &TablesInRange, mut keys: Vec<Slice>) -> io::Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let tree = &self.tree;
        // With a key just past the range, the new table does not lie within it and is not dropped.
        keys.push([&range.keys.max()[..], &[0]].concat().into());
        tree.wait_while(|backlog| tree.are_memtables_full(backlog))?;
        let written = tree.written.lock();
        let current = |key: Slice| tree.lsm.get(&key, SeqNo::MAX).map(|value| (key, value));
        let batch = keys
            .into_iter()
            .map(current)
            .collect::<Result<Batch, _>>()
            .map_err(from_lsm_error)?;
        tree.write(written, batch);
        Ok(())
    }
}
