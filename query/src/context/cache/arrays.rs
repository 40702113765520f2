//! The arrays that the cache holds in memory, and the order in which they give way.
//!
//! Eviction is least recently used first, with the arrays of *resident* tables (those defined as
//! cached) last.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{Array, ArrayRef};
use parking_lot::Mutex;
use withy_model::TableId;

use super::edits::Shape;

/// What an array costs, apart from its buffers.
const ARRAY_BYTES: usize = 256;

/// A chunk's number, and the position of a column in its table.
pub(super) type Place = (u64, usize);

/// One column of one chunk.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub array: ArrayRef,
    /// Which of the chunk's edits it has.
    pub shape: Arc<Shape>,
}

/// An array's place in the order of eviction. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Priority {
    /// Whether the table's definition asks for it to stay in memory.
    pub is_resident: bool,
    /// By the cache's clock.
    pub last_used: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Arrays {
    array_bytes: AtomicUsize,
    edits_bytes: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    entries: BTreeMap<Place, Entry>,
    /// By the priority that each had when it was listed. One that was used since is listed anew
    /// when it comes first, so that a use costs next to nothing.
    order: BTreeMap<Priority, Place>,
    /// A logical clock, which rises with each use of an array.
    clock: u64,
}

#[derive(Debug)]
struct Entry {
    column: Column,
    table: TableId,
    bytes: usize,
    priority: Priority,
    /// Its key in the order of eviction.
    listed: Priority,
}

impl Entry {
    fn relist(&mut self, place: Place, order: &mut BTreeMap<Priority, Place>) {
        order.remove(&self.listed);
        self.listed = self.priority;
        order.insert(self.listed, place);
    }
}

impl Arrays {
    /// All that the cache takes of memory.
    pub fn bytes(&self) -> usize {
        self.array_bytes.load(Ordering::Relaxed) + self.edits_bytes()
    }

