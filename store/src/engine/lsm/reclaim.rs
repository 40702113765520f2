//! Giving back the space of deleted and overwritten rows, with little room to work in.
//!
//! Leveled compaction may not reach them for long, and a major compaction needs room for a copy of everything. So the
//! tables that hold much waste are taken one key range at a time: the rows that still count are written again through
//! the memtable, and then the range's old tables are dropped whole. Readers see no change, and a crash at any point
//! leaves at worst two copies of a row.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lsm_tree::table::filter::standard_bloom::Builder as Bloom;
use lsm_tree::{AbstractTree, InternalValue, KeyRange, SeqNo, Table, TableId};
use parking_lot::Mutex;

use super::compaction::Compactor;
use super::{MOST_RUNS, Tree, failed};
use crate::engine::{Batch, Slice};

/// How many keys of each table are looked up in those below it.
const SAMPLES: u64 = 256;
/// Writers wait while so many rows, or so many bytes, are written again.
const BATCH_ROWS: usize = 256;
const BATCH_BYTES: usize = 256 << 10;
/// A range is rewritten if one part in so many is waste; the second holds on a disk that is short.
const WASTE_PARTS: u64 = 4;
const WASTE_PARTS_WHEN_SHORT: u64 = 16;
/// Rewriting leaves a little waste of its own, which must not call for more.
const LEAST_WASTE_BYTES: u64 = 64 << 10;
/// A range that takes in more than so many tables is left to compaction.
const MOST_TABLES: u64 = 16;
/// On a disk that stays short, it rests this many times as long as its last pass took, if that freed nothing.
const REST: u32 = 8;

pub(super) struct Reclaimer {
    tree: Arc<Tree>,
    compactor: Arc<Compactor>,
    /// After a pass that freed nothing: what was written by then, and when to try again at the soonest.
    fruitless: Mutex<Option<(SeqNo, Instant)>>,
}

/// The tables that lie wholly within a range, and the others that overlap it.
struct Range {
    keys: KeyRange,
    within: Vec<Table>,
    beside: Vec<Table>,
}

fn size_of(item: &InternalValue) -> u64 {
    (item.key.user_key.len() + item.value.len()) as u64
}

fn look_up(table: &Table, key: &[u8]) -> io::Result<Option<InternalValue>> {
    match table.metadata.key_range.contains_key(key) {
        true => table.get(key, SeqNo::MAX, Bloom::get_hash(key)).map_err(failed),
        false => Ok(None),
    }
}

impl Reclaimer {
    pub fn new(tree: Arc<Tree>, compactor: Arc<Compactor>) -> Self {
        Self { tree, compactor, fruitless: Mutex::new(None) }
    }

    /// Returns whether it made a whole pass.
    pub fn reclaim(&self, freed_bytes: u64, go_on: &dyn Fn() -> bool) -> io::Result<bool> {
        let tree = &self.tree;
        let is_short = tree.disk.is_short();
        let written = *tree.written.lock();
        let is_resting = self.fruitless.lock().is_some_and(|(seen, until)| seen == written || Instant::now() < until);
        if freed_bytes < (tree.lsm.disk_space() / 8).max(1 << 20) && (!is_short || is_resting) {
            return Ok(false);
        }
        let began = Instant::now();
        let parts = if is_short { WASTE_PARTS_WHEN_SHORT } else { WASTE_PARTS };
        // Each flush adds a run, and there may be no room to merge them.
        if tree.backlog.lock().first_level_runs < MOST_RUNS {
            tree.sync(Duration::ZERO)?;
        }
        let mut has_freed = false;
        for keys in self.wasteful_ranges(parts)? {
            if !go_on() {
                return Ok(false);
            }
            has_freed |= self.rewrite(keys, parts)?;
            while go_on() && self.compactor.step()? {}
        }
        *self.fruitless.lock() = (!has_freed).then(|| (written, Instant::now() + began.elapsed() * REST));
        Ok(true)
    }

