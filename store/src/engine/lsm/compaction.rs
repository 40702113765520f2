//! Leveled compaction, one step at a time. A step runs only once it has reserved the room for its
//! output.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lsm_tree::compaction::{Choice, CompactionStrategy, Input, Leveled, PullDown};
use lsm_tree::{AbstractTree, Table};
use parking_lot::{Mutex, MutexGuard};
use withy_model::KeyRange;

use super::from_lsm_error;
use super::tree::{MAX_RUNS, Tree};
use crate::engine::bounds;

/// How often an idle compactor looks for work, since room may have come back and views may have
/// ended.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const BLOCK_BYTES: u64 = 4 << 10;
/// The levels from this one on are compressed.
const FIRST_COMPRESSED_LEVEL: u8 = 2;

pub(super) struct Compactor {
    tree: Arc<Tree>,
    /// The target size of a table. A step merges about a dozen, and must fit into the disk's
    /// reserve.
    pub table_bytes: u64,
    /// Held by whoever replaces or removes tables.
    tables_lock: Mutex<()>,
}

impl Compactor {
    pub fn new(tree: Arc<Tree>) -> Self {
        let table_bytes = (tree.disk.reserve_bytes() / 24).max(256 << 10);
        Self {
            tree,
            table_bytes,
            tables_lock: Mutex::new(()),
        }
    }

