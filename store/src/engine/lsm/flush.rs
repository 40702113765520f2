//! The thread that writes sealed memtables to the first level.
//!
//! It needs no reservation, since the disk counts unflushed memtables as taken already.

use std::io;

use lsm_tree::AbstractTree;

use super::from_lsm_error;
use super::tree::Tree;

/// Works until the engine closes or fails.
pub(super) fn run(tree: &Tree) {
    loop {
        let mut backlog = tree.backlog.lock();
        tree.backlog_changed
            .wait_while(&mut backlog, |it| it.flushed == it.sealed && !it.is_closing);
        if backlog.is_closing {
            return;
        }
        let sealed = backlog.sealed;
        let bytes = backlog.sealed_bytes;
        drop(backlog);
        if let Err(cause) = flush(tree, bytes) {
            tree.update_backlog(|backlog| backlog.failure = Some(cause));
            return;
        }
        let active_bytes = tree.lsm.active_memtable().size();
        tree.update_backlog(|backlog| {
            backlog.flushed = sealed;
            backlog.sealed_bytes -= bytes;
            backlog.is_compacting = true;
            tree.disk.set_unflushed(backlog.sealed_bytes + active_bytes);
        });
    }
}

fn flush(tree: &Tree, bytes: u64) -> io::Result<()> {
    tree.check_runs()?;
    tree.disk.make_room(bytes);
    // Each try writes new files, so a retry never repeats a sync that failed.
    let write = || {
        tree.lsm
            .flush(&tree.lsm.get_flush_lock(), tree.views.oldest())
            .map_err(from_lsm_error)
    };
    tree.disk
        .retry_while_full(bytes, || tree.write_tables(write))?;
    tree.release_old_versions()
}
