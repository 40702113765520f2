//! The LSM tree as an [`Engine`], and the owner of its background threads.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use lsm_tree::{AbstractTree, SeqNo};
use withy_model::KeyRange;

use super::compaction::Compactor;
use super::reclaim::Reclaimer;
use super::tree::{MAX_RUNS, Tree};
use super::views::FrozenView;
use super::{flush, from_lsm_error};
use crate::disk::Disk;
use crate::engine::{Batch, Engine, Pairs, Slice, View};

pub(crate) struct Lsm {
    tree: Arc<Tree>,
    compactor: Arc<Compactor>,
    reclaimer: Reclaimer,
    workers: Vec<JoinHandle<()>>,
}

impl Lsm {
    pub fn open(path: &Path, memory_bytes: u64, disk: Arc<Disk>) -> io::Result<Self> {
        let tree = Arc::new(Tree::open(path, memory_bytes, disk)?);
        let compactor = Arc::new(Compactor::new(tree.clone()));
        let reclaimer = Reclaimer::new(tree.clone(), compactor.clone());
        let mut engine = Self {
            tree: tree.clone(),
            compactor: compactor.clone(),
            reclaimer,
            workers: Vec::new(),
        };
        let thread = |name: &str| std::thread::Builder::new().name(name.to_owned());
        let flushing = thread("withy-flush").spawn(move || flush::run(&tree))?;
        engine.workers.push(flushing);
        let compacting = thread("withy-compact").spawn(move || compactor.run())?;
        engine.workers.push(compacting);
        Ok(engine)
    }
}

impl Drop for Lsm {
    fn drop(&mut self) {
        self.tree
            .update_backlog(|backlog| backlog.is_closing = true);
        for worker in self.workers.drain(..) {
            worker.join().ok();
        }
    }
}

impl Engine for Lsm {
    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.tree.lsm.get(key, SeqNo::MAX).map_err(from_lsm_error)
    }

    fn view(&self) -> Box<dyn View> {
        Box::new(FrozenView::new(self.tree.clone()))
    }

    fn commit(&self, batch: Batch) -> io::Result<()> {
        let tree = &self.tree;
        tree.wait_while(|it| {
            tree.are_memtables_full(it) || it.is_compacting && it.first_level_runs >= MAX_RUNS
        })?;
        if !batch.is_empty() {
            tree.write(tree.written.lock(), batch);
        }
        Ok(())
    }

    fn sync_within(&self, max_wait: Duration) -> io::Result<()> {
        self.tree.sync(max_wait)
    }

    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()> {
        let tree = &self.tree;
        tree.check_runs()?;
        tree.write_tables(|| {
            let mut ingestion = tree.lsm.ingestion().map_err(from_lsm_error)?;
            for pair in pairs {
                let (key, value) = pair?;
                ingestion.write(key, value).map_err(from_lsm_error)?;
            }
            // Finishing flushes the memtable while every writer waits. Syncing first leaves it
            // little to flush.
            self.sync()?;
            let _written = tree.written.lock();
            let finished = ingestion.finish().map_err(from_lsm_error);
            tree.forget_gaps();
            finished
        })?;
        tree.update_backlog(|backlog| backlog.is_compacting = true);
        tree.release_old_versions()
    }

    fn discard(&self, span: &KeyRange) -> io::Result<()> {
        self.compactor.drop_tables_within(span)
    }

    fn reclaim(&self, freed_bytes: u64, should_continue: &dyn Fn() -> bool) -> io::Result<bool> {
        self.reclaimer.reclaim(freed_bytes, should_continue)
    }

    fn purge(&self) -> io::Result<bool> {
        self.compactor.merge_all()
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
                let pair = (
                    Slice::from(number.to_be_bytes()),
                    Some(Slice::from(vec![7; 64 << 10])),
                );
                engine.commit(Batch::from([pair])).unwrap();
                engine.tree.backlog.lock().sealed > 0
            };
            (1..).find(|&number| commit(number)).unwrap() * (64 << 10)
        };
        assert_eq!(
            [40 << 20, 10 << 20].map(first_flush_bytes),
            [4 << 20, 1 << 20]
        );
    }
}