    /// Keeps others from replacing or removing tables.
    pub fn lock_tables(&self) -> MutexGuard<'_, ()> {
        self.tables_lock.lock()
    }

    /// Works until the engine closes or fails.
    pub fn run(&self) {
        let tree = &self.tree;
        loop {
            let mut backlog = tree.backlog.lock();
            tree.backlog_changed.wait_while_for(
                &mut backlog,
                |it| !it.is_compacting && !it.is_closing,
                POLL_INTERVAL,
            );
            if backlog.is_closing {
                return;
            }
            let flushed = backlog.flushed;
            drop(backlog);
            tree.remove_orphans();
            match self.step() {
                Ok(did_work) => {
                    tree.update_backlog(|it| it.is_compacting = did_work || it.flushed > flushed);
                }
                Err(cause) => {
                    tree.update_backlog(|backlog| backlog.failure = Some(cause));
                    return;
                }
            }
        }
    }

    /// Takes one step of compaction. Returns whether one was due and had room.
    pub fn step(&self) -> io::Result<bool> {
        let _tables = self.lock_tables();
        let tree = &self.tree;
        let strategy = Leveled::default().with_table_target_size(self.table_bytes);
        let choice = strategy.choose(
            &tree.lsm.current_version(),
            tree.lsm.tree_config(),
            &Default::default(),
        );
        let output_bytes = match choice {
            Choice::DoNothing => None,
            Choice::Merge(input) => Some(self.max_output_bytes(&input)),
            Choice::Move(_) | Choice::Drop(_) => Some(0),
        };
        let did_work = match output_bytes {
            Some(bytes) => self.compact(Arc::new(strategy), bytes)? || self.merge_first_level()?,
            None => false,
        };
        tree.release_old_versions()?;
        Ok(did_work)
    }

    /// Returns whether there was room.
    fn compact(
        &self,
        strategy: Arc<dyn CompactionStrategy>,
        output_bytes: u64,
    ) -> io::Result<bool> {
        let tree = &self.tree;
        let work = || {
            tree.lsm
                .compact(strategy, tree.views.oldest())
                .map_err(from_lsm_error)
        };
        let outcome = tree
            .disk
            .reserve(output_bytes)
            .and_then(|_reservation| tree.write_tables(work));
        match outcome {
            Err(cause) if cause.kind() == io::ErrorKind::StorageFull => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Merges the first level's many small runs into one, which may fit where the step that is due
    /// does not. Returns whether it did.
    fn merge_first_level(&self) -> io::Result<bool> {
        let lsm = &self.tree.lsm;
        // The merged run counts as the newest, so no flush may come between.
        let _flushing = lsm.get_flush_lock();
        let bytes = lsm.current_version().l0().size();
        Ok(lsm.l0_run_count() >= MAX_RUNS / 2 && self.compact(Arc::new(PullDown(0, 0)), bytes)?)
    }

    /// A major compaction, which leaves out all that was removed or replaced before. Returns whether there was room, and
    /// then only once the old tables' files are gone.
    pub fn merge_all(&self) -> io::Result<bool> {
        let tree = &self.tree;
        let written = *tree.written.lock();
        tree.sync(Duration::ZERO)?;
        // A merge keeps the old values that an open view may read.
        self.release_until(|| tree.views.oldest() >= written)?;
        let tables = self.lock_tables();
        let Ok(reservation) = tree.disk.reserve(tree.lsm.disk_space()) else {
            return Ok(false);
        };
        let merge = || {
            tree.lsm
                .major_compact(self.table_bytes, tree.views.oldest())
                .map_err(from_lsm_error)
        };
        let first_new = tree.lsm.next_table_id();
        match tree.write_tables(merge) {
            Err(cause) if cause.kind() == io::ErrorKind::StorageFull => return Ok(false),
            outcome => outcome?,
        }
        let version = tree.lsm.current_version();
        let is_old =
            |id: u64| id < first_new && version.iter_tables().all(|table| table.id() != id);
        let mut old_files = Vec::new();
        for file in std::fs::read_dir(tree.lsm.tree_config().path.join("tables"))? {
            let file = file?;
            let id = file.file_name().to_str().and_then(|it| it.parse().ok());
            old_files.extend(id.is_some_and(is_old).then(|| file.path()));
        }
        drop((version, reservation, tables));
        // A table that was being flushed meanwhile has an old id too, and joins the tree.
        let is_gone = |path: &PathBuf| {
            !path.exists()
                || tree
                    .lsm
                    .current_version()
                    .iter_tables()
                    .any(|it| *it.path == *path)
        };
        self.release_until(|| old_files.iter().all(is_gone))?;
        Ok(true)
    }

    /// Deletes the files that no view reads, until `is_done`.
    fn release_until(&self, is_done: impl Fn() -> bool) -> io::Result<()> {
        loop {
            self.tree.release_old_versions()?;
            self.tree.remove_orphans();
            if is_done() {
                return Ok(());
            }
            if self.tree.backlog.lock().is_closing {
                return Err(io::ErrorKind::Interrupted.into());
            }
            std::thread::sleep(POLL_INTERVAL / 20);
        }
    }

    /// An upper estimate of what a merge writes, which may be its input uncompressed.
    fn max_output_bytes(&self, input: &Input) -> u64 {
        let output_bytes = |table: &Table| match input.canonical_level {
            FIRST_COMPRESSED_LEVEL.. => table.metadata.file_size,
            _ => table
                .metadata
                .file_size
                .max(table.metadata.data_block_count * BLOCK_BYTES),
        };
        let version = self.tree.lsm.current_version();
        let merged = version
            .iter_tables()
            .filter(|table| input.table_ids.contains(&table.id()));
        // A flush may add a table before the step begins.
        merged.map(output_bytes).sum::<u64>() + self.tree.memtable_bytes
    }

    /// Deletes the tables that hold only keys of `span`. That takes no room, but may bring back
    /// older values of those keys.
    pub fn drop_tables_within(&self, span: &KeyRange) -> io::Result<()> {
        let tree = &self.tree;
        let is_within = |table: &Table| {
            let keys = &table.metadata.key_range;
            span.contains(keys.min()) && span.contains(keys.max())
        };
        if !tree.lsm.current_version().iter_tables().any(is_within) {
            return Ok(());
        }
        // The batch that gave the span up must not be undone by a crash, once its rows are gone.
        tree.sync(Duration::ZERO)?;
        let _tables = self.lock_tables();
        tree.disk.retry_while_full(0, || {
            tree.lsm
                .drop_range::<&[u8], _>(bounds(span))
                .map_err(from_lsm_error)
        })?;
        let written = tree.written.lock();
        tree.forget_gaps();
        drop(written);
        tree.release_old_versions()
    }
}
