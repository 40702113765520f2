//! The column cache: spans of tables as Arrow arrays, in the memory that queries are not using.
//!
//! An entry records the [`SpanVersion`] that it was read at, and serves only snapshots that see the
//! same version. So a write need not invalidate anything, and a periodic sweep frees the outdated
//! entries.
//!
//! Eviction is least recently used first, with the entries of *resident* tables (those defined as
//! cached) last. Readers hold only weak references, so a scan that stalls keeps no entry in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{Array, ArrayRef};
use parking_lot::Mutex;
use withy_model::TableId;
use withy_node::handle::SpanVersion;
use withy_proto::peer::{Position, Span};

/// What an array costs, apart from its buffers.
const ARRAY_BYTES: usize = 128;

pub(crate) type Key = (TableId, Span);

#[derive(Debug, Default)]
pub(crate) struct Cache {
    /// The size of all entries and drafts.
    bytes: Arc<AtomicUsize>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    entries: HashMap<Key, Entry>,
    drafts: HashMap<u64, Columns>,
    /// A logical clock, which rises with each use of an entry. It also numbers the drafts.
    clock: u64,
}

#[derive(Debug)]
struct Entry {
    columns: Arc<Columns>,
    priority: Priority,
}

/// An entry's place in the order of eviction. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Priority {
    /// Whether the table's definition asks for it to stay in memory.
    pub is_resident: bool,
    /// By the cache's clock.
    pub last_used: u64,
}

/// Some columns of all rows of a span.
#[derive(Debug)]
pub(crate) struct Columns {
    version: SpanVersion,
    /// For each array of a page, the position of its column in the table.
    pub positions: Vec<usize>,
    /// Each page, and where the next one starts in the span.
    pub pages: Vec<(Page, Option<Position>)>,
    bytes: usize,
    /// The cache's total, from which `bytes` is taken when this is dropped.
    total_bytes: Arc<AtomicUsize>,
}

/// An entry that is being filled.
pub(crate) struct Draft<'a> {
    cache: &'a Cache,
    number: u64,
    priority: Priority,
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

    /// A time on the cache's clock that is later than every use so far.
    pub fn now(&self) -> u64 {
        self.state.lock().clock + 1
    }

    /// The cached columns of this version of a span. The caller must keep only a weak reference to
    /// them.
    pub fn find(&self, key: &Key, version: SpanVersion) -> Option<Arc<Columns>> {
        let state = &mut *self.state.lock();
        let entry = state
            .entries
            .get_mut(key)
            .filter(|entry| entry.columns.version == version)?;
        state.clock += 1;
        entry.priority.last_used = state.clock;
        Some(entry.columns.clone())
    }

    /// Starts an entry for the columns at `positions`.
    pub fn draft(
        &self,
        version: SpanVersion,
        positions: Vec<usize>,
        priority: Priority,
    ) -> Draft<'_> {
        let state = &mut *self.state.lock();
        let columns = Columns {
            version,
            positions,
            pages: Vec::new(),
            bytes: 0,
            total_bytes: self.bytes.clone(),
        };
        state.clock += 1;
        state.drafts.insert(state.clock, columns);
        Draft {
            cache: self,
            number: state.clock,
            priority,
        }
    }

    /// Makes room for queries. It gives up ordinary entries first, then drafts, and then resident
    /// entries.
    pub fn shrink_to(&self, room_bytes: usize) {
        if !self.evict(room_bytes, |priority| !priority.is_resident) {
            self.state.lock().drafts.clear();
            self.evict(room_bytes, |_| true);
        }
    }

    /// Returns whether the cache fits in `room_bytes` afterwards.
    fn evict(&self, room_bytes: usize, is_evictable: impl Fn(Priority) -> bool) -> bool {
        while self.bytes() > room_bytes {
            let entries = &mut self.state.lock().entries;
            let least = entries
                .iter()
                .filter(|(_, it)| is_evictable(it.priority))
                .min_by_key(|(_, it)| it.priority);
            let Some(key) = least.map(|(key, _)| key.clone()) else {
                return false;
            };
            entries.remove(&key);
        }
        true
    }

    /// Drops the entries whose span has another version by now, and updates which are resident.
    pub fn sweep(
        &self,
        present: impl Fn(&Key) -> Option<SpanVersion>,
        is_resident: impl Fn(TableId) -> bool,
    ) {
        self.state.lock().entries.retain(|key, entry| {
            entry.priority.is_resident = is_resident(key.0);
            present(key) == Some(entry.columns.version)
        });
    }
}

