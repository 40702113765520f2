//! The default engine: fjall's LSM tree, with no journal.
//!
//! The Raft log is the write-ahead log, so a batch goes to the memtable alone and a sync flushes that. A batch never
//! spans two memtables, so a crash keeps each whole. withy runs the flushes and compactions itself, since fjall's
//! workers would write whether or not the disk has room.

mod compaction;
mod flush;
mod reclaim;
mod views;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use lsm_tree::config::{
    BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry, RestartIntervalPolicy,
};
use lsm_tree::{AbstractTree, AnyTree, Cache, CompressionType, Config, SeqNo, SequenceNumberCounter};
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use withy_model::KeyRange;

use self::compaction::Compactor;
use self::reclaim::Reclaimer;
use self::views::{Frozen, Views};
use super::{Batch, Engine, Pairs, Slice, View};
use crate::{Disk, damaged};

/// Writers wait while this many memtables' worth of rows are not flushed.
const MOST_SEALED: u64 = 3;
/// Writers wait for a running compaction while the first level has this many runs.
const MOST_RUNS: usize = 20;
/// With no room to compact, the disk counts as exhausted from so many runs on.
const CLOGGED_RUNS: usize = 100;
/// lsm-tree stores a level's count of runs in one byte, and does not check that it fits.
const FATAL_RUNS: usize = 250;

pub(super) struct Lsm {
    tree: Arc<Tree>,
    compactor: Arc<Compactor>,
    reclaimer: Reclaimer,
    workers: Vec<JoinHandle<()>>,
}

/// What writers and the background threads share.
struct Tree {
    lsm: AnyTree,
    disk: Arc<Disk>,
    memtable_bytes: u64,
    /// Numbers batches, and the tree numbers its versions with it.
    next_seqno: SequenceNumberCounter,
    /// Above the tree's latest version. That can be above a batch which is still being written.
    above_versions: SequenceNumberCounter,
    views: Arc<Views>,
    /// Held while a batch is written. Its value is above the last batch.
    written: Mutex<SeqNo>,
    backlog: Mutex<Backlog>,
    backlog_changed: Condvar,
    /// Shared by whoever writes table files that are not part of the tree yet.
    writing_tables: RwLock<()>,
}

/// The background work that is due.
#[derive(Default)]
struct Backlog {
    /// The batches below the first are in sealed memtables or on disk, and those below the second on disk.
    sealed: SeqNo,
    flushed: SeqNo,
    sealed_bytes: u64,
    first_level_runs: usize,
    /// Whether the compactor has work, or has yet to look.
    is_compacting: bool,
    /// The ids of table files that failed work may have left.
    debris: Vec<std::ops::Range<u64>>,
    failure: Option<io::Error>,
    is_closing: bool,
}

pub(crate) fn failed(error: lsm_tree::Error) -> io::Error {
    match error {
        lsm_tree::Error::Io(cause) => cause,
        other => damaged(format_args!("the stored data is damaged ({other})")),
    }
}

impl Lsm {
    pub fn open(path: &Path, memory_bytes: u64, disk: Arc<Disk>) -> io::Result<Self> {
        let tree = Arc::new(Tree::open(path, memory_bytes, disk)?);
        let compactor = Arc::new(Compactor::new(tree.clone()));
        let reclaimer = Reclaimer::new(tree.clone(), compactor.clone());
        let mut engine = Self { tree: tree.clone(), compactor: compactor.clone(), reclaimer, workers: Vec::new() };
        let thread = |name: &str| std::thread::Builder::new().name(name.to_owned());
        engine.workers.push(thread("withy-flush").spawn(move || flush::run(&tree))?);
        engine.workers.push(thread("withy-compact").spawn(move || compactor.run())?);
        Ok(engine)
    }
}

