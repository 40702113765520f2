//! The ordered map on disk that rows and the state of groups lie in.
//!
//! After a crash an engine holds every batch up to some point, each whole, and that point is at or after the last
//! sync. Keys that start with a zero byte are the engine's own.

mod lsm;
mod sled;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

pub(crate) use lsm_tree::Slice;
use withy_model::{Error, KeyRange};

pub(crate) use self::lsm::failed;
pub(crate) use self::sled::outwait_lock;
use crate::Disk;

/// Which library keeps the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum EngineKind {
    #[default]
    Fjall,
    Sled,
}

/// New values by key; `None` removes the key.
pub(crate) type Batch = BTreeMap<Slice, Option<Slice>>;

pub(crate) type Pairs<'a> = Box<dyn Iterator<Item = io::Result<(Slice, Slice)>> + 'a>;

pub(crate) trait Engine: Send + Sync {
    /// It may see part of a batch that is being committed, so it serves only whoever writes those keys, or guesses.
    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>>;

    /// Shows at least every batch that was committed before. Once a read has seen part of a batch, all reads that
    /// begin later see the rest.
    fn view(&self) -> Box<dyn View>;

    fn commit(&self, batch: Batch) -> io::Result<()>;

    /// Makes every batch so far durable. It may first wait up to `patience` for a sync that is coming anyway.
    fn sync_within(&self, patience: Duration) -> io::Result<()>;

    fn sync(&self) -> io::Result<()> {
        self.sync_within(Duration::ZERO)
    }

    /// Stores pairs that come in key order. It is not atomic.
    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()>;

    /// Frees what it cheaply can of a span whose keys are all about to be removed. Until then they may hold anything.
    fn discard(&self, span: &KeyRange) -> io::Result<()>;

    /// Gives space back to the file system, if the disk is short or `freed_bytes` of removed rows make that worth its
    /// cost. It stops early once `go_on` says so, and returns whether those rows are dealt with.
    fn reclaim(&self, freed_bytes: u64, go_on: &dyn Fn() -> bool) -> io::Result<bool>;
}

pub(crate) trait View: Send {
    /// Whether later batches stay out of it.
    fn is_frozen(&self) -> bool;

    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>>;

    fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_>;
}

/// Opens the engine at `path`, to use about `memory_bytes`.
pub(crate) fn open(kind: EngineKind, path: &Path, memory_bytes: u64, disk: &Arc<Disk>) -> io::Result<Arc<dyn Engine>> {
    let engine = match kind {
        EngineKind::Fjall => lsm::Lsm::open(path, memory_bytes, disk.clone()).map(|it| Arc::new(it) as Arc<dyn Engine>),
        EngineKind::Sled => {
            sled::Sled::open(path, memory_bytes, disk.clone()).map(|it| Arc::new(it) as Arc<dyn Engine>)
        }
    };
    let engine = engine.map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))?;
    #[cfg(feature = "faults")]
    let engine = crate::faults::wrap(engine, &disk.folder);
    Ok(engine)
}

pub(crate) fn bounds(keys: &KeyRange) -> (Bound<&[u8]>, Bound<&[u8]>) {
    let start = &keys.start[..];
    (Bound::Included(start), keys.end.as_deref().map_or(Bound::Unbounded, |end| Bound::Excluded(end.max(start))))
}

/// Adds an encoded message to a batch.
pub(crate) fn put(batch: &mut Batch, key: Vec<u8>, message: &impl prost::Message) {
    batch.insert(key.into(), Some(message.encode_to_vec().into()));
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fjall => "fjall",
            Self::Sled => "sled",
        })
    }
}

impl FromStr for EngineKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Fjall, Self::Sled]
            .into_iter()
            .find(|kind| kind.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| Error::invalid(format!("{text:?} is not an engine; use fjall or sled")))
    }
}
