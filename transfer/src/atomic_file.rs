//! Atomic file replacement: write a temporary file in the same folder, sync it, and rename it.
//!
//! A reader sees the old file or the whole new one, and a failed write leaves the old one as it
//! was.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::formats::has_gzip_extension;

/// Replaces the file at `path` with what `write` produces, gzipped if the name ends in `.gz`. A
/// file that existed keeps its permissions. The folder is not synced.
pub(crate) fn write_file(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> io::Result<()> {
    let fill = |file: &mut File| -> io::Result<()> {
        if !has_gzip_extension(path) {
            return write(file);
        }
        let mut gzip = GzEncoder::new(file, Compression::default());
        write(&mut gzip)?;
        gzip.try_finish()
    };
    let existing = fs::metadata(path).ok();
    // A pipe or a device must not be replaced, so it is written in place.
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        return fill(&mut File::create(path)?);
    }
    // Renaming onto a link would replace the link, not the file that it names.
    let target = if existing.is_some() {
        fs::canonicalize(path)?
    } else {
        std::path::absolute(path)?
    };
    let folder = target.parent().unwrap_or(&target);
    // `File::create_new` gives the usual permissions. With `tempfile`'s own, only the owner could
    // read the file.
    let mut draft = tempfile::Builder::new()
        .prefix(".withy-draft-")
        .make_in(folder, |path| File::create_new(path))?;
    if let Some(metadata) = existing {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(&target).map_err(|failed| failed.error)?;
    Ok(())
}
