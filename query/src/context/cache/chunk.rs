//! One chunk: the rows of a range of keys, as a base and its edits.
//!
//! It can serve any snapshot from its base's tick on, in any order. It knows every key that was
//! written after that tick, so to go from one snapshot to another it fetches just the keys that were
//! written after the earlier of the two.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder};
use datafusion::arrow::datatypes::DataType;
use withy_model::{KeyRange, SnapshotId, Table};
use withy_node::handle::{Changes, SpanSource};

use super::arrays::Column;
use super::edits::{Edits, Fetched, Shape};
use super::files::Folder;
use super::manifest::{Base, SavedChunk, Written};
use super::{Page, Priority};
use crate::context::{Decoder, Pool};
use crate::types::arrow_type;

const MOST_ROWS: usize = 8_192;
/// Fewer stored bytes than this are decoded as quickly as a file is opened.
const FILE_BYTES: u64 = 16 << 10;
/// The position under which the base's keys are kept, as one more column.
const KEYS: usize = u32::MAX as usize;
/// What a written key takes, apart from its bytes.
const WRITTEN_BYTES: usize = 64;
/// Any chunk may have so many written keys, and so many bytes of edits.
const FEW_KEYS: usize = 32;
const FEW_BYTES: usize = 16 << 10;

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

/// What one scan wants of a unit. Its source has every row that the snapshot sees.
pub(crate) struct Reading {
    pub source: SpanSource,
    pub table: Arc<Table>,
    pub snapshot: SnapshotId,
    pub tick: u64,
    pub positions: Vec<usize>,
    pub priority: Priority,
}

pub(super) struct Chunk {
    pool: Arc<Pool>,
    folder: Folder,
    /// Names its arrays in memory.
    number: u64,
    pub base: Base,
    /// The keys that were written after the base's tick.
    written: Changes,
    written_bytes: usize,
    /// The highest tick among those.
    last_write: u64,
    /// The base with these edits is the rows at `tick`.
    edits: Edits,
    tick: u64,
    /// What it has told the pool of its size.
    counted_bytes: usize,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.pool.cache.remove_chunk(self.number);
        self.pool.cache.count_edits(self.counted_bytes, 0);
    }
}

impl Chunk {
    fn new(pool: &Arc<Pool>, folder: &Folder, base: Base, written: Changes) -> Self {
        let mut chunk = Self {
            pool: pool.clone(),
            folder: folder.clone(),
            number: NEXT_NUMBER.fetch_add(1, Ordering::Relaxed),
            written: Changes::new(),
            written_bytes: 0,
            last_write: 0,
            edits: Edits::new(base.rows as usize),
            tick: base.tick,
            counted_bytes: 0,
            base,
        };
        for (key, tick) in written {
            chunk.note_write(key, tick);
        }
        chunk
    }

    pub fn restore(pool: &Arc<Pool>, folder: &Folder, saved: SavedChunk) -> Self {
        let written = saved.written.into_iter().map(|it| (it.key, it.tick));
        Self::new(pool, folder, saved.base, written.collect())
    }

    /// `None` if it has no file.
    pub fn save(&self) -> Option<SavedChunk> {
        let written = self.written.iter().map(|(key, &tick)| Written {
            key: key.clone(),
            tick,
        });
        self.base.file.is_some().then(|| SavedChunk {
            base: self.base.clone(),
            written: written.collect(),
        })
    }

    /// Reads the first rows of `keys` into a new chunk, with the columns at `positions`, which
    /// start with those that the reading wants. `None` if the source fails.
    pub fn build(
        pool: &Arc<Pool>,
        folder: &Folder,
        reading: &Reading,
        keys: &KeyRange,
        positions: &[usize],
    ) -> Option<(Self, Page)> {
        let Reading { source, tick, .. } = reading;
        let span_rows = source.version()?.rows as usize;
        let mut decoder = Decoder::new(&reading.table, positions, MOST_ROWS.min(span_rows)).ok()?;
        let mut key_array = BinaryBuilder::new();
        let mut base = Base {
            start: keys.start.clone(),
            end: keys.end.clone()?,
            ..Base::default()
        };
        let mut decoded = Ok(());
        let visit = |key: &[u8], row: &[u8]| {
            if base.rows >= MOST_ROWS as u64 || base.bytes >= pool.batch_bytes() as u64 {
                base.end = key.to_vec();
                return ControlFlow::Break(());
            }
            base.rows += 1;
            base.bytes += (key.len() + row.len()) as u64;
            key_array.append_value(key);
            decoded = decoder.push(source.row_key(key), row);
            decoded
                .as_ref()
                .map_or(ControlFlow::Break(()), |()| ControlFlow::Continue(()))
        };
        let written = source.scan(reading.snapshot, keys, visit).ok()?;
        decoded.ok()?;
        // If the span was last written before the snapshot, older ones read the same rows.
        base.tick = source.version()?.last_tick.min(*tick);

        let mut key_array: ArrayRef = Arc::new(key_array.finish());
        key_array.shrink_to_fit();
        let mut arrays: Vec<_> = positions.iter().copied().zip(decoder.finish()).collect();
        arrays.push((KEYS, key_array));
        if base.bytes >= FILE_BYTES {
            base.file = folder.write_base(&arrays);
        }
        let chunk = Self::new(pool, folder, base, written);
        let wanted = reading.positions.len();
        let page = Page {
            rows: chunk.edits.shape.rows(),
            arrays: arrays[..wanted].iter().map(|it| it.1.clone()).collect(),
        };
        if chunk.base.file.is_some() {
            arrays.truncate(wanted);
        }
        for (position, array) in arrays {
            let shape = chunk.edits.shape.clone();
            chunk.keep(reading, position, Column { array, shape });
        }
        Some((chunk, page))
    }

