//! The column cache: the rows of tables as Arrow arrays, kept up to date while they are written.
//!
//! A [`Unit`] is one span of whole partitions, and follows the keys that are written in it. It is
//! cut into [`Chunk`](chunk::Chunk)s of a few thousand rows. A chunk's *base* is its rows at one
//! tick, and never changes. A reader first has the chunk fetch its written keys at the reader's
//! snapshot, and those *edits* are then patched into the arrays that it wants. A chunk with many
//! edits is read anew.
//!
//! Arrays lie in the memory that queries are not using (`arrays`), and bases in files too (`files`).
//! Either may be gone at any time, which costs only a reading of the rows.

mod arrays;
mod chunk;
mod edits;
mod files;
mod manifest;
mod unit;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::ArrayRef;
use parking_lot::Mutex;
use withy_model::TableId;
use withy_node::handle::NodeHandle;
use withy_proto::peer::Span;

pub(crate) use self::arrays::{Arrays, Priority};
pub(crate) use self::chunk::Reading;
use self::files::Files;
pub(crate) use self::unit::{Step, Unit};
use super::Pool;

/// Edits and written keys may take one part in so many of the memory for queries.
const EDITS_PARTS: usize = 8;

type Key = (TableId, Span);

/// Some columns of some rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Page {
    pub rows: usize,
    pub arrays: Vec<ArrayRef>,
}

/// A node's units.
pub(crate) struct Cache {
    pool: Arc<Pool>,
    files: Arc<Files>,
    units: Mutex<HashMap<Key, Arc<Mutex<Unit>>>>,
}

impl Cache {
    pub fn new(node: &NodeHandle, pool: Arc<Pool>) -> Self {
        Self {
            pool,
            files: Arc::new(Files::open(
                node.folder().join("columns"),
                node.spare_bytes(),
            )),
            units: Mutex::default(),
        }
    }

    pub fn unit(&self, table: TableId, span: &Span) -> Arc<Mutex<Unit>> {
        let new = || {
            let folder = self.files.folder(table, span);
            Arc::new(Mutex::new(Unit::new(self.pool.clone(), folder)))
        };
        let mut units = self.units.lock();
        units
            .entry((table, span.clone()))
            .or_insert_with(new)
            .clone()
    }

    /// Drops all that it has of tables, in memory and in files.
    pub fn clear(&self) {
        let units = Vec::from_iter(self.units.lock().values().cloned());
        units.iter().for_each(|unit| unit.lock().clear());
        self.files.remove_all();
    }

    /// The cache's upkeep, which is due every few seconds: it keeps each part within its bounds,
    /// and drops what this node has no rows for. It skips the units that are being read.
    pub fn sweep(&self, node: &NodeHandle) {
        let arrays = &self.pool.cache;
        let units = self.units.lock().clone();
        let mut last_uses = HashMap::new();
        for (key, shared) in units {
            let (table, span) = &key;
            let Some(mut unit) = shared.try_lock() else {
                last_uses.insert(self.files.folder(*table, span).name, Instant::now());
                continue;
            };
            unit.sweep(node.span_source(*table, span));
            if arrays.edits_bytes() > self.pool.limit_bytes / EDITS_PARTS {
                unit.drop_edited();
            }
            last_uses.insert(unit.folder.name.clone(), unit.last_use);
            let mut units = self.units.lock();
            // Beside the map and this loop, only a reader has it.
            if unit.is_empty() && Arc::strong_count(&shared) == 2 {
                units.remove(&key);
                unit.folder.remove();
            }
        }
        arrays.set_resident(|table| node.is_cached(table));
        let catalog = node.catalog();
        let is_dropped = |table| catalog.was_dropped(table);
        self.files.sweep(node.spare_bytes(), &last_uses, is_dropped);
    }
}