impl Drop for Lsm {
    fn drop(&mut self) {
        self.tree.update_backlog(|backlog| backlog.is_closing = true);
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Tree {
    fn open(path: &Path, memory_bytes: u64, disk: Arc<Disk>) -> io::Result<Self> {
        let next_seqno = SequenceNumberCounter::default();
        let above_versions = SequenceNumberCounter::default();
        let filters = [BloomConstructionPolicy::FalsePositiveRate(0.0001), BloomConstructionPolicy::BitsPerKey(10.0)];
        let compression = [CompressionType::None, CompressionType::None, CompressionType::Lz4];
        let lsm = Config::new(path, next_seqno.clone(), above_versions.clone())
            .use_cache(Arc::new(Cache::with_capacity_bytes(memory_bytes / 2)))
            .data_block_restart_interval_policy(RestartIntervalPolicy::new([10, 16]))
            .data_block_compression_policy(CompressionPolicy::new(compression))
            .filter_policy(FilterPolicy::new(filters.map(FilterPolicyEntry::Bloom)))
            .open()
            .map_err(failed)?;
        let first_seqno = lsm.get_highest_persisted_seqno().unwrap_or(0) + 1;
        next_seqno.set(first_seqno);
        Ok(Self {
            lsm,
            memtable_bytes: (memory_bytes / 10).min(disk.reserve_bytes() / 16).clamp(1 << 20, 32 << 20),
            disk,
            next_seqno,
            above_versions,
            views: Arc::new(Views::new(first_seqno)),
            written: Mutex::new(0),
            backlog: Mutex::new(Backlog { is_compacting: true, ..Backlog::default() }),
            backlog_changed: Condvar::new(),
            writing_tables: RwLock::new(()),
        })
    }

    fn update_backlog(&self, change: impl FnOnce(&mut Backlog)) {
        change(&mut self.backlog.lock());
        self.backlog_changed.notify_all();
    }

    /// Fails if background work has failed.
    fn wait_while(&self, must_wait: impl Fn(&Backlog) -> bool) -> io::Result<()> {
        let mut backlog = self.backlog.lock();
        self.backlog_changed.wait_while(&mut backlog, |it| it.failure.is_none() && must_wait(it));
        backlog.failure.as_ref().map_or(Ok(()), |cause| Err(io::Error::new(cause.kind(), cause.to_string())))
    }

    fn are_memtables_full(&self, backlog: &Backlog) -> bool {
        backlog.sealed_bytes >= MOST_SEALED * self.memtable_bytes
    }

    /// Views see the batch only once all of it is written.
    fn write(&self, mut written: MutexGuard<'_, SeqNo>, batch: Batch) {
        let seqno = self.next_seqno.next();
        #[cfg(feature = "faults")]
        let (keys, mut before_pause) = (batch.len(), batch.len().div_ceil(2));
        let mut active_bytes = 0;
        for (key, value) in batch {
            (_, active_bytes) = match value {
                Some(value) => self.lsm.insert(key, value, seqno),
                None => self.lsm.remove(key, seqno),
            };
            #[cfg(feature = "faults")]
            {
                before_pause = before_pause.wrapping_sub(1);
                if before_pause == 0 {
                    crate::faults::pause_apply(&self.disk.folder, keys);
                }
            }
        }
        *written = seqno + 1;
        self.views.publish(*written);
        self.disk.set_unflushed(self.backlog.lock().sealed_bytes + active_bytes);
        if active_bytes > self.memtable_bytes {
            self.seal(&written);
        }
    }

    /// Hands the memtable to the thread that flushes.
    fn seal(&self, written: &MutexGuard<'_, SeqNo>) {
        self.update_backlog(|backlog| {
            backlog.sealed_bytes += self.lsm.rotate_memtable().map_or(0, |memtable| memtable.size());
            backlog.sealed = **written;
        });
    }

    /// Returns once all that was written is on disk. A flush that comes by itself within `patience` serves too.
    fn sync(&self, patience: Duration) -> io::Result<()> {
        let target = *self.written.lock();
        let mut backlog = self.backlog.lock();
        let is_unsealed = self.backlog_changed.wait_while_for(&mut backlog, |it| it.sealed < target, patience);
        drop(backlog);
        if is_unsealed.timed_out() {
            self.seal(&self.written.lock());
        }
        self.wait_while(|backlog| backlog.flushed < target)
    }

    /// Shows new views the tree's latest version, and deletes the files that no view reads any more.
    fn release_old_versions(&self) -> io::Result<()> {
        let written = self.written.lock();
        self.views.publish(self.above_versions.get());
        drop(written);
        let oldest = self.views.oldest();
        self.lsm.get_version_history_lock().maintenance(&self.lsm.tree_config().path, oldest).map_err(failed)?;
        self.disk.measure();
        let runs = self.lsm.l0_run_count();
        self.disk.set_clogged(runs >= CLOGGED_RUNS);
        self.update_backlog(|backlog| backlog.first_level_runs = runs);
        Ok(())
    }

    fn check_runs(&self) -> io::Result<()> {
        match self.lsm.l0_run_count() {
            ..FATAL_RUNS => Ok(()),
            _ => Err(io::Error::new(io::ErrorKind::StorageFull, "the disk has long had no room for compaction")),
        }
    }

    /// Runs work that writes table files. If it fails, what it wrote is deleted in time.
    fn write_tables<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let writing = self.writing_tables.read();
        let first_id = self.lsm.next_table_id();
        let outcome = work();
        if outcome.is_err() {
            self.backlog.lock().debris.push(first_id..self.lsm.next_table_id());
        }
        drop(writing);
        self.remove_debris();
        outcome
    }

    fn remove_debris(&self) {
        if self.backlog.lock().debris.is_empty() {
            return;
        }
        // Other work drew ids meanwhile. Its files must be in the tree by now, and in its only version.
        let Some(_alone) = self.writing_tables.try_write().filter(|_| self.lsm.version_free_list_len() == 0) else {
            return;
        };
        let version = self.lsm.current_version();
        let debris = std::mem::take(&mut self.backlog.lock().debris);
        for id in debris.into_iter().flatten().filter(|&id| version.iter_tables().all(|table| table.id() != id)) {
            std::fs::remove_file(self.lsm.tree_config().path.join("tables").join(id.to_string())).ok();
        }
    }
}

impl Engine for Lsm {
    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.tree.lsm.get(key, SeqNo::MAX).map_err(failed)
    }