    /// Drops it with its file.
    pub fn discard(self) {
        if let Some(file) = &self.base.file {
            self.folder.remove_base(file);
        }
    }

    pub fn note_write(&mut self, key: Vec<u8>, tick: u64) {
        if !self.written.contains_key(&key) {
            self.written_bytes += WRITTEN_BYTES + key.len();
        }
        let last = self.written.entry(key).or_default();
        *last = tick.max(*last);
        self.last_write = self.last_write.max(tick);
        self.count();
    }

    fn count(&mut self) {
        let bytes = self.written_bytes + self.edits.bytes;
        self.pool.cache.count_edits(self.counted_bytes, bytes);
        self.counted_bytes = bytes;
    }

    pub fn is_edited(&self) -> bool {
        !self.written.is_empty()
    }

    /// Whether it is time to read its rows anew: when a quarter to an eighth of them were written.
    /// Chunks differ in that, so that no one query has to read them all.
    pub fn is_worn(&self) -> bool {
        let parts = 4 + self.number as usize % 5;
        self.written.len() > FEW_KEYS.max(self.base.rows as usize / parts)
            || self.edits.bytes > FEW_BYTES + self.base.bytes as usize
    }

    /// Whether it could share a chunk with a neighbour.
    pub fn is_small(&self) -> bool {
        self.base.rows < MOST_ROWS as u64 / 4
            && self.base.bytes < self.pool.batch_bytes() as u64 / 4
    }

    /// The wanted columns at the reading's snapshot, which is no older than the base. `None` if one
    /// is neither in memory nor in the file, or the source fails.
    pub fn read(&mut self, reading: &Reading) -> Option<Page> {
        self.move_to(reading)?;
        let mut arrays = Vec::with_capacity(reading.positions.len());
        for &position in &reading.positions {
            let ty = arrow_type(reading.table.columns().get(position)?.ty);
            let mut column = self.column(reading, position, ty)?;
            if !self.edits.is_current(&column) {
                column = self.patch(reading, position, &column)?;
                self.keep(reading, position, column.clone());
            }
            arrays.push(column.array);
        }
        Some(Page {
            rows: self.edits.shape.rows(),
            arrays,
        })
    }

    /// Makes the edits those of the reading's snapshot.
    fn move_to(&mut self, reading: &Reading) -> Option<()> {
        let shared_tick = self.tick.min(reading.tick);
        if self.last_write <= shared_tick {
            return Some(());
        }
        let differing = self.written.iter().filter(|(_, tick)| **tick > shared_tick);
        let keys: Vec<&[u8]> = differing.map(|(key, _)| &key[..]).collect();
        let rows = reading.source.get(reading.snapshot, &keys).ok()?;
        let base_keys = if keys.iter().all(|key| self.edits.has(key)) {
            None
        } else {
            Some(self.column(reading, KEYS, DataType::Binary)?.array)
        };
        let fetch = |(key, row)| Fetched {
            key,
            row,
            base_slot: base_keys
                .as_ref()
                .and_then(|it| search(it.as_binary(), key)),
        };
        self.edits
            .apply(keys.into_iter().zip(rows).map(fetch).collect());
        self.tick = reading.tick;
        self.count();
        Some(())
    }

    /// A column as it is in memory, or else as it is in the base's file.
    fn column(&self, reading: &Reading, position: usize, ty: DataType) -> Option<Column> {
        if let Some(column) = self.pool.cache.get((self.number, position)) {
            return Some(column);
        }
        let file = self.base.file.as_ref()?;
        let rows = self.base.rows as usize;
        let column = Column {
            array: self.folder.read_array(file, position, ty, rows)?,
            shape: Shape::of_rows(rows),
        };
        self.keep(reading, position, column.clone());
        Some(column)
    }

    fn patch(&self, reading: &Reading, position: usize, column: &Column) -> Option<Column> {
        let positions = [position];
        let mut decoder = Decoder::new(&reading.table, &positions, 0).ok()?;
        for (key, row) in self.edits.rows_since(&column.shape) {
            decoder.push(reading.source.row_key(key), row).ok()?;
        }
        self.edits.patch(column, decoder.finish().first()?).ok()
    }

    fn keep(&self, reading: &Reading, position: usize, column: Column) {
        let place = (self.number, position);
        let room_bytes = self.pool.spare_bytes();
        let table = reading.table.id();
        (self.pool.cache).put(place, table, column, reading.priority, room_bytes);
    }
}

/// The index of a key among sorted ones.
fn search(keys: &BinaryArray, key: &[u8]) -> Option<usize> {
    let mut low = 0;
    let mut high = keys.len();
    while low < high {
        let middle = low.midpoint(high);
        match keys.value(middle).cmp(key) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Equal => return Some(middle),
            std::cmp::Ordering::Greater => high = middle,
        }
    }
    None
}
