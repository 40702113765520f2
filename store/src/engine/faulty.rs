//! An engine that injects the [faults] `lose-writes` and `fail-sync` into another.
//!
//! Reads go straight to the inner engine, so that tests meet its own races.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use withy_model::KeyRange;

use super::{Batch, Engine, Pairs, Slice, View};
use crate::faults;

struct Faulty {
    engine: Arc<dyn Engine>,
    /// The node's folder.
    folder: PathBuf,
}

/// Returns `engine` itself unless fault injection is enabled.
#[inline]
pub(super) fn wrap(engine: Arc<dyn Engine>, folder: &Path) -> Arc<dyn Engine> {
    if !faults::is_enabled() {
        return engine;
    }
    Arc::new(Faulty {
        engine,
        folder: folder.into(),
    })
}

/// Whether `key` is that of a row of the table `id`, or of an entry of the local index `id`.
fn belongs_to(key: &[u8], id: u32) -> bool {
    matches!(key[0], b'r' | b'x') && key[1..].starts_with(&id.to_be_bytes())
}

impl Engine for Faulty {
    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.engine.get(key)
    }

    fn view(&self) -> Box<dyn View> {
        self.engine.view()
    }

    fn commit(&self, mut batch: Batch) -> io::Result<()> {
        let lost = faults::setting(&self.folder, "lose-writes");
        if let Some(id) = lost.and_then(|text| text.trim().parse::<u32>().ok()) {
            batch.retain(|key, _| !belongs_to(key, id));
        }
        self.engine.commit(batch)
    }

    fn sync_within(&self, max_wait: Duration) -> io::Result<()> {
        faults::before_sync(&self.folder)?;
        self.engine.sync_within(max_wait)
    }

    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()> {
        self.engine.ingest(pairs)
    }

    fn discard(&self, span: &KeyRange) -> io::Result<()> {
        self.engine.discard(span)
    }

    fn reclaim(&self, freed_bytes: u64, should_continue: &dyn Fn() -> bool) -> io::Result<bool> {
        self.engine.reclaim(freed_bytes, should_continue)
    }

    fn purge(&self) -> io::Result<bool> {
        self.engine.purge()
    }
}
