//! Accounting for the free space on a node's disk: admission control for writes, and reservations
//! for the node's own work.
//!
//! The free space is used in this order, so that a full disk still takes deletes and can be cleaned
//! up:
//!
//! | Part | Used by |
//! |---|---|
//! | Spare: all but the reserve | Writes that add data, new replicas, queries that spill |
//! | The reserve, down to its floor | Deletes, and work with a reservation: compaction, snapshots |
//! | The floor | The Raft log and the memtables, for what was admitted already |
//!
//! Other programs heed none of this. So a part of the reserve is held in a ballast file, which
//! counts as free and shrinks when the room is needed.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::faults;

const BALLAST: &str = "reserve";
/// For the directory entries and the partly filled blocks that come with a write.
const SLACK_BYTES: u64 = 256 << 10;
/// How long a write that must not fail waits for room, once the ballast is gone.
const FULL_DISK_TIMEOUT: Duration = Duration::from_secs(10);

/// The free space of the volume that holds a node's folder.
pub struct Disk {
    /// The node's folder.
    pub(crate) folder: PathBuf,
    reserve_bytes: u64,
    ballast: Mutex<Ballast>,
    /// Free space and ballast together, when they were last measured.
    available_bytes: AtomicU64,
    /// What the memtables will take once they are written.
    unflushed_bytes: AtomicU64,
    /// Set aside for the writes that are under way.
    admitted_bytes: AtomicU64,
    /// Set aside for the node's own work.
    own_work_bytes: AtomicU64,
    /// Whether the engine can take little more until it has room to compact.
    is_stalled: AtomicBool,
    /// What new data must leave free. It is the reserve, unless the engine says otherwise.
    headroom_bytes: AtomicU64,
}

/// A file that only takes up space, so that other programs cannot.
struct Ballast {
    file: File,
    held_bytes: u64,
}

/// Room that is set aside until this is dropped.
pub struct Reservation {
    disk: Arc<Disk>,
    /// Picks the disk's total that includes `bytes`.
    counter: fn(&Disk) -> &AtomicU64,
    bytes: u64,
}

/// The size of the reserve: a tenth of the disk, or a fifth of a small one, and at most 512 MiB.
fn reserve_for(total_bytes: u64) -> u64 {
    (total_bytes / 10).clamp((total_bytes / 5).min(64 << 20), 512 << 20)
}

/// The total and the free bytes.
fn size_of_volume(folder: &Path) -> io::Result<(u64, u64)> {
    if let Some(sizes) = faults::size_of_volume(folder) {
        return Ok(sizes);
    }
    let volume = statvfs(folder)?;
    Ok((
        volume.f_blocks * volume.f_frsize,
        volume.f_bavail * volume.f_frsize,
    ))
}

impl Disk {
    pub(crate) fn open(folder: &Path) -> io::Result<Arc<Self>> {
        let (total_bytes, _) = size_of_volume(folder)?;
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(folder.join(BALLAST))?;
        let metadata = file.metadata()?;
        // Copying the folder may have made the file sparse.
        let held_bytes = metadata.len().min(metadata.blocks() * 512);
        let disk = Self {
            folder: folder.to_owned(),
            reserve_bytes: reserve_for(total_bytes),
            ballast: Mutex::new(Ballast { file, held_bytes }),
            available_bytes: AtomicU64::new(0),
            unflushed_bytes: AtomicU64::new(0),
            admitted_bytes: AtomicU64::new(0),
            own_work_bytes: AtomicU64::new(0),
            is_stalled: AtomicBool::new(false),
            headroom_bytes: AtomicU64::new(reserve_for(total_bytes)),
        };
        // For the small files that a start writes.
        disk.make_room(SLACK_BYTES);
        Ok(Arc::new(disk))
    }

    /// The sizes of files and buffers derive from the reserve, so that each step of a clean-up fits
    /// into it.
    pub(crate) fn reserve_bytes(&self) -> u64 {
        self.reserve_bytes
    }

    fn floor_bytes(&self) -> u64 {
        (self.reserve_bytes / 8).min(16 << 20)
    }

    fn free_bytes(&self) -> u64 {
        size_of_volume(&self.folder).map_or(u64::MAX / 2, |(_, free_bytes)| free_bytes)
    }

    /// Asks the file system for the free space.
    pub(crate) fn measure(&self) {
        let ballast = self.ballast.lock();
        self.available_bytes
            .store(self.free_bytes() + ballast.held_bytes, Relaxed);
    }

    /// Notices what other programs have written or removed, and fills the ballast if there is room.
    /// Call it often.
    pub fn tend(&self) {
        self.measure();
        let wanted_bytes = (self.reserve_bytes / 4).min(64 << 20);
        let Ballast { file, held_bytes } = &mut *self.ballast.lock();
        // Some file systems cannot allocate ahead, and go without.
        if *held_bytes < wanted_bytes
            && self.spare_bytes() > 0
            && fallocate(&*file, FallocateFlags::empty(), 0, wanted_bytes).is_ok()
        {
            *held_bytes = wanted_bytes;
        }
    }

    pub(crate) fn set_unflushed(&self, bytes: u64) {
        self.unflushed_bytes.store(bytes, Relaxed);
    }

    pub(crate) fn set_stalled(&self, is_stalled: bool) {
        self.is_stalled.store(is_stalled, Relaxed);
    }

    pub(crate) fn set_headroom(&self, bytes: u64) {
        self.headroom_bytes.store(bytes, Relaxed);
    }

    /// What is available beyond all that is bound to be written.
    fn uncommitted_bytes(&self) -> u64 {
        self.available_bytes
            .load(Relaxed)
            .saturating_sub(self.unflushed_bytes.load(Relaxed) + self.admitted_bytes())
    }

