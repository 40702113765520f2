//! The engine on sled.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use withy_model::KeyRange;

use super::{Batch, Engine, Pairs, Slice, View, backwards, bounds};

const UNLOCK_TIME: Duration = Duration::from_secs(30);

pub(super) struct Sled {
    database: sled::Db,
    folder: File,
}

impl Sled {
    pub fn open(path: &Path, memory_bytes: u64) -> io::Result<Self> {
        outwait_lock(path);
        // sled counts a cached page by its size on disk, which is a small part of its size in memory.
        let database = sled::Config::new().path(path).cache_capacity(memory_bytes / 8).open()?;
        Ok(Self { database, folder: File::open(path)? })
    }
}

/// The threads of a sled that this process has dropped keep its file locked until their work is done.
fn outwait_lock(path: &Path) {
    let Ok(file) = File::open(path.join("db")) else { return };
    let began = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < UNLOCK_TIME {
        thread::sleep(Duration::from_millis(5));
    }
    // Closing it would not do, while a child that another thread is starting has a copy.
    file.unlock().ok();
}

impl Engine for Sled {
    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        View::get(&self.database, key)
    }

    fn view(&self) -> Box<dyn View> {
        Box::new(self.database.clone())
    }

    fn commit(&self, batch: Batch) -> io::Result<()> {
        let mut writes = sled::Batch::default();
        for (key, value) in batch {
            match value {
                Some(value) => writes.insert(&*key, &*value),
                None => writes.remove(&*key),
            }
        }
        Ok(self.database.apply_batch(writes)?)
    }

    /// sled's flush only starts the writes, and leaves out the files that hold large values.
    fn sync(&self) -> io::Result<()> {
        self.database.flush()?;
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&self.folder)?;
        #[cfg(not(target_os = "linux"))]
        rustix::fs::sync();
        self.folder.sync_all()
    }

    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()> {
        for pair in pairs {
            let (key, value) = pair?;
            self.database.insert(&*key, &*value)?;
        }
        Ok(())
    }

    /// sled reuses its free space, and cannot be made to give it back.
    fn reclaim(&self, _freed_bytes: u64) -> io::Result<bool> {
        Ok(true)
    }
}

impl View for sled::Db {
    fn is_frozen(&self) -> bool {
        false
    }

    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        Ok(sled::Tree::get(self, key)?.map(|value| Slice::new(&value)))
    }

    fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_> {
        if reverse {
            return backwards::range(self, keys);
        }
        let pairs = sled::Tree::range::<&[u8], _>(self, bounds(keys));
        Box::new(pairs.map(|pair| Ok(pair.map(|(key, value)| (Slice::new(&key), Slice::new(&value)))?)))
    }
}
