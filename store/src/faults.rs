//! Fault injection for tests.
//!
//! The hooks act only in a build that [has them](AVAILABLE), and only if the environment variable
//! `WITHY_FAULTS` is set. In any other build each folds away to nothing.
//!
//! The log and the engines then keep in memory what is not synced, so killing the process is like a
//! power cut. Files in the node's `faults` folder switch on more:
//!
//! | File | Effect |
//! |---|---|
//! | `stall-log` | The log's syncs block |
//! | `fail-sync` | Every sync fails |
//! | `disk-full` | The node sees no spare room |
//! | `disk-size` | The node has to itself a disk of as many bytes as the file says |
//! | `slow-apply` | Applying pauses where a reader could see half of an entry |
//! | `hold-POINT`, `hold-POINT-GROUP` | A split, move, commit, build or sweep stops at one of its steps |
//! | `lose-writes` | The engine drops the writes to the table or index whose id the file holds |
//! | `eager-place` | The node places a blank replica without waiting for the split that seeds it |
//! | `level` | The node reports the level that the file holds |
//! | `busy-percent` | The node reports its workers as so busy, on a machine with an idle core |
//! | `clock` | The wall clock is wrong by the microseconds that the file holds |
//! | `via-ADDRESS` | Calls to that address go to the one that the file holds |
//!
//! `WITHY_FAULT_BUG` names a bug to [plant](is_planted).

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, io, thread};

use withy_model::GroupId;

/// Whether this build has the hooks: a debug build does, and a release build with the feature
/// `faults`.
pub const AVAILABLE: bool = cfg!(any(debug_assertions, feature = "faults"));

/// The folder of the switches, within the node's folder.
const SWITCHES: &str = "faults";

static IS_REQUESTED: LazyLock<bool> = LazyLock::new(|| env::var_os("WITHY_FAULTS").is_some());
static PLANTED_BUG: LazyLock<Option<String>> = LazyLock::new(|| env::var("WITHY_FAULT_BUG").ok());

/// Whether the hooks act. Every hook asks this before it does anything else.
#[inline]
pub fn is_enabled() -> bool {
    AVAILABLE && *IS_REQUESTED
}

/// Whether a test has planted this bug, to show that its checks find it.
#[inline]
pub fn is_planted(bug: &str) -> bool {
    is_enabled() && PLANTED_BUG.as_deref() == Some(bug)
}

/// What a test has this node report in place of the measured slowdown of its queries. It needs no other hook, since
/// every test wants plans that do not depend on how busy its machine is.
pub fn slowdown() -> Option<f32> {
    let planted = AVAILABLE.then(|| env::var("WITHY_FAULT_SLOWDOWN").ok());
    planted.flatten()?.parse().ok()
}

/// Whether the node in `folder` is to suffer `fault` now.
#[inline]
pub fn is_on(folder: &Path, fault: &str) -> bool {
    is_enabled() && folder.join(SWITCHES).join(fault).exists()
}

/// What the file `fault` holds.
#[inline]
pub fn setting(folder: &Path, fault: &str) -> Option<String> {
    if !is_enabled() {
        return None;
    }
    fs::read_to_string(folder.join(SWITCHES).join(fault)).ok()
}

/// Whether the node is to wait at `point` for this group. If so, it leaves the file `held-POINT`.
#[inline]
pub fn holds(folder: &Path, point: &str, group: GroupId) -> bool {
    if !is_enabled() {
        return false;
    }
    let is_held =
        is_on(folder, &format!("hold-{point}")) || is_on(folder, &format!("hold-{point}-{group}"));
    if is_held {
        mark(folder, point);
    }
    is_held
}

/// Leaves the file `held-POINT`, which tells a test that the node has reached `point`.
#[inline]
pub fn mark(folder: &Path, point: &str) {
    if !is_enabled() {
        return;
    }
    let switches = folder.join(SWITCHES);
    if fs::create_dir_all(&switches).is_ok() {
        fs::write(switches.join(format!("held-{point}")), "").ok();
    }
}

/// The total and the free bytes of the disk that `disk-size` simulates, if that is on.
#[inline]
pub(crate) fn size_of_volume(folder: &Path) -> Option<(u64, u64)> {
    let total_bytes: u64 = setting(folder, "disk-size")?.parse().ok()?;
    Some((total_bytes, total_bytes.saturating_sub(used_bytes(folder))))
}

/// The space that a file or a folder takes on disk.
fn used_bytes(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| used_bytes(&entry.path()))
            .sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.blocks() * 512),
    }
}

/// The pause of `slow-apply`. It grows with the batch's number of keys, so that several reads fit
/// into that of a wide batch even on a busy machine.
#[inline]
pub(crate) fn pause_apply(folder: &Path, keys: usize) {
    if is_on(folder, "slow-apply") {
        thread::sleep(Duration::from_micros(100 * keys.clamp(20, 500) as u64));
    }
}

/// Blocks under `stall-log`, and fails under `fail-sync`.
#[inline]
pub(crate) fn before_log_sync(folder: &Path) -> io::Result<()> {
    while is_on(folder, "stall-log") {
        thread::sleep(Duration::from_millis(5));
    }
    before_sync(folder)
}

/// Fails under `fail-sync`.
#[inline]
pub(crate) fn before_sync(folder: &Path) -> io::Result<()> {
    if is_on(folder, "fail-sync") {
        Err(rustix::io::Errno::NOSPC.into())
    } else {
        Ok(())
    }
}
