//! The LSM tree, with the state that its writers and its background threads share.
//!
//! Writers fill the active memtable and *seal* it when it is full. One thread flushes sealed
//! memtables, and another compacts. Writers stall while either is far behind.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lsm_tree::config::{
    BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry,
    RestartIntervalPolicy,
};
use lsm_tree::{
    AbstractTree, AnyTree, Cache, CompressionType, Config, SeqNo, SequenceNumberCounter,
};
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use super::from_lsm_error;
use super::gaps::Gaps;
use super::views::Views;
use crate::disk::Disk;
use crate::engine::Batch;
use crate::faults;

/// Writers wait while this many memtables' worth of rows are not flushed.
const MAX_SEALED: u64 = 3;
/// Writers wait for a running compaction while the first level has this many runs.
pub(super) const MAX_RUNS: usize = 20;
/// With no room to compact, the disk counts as exhausted from so many runs on.
const STALLED_RUNS: usize = 100;
/// Flushes fail from so many runs on, because lsm-tree stores a level's count of runs in one byte
/// and does not check that it fits.
const FATAL_RUNS: usize = 250;

pub(super) struct Tree {
    pub lsm: AnyTree,
    pub disk: Arc<Disk>,
    /// A memtable is sealed once it is larger than this.
    pub memtable_bytes: u64,
    /// Gives each batch its sequence number. The tree numbers its versions from it too.
    next_seqno: SequenceNumberCounter,
    /// A sequence number above the tree's latest version. It can be above a batch that is still
    /// being written.
    above_versions: SequenceNumberCounter,
    pub views: Arc<Views>,
    /// The write lock, held while a batch is written. Its value is above the last batch's number.
    pub written: Mutex<SeqNo>,
    /// Its lock is taken after the write lock.
    pub gaps: Mutex<Gaps>,
    pub backlog: Mutex<Backlog>,
    pub backlog_changed: Condvar,
    /// Shared by whoever writes table files that are not part of the tree yet.
    writing_tables: RwLock<()>,
}

/// The background work that is due.
#[derive(Default)]
pub(super) struct Backlog {
    /// The batches below this number are in sealed memtables or on disk.
    pub sealed: SeqNo,
    /// The batches below this number are on disk.
    pub flushed: SeqNo,
    /// The size of the sealed memtables that are not flushed yet.
    pub sealed_bytes: u64,
    pub first_level_runs: usize,
    /// Whether the compactor has work, or has yet to look.
    pub is_compacting: bool,
    /// The ids of table files that failed work may have left.
    orphans: Vec<Range<u64>>,
    /// What ended a background thread. Commits and syncs fail with it from then on.
    pub failure: Option<io::Error>,
    pub is_closing: bool,
}

impl Tree {
    pub fn open(path: &Path, memory_bytes: u64, disk: Arc<Disk>) -> io::Result<Self> {
        let next_seqno = SequenceNumberCounter::default();
        let above_versions = SequenceNumberCounter::default();
        let filters = [
            BloomConstructionPolicy::FalsePositiveRate(0.0001),
            BloomConstructionPolicy::BitsPerKey(10.0),
        ];
        let compression = [
            CompressionType::None,
            CompressionType::None,
            CompressionType::Lz4,
        ];
        let lsm = Config::new(path, next_seqno.clone(), above_versions.clone())
            .use_cache(Arc::new(Cache::with_capacity_bytes(memory_bytes / 2)))
            .data_block_restart_interval_policy(RestartIntervalPolicy::new([10, 16]))
            .data_block_compression_policy(CompressionPolicy::new(compression))
            .filter_policy(FilterPolicy::new(filters.map(FilterPolicyEntry::Bloom)))
            .open()
            .map_err(from_lsm_error)?;
        let first_seqno = lsm.get_highest_persisted_seqno().unwrap_or(0) + 1;
        next_seqno.set(first_seqno);
        let memtable_bytes = (memory_bytes / 10)
            .min(disk.reserve_bytes() / 16)
            .clamp(1 << 20, 32 << 20);
        Ok(Self {
            lsm,
            memtable_bytes,
            disk,
            next_seqno,
            above_versions,
            views: Arc::new(Views::new(first_seqno)),
            written: Mutex::new(0),
            gaps: Mutex::default(),
            backlog: Mutex::new(Backlog {
                is_compacting: true,
                ..Backlog::default()
            }),
            backlog_changed: Condvar::new(),
            writing_tables: RwLock::new(()),
        })
    }

    pub fn update_backlog(&self, change: impl FnOnce(&mut Backlog)) {
        change(&mut self.backlog.lock());
        self.backlog_changed.notify_all();
    }

    /// Blocks while `must_wait` holds. It fails if background work has failed.
    pub fn wait_while(&self, must_wait: impl Fn(&Backlog) -> bool) -> io::Result<()> {
        let mut backlog = self.backlog.lock();
        self.backlog_changed
            .wait_while(&mut backlog, |it| it.failure.is_none() && must_wait(it));
        match &backlog.failure {
            Some(cause) => Err(io::Error::new(cause.kind(), cause.to_string())),
            None => Ok(()),
        }
    }

