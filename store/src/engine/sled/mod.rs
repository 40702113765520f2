//! The engine on sled.
//!
//! sled 0.34 keeps a page of over a quarter of a segment in a file of its own, which it never syncs, and it deletes the
//! page's old file at once. A crash then loses rows that were synced long ago. So segments are large here and values
//! are [cut into chunks](chunks), which keeps every page in sled's one file.

mod backwards;
mod chunks;

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use withy_model::KeyRange;

use super::{Batch, Engine, Pairs, Slice, View, bounds};

const UNLOCK_TIME: Duration = Duration::from_secs(30);
const SEGMENT_BYTES: usize = 8 << 20;

pub(super) struct Sled {
    database: sled::Db,
    folder: File,
    /// Held from finding the chunks that a batch replaces to its end.
    writing: Mutex<()>,
}

/// Whole values, where the view of a `sled::Db` has them as they are stored.
struct Values(sled::Db);

impl Sled {
    pub fn open(path: &Path, memory_bytes: u64) -> io::Result<Self> {
        outwait_lock(path);
        // sled counts a cached page by its size on disk, which is a small part of its size in memory.
        let config = sled::Config::new().path(path).segment_size(SEGMENT_BYTES).cache_capacity(memory_bytes / 8);
        // So that a kill loses what was not synced.
        #[cfg(feature = "faults")]
        let config = if crate::faults::is_enabled() { config.flush_every_ms(None) } else { config };
        let database = config.open()?;
        #[cfg(target_os = "linux")]
        make_writes_synchronous(&path.join("db")).ok();
        Ok(Self { database, folder: File::open(path)?, writing: Mutex::new(()) })
    }
}

/// sled reuses a segment once it has written what replaces it, but on Linux it does not sync that. This is `chattr +S`,
/// which ext4, XFS and Btrfs have.
#[cfg(target_os = "linux")]
fn make_writes_synchronous(path: &Path) -> io::Result<()> {
    use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
    let file = File::open(path)?;
    Ok(ioctl_setflags(&file, ioctl_getflags(&file)? | IFlags::SYNC)?)
}

/// The threads of a sled that this process has dropped keep its file locked until their work is done.
pub(crate) fn outwait_lock(path: &Path) {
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
        chunks::read(&self.database, key, View::get(&self.database, key)?)
    }

    fn view(&self) -> Box<dyn View> {
        Box::new(Values(self.database.clone()))
    }

    fn commit(&self, batch: Batch) -> io::Result<()> {
        let _writing = self.writing.lock();
        let mut writes = sled::Batch::default();
        for (key, value) in batch {
            chunks::write(&self.database, &key, value.as_deref(), &mut writes)?;
        }
        Ok(self.database.apply_batch(writes)?)
    }

    /// sled's flush only starts the writes.
    fn sync_within(&self, _patience: Duration) -> io::Result<()> {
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
            self.commit(Batch::from([(key, Some(value))]))?;
        }
        Ok(())
    }

    fn discard(&self, _span: &KeyRange) -> io::Result<()> {
        Ok(())
    }

    /// sled reuses its free space, and cannot be made to give it back.
    fn reclaim(&self, _freed_bytes: u64, _go_on: &dyn Fn() -> bool) -> io::Result<bool> {
        Ok(true)
    }
}

impl View for Values {
    fn is_frozen(&self) -> bool {
        false
    }

    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        chunks::read(&self.0, key, View::get(&self.0, key)?)
    }

    fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_> {
        let keys = keys.intersect(&KeyRange { start: chunks::END.to_vec(), end: None });
        let whole = |(key, stored): (Slice, Slice)| Ok(chunks::read(&self.0, &key, Some(stored))?.map(|it| (key, it)));
        Box::new(View::range(&self.0, &keys, reverse).filter_map(move |pair| pair.and_then(whole).transpose()))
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
