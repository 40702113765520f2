//! Disk faults for tests. It is compiled only with the feature `faults`, and acts only if `WITHY_FAULTS` is set.
//!
//! Writes stay in memory until they are synced, so killing the process is a power cut. Files in the node's
//! `faults` folder switch on more: `stall-log` blocks the log's syncs, `fail-sync` fails every sync, and `hold-POINT`
//! or `hold-POINT-GROUP` stops a split, a move, a commit or a build at one of its steps. `lose-writes` holds the id of a
//! table or an index whose writes the engine drops, `clock` the microseconds by which the wall clock is wrong, and
//! `via-ADDRESS` where to dial in place of that address. `WITHY_FAULT_BUG` names a bug to plant.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use withy_model::{GroupId, KeyRange};

use crate::apply::Work;
use crate::engine::{Batch, Engine, Pairs, Slice, View, bounds};

struct Volatile {
    disk: Arc<dyn Engine>,
    unsynced: RwLock<Arc<Batch>>,
    folder: PathBuf,
    name: String,
    synced_at: Mutex<Instant>,
}

struct Overlay(Box<dyn View>, Arc<Batch>);

fn is_enabled() -> bool {
    std::env::var_os("WITHY_FAULTS").is_some()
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

pub(crate) fn wrap(disk: Arc<dyn Engine>, folder: &Path, name: &str) -> Arc<dyn Engine> {
    if !is_enabled() {
        return disk;
    }
    Arc::new(Volatile {
        disk,
        unsynced: RwLock::default(),
        folder: folder.into(),
        name: name.into(),
        synced_at: Instant::now().into(),
    })
}

impl Volatile {
    fn write_out(&self) -> io::Result<()> {
        self.disk.commit(Arc::unwrap_or_clone(std::mem::take(&mut *self.unsynced.write())))
    }
}

impl Engine for Volatile {
    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.unsynced.read().get(key).map_or_else(|| self.disk.get(key), |value| Ok(value.clone()))
    }

    fn view(&self) -> Box<dyn View> {
        let unsynced = self.unsynced.read();
        Box::new(Overlay(self.disk.view(), unsynced.clone()))
    }

    fn commit(&self, mut batch: Batch) -> io::Result<()> {
        let lost = setting(&self.folder, "lose-writes");
        if let Some(table) = lost.and_then(|text| text.trim().parse::<u32>().ok()) {
            batch.retain(|key, _| !(matches!(key[0], b'r' | b'x') && key[1..].starts_with(&table.to_be_bytes())));
        }
        Arc::make_mut(&mut self.unsynced.write()).extend(batch);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        while is_on(&self.folder, &format!("stall-{}", self.name)) {
            std::thread::sleep(Duration::from_millis(5));
        }
        if is_on(&self.folder, "fail-sync") {
            return Err(rustix::io::Errno::NOSPC.into());
        }
        if crate::is_planted("reply-before-sync") && self.name == "log" {
            let mut synced_at = self.synced_at.lock();
            if synced_at.elapsed() < Duration::from_millis(500) {
                return Ok(());
            }
            *synced_at = Instant::now();
        }
        self.write_out()?;
        self.disk.sync()
    }

    fn ingest(&self, pairs: Pairs<'_>) -> io::Result<()> {
        self.write_out()?;
        self.disk.ingest(pairs)
    }

    fn reclaim(&self, freed_bytes: u64) -> io::Result<bool> {
        self.write_out()?;
        self.disk.reclaim(freed_bytes)
    }
}

impl View for Overlay {
    fn is_frozen(&self) -> bool {
        self.0.is_frozen()
    }

    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        self.1.get(key).map_or_else(|| self.0.get(key), |value| Ok(value.clone()))
    }

    fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_> {
        let mut below = self.0.range(keys, reverse).peekable();
        let above = self.1.range::<[u8], _>(bounds(keys));
        let above: Box<dyn Iterator<Item = _>> = if reverse { Box::new(above.rev()) } else { Box::new(above) };
        let mut above = above.peekable();
        Box::new(std::iter::from_fn(move || {
            loop {
                let is_next = |(key, _): &(&Slice, _)| match below.peek() {
                    Some(Ok((other, _))) => *key == other || (*key < other) != reverse,
                    other => other.is_none(),
                };
                let Some((key, value)) = above.next_if(is_next) else { return below.next() };
                below.next_if(|pair| pair.as_ref().is_ok_and(|(other, _)| other == key));
                if let Some(value) = value {
                    return Some(Ok((key.clone(), value.clone())));
                }
            }
        }))
    }
}