    /// What the writes that are under way were expected to take.
    pub fn admitted_bytes(&self) -> u64 {
        self.admitted_bytes.load(Relaxed)
    }

    /// What new data may still take.
    pub fn spare_bytes(&self) -> u64 {
        if faults::is_on(&self.folder, "disk-full") {
            return 0;
        }
        self.uncommitted_bytes()
            .saturating_sub(self.headroom_bytes.load(Relaxed))
            .min(self.room_bytes())
    }

    /// What the node's own work may still reserve.
    pub fn room_bytes(&self) -> u64 {
        self.uncommitted_bytes()
            .saturating_sub(self.floor_bytes() + self.own_work_bytes.load(Relaxed))
    }

    /// Whether even deletes must wait, since the log and the memtables need what is left.
    pub fn is_exhausted(&self) -> bool {
        self.uncommitted_bytes() < self.floor_bytes() / 2 || self.is_stalled.load(Relaxed)
    }

    /// Whether it is worth some work to free space.
    pub(crate) fn is_short(&self) -> bool {
        self.spare_bytes() < self.reserve_bytes / 2
    }

    /// Whether half of the reserve is used up.
    pub fn is_critical(&self) -> bool {
        self.uncommitted_bytes() < self.reserve_bytes / 2
    }

    /// What the Raft logs of all replicas may hold together. The budget shrinks as the disk fills,
    /// in favour of rows.
    pub fn log_budget_bytes(&self) -> u64 {
        (self.reserve_bytes / 2 + self.spare_bytes()) / 4
    }

    /// Sets spare room aside for a write, until it is applied. `None` if there is too little.
    pub fn admit(self: &Arc<Self>, bytes: u64) -> Option<Reservation> {
        (bytes < self.spare_bytes()).then(|| self.set_aside(|disk| &disk.admitted_bytes, bytes))
    }

    /// Sets room aside for the node's own work, which may use the reserve.
    pub(crate) fn reserve(self: &Arc<Self>, bytes: u64) -> io::Result<Reservation> {
        let mut reservation = self.set_aside(|disk| &disk.own_work_bytes, 0);
        reservation.grow(bytes)?;
        Ok(reservation)
    }

    fn set_aside(self: &Arc<Self>, counter: fn(&Self) -> &AtomicU64, bytes: u64) -> Reservation {
        counter(self).fetch_add(bytes, Relaxed);
        Reservation {
            disk: self.clone(),
            counter,
            bytes,
        }
    }

    /// Shrinks the ballast until `bytes` are free, and no further, since another program may take
    /// what is left over.
    pub(crate) fn make_room(&self, bytes: u64) {
        let Ballast { file, held_bytes } = &mut *self.ballast.lock();
        let free_bytes = self.free_bytes();
        self.available_bytes
            .store(free_bytes + *held_bytes, Relaxed);
        let missing_bytes = (bytes + SLACK_BYTES).saturating_sub(free_bytes);
        let kept_bytes = held_bytes.saturating_sub(missing_bytes);
        if kept_bytes < *held_bytes && file.set_len(kept_bytes).is_ok() && file.sync_all().is_ok() {
            *held_bytes = kept_bytes;
        }
    }

    /// Retries a write of about `bytes` while it finds the disk full, giving up ballast for it.
    ///
    /// The write must be safe to repeat, which a sync never is.
    pub(crate) fn retry_while_full<T>(
        &self,
        bytes: u64,
        mut write: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        let began = Instant::now();
        loop {
            match write() {
                Err(cause)
                    if cause.kind() == io::ErrorKind::StorageFull
                        && began.elapsed() < FULL_DISK_TIMEOUT =>
                {
                    self.make_room(bytes);
                    std::thread::sleep(Duration::from_millis(10));
                }
                outcome => return outcome,
            }
        }
    }
}

impl Reservation {
    /// Sets `bytes` more aside, or fails with `StorageFull`.
    pub(crate) fn grow(&mut self, bytes: u64) -> io::Result<()> {
        self.disk.measure();
        if bytes > self.disk.room_bytes() {
            return Err(io::Error::new(
                io::ErrorKind::StorageFull,
                "the disk has no room for it",
            ));
        }
        self.bytes += bytes;
        let total_bytes = (self.counter)(&self.disk).fetch_add(bytes, Relaxed) + bytes;
        self.disk.make_room(total_bytes);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        (self.counter)(&self.disk).fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn the_reserve_follows_the_size_of_the_disk() {
        let reserves =
            [100, 300, 640, 2_000, 1_000_000].map(|total| reserve_for(total * MIB) / MIB);
        assert_eq!(reserves, [20, 60, 64, 200, 512]);
    }

    #[test]
    fn writes_stop_at_the_reserve_and_own_work_at_its_floor() {
        let folder = tempfile::tempdir().unwrap();
        let mut disk = Disk::open(folder.path()).unwrap();
        Arc::get_mut(&mut disk).unwrap().reserve_bytes = 64 * MIB;
        disk.set_headroom(64 * MIB);
        disk.available_bytes.store(80 * MIB, Relaxed);
        disk.set_unflushed(6 * MIB);
        let write = disk.admit(7 * MIB).unwrap();
        assert_eq!([disk.spare_bytes(), disk.room_bytes()], [3 * MIB, 59 * MIB]);
        assert!(disk.admit(4 * MIB).is_none());
        drop(write);
        assert!(disk.admit(4 * MIB).is_some());

        disk.available_bytes.store(12 * MIB, Relaxed);
        assert_eq!(
            (disk.spare_bytes(), disk.room_bytes(), disk.is_exhausted()),
            (0, 0, false)
        );
        disk.set_unflushed(9 * MIB);
        assert!(disk.is_exhausted());
    }
}
