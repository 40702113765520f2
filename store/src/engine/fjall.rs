//! The engine on fjall.
//!
//! All keys lie in one keyspace, since a power cut can tear a batch over two. fjall cuts a damaged journal short and
//! opens with no error, so syncs are counted both inside the database and in a file beside it, and a database whose
//! count is below the file's is refused.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fjall::compaction::Leveled;
use fjall::{
    AbstractTree, CompressionType, Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable, Snapshot,
};
use parking_lot::Mutex;
use withy_model::KeyRange;

use super::journals::Journals;
use super::{Batch, Engine, Pairs, Slice, View, bounds};
use crate::damaged;

const SYNCS_KEY: &[u8] = b"\0syncs";
/// The first only flushes, and spins while a compaction waits for one of the others. A lone worker would let the
/// memtable grow for as long as it compacts.
const WORKERS: usize = 4;
/// fjall halts writers at 30 runs in its first level, yet starts a compaction only after a flush, which needs a writer.
/// So from this many on, the writer compacts. That leaves room for the memtables and the ingestion that are under way.
const MOST_RUNS: usize = 20;

pub(super) struct Fjall {
    keyspace: Keyspace,
    database: Database,
    /// Held from counting the runs to the end of a commit.
    writing: Mutex<()>,
    /// The count of syncs, and its file. The file is written after each sync, so it is never ahead.
    mark: Mutex<(u64, File)>,
}

struct Frozen(Snapshot, Keyspace);

fn failed(error: fjall::Error) -> io::Error {
    match error {
        fjall::Error::Io(cause) | fjall::Error::Storage(fjall::LsmError::Io(cause)) => cause,
        fjall::Error::Poisoned => io::Error::other("an earlier write to the disk failed; it may be full"),
        other => damaged(format_args!("the stored data is damaged ({other})")),
    }
}

fn count(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

impl Fjall {
    pub fn open(path: &Path, memory_bytes: u64) -> io::Result<Self> {
        let journals = Journals::copy(path)?;
        let opened = Self::recover(path, memory_bytes).and_then(|engine| journals.check_sealed().map(|()| engine));
        match opened {
            Ok(_) => journals.discard()?,
            Err(_) => journals.restore()?,
        }
        opened
    }

    fn recover(path: &Path, memory_bytes: u64) -> io::Result<Self> {
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path.with_extension("mark"))?;
        let mut mark = Vec::new();
        file.read_to_end(&mut mark)?;
        let database = Database::builder(path)
            .cache_size(memory_bytes / 2)
            .manual_journal_persist(true)
            .journal_compression(CompressionType::None)
            .max_cached_files(Some(256))
            .worker_threads(WORKERS)
            .open()
            .map_err(failed)?;
        // Up to four full memtables wait for their flush.
        let options =
            || KeyspaceCreateOptions::default().max_memtable_size((memory_bytes / 10).clamp(1 << 20, 32 << 20));
        let keyspace = database.keyspace("all", options).map_err(failed)?;
        let (syncs, expected) = (keyspace.get(SYNCS_KEY).map_err(failed)?.map_or(0, |it| count(&it)), count(&mark));
        if syncs < expected {
            return Err(damaged(format_args!("the journal is damaged: it ends at sync {syncs} of {expected}")));
        }
        Ok(Self { keyspace, database, writing: Mutex::default(), mark: Mutex::new((syncs, file)) })
    }

    /// Writes the memtable out. fjall deletes files that compaction replaced only then.
    fn flush(&self) -> io::Result<()> {
        self.sync()?;
        self.keyspace.rotate_memtable_and_wait().map_err(failed)
    }
}

impl Engine for Fjall {
    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.keyspace.get(key).map_err(failed)
    }

    fn view(&self) -> Box<dyn View> {
        Box::new(Frozen(self.database.snapshot(), self.keyspace.clone()))
    }

    fn commit(&self, batch: Batch) -> io::Result<()> {
        let mut writes = fjall::OwnedWriteBatch::with_capacity(self.database.clone(), batch.len());
        for (key, value) in batch {
            match value {
                Some(value) => writes.insert(&self.keyspace, key, value),
                None => writes.remove(&self.keyspace, key),
            }
        }
        let _writing = self.writing.lock();
        while self.keyspace.tree.l0_run_count() >= MOST_RUNS {
            // It drops no version, and does nothing while a worker has the level.
            self.keyspace.tree.compact(Arc::new(Leveled::default()), 0).map_err(|cause| failed(cause.into()))?;
            std::thread::sleep(Duration::from_millis(5));
        }
        writes.commit().map_err(failed)
    }

    fn sync(&self) -> io::Result<()> {
        let (syncs, file) = &mut *self.mark.lock();
        *syncs += 1;
        self.commit(Batch::from([(SYNCS_KEY.into(), Some(syncs.to_be_bytes().into()))]))?;
        self.database.persist(PersistMode::SyncData).map_err(failed)?;
        file.write_all_at(&syncs.to_be_bytes(), 0)
    }

    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()> {
        let mut ingestion = self.keyspace.start_ingestion().map_err(failed)?;
        for pair in pairs {
            let (key, value) = pair?;
            ingestion.write(key, value).map_err(failed)?;
        }
        // Finishing flushes the memtable while it blocks every writer, so most of that is done first.
        self.flush()?;
        ingestion.finish().map_err(failed)
    }

    fn reclaim(&self, freed_bytes: u64) -> io::Result<bool> {
        if freed_bytes < (self.keyspace.disk_space() / 8).max(1 << 20) {
            return Ok(false);
        }
        self.flush()?;
        self.keyspace.major_compact().map_err(failed)?;
        self.flush().map(|()| true)
    }
}

impl View for Frozen {
    fn is_frozen(&self) -> bool {
        true
    }

    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.0.get(&self.1, key).map_err(failed)
    }

    fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_> {
        let pairs = self.0.range::<&[u8], _>(&self.1, bounds(keys)).map(|it| it.into_inner().map_err(failed));
        if reverse { Box::new(pairs.rev()) } else { Box::new(pairs) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_compacts_the_runs_that_no_worker_was_told_of() {
        let folder = tempfile::tempdir().unwrap();
        let engine = Fjall::open(&folder.path().join("rows"), 16 << 20).unwrap();
        let write = |value: Option<u8>| {
            let pairs = [b"a", b"z"].map(|key| (Slice::from(&key[..]), value.map(|it| Slice::from(&[it][..]))));
            engine.commit(Batch::from(pairs)).unwrap();
            engine.keyspace.tree.flush_active_memtable(0).unwrap();
        };
        write(Some(7));
        let early = engine.view();
        for _ in 0..2 * MOST_RUNS {
            write(None);
            assert!(engine.keyspace.tree.l0_run_count() <= MOST_RUNS);
        }
        assert_eq!((early.get(b"a").unwrap().as_deref(), engine.get(b"a").unwrap()), (Some(&[7][..]), None));
    }
}
