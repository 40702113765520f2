//! Replacing a small file so that a crash leaves either its old or its new content.
//!
//! The content goes to a draft, which is synced and renamed over the file. The folder is synced
//! last, which makes the rename durable.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::Serialize;

pub(crate) fn replace_json(folder: &Path, name: &str, value: &impl Serialize) -> io::Result<()> {
    let text = serde_json::to_string_pretty(value)?;
    replace(folder, name, &text, |draft| File::create(draft))
}

/// Only the file's owner can ever read `secret`.
pub(crate) fn replace_secret(folder: &Path, name: &str, secret: &str) -> io::Result<()> {
    replace(folder, name, secret, |draft| {
        // A draft that is already there would keep its own permissions.
        fs::remove_file(draft).ok();
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(draft)
    })
}

fn replace(
    folder: &Path,
    name: &str,
    text: &str,
    create: fn(&Path) -> io::Result<File>,
) -> io::Result<()> {
    let path = folder.join(name);
    let draft = path.with_extension("new");
    let mut file = create(&draft)?;
    writeln!(file, "{text}")?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(folder)?.sync_all()
}