    fn view(&self) -> Box<dyn View> {
        Box::new(Frozen::new(self.tree.lsm.clone(), self.tree.views.clone()))
    }

    fn commit(&self, batch: Batch) -> io::Result<()> {
        let tree = &self.tree;
        tree.wait_while(|it| tree.are_memtables_full(it) || it.is_compacting && it.first_level_runs >= MOST_RUNS)?;
        if !batch.is_empty() {
            tree.write(tree.written.lock(), batch);
        }
        Ok(())
    }

    fn sync_within(&self, patience: Duration) -> io::Result<()> {
        self.tree.sync(patience)
    }

    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()> {
        let tree = &self.tree;
        tree.check_runs()?;
        tree.write_tables(|| {
            let mut ingestion = tree.lsm.ingestion().map_err(failed)?;
            for pair in pairs {
                let (key, value) = pair?;
                ingestion.write(key, value).map_err(failed)?;
            }
            // Finishing flushes the memtable while every writer waits, so most of that is done first.
            self.sync()?;
            let _written = tree.written.lock();
            ingestion.finish().map_err(failed)
        })?;
        tree.update_backlog(|backlog| backlog.is_compacting = true);
        tree.release_old_versions()
    }

    fn discard(&self, span: &KeyRange) -> io::Result<()> {
        self.compactor.drop_tables_within(span)
    }

    fn reclaim(&self, freed_bytes: u64, go_on: &dyn Fn() -> bool) -> io::Result<bool> {
        self.reclaimer.reclaim(freed_bytes, go_on)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memtable_follows_the_memory_of_each_start() {
        let folder = tempfile::tempdir().unwrap();
        let first_flush_bytes = |memory_bytes: u64| {
            let disk = Disk::open(folder.path()).unwrap();
            let engine = Lsm::open(&folder.path().join("rows"), memory_bytes, disk).unwrap();
            let commit = |number: u64| {
                let pair = (Slice::from(number.to_be_bytes()), Some(Slice::from(vec![7; 64 << 10])));
                engine.commit(Batch::from([pair])).unwrap();
                engine.tree.backlog.lock().sealed > 0
            };
            (1..).find(|&number| commit(number)).unwrap() * (64 << 10)
        };
        assert_eq!([40 << 20, 10 << 20].map(first_flush_bytes), [4 << 20, 1 << 20]);
    }
}
