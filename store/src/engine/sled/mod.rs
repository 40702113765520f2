//! The engine on sled.
//!
//! sled 0.34 keeps a page of over a quarter of a segment in a file of its own, which it never syncs, and it deletes the
//! page's old file at once. A crash then loses rows that were synced long ago. So segments are large here and values
//! are [cut into chunks](chunks), which keeps every page in sled's one file.

mod backwards;
mod chunks;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::{Mutex, RwLock};
use withy_model::KeyRange;

use super::{Batch, Engine, Pairs, Slice, View, bounds};
use crate::Disk;
use crate::folders::{remove, swap_in};

const UNLOCK_TIME: Duration = Duration::from_secs(30);
const SEGMENT_BYTES: usize = 8 << 20;
/// How much of a copy or a snapshot is written at once. Each batch waits for the disk.
const STEP_BYTES: usize = 512 << 10;
/// Less than this leaves no gap worth the name.
const LEAST_REMOVED_BYTES: u64 = 1 << 20;
/// A copy is tried again after so many times what the last try took.
const REST: u32 = 4;
/// Writes leave so many reserves free, since space comes back only through a copy or after the file has grown further.
const RESERVES: u64 = 2;

pub(super) struct Sled {
    /// It is replaced by a copy, to give space back.
    database: RwLock<sled::Db>,
    path: PathBuf,
    memory_bytes: u64,
    disk: Arc<Disk>,
    /// Held from finding the chunks that a batch replaces to its end, and while a copy is made.
    writing: Mutex<Waste>,
}

struct Waste {
    /// Of the values that were removed or replaced since a copy was last tried.
    removed_bytes: u64,
    rests_until: Instant,
    /// How much less the values hold than they once did.
    gap_bytes: u64,
    /// That, and the segments of the file, when they were last looked at.
    seen: (u64, u64),
}

/// Whole values, where the view of a `sled::Db` has them as they are stored.
struct Values(sled::Db);

fn open_database(path: &Path, memory_bytes: u64) -> io::Result<sled::Db> {
    outwait_lock(path);
    // sled counts a cached page by its size on disk, which is a small part of its size in memory.
    let config = sled::Config::new().path(path).segment_size(SEGMENT_BYTES).cache_capacity(memory_bytes / 8);
    // So that a kill loses what was not synced.
    #[cfg(feature = "faults")]
    let config = if crate::faults::is_enabled() { config.flush_every_ms(None) } else { config };
    let database = config.open()?;
    #[cfg(target_os = "linux")]
    make_writes_synchronous(&path.join("db")).ok();
    Ok(database)
}

fn segments_in(path: &Path) -> io::Result<u64> {
    Ok(path.join("db").metadata()?.len().div_ceil(SEGMENT_BYTES as u64))
}

/// sled's flush only starts the writes.
fn sync(database: &sled::Db, path: &Path) -> io::Result<()> {
    database.flush()?;
    for file in std::fs::read_dir(path)? {
        File::open(file?.path())?.sync_all()?;
    }
    File::open(path)?.sync_all()
}

impl Sled {
    pub fn open(path: &Path, memory_bytes: u64, disk: Arc<Disk>) -> io::Result<Self> {
        remove(&path.with_extension("copy"))?;
        let database = RwLock::new(open_database(path, memory_bytes)?);
        disk.set_kept(RESERVES * disk.reserve_bytes());
        // Nothing is known of what was removed before this start.
        let segments = segments_in(path)?;
        let (removed_bytes, gap_bytes) = (LEAST_REMOVED_BYTES, segments * SEGMENT_BYTES as u64);
        let waste = Waste { removed_bytes, rests_until: Instant::now(), gap_bytes, seen: (gap_bytes, segments) };
        Ok(Self { database, path: path.to_owned(), memory_bytes, disk, writing: Mutex::new(waste) })
    }