    pub fn are_memtables_full(&self, backlog: &Backlog) -> bool {
        backlog.sealed_bytes >= MAX_SEALED * self.memtable_bytes
    }

    /// Writes a batch to the memtable, under the write lock. Views see it only once all of it is
    /// written.
    pub fn write(&self, mut written: MutexGuard<'_, SeqNo>, batch: Batch) {
        let seqno = self.next_seqno.next();
        let keys = batch.len();
        let mut active_bytes = 0;
        let mut gaps = self.gaps.lock();
        if !gaps.is_empty() {
            let values = batch.iter().filter(|(_, value)| value.is_some());
            values.for_each(|(key, _)| gaps.note_write(key));
        }
        drop(gaps);
        for (position, (key, value)) in batch.into_iter().enumerate() {
            (_, active_bytes) = match value {
                Some(value) => self.lsm.insert(key, value, seqno),
                None => self.lsm.remove(key, seqno),
            };
            if position + 1 == keys.div_ceil(2) {
                faults::pause_apply(&self.disk.folder, keys);
            }
        }
        *written = seqno + 1;
        self.views.publish(*written);
        self.disk
            .set_unflushed(self.backlog.lock().sealed_bytes + active_bytes);
        if active_bytes > self.memtable_bytes {
            self.seal(&written);
        }
    }

    /// For when rows have appeared other than by a batch. It shows them to new views at once, so
    /// that a gap which is proposed later is confirmed with them. The write lock must be held.
    pub fn forget_gaps(&self) {
        self.gaps.lock().clear();
        self.views.publish(self.above_versions.get());
    }

    /// Hands the active memtable to the thread that flushes.
    fn seal(&self, written: &MutexGuard<'_, SeqNo>) {
        self.update_backlog(|backlog| {
            backlog.sealed_bytes += self
                .lsm
                .rotate_memtable()
                .map_or(0, |memtable| memtable.size());
            backlog.sealed = **written;
        });
    }

    /// Returns once all that was written is on disk. It first gives the memtable `max_wait` to be
    /// sealed by others, so that they share one flush.
    pub fn sync(&self, max_wait: Duration) -> io::Result<()> {
        let target = *self.written.lock();
        let mut backlog = self.backlog.lock();
        let wait =
            self.backlog_changed
                .wait_while_for(&mut backlog, |it| it.sealed < target, max_wait);
        drop(backlog);
        if wait.timed_out() {
            self.seal(&self.written.lock());
        }
        self.wait_while(|backlog| backlog.flushed < target)
    }

    /// Shows new views the tree's latest version, and deletes the files that no view reads any
    /// more.
    pub fn release_old_versions(&self) -> io::Result<()> {
        let written = self.written.lock();
        self.views.publish(self.above_versions.get());
        drop(written);
        let oldest = self.views.oldest();
        self.lsm
            .get_version_history_lock()
            .maintenance(&self.lsm.tree_config().path, oldest)
            .map_err(from_lsm_error)?;
        self.disk.measure();
        let runs = self.lsm.l0_run_count();
        self.disk.set_stalled(runs >= STALLED_RUNS);
        self.update_backlog(|backlog| backlog.first_level_runs = runs);
        Ok(())
    }

    /// Fails if the first level cannot take another run.
    pub fn check_runs(&self) -> io::Result<()> {
        match self.lsm.l0_run_count() {
            ..FATAL_RUNS => Ok(()),
            _ => Err(io::Error::new(
                io::ErrorKind::StorageFull,
                "the disk has long had no room for compaction",
            )),
        }
    }

    /// Runs work that writes table files. If it fails, the files that it left are deleted later.
    pub fn write_tables<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let writing = self.writing_tables.read();
        let first_id = self.lsm.next_table_id();
        let outcome = work();
        if outcome.is_err() {
            self.backlog
                .lock()
                .orphans
                .push(first_id..self.lsm.next_table_id());
        }
        drop(writing);
        self.remove_orphans();
        outcome
    }

    /// Deletes the table files that failed work left, if that is safe at present.
    pub fn remove_orphans(&self) {
        if self.backlog.lock().orphans.is_empty() {
            return;
        }
        // The noted ids include those that other work drew meanwhile. Its files can be told apart
        // only once that work is done, and the tree has a single version to look them up in.
        let Some(_exclusive) = self.writing_tables.try_write() else {
            return;
        };
        if self.lsm.version_free_list_len() != 0 {
            return;
        }
        let version = self.lsm.current_version();
        let orphans = std::mem::take(&mut self.backlog.lock().orphans);
        let folder = self.lsm.tree_config().path.join("tables");
        for id in orphans.into_iter().flatten() {
            if version.iter_tables().all(|table| table.id() != id) {
                std::fs::remove_file(folder.join(id.to_string())).ok();
            }
        }
    }
}
