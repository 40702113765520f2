//! The parts of a node's folder, and how one is replaced safely against a crash.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// The version of a folder's layout.
pub const FORMAT: u32 = 2;

/// The folder of the Raft logs.
pub(crate) const LOG: &str = "log";
/// The folder of the row engine.
pub(crate) const ROWS: &str = "rows";

/// Replaces `path` with `PATH.new`, if that exists.
///
/// `PATH.new` must be complete from the moment it has that name. A swap that a crash cuts short can
/// then be done again at the next start.
pub(crate) fn swap_in(path: &Path) -> io::Result<()> {
    let new = path.with_extension("new");
    if !new.try_exists()? {
        return Ok(());
    }
    let parent = File::open(new.join(".."))?;
    parent.sync_all()?;
    remove(path)?;
    fs::rename(new, path)?;
    parent.sync_all()
}

/// Removes a file or a folder, if there is one.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        metadata if metadata.as_ref().is_ok_and(fs::Metadata::is_dir) => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    }
}