    /// The ranges of the tables that seem to be mostly tombstones or waste. Lower levels come first, since theirs are narrower.
    fn wasteful_ranges(&self, parts: u64) -> io::Result<Vec<KeyRange>> {
        let version = self.tree.lsm.current_version();
        let runs: Vec<_> = version.iter_levels().flat_map(|level| level.iter()).collect();
        // For each table, the items that a newer one hides, and their bytes.
        let mut hidden = HashMap::<TableId, (u64, u64)>::new();
        for (place, run) in runs.iter().enumerate().take(runs.len().saturating_sub(1)) {
            for table in run.iter() {
                let step = (table.metadata.item_count / SAMPLES).max(1);
                for item in table.iter().step_by(step as usize) {
                    let key = item.map_err(failed)?.key.user_key;
                    for lower in runs[place + 1..].iter().filter_map(|run| run.get_for_key(&key)) {
                        if let Some(older) = look_up(lower, &key)? {
                            let (items, bytes) = hidden.entry(lower.id()).or_default();
                            *items += step;
                            *bytes += step * size_of(&older);
                        }
                    }
                }
            }
        }
        let is_wasteful = |table: &&Table| {
            let (items, bytes) = hidden.get(&table.id()).copied().unwrap_or_default();
            (items + table.tombstone_count()) * parts >= table.metadata.item_count
                || bytes * parts >= table.metadata.file_size
        };
        let tables = runs.iter().rev().flat_map(|run| run.iter());
        Ok(tables.filter(is_wasteful).map(|table| table.metadata.key_range.clone()).collect())
    }

    fn range(&self, keys: KeyRange) -> Range {
        let version = self.tree.lsm.current_version();
        let overlapping = version.iter_tables().filter(|it| keys.overlaps_with_key_range(&it.metadata.key_range));
        let (within, beside) = overlapping.cloned().partition(|table| keys.contains_range(&table.metadata.key_range));
        Range { keys, within, beside }
    }

    /// Whether dropping the range's tables could change what is read under the item's key.
    fn is_needed(&self, range: &Range, item: &InternalValue) -> io::Result<bool> {
        let key = &item.key.user_key;
        let current = self.tree.lsm.get(key, SeqNo::MAX).map_err(failed)?;
        if !item.is_tombstone() || current.is_some() {
            return Ok(!item.is_tombstone() && current.as_ref() == Some(&item.value));
        }
        for table in &range.beside {
            if look_up(table, key)?.is_some_and(|older| !older.is_tombstone()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether it dropped the range's tables. It does not if they hold little waste, or there is no room.
    fn rewrite(&self, keys: KeyRange, parts: u64) -> io::Result<bool> {
        let tree = &self.tree;
        let _turn = self.compactor.take_turn();
        let range = self.range(keys);
        let sizes = || range.within.iter().map(|table| table.metadata.file_size);
        let most_bytes = (MOST_TABLES * self.compactor.table_bytes).max(2 * sizes().max().unwrap_or(0));
        if range.within.is_empty() || sizes().sum::<u64>() > most_bytes {
            return Ok(false);
        }
        let mut all_bytes = 0;
        let mut needed_bytes = 0;
        for item in range.within.iter().flat_map(Table::iter) {
            let item = item.map_err(failed)?;
            all_bytes += size_of(&item);
            needed_bytes += if self.is_needed(&range, &item)? { size_of(&item) } else { 0 };
        }
        let waste_bytes = all_bytes - needed_bytes;
        if needed_bytes > 0 && (waste_bytes * parts < all_bytes || waste_bytes < LEAST_WASTE_BYTES) {
            return Ok(false);
        }
        let Ok(_claim) = tree.disk.claim(needed_bytes) else { return Ok(false) };
        self.copy_needed(&range)?;
        tree.sync(Duration::ZERO)?;

        let flushing = tree.lsm.get_flush_lock();
        // A table that came meanwhile would be dropped too, with rows that were not copied.
        if self.range(range.keys.clone()).within.len() != range.within.len() {
            return Ok(false);
        }
        let keys = range.keys.min().clone()..=range.keys.max().clone();
        tree.disk.insist(0, || tree.lsm.drop_range(keys.clone()).map_err(failed))?;
        drop((flushing, range));
        tree.release_old_versions().map(|()| true)
    }

    fn copy_needed(&self, range: &Range) -> io::Result<()> {
        let mut keys = Vec::new();
        let mut bytes = 0;
        for item in range.within.iter().flat_map(Table::iter) {
            let item = item.map_err(failed)?;
            if self.is_needed(range, &item)? {
                bytes += size_of(&item) as usize;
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
    fn write_again(&self, range: &Range, mut keys: Vec<Slice>) -> io::Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let tree = &self.tree;
        // With a key just past the range, the new table does not lie within it.
        keys.push([&range.keys.max()[..], &[0]].concat().into());
        tree.wait_while(|backlog| tree.are_memtables_full(backlog))?;
        let written = tree.written.lock();
        let current = |key: Slice| tree.lsm.get(&key, SeqNo::MAX).map(|value| (key, value));
        let batch = keys.into_iter().map(current).collect::<Result<Batch, _>>().map_err(failed)?;
        tree.write(written, batch);
        Ok(())
    }
}
