//! Writing a file that takes its name only when it is whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::format::names_gzip;

pub(crate) fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let fill = |file: &mut File| -> io::Result<()> {
        if !names_gzip(path) {
            return write(file);
        }
        let mut gzip = GzEncoder::new(file, Compression::default());
        write(&mut gzip)?;
        gzip.try_finish()
    };
    let existing = fs::metadata(path).ok();
    // A pipe or a device must not be replaced.
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return fill(&mut File::create(path)?);
    }
    // Renaming onto a link would replace the link, not the file that it names.
    let target = if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let folder = target.parent().unwrap_or(&target);
    // Made by hand, since a temporary file would be readable by its owner alone.
    let mut draft = tempfile::Builder::new().prefix(".withy-draft-").make_in(folder, |path| File::create_new(path))?;
    if let Some(metadata) = existing {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(&target).map(drop).map_err(|failed| failed.error)
}
