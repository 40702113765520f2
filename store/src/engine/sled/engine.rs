//! sled as an [`Engine`].
//!
//! sled seldom shrinks its file, and does not tell how much of it is free. So the engine estimates
//! the gaps in the file, and gives space back by replacing the database with a copy.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use withy_model::KeyRange;

use super::chunks;
use super::files::{SEGMENT_BYTES, open_database, segments_in, sync, wait_for_unlock};
use super::views::WholeValues;
use crate::disk::Disk;
use crate::engine::{Batch, Engine, Pairs, Slice, View};
use crate::folders::{remove, swap_in};

/// How much of a copy or a Raft snapshot is written at once. Each batch waits for the disk.
const STEP_BYTES: usize = 512 << 10;
/// Removing less than this is taken to leave no gap.
const MIN_REMOVED_BYTES: u64 = 1 << 20;
/// A copy is tried again only after so many times what the last try took.
const BACKOFF_FACTOR: u32 = 4;
/// Writes leave so many of the disk's reserves free, since space comes back only through a copy or
/// after the file has grown further.
const HEADROOM_RESERVES: u64 = 2;

pub(crate) struct Sled {
    /// Locked for writing only while a copy replaces it.
    database: RwLock<sled::Db>,
    path: PathBuf,
    memory_bytes: u64,
    disk: Arc<Disk>,
    /// The write lock. A batch holds it from finding the chunks that it replaces to its end, and a
    /// copy throughout.
    writing: Mutex<Waste>,
}

/// An estimate of the unused space in sled's file.
struct Waste {
    /// The size of the values that were removed or replaced since a copy was last tried.
    removed_bytes: u64,
    /// The earliest time for the next copy.
    next_copy_at: Instant,
    /// How much less the values hold than they once did.
    gap_bytes: u64,
    /// `gap_bytes` at the last call of `reclaim`.
    seen_gap_bytes: u64,
    /// The file's number of segments at that time.
    seen_segments: u64,
}

impl Sled {
    pub fn open(path: &Path, memory_bytes: u64, disk: Arc<Disk>) -> io::Result<Self> {
        remove(&path.with_extension("copy"))?;
        let database = RwLock::new(open_database(path, memory_bytes)?);
        disk.set_headroom(HEADROOM_RESERVES * disk.reserve_bytes());
        // Nothing is known of what was removed before this start.
        let segments = segments_in(path)?;
        let gap_bytes = segments * SEGMENT_BYTES as u64;
        let waste = Waste {
            removed_bytes: MIN_REMOVED_BYTES,
            next_copy_at: Instant::now(),
            gap_bytes,
            seen_gap_bytes: gap_bytes,
            seen_segments: segments,
        };
        Ok(Self {
            database,
            path: path.to_owned(),
            memory_bytes,
            disk,
            writing: Mutex::new(waste),
        })
    }

    /// Replaces the database with a copy that has no gaps, if that fits on the disk. Returns whether it did.
    fn replace_by_copy(
        &self,
        waste: &mut Waste,
        should_continue: &dyn Fn() -> bool,
    ) -> io::Result<bool> {
        let began = Instant::now();
        let copy = self.path.with_extension("copy");
        let is_whole = match self.copy_to(&copy, should_continue) {
            Err(cause) if cause.kind() == io::ErrorKind::StorageFull => false,
            outcome => outcome?,
        };
        wait_for_unlock(&copy);
        if is_whole {
            waste.gap_bytes = 0;
            let mut database = self.database.write();
            std::fs::rename(&copy, self.path.with_extension("new"))?;
            swap_in(&self.path)?;
            *database = open_database(&self.path, self.memory_bytes)?;
        }
        remove(&copy)?;
        if is_whole || should_continue() {
            waste.removed_bytes = 0;
            waste.next_copy_at = Instant::now() + began.elapsed() * BACKOFF_FACTOR;
        }
        Ok(is_whole)
    }

    /// Copies the database to `path`, and returns whether the copy is whole. The caller holds the
    /// write lock.
    fn copy_to(&self, path: &Path, should_continue: &dyn Fn() -> bool) -> io::Result<bool> {
        let Ok(_reservation) = self.disk.reserve(SEGMENT_BYTES as u64 / 2) else {
            return Ok(false);
        };
        let copy = open_database(path, self.memory_bytes / 2)?;
        let mut bytes = 0;
        for pair in self.database.read().iter() {
            let (key, value) = pair?;
            bytes += key.len() + value.len();
            copy.insert(key, value)?;
            if bytes > STEP_BYTES {
                bytes = 0;
                copy.flush()?;
                if !should_continue() || self.disk.reserve(STEP_BYTES as u64).is_err() {
                    return Ok(false);
                }
            }
        }
        sync(&copy, path)?;
        Ok(true)
    }
}

impl Engine for Sled {
    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.view().get(key)
    }

    fn view(&self) -> Box<dyn View> {
        Box::new(WholeValues(self.database.read().clone()))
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
            waste.gap_bytes = (waste.gap_bytes + removed_bytes)
                .saturating_sub(value.map_or(0, |it| it.len() as u64));
        }
        Ok(database.apply_batch(writes)?)
    }

    fn sync_within(&self, _max_wait: Duration) -> io::Result<()> {
        sync(&self.database.read(), &self.path)
    }

    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()> {
        let mut batch = Batch::new();
        let mut bytes = 0;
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

    /// Frees nothing. But a copy is likely to fit once the span is cleared, so writes must not take
    /// its room first.
    fn discard(&self, _span: &KeyRange) -> io::Result<()> {
        self.disk
            .set_headroom(HEADROOM_RESERVES * self.disk.reserve_bytes());
        self.writing.lock().next_copy_at = Instant::now();
        Ok(())
    }

    /// Writers wait meanwhile.
    fn purge(&self) -> io::Result<bool> {
        self.replace_by_copy(&mut self.writing.lock(), &|| true)
    }

    /// Replaces the database with a copy, if the disk is short and that fits. After removals it
    /// also lowers the headroom, so that writes may fill the gaps until the file grows.
    fn reclaim(&self, _freed_bytes: u64, should_continue: &dyn Fn() -> bool) -> io::Result<bool> {
        let mut waste = self.writing.lock();
        let segments = segments_in(&self.path)?;
        // A file that grew has no gaps left, unless more was removed meanwhile: removing makes it
        // grow too.
        if segments > waste.seen_segments && waste.gap_bytes <= waste.seen_gap_bytes {
            waste.gap_bytes = 0;
        }
        waste.seen_gap_bytes = waste.gap_bytes;
        waste.seen_segments = segments;
        let is_worth_a_copy = self.disk.room_bytes()
            < HEADROOM_RESERVES * self.disk.reserve_bytes() + SEGMENT_BYTES as u64
            && waste.removed_bytes >= MIN_REMOVED_BYTES
            && Instant::now() >= waste.next_copy_at;
        if is_worth_a_copy {
            self.replace_by_copy(&mut waste, should_continue)?;
        }
        let has_gaps = waste.gap_bytes >= MIN_REMOVED_BYTES && should_continue();
        let reserve_bytes = self.disk.reserve_bytes();
        self.disk.set_headroom(if has_gaps {
            reserve_bytes
        } else {
            HEADROOM_RESERVES * reserve_bytes
        });
        Ok(true)
    }
}