    fn replace_by_copy(&self, waste: &mut Waste, go_on: &dyn Fn() -> bool) -> io::Result<()> {
        let began = Instant::now();
        let copy = self.path.with_extension("copy");
        let is_whole = self.copy_to(&copy, go_on).or_else(|cause| match cause.kind() {
            io::ErrorKind::StorageFull => Ok(false),
            _ => Err(cause),
        })?;
        outwait_lock(&copy);
        if is_whole {
            waste.gap_bytes = 0;
            let mut database = self.database.write();
            std::fs::rename(&copy, self.path.with_extension("new"))?;
            swap_in(&self.path)?;
            *database = open_database(&self.path, self.memory_bytes)?;
        }
        remove(&copy)?;
        if is_whole || go_on() {
            (waste.removed_bytes, waste.rests_until) = (0, Instant::now() + began.elapsed() * REST);
        }
        Ok(())
    }

    /// Returns whether all of it fitted. Writers must wait meanwhile.
    fn copy_to(&self, path: &Path, go_on: &dyn Fn() -> bool) -> io::Result<bool> {
        let Ok(_claim) = self.disk.claim(SEGMENT_BYTES as u64 / 2) else { return Ok(false) };
        let copy = open_database(path, self.memory_bytes / 2)?;
        let mut bytes = 0;
        for pair in self.database.read().iter() {
            let (key, value) = pair?;
            bytes += key.len() + value.len();
            copy.insert(key, value)?;
            if bytes > STEP_BYTES {
                bytes = 0;
                copy.flush()?;
                if !go_on() || self.disk.claim(STEP_BYTES as u64).is_err() {
                    return Ok(false);
                }
            }
        }
        sync(&copy, path).map(|()| true)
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
        self.view().get(key)
    }

    fn view(&self) -> Box<dyn View> {
        Box::new(Values(self.database.read().clone()))
    }

    fn commit(&self, batch: Batch) -> io::Result<()> {
        let mut waste = self.writing.lock();
        if self.disk.is_critical() {
            // sled writes when it likes, and cannot repeat a write that finds no room.
            self.disk.make_room(SEGMENT_BYTES as u64);
        }
        let database = self.database.read();
        let mut writes = sled::Batch::default();
        for (key, value) in batch {
            let removed_bytes = chunks::write(&database, &key, value.as_deref(), &mut writes)?;
            waste.removed_bytes += removed_bytes;
            waste.gap_bytes = (waste.gap_bytes + removed_bytes).saturating_sub(value.map_or(0, |it| it.len() as u64));
        }
        Ok(database.apply_batch(writes)?)
    }

    fn sync_within(&self, _patience: Duration) -> io::Result<()> {
        sync(&self.database.read(), &self.path)
    }

    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()> {
        let (mut batch, mut bytes) = (Batch::new(), 0);
        for pair in pairs {
            let (key, value) = pair?;
            bytes += key.len() + value.len();
            batch.insert(key, Some(value));
            if bytes > STEP_BYTES {
                self.commit(std::mem::take(&mut batch))?;
                bytes = 0;
            }
        }
        self.commit(batch)
    }

    /// A copy is likely to fit once the span is cleared, so writes must not take its room first.
    fn discard(&self, _span: &KeyRange) -> io::Result<()> {
        self.disk.set_kept(RESERVES * self.disk.reserve_bytes());
        self.writing.lock().rests_until = Instant::now();
        Ok(())
    }

    /// sled seldom shrinks its file, and does not tell how much of it is free. So after removals, writes may go on until
    /// the file grows. On a disk that is short, it is also replaced by a copy if that fits.
    fn reclaim(&self, _freed_bytes: u64, go_on: &dyn Fn() -> bool) -> io::Result<bool> {
        let mut waste = self.writing.lock();
        let segments = segments_in(&self.path)?;
        // Removing makes the file grow too, and that says nothing about the gaps.
        if segments > waste.seen.1 && waste.gap_bytes <= waste.seen.0 {
            waste.gap_bytes = 0;
        }
        waste.seen = (waste.gap_bytes, segments);
        let is_worth_a_copy = self.disk.room_bytes() < RESERVES * self.disk.reserve_bytes() + SEGMENT_BYTES as u64
            && waste.removed_bytes >= LEAST_REMOVED_BYTES
            && Instant::now() >= waste.rests_until;
        if is_worth_a_copy {
            self.replace_by_copy(&mut waste, go_on)?;
        }
        let (has_gaps, reserve_bytes) = (waste.gap_bytes >= LEAST_REMOVED_BYTES && go_on(), self.disk.reserve_bytes());
        self.disk.set_kept(if has_gaps { reserve_bytes } else { RESERVES * reserve_bytes });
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
