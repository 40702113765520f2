//! Spans of tables as Arrow columns, kept in the memory that queries are not using.
//!
//! An entry is served only to a snapshot that reads its edition, so a write needs to tell the cache nothing. A sweep
//! frees the entries that writes have outdated. Only the cache owns pages, so a scan that stalls pins none of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{Array, ArrayRef};
use parking_lot::Mutex;
use withy_model::TableId;
use withy_node::site::Edition;
use withy_proto::peer::{Position, Span};

/// What an array costs, apart from its buffers.
const ARRAY_BYTES: usize = 128;

pub(crate) type Key = (TableId, Span);

#[derive(Debug, Default)]
pub(crate) struct Cache {
    /// Of all entries and drafts.
    bytes: Arc<AtomicUsize>,
    shelf: Mutex<Shelf>,
}

#[derive(Debug, Default)]
struct Shelf {
    entries: HashMap<Key, Entry>,
    drafts: HashMap<u64, Columns>,
    /// Rises with each use.
    clock: u64,
}

#[derive(Debug)]
struct Entry {
    columns: Arc<Columns>,
    claim: Claim,
}

/// How much right an entry has to its room. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Claim {
    pub is_kept: bool,
    pub used: u64,
}

/// Some columns of all rows of a span.
#[derive(Debug)]
pub(crate) struct Columns {
    edition: Edition,
    /// The place in the table of each array of a page.
    pub positions: Vec<usize>,
    /// Each with the position of the next.
    pub pages: Vec<(Page, Option<Position>)>,
    bytes: usize,
    total_bytes: Arc<AtomicUsize>,
}

/// An entry that is being filled.
pub(crate) struct Draft<'a> {
    cache: &'a Cache,
    number: u64,
    claim: Claim,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Page {
    pub rows: usize,
    pub arrays: Vec<ArrayRef>,
}

impl Drop for Columns {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Cache {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Later than every use so far.
    pub fn now(&self) -> u64 {
        self.shelf.lock().clock + 1
    }

    /// What is here of this edition of a span. A reader must keep only a weak reference to it.
    pub fn find(&self, key: &Key, edition: Edition) -> Option<Arc<Columns>> {
        let shelf = &mut *self.shelf.lock();
        let entry = shelf.entries.get_mut(key).filter(|entry| entry.columns.edition == edition)?;
        shelf.clock += 1;
        entry.claim.used = shelf.clock;
        Some(entry.columns.clone())
    }

    pub fn draft(&self, edition: Edition, positions: Vec<usize>, claim: Claim) -> Draft<'_> {
        let shelf = &mut *self.shelf.lock();
        let columns = Columns { edition, positions, pages: Vec::new(), bytes: 0, total_bytes: self.bytes.clone() };
        shelf.clock += 1;
        shelf.drafts.insert(shelf.clock, columns);
        Draft { cache: self, number: shelf.clock, claim }
    }

    /// Makes room for queries, which come before every entry.
    pub fn shrink_to(&self, room_bytes: usize) {
        if !self.evict(room_bytes, |claim| !claim.is_kept) {
            self.shelf.lock().drafts.clear();
            self.evict(room_bytes, |_| true);
        }
    }

    fn evict(&self, room_bytes: usize, may_go: impl Fn(Claim) -> bool) -> bool {
        while self.bytes() > room_bytes {
            let entries = &mut self.shelf.lock().entries;
            let least = entries.iter().filter(|(_, it)| may_go(it.claim)).min_by_key(|(_, it)| it.claim);
            let Some(key) = least.map(|(key, _)| key.clone()) else { return false };
            entries.remove(&key);
        }
        true
    }

    /// Drops the entries whose edition is not the present one, and notes which tables are kept.
    pub fn sweep(&self, present: impl Fn(&Key) -> Option<Edition>, is_kept: impl Fn(TableId) -> bool) {
        self.shelf.lock().entries.retain(|key, entry| {
            entry.claim.is_kept = is_kept(key.0);
            present(key) == Some(entry.columns.edition)
        });
    }
}

