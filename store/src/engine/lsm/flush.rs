//! The thread that writes sealed memtables to the first level. It needs no claim: their room was set aside already.

use std::io;

use lsm_tree::AbstractTree;

use super::{Tree, failed};

pub(super) fn run(tree: &Tree) {
    loop {
        let mut backlog = tree.backlog.lock();
        tree.backlog_changed.wait_while(&mut backlog, |it| it.flushed == it.sealed && !it.is_closing);
        if backlog.is_closing {
            return;
        }
        let sealed = backlog.sealed;
        let bytes = backlog.sealed_bytes;
        drop(backlog);
        if let Err(cause) = flush(tree, bytes) {
            return tree.update_backlog(|backlog| backlog.failure = Some(cause));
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
    // Each try writes new files, so repeating it repeats no failed sync.
    let write = || tree.lsm.flush(&tree.lsm.get_flush_lock(), tree.views.oldest()).map_err(failed);
    tree.disk.insist(bytes, || tree.write_tables(write))?;
    tree.release_old_versions()
}
