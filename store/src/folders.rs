//! Replacing a part of the node's folder, safely against a crash.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Puts `PATH.new` in the place of `path`, if it exists. It is whole from when it has that name, so whatever a crash
/// cuts short is done again at the next start.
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
