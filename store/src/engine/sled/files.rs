//! Opening and syncing sled's files, with the workarounds that make its writes durable.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::faults;

pub(super) const SEGMENT_BYTES: usize = 8 << 20;
const UNLOCK_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn open_database(path: &Path, memory_bytes: u64) -> io::Result<sled::Db> {
    wait_for_unlock(path);
    // sled counts a cached page by its size on disk, which is a small part of its size in memory.
    let config = sled::Config::new()
        .path(path)
        .segment_size(SEGMENT_BYTES)
        .cache_capacity(memory_bytes / 8);
    // Under fault injection a kill must lose what was not synced.
    let config = if faults::is_enabled() {
        config.flush_every_ms(None)
    } else {
        config
    };
    let database = config.open()?;
    #[cfg(target_os = "linux")]
    make_writes_synchronous(&path.join("db")).ok();
    Ok(database)
}

/// The size of the database's file, in segments.
pub(super) fn segments_in(path: &Path) -> io::Result<u64> {
    Ok(path
        .join("db")
        .metadata()?
        .len()
        .div_ceil(SEGMENT_BYTES as u64))
}

/// Syncs every file of the database, since sled's own flush only starts the writes.
pub(super) fn sync(database: &sled::Db, path: &Path) -> io::Result<()> {
    database.flush()?;
    for file in std::fs::read_dir(path)? {
        File::open(file?.path())?.sync_all()?;
    }
    File::open(path)?.sync_all()
}

/// Does `chattr +S`, which ext4, XFS and Btrfs have. sled reuses a segment once it has written what
/// replaces it, but on Linux it does not sync that first.
#[cfg(target_os = "linux")]
fn make_writes_synchronous(path: &Path) -> io::Result<()> {
    use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
    let file = File::open(path)?;
    let flags = ioctl_getflags(&file)? | IFlags::SYNC;
    Ok(ioctl_setflags(&file, flags)?)
}

/// Waits, up to a limit, until the database's file is unlocked. The threads of a database that this
/// process has dropped keep it locked until their work is done.
pub(crate) fn wait_for_unlock(path: &Path) {
    let Ok(file) = File::open(path.join("db")) else {
        return;
    };
    let began = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock))
        && began.elapsed() < UNLOCK_TIMEOUT
    {
        thread::sleep(Duration::from_millis(5));
    }
    // Closing the file would not unlock it while a child process, which another thread may be
    // starting, has a copy of the descriptor.
    file.unlock().ok();
}