    /// What chunks hold beside their arrays.
    pub(super) fn edits_bytes(&self) -> usize {
        self.edits_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn count_edits(&self, old_bytes: usize, new_bytes: usize) {
        self.edits_bytes.fetch_add(new_bytes, Ordering::Relaxed);
        self.edits_bytes.fetch_sub(old_bytes, Ordering::Relaxed);
    }

    /// A time on the cache's clock that is later than every use so far.
    pub fn now(&self) -> u64 {
        self.state.lock().clock + 1
    }

    pub(super) fn get(&self, place: Place) -> Option<Column> {
        let state = &mut *self.state.lock();
        let entry = state.entries.get_mut(&place)?;
        state.clock += 1;
        entry.priority.last_used = state.clock;
        Some(entry.column.clone())
    }

    /// Keeps a column, in place of any earlier one, if the cache can be made to fit in `room_bytes`.
    /// `reader` has the time at which the column's query began.
    ///
    /// It never evicts a resident array. One that is not resident evicts only arrays that were last
    /// used before its query began. Otherwise a repeated scan of more than fits would evict each
    /// array just before it is needed again.
    pub(super) fn put(
        &self,
        place: Place,
        table: TableId,
        column: Column,
        reader: Priority,
        room_bytes: usize,
    ) {
        let bytes = ARRAY_BYTES + column.array.get_buffer_memory_size();
        let state = &mut *self.state.lock();
        self.remove(state, place);
        let gives_way = |other: Priority| !other.is_resident && other < reader;
        if bytes > room_bytes || !self.evict(state, room_bytes - bytes, gives_way) {
            return;
        }
        state.clock += 1;
        let priority = Priority {
            last_used: state.clock,
            ..reader
        };
        let entry = Entry {
            column,
            table,
            bytes,
            priority,
            listed: priority,
        };
        state.entries.insert(place, entry);
        state.order.insert(priority, place);
        self.array_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// A column of some rows of a file. `key` tells those from all others, and has its highest bit set, which no chunk's
    /// number has.
    pub fn decoded(&self, key: u64) -> Option<ArrayRef> {
        self.get((key, 0)).map(|it| it.array)
    }

    /// Keeps what [`Self::decoded`] gives. `began` is the time at which its query did.
    pub fn keep_decoded(&self, key: u64, array: ArrayRef, began: u64, room_bytes: usize) {
        let reader = Priority {
            is_resident: false,
            last_used: began,
        };
        self.put(
            (key, 0),
            TableId::KV,
            Column {
                array,
                shape: Arc::default(),
            },
            reader,
            room_bytes,
        );
    }

    pub(super) fn remove_chunk(&self, chunk: u64) {
        let state = &mut *self.state.lock();
        let all = (chunk, 0)..=(chunk, usize::MAX);
        while let Some((&place, _)) = state.entries.range(all.clone()).next() {
            self.remove(state, place);
        }
    }

    /// Makes room for queries.
    pub fn shrink_to(&self, room_bytes: usize) {
        if self.bytes() > room_bytes {
            self.evict(&mut self.state.lock(), room_bytes, |_| true);
        }
    }

    /// Updates which tables are resident.
    pub(super) fn set_resident(&self, is_resident: impl Fn(TableId) -> bool) {
        let state = &mut *self.state.lock();
        let mut tables = HashMap::new();
        for (place, entry) in &mut state.entries {
            let table = entry.table;
            let is_resident = *tables.entry(table).or_insert_with(|| is_resident(table));
            if is_resident != entry.priority.is_resident {
                entry.priority.is_resident = is_resident;
                entry.relist(*place, &mut state.order);
            }
        }
    }

    fn remove(&self, state: &mut State, place: Place) {
        if let Some(entry) = state.entries.remove(&place) {
            state.order.remove(&entry.listed);
            self.array_bytes.fetch_sub(entry.bytes, Ordering::Relaxed);
        }
    }

    /// Returns whether the cache fits in `room_bytes` afterwards.
    fn evict(
        &self,
        state: &mut State,
        room_bytes: usize,
        gives_way: impl Fn(Priority) -> bool,
    ) -> bool {
        while self.bytes() > room_bytes {
            let Some((&listed, &place)) = state.order.first_key_value() else {
                return false;
            };
            match state.entries.get_mut(&place) {
                Some(entry) if entry.priority != listed => entry.relist(place, &mut state.order),
                Some(_) if gives_way(listed) => self.remove(state, place),
                _ => return false,
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;

    use super::*;

    const ENTRY_BYTES: usize = 8_000 + ARRAY_BYTES;

    /// Caches a chunk as a query that began at `began` would, with room for three.
    fn fill(arrays: &Arrays, chunk: u64, is_resident: bool, began: u64) {
        let column = Column {
            array: Arc::new(Int64Array::from_iter_values(0..1_000)),
            shape: Arc::default(),
        };
        let reader = Priority {
            is_resident,
            last_used: began,
        };
        let table = TableId(chunk as u32);
        arrays.put((chunk, 0), table, column, reader, 3 * ENTRY_BYTES);
    }

    fn chunks(arrays: &Arrays) -> Vec<u64> {
        let chunks: Vec<_> = arrays.state.lock().entries.keys().map(|it| it.0).collect();
        assert_eq!(arrays.bytes(), chunks.len() * ENTRY_BYTES);
        chunks
    }

    #[test]
    fn a_query_evicts_the_least_recently_used_but_nothing_of_its_own() {
        let arrays = Arrays::default();
        let began = arrays.now();
        (1..=5).for_each(|chunk| fill(&arrays, chunk, false, began));
        assert_eq!(chunks(&arrays), [1, 2, 3]);
        arrays.get((1, 0)).unwrap();
        fill(&arrays, 6, false, arrays.now());
        assert_eq!(chunks(&arrays), [1, 3, 6]);
        arrays.remove_chunk(3);
        assert_eq!(chunks(&arrays), [1, 6]);
    }

    #[test]
    fn a_resident_table_gives_way_only_to_queries_and_last() {
        let arrays = Arrays::default();
        fill(&arrays, 1, false, arrays.now());
        arrays.set_resident(|table| table.0 == 1);
        (2..=5).for_each(|chunk| fill(&arrays, chunk, false, arrays.now()));
        assert_eq!(chunks(&arrays), [1, 4, 5]);
        arrays.shrink_to(ENTRY_BYTES);
        assert_eq!(chunks(&arrays), [1]);
        (6..=8).for_each(|chunk| fill(&arrays, chunk, true, arrays.now()));
        assert_eq!(chunks(&arrays), [1, 6, 7]);
        arrays.shrink_to(0);
        assert_eq!(chunks(&arrays), [0; 0]);
    }
}