impl Draft<'_> {
    /// Adds a page. Returns false if the draft was evicted, or the cache cannot be made to fit in
    /// `room_bytes`.
    ///
    /// It never evicts a resident entry. A draft that is not resident evicts only entries that were
    /// last used before its query began. Otherwise a repeated scan of more than fits would evict
    /// each span just before it is needed again.
    pub fn append(&self, page: &mut Page, next: Option<Position>, room_bytes: usize) -> bool {
        for array in &mut page.arrays {
            array.shrink_to_fit();
        }
        let bytes: usize = page
            .arrays
            .iter()
            .map(|array| ARRAY_BYTES + array.get_buffer_memory_size())
            .sum();
        let mut state = self.cache.state.lock();
        let Some(columns) = state.drafts.get_mut(&self.number) else {
            return false;
        };
        columns.bytes += bytes;
        self.cache.bytes.fetch_add(bytes, Ordering::Relaxed);
        columns.pages.push((page.clone(), next));
        drop(state);
        self.cache.evict(room_bytes, |other| {
            !other.is_resident && other < self.priority
        })
    }

    /// Makes the draft an entry, if it was not evicted and has all rows of its span.
    pub fn finish(self, key: Key) {
        let mut state = self.cache.state.lock();
        let is_whole = |it: &Columns| {
            it.pages
                .iter()
                .map(|(page, _)| page.rows as u64)
                .sum::<u64>()
                == it.version.rows
        };
        if let Some(columns) = state.drafts.remove(&self.number).filter(is_whole) {
            state.clock += 1;
            let priority = Priority {
                last_used: state.clock,
                ..self.priority
            };
            state.entries.insert(
                key,
                Entry {
                    columns: columns.into(),
                    priority,
                },
            );
        }
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.cache.state.lock().drafts.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;

    use super::*;

    const VERSION: SpanVersion = SpanVersion {
        last_tick: 7,
        rows: 1_000,
        bytes: 9_000,
    };
    const ENTRY_BYTES: usize = 8_000 + ARRAY_BYTES;

    fn key(table: u32) -> Key {
        (TableId(table), Span::default())
    }

    fn page() -> Page {
        Page {
            rows: 1_000,
            arrays: vec![Arc::new(Int64Array::from_iter_values(0..1_000))],
        }
    }

    /// Caches a table as a query that began at `began` would, with room for three entries.
    fn fill(cache: &Cache, table: u32, is_resident: bool, began: u64) {
        let draft = cache.draft(
            VERSION,
            vec![0],
            Priority {
                is_resident,
                last_used: began,
            },
        );
        if draft.append(&mut page(), None, 3 * ENTRY_BYTES) {
            draft.finish(key(table));
        }
    }

    fn tables(cache: &Cache) -> Vec<u32> {
        let mut tables: Vec<_> = cache
            .state
            .lock()
            .entries
            .keys()
            .map(|key| key.0.0)
            .collect();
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
        cache.find(&key(1), VERSION).unwrap();
        fill(&cache, 6, false, cache.now());
        assert_eq!(tables(&cache), [1, 3, 6]);
    }

    #[test]
    fn a_resident_table_gives_way_only_to_queries_and_last() {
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
        let reader = Arc::downgrade(&cache.find(&key(1), VERSION).unwrap());
        let later = SpanVersion {
            last_tick: 8,
            ..VERSION
        };
        assert!(cache.find(&key(1), later).is_none());
        cache.sweep(
            |key| Some(if key.0.0 == 1 { later } else { VERSION }),
            |_| false,
        );
        assert_eq!(tables(&cache), [2]);
        assert!(reader.upgrade().is_none());
    }

    #[test]
    fn a_draft_gives_way_to_queries() {
        let cache = Cache::default();
        let draft = cache.draft(
            VERSION,
            vec![0],
            Priority {
                is_resident: false,
                last_used: cache.now(),
            },
        );
        assert!(draft.append(&mut page(), None, ENTRY_BYTES));
        cache.shrink_to(0);
        assert!(!draft.append(&mut page(), None, ENTRY_BYTES));
        draft.finish(key(1));
        assert_eq!(tables(&cache), [0; 0]);
    }
}