impl Draft<'_> {
    /// Returns whether the draft is still there, and all fits in `room_bytes`.
    ///
    /// It evicts only entries that are not kept, and for a table that is not kept only those unused since `claim.used`.
    /// Otherwise a scan of more than fits would evict each span just before its next scan needs it.
    pub fn append(&self, page: &mut Page, next: Option<Position>, room_bytes: usize) -> bool {
        page.arrays.iter_mut().for_each(Array::shrink_to_fit);
        let bytes: usize = page.arrays.iter().map(|array| ARRAY_BYTES + array.get_buffer_memory_size()).sum();
        let mut shelf = self.cache.shelf.lock();
        let Some(columns) = shelf.drafts.get_mut(&self.number) else { return false };
        columns.bytes += bytes;
        self.cache.bytes.fetch_add(bytes, Ordering::Relaxed);
        columns.pages.push((page.clone(), next));
        drop(shelf);
        self.cache.evict(room_bytes, |other| !other.is_kept && other < self.claim)
    }

    /// Makes it an entry, if it has all its pages.
    pub fn finish(self, key: Key) {
        let mut shelf = self.cache.shelf.lock();
        let is_whole = |it: &Columns| it.pages.iter().map(|(page, _)| page.rows as u64).sum::<u64>() == it.edition.rows;
        if let Some(columns) = shelf.drafts.remove(&self.number).filter(is_whole) {
            shelf.clock += 1;
            let claim = Claim { used: shelf.clock, ..self.claim };
            shelf.entries.insert(key, Entry { columns: columns.into(), claim });
        }
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.cache.shelf.lock().drafts.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;

    use super::*;

    const EDITION: Edition = Edition { last_tick: 7, rows: 1_000, bytes: 9_000 };
    const ENTRY_BYTES: usize = 8_000 + ARRAY_BYTES;

    fn key(table: u32) -> Key {
        (TableId(table), Span::default())
    }

    fn page() -> Page {
        Page { rows: 1_000, arrays: vec![Arc::new(Int64Array::from_iter_values(0..1_000))] }
    }

    /// As a query that began at `began` does, with room for three entries.
    fn fill(cache: &Cache, table: u32, is_kept: bool, began: u64) {
        let draft = cache.draft(EDITION, vec![0], Claim { is_kept, used: began });
        if draft.append(&mut page(), None, 3 * ENTRY_BYTES) {
            draft.finish(key(table));
        }
    }

    fn tables(cache: &Cache) -> Vec<u32> {
        let mut tables: Vec<_> = cache.shelf.lock().entries.keys().map(|key| key.0.0).collect();
        tables.sort_unstable();
        assert_eq!(cache.bytes(), tables.len() * ENTRY_BYTES);
        tables
    }

    #[test]
    fn a_query_evicts_the_least_recently_used_but_nothing_of_its_own() {
        let cache = Cache::default();
        let began = cache.now();
        (1..=5).for_each(|table| fill(&cache, table, false, began));
        assert_eq!(tables(&cache), [1, 2, 3]);
        cache.find(&key(1), EDITION).unwrap();
        fill(&cache, 6, false, cache.now());
        assert_eq!(tables(&cache), [1, 3, 6]);
    }

    #[test]
    fn a_kept_table_gives_way_only_to_queries_and_last() {
        let cache = Cache::default();
        fill(&cache, 1, true, cache.now());
        (2..=5).for_each(|table| fill(&cache, table, false, cache.now()));
        assert_eq!(tables(&cache), [1, 4, 5]);
        cache.shrink_to(ENTRY_BYTES);
        assert_eq!(tables(&cache), [1]);
        (6..=8).for_each(|table| fill(&cache, table, true, cache.now()));
        assert_eq!(tables(&cache), [1, 6, 7]);
        cache.shrink_to(0);
        assert_eq!(tables(&cache), [0; 0]);
    }

    #[test]
    fn an_outdated_entry_is_not_found_and_is_freed_under_its_reader() {
        let cache = Cache::default();
        (1..=2).for_each(|table| fill(&cache, table, false, cache.now()));
        let (reader, later) =
            (Arc::downgrade(&cache.find(&key(1), EDITION).unwrap()), Edition { last_tick: 8, ..EDITION });
        assert!(cache.find(&key(1), later).is_none());
        cache.sweep(|key| Some(if key.0.0 == 1 { later } else { EDITION }), |_| false);
        assert_eq!(tables(&cache), [2]);
        assert!(reader.upgrade().is_none());
    }

    #[test]
    fn a_draft_gives_way_to_queries() {
        let cache = Cache::default();
        let draft = cache.draft(EDITION, vec![0], Claim { is_kept: false, used: cache.now() });
        assert!(draft.append(&mut page(), None, ENTRY_BYTES));
        cache.shrink_to(0);
        assert!(!draft.append(&mut page(), None, ENTRY_BYTES));
        draft.finish(key(1));
        assert_eq!(tables(&cache), [0; 0]);
    }
}
