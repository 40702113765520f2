//! Faults for tests. It is compiled only with the feature `faults`, and acts only if `WITHY_FAULTS` is set.
//!
//! The log and the engines keep in memory what is not synced, so killing the process is a power cut. Files in the
//! node's `faults` folder switch on more:
//!
//! | File | Effect |
//! |---|---|
//! | `stall-log` | The log's syncs block |
//! | `fail-sync` | Every sync fails |
//! | `disk-full` | The node sees no spare room |
//! | `disk-size` | The node sees a disk of the bytes that the file holds, with nothing on it but its folder |
//! | `slow-apply` | Applying pauses where a reader could see half of an entry |
//! | `hold-POINT`, `hold-POINT-GROUP` | A split, a move, a commit or a build stops at one of its steps |
//! | `lose-writes` | The engine drops the writes to the table or index whose id the file holds |
//! | `level` | The node reports the level that the file holds |
//! | `clock` | The wall clock is wrong by the microseconds that the file holds |
//! | `via-ADDRESS` | Calls to that address go to the one that the file holds |
//!
//! `WITHY_FAULT_BUG` names a bug to plant.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use withy_model::{GroupId, KeyRange};

use crate::apply::Work;
use crate::engine::{Batch, Engine, Pairs, Slice, View};

/// Reads go straight to the engine, so that tests meet its own races.
struct Faulty {
    engine: Arc<dyn Engine>,
    folder: PathBuf,
}

pub(crate) fn is_enabled() -> bool {
    static IS_ENABLED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("WITHY_FAULTS").is_some());
    *IS_ENABLED
}

/// Whether the node in `folder` is to suffer `fault` now.
pub fn is_on(folder: &Path, fault: &str) -> bool {
    is_enabled() && folder.join("faults").join(fault).exists()
}

/// What the file `fault` holds.
pub fn setting(folder: &Path, fault: &str) -> Option<String> {
    is_enabled().then(|| std::fs::read_to_string(folder.join("faults").join(fault)).ok())?
}

pub(crate) static BUG: LazyLock<Option<String>> =
    LazyLock::new(|| std::env::var("WITHY_FAULT_BUG").ok().filter(|_| is_enabled()));

/// Whether the node is to wait at `point` for this group. If so, it leaves the file `held-POINT`.
pub fn holds(folder: &Path, point: &str, group: GroupId) -> bool {
    let is_held = is_on(folder, &format!("hold-{point}")) || is_on(folder, &format!("hold-{point}-{group}"));
    if is_held {
        mark(folder, point);
    }
    is_held
}

pub(crate) fn holds_apply(folder: &Path, work: &Work, group: GroupId) -> bool {
    match work {
        Work::Writes(writes) => !writes.requests.is_empty() && holds(folder, "apply-writes", group),
        work => work.splits_group() && holds(folder, "apply-split", group),
    }
}

/// Leaves the file `held-POINT`.
pub fn mark(folder: &Path, point: &str) {
    if is_enabled() {
        let faults = folder.join("faults");
        std::fs::create_dir_all(&faults).and_then(|()| std::fs::write(faults.join(format!("held-{point}")), "")).ok();
    }
}

/// In all, and free.
pub(crate) fn size_of_volume(folder: &Path) -> Option<(u64, u64)> {
    fn used_bytes(path: &Path) -> u64 {
        match std::fs::read_dir(path) {
            Ok(entries) => entries.flatten().map(|entry| used_bytes(&entry.path())).sum(),
            Err(_) => std::fs::metadata(path).map_or(0, |file| file.blocks() * 512),
        }
    }
    let total_bytes: u64 = setting(folder, "disk-size")?.parse().ok()?;
    Some((total_bytes, total_bytes.saturating_sub(used_bytes(folder))))
}

/// A wide batch pauses for long enough that several reads fit in, even on a busy machine.
pub(crate) fn pause_apply(folder: &Path, keys: usize) {
    if is_on(folder, "slow-apply") {
        std::thread::sleep(Duration::from_micros(100 * keys.clamp(20, 500) as u64));
    }
}

pub(crate) fn before_log_sync(folder: &Path) -> io::Result<()> {
    while is_on(folder, "stall-log") {
        std::thread::sleep(Duration::from_millis(5));
    }
    before_sync(folder)
}

fn before_sync(folder: &Path) -> io::Result<()> {
    if is_on(folder, "fail-sync") { Err(rustix::io::Errno::NOSPC.into()) } else { Ok(()) }
}

pub(crate) fn wrap(engine: Arc<dyn Engine>, folder: &Path) -> Arc<dyn Engine> {
    if is_enabled() { Arc::new(Faulty { engine, folder: folder.into() }) } else { engine }
}

impl Engine for Faulty {
    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.engine.get(key)
    }

    fn view(&self) -> Box<dyn View> {
        self.engine.view()
    }

    fn commit(&self, mut batch: Batch) -> io::Result<()> {
        let lost = setting(&self.folder, "lose-writes");
        if let Some(table) = lost.and_then(|text| text.trim().parse::<u32>().ok()) {
            batch.retain(|key, _| !(matches!(key[0], b'r' | b'x') && key[1..].starts_with(&table.to_be_bytes())));
        }
        self.engine.commit(batch)
    }

    fn sync_within(&self, patience: Duration) -> io::Result<()> {
        before_sync(&self.folder)?;
        self.engine.sync_within(patience)
    }

    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()> {
        self.engine.ingest(pairs)
    }

    fn discard(&self, span: &KeyRange) -> io::Result<()> {
        self.engine.discard(span)
    }

    fn reclaim(&self, freed_bytes: u64, go_on: &dyn Fn() -> bool) -> io::Result<bool> {
        self.engine.reclaim(freed_bytes, go_on)
    }
}
