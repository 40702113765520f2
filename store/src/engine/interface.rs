//! What every engine offers: atomic batches, views to read from, and upkeep of its files.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::time::Duration;

use lsm_tree::Slice;
use withy_model::KeyRange;

/// New values by key; `None` removes the key.
pub(crate) type Batch = BTreeMap<Slice, Option<Slice>>;

/// Keys with their values, in the order of a scan.
pub(crate) type Pairs<'a> = Box<dyn Iterator<Item = io::Result<(Slice, Slice)>> + 'a>;

pub(crate) trait Engine: Send + Sync {
    /// Reads the latest value. It may see part of a batch that is being committed, so it serves
    /// only whoever writes those keys, and dry runs.
    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>>;

    /// A view that shows at least every batch that was committed before. Once a read has seen part
    /// of a batch, all reads that begin later see the rest.
    fn view(&self) -> Box<dyn View>;

    /// Writes a batch atomically. It is durable only after a sync.
    fn commit(&self, batch: Batch) -> io::Result<()>;

    /// Makes every batch so far durable. It may first wait up to `max_wait` for a sync that is
    /// coming anyway.
    fn sync_within(&self, max_wait: Duration) -> io::Result<()>;

    fn sync(&self) -> io::Result<()> {
        self.sync_within(Duration::ZERO)
    }

    /// Bulk-loads pairs that come in key order. It is not atomic.
    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()>;

    /// Frees what it cheaply can of a span whose keys are all about to be removed. Until then they
    /// may hold anything.
    fn discard(&self, span: &KeyRange) -> io::Result<()>;

    /// Gives space back to the file system, if the disk is short or `freed_bytes` of removed rows
    /// make that worth its cost.
    ///
    /// It stops early once `should_continue` is false, and returns whether those rows are dealt
    /// with.
    fn reclaim(&self, freed_bytes: u64, should_continue: &dyn Fn() -> bool) -> io::Result<bool>;

    /// Writes its files anew, so that none holds a value that was removed or replaced before the call. Returns false if
    /// the disk has no room for a second copy.
    fn purge(&self) -> io::Result<bool>;
}

pub(crate) trait View: Send {
    /// Whether this is a point-in-time view, which later batches stay out of. A reader that needs
    /// one point in time from any other view must hold the writers up.
    fn is_frozen(&self) -> bool;

    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>>;

    fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_>;
}

/// A range as bounds. An end below the start gives an empty range, where a `BTreeMap` would panic.
pub(crate) fn bounds(keys: &KeyRange) -> (Bound<&[u8]>, Bound<&[u8]>) {
    let start = &keys.start[..];
    let end = match keys.end.as_deref() {
        Some(end) => Bound::Excluded(end.max(start)),
        None => Bound::Unbounded,
    };
    (Bound::Included(start), end)
}

/// Adds an encoded message to a batch.
pub(crate) fn put(batch: &mut Batch, key: Vec<u8>, message: &impl prost::Message) {
    batch.insert(key.into(), Some(message.encode_to_vec().into()));
}

/// Adds the removal of a key to a batch.
pub(crate) fn delete(batch: &mut Batch, key: Vec<u8>) {
    batch.insert(key.into(), None);
}
