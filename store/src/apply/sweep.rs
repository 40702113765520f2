//! Removing the old versions that no pin reads, while other pins stay open.
//!
//! No later snapshot can read such a version either, since its tick is at or above the clock. So no
//! reader can tell, and each replica sweeps when it likes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use withy_model::stored;

use crate::engine::Batch;
use crate::error::damaged;
use crate::group::{ReplicaState, spans};
use crate::keys;

const KEYS_AT_ONCE: usize = 256;

/// Does nothing unless a pin has gone since the last time.
pub(crate) fn sweep_old_versions(group: &ReplicaState) -> io::Result<()> {
    if !group.has_stale_versions.swap(false, Ordering::SeqCst) {
        return Ok(());
    }
    group.wait_for_current_entry();
    let first = group.meta();
    for mut span in spans::old_versions(&first) {
        loop {
            let mut versions = Vec::new();
            for pair in group.engine.view().range(&span, false).take(KEYS_AT_ONCE) {
                let (key, row) = pair?;
                let (written_at, _) = stored::split(&row).map_err(damaged)?;
                versions.push((key, written_at));
            }
            let Some((last, _)) = versions.last() else {
                break;
            };
            span.start = [&last[..], &[0]].concat();
            // Under the apply lock the pins are those of the engine's rows, and the span cannot pass
            // to another group.
            let _applying = group.applying.lock();
            let meta = group.meta();
            if !Arc::ptr_eq(&first.layout, &meta.layout) {
                group.has_stale_versions.store(true, Ordering::SeqCst);
                return Ok(());
            }
            let mut batch = Batch::new();
            for (key, written_at) in versions {
                let ticks = written_at..keys::last_number(&key);
                if !meta.pins.keeps_version(keys::table_of_old(&key), ticks) {
                    batch.insert(key, None);
                }
            }
            group.engine.commit(batch)?;
        }
    }
    Ok(())
}
