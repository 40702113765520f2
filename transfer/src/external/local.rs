//! Files under an allowed folder. A link is followed only to a file under the same folder.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, openat};
use withy_model::{Error, FileVersion, Result, limits};

use super::places::{changed, is_hidden, outside};

pub(super) struct Root {
    /// As it was named, made absolute.
    pub given: PathBuf,
    /// With no link in it.
    real: PathBuf,
}

fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::NotFound => changed(true),
        _ => Error::invalid(cause.to_string()),
    }
}

pub(super) fn join(location: &Path, name: &str) -> PathBuf {
    if name.is_empty() {
        location.to_owned()
    } else {
        location.join(name)
    }
}

/// In a stamp, it comes before the time of the inode's last change. No program can set that, so caches go by it.
const INODE_TIME: &str = " changed ";

/// The file as a definition pins it, which a copy or a `chmod` leaves as it is.
pub(super) fn as_pinned(file: &FileVersion) -> FileVersion {
    let stamp = file
        .stamp
        .split(INODE_TIME)
        .next()
        .unwrap_or_default()
        .to_owned();
    FileVersion {
        stamp,
        ..file.clone()
    }
}

fn version(name: String, metadata: &Metadata) -> Result<FileVersion> {
    if !metadata.is_file() {
        return Err(Error::invalid(
            "it is a link to a folder, a pipe or a device, and not a file",
        ));
    }
    Ok(FileVersion {
        name,
        bytes: metadata.len(),
        stamp: format!(
            "{}.{:09}{INODE_TIME}{}.{:09}",
            metadata.mtime(),
            metadata.mtime_nsec(),
            metadata.ctime(),
            metadata.ctime_nsec()
        ),
    })
}

impl Root {
    pub fn new(path: &Path) -> Result<Self> {
        let failed = |cause: io::Error| Error::invalid(cause.to_string());
        let real = fs::canonicalize(path).map_err(failed)?;
        fs::read_dir(&real).map_err(failed)?;
        let has_parent = path.iter().any(|it| it == "..");
        let given = std::path::absolute(if has_parent { &real } else { path }).map_err(failed)?;
        Ok(Self { given, real })
    }

    /// Whether a path starts with this folder. It may yet lead out by a link.
    pub fn has(&self, path: &Path) -> bool {
        path.starts_with(&self.given) || path.starts_with(&self.real)
    }

    /// The path with no link in it.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let real = fs::canonicalize(path).map_err(unreadable)?;
        real.starts_with(&self.real)
            .then_some(real)
            .ok_or_else(outside)
    }

    pub fn list(&self, location: &Path) -> Result<Vec<FileVersion>> {
        if !location.exists() {
            // Where a link leads out, what is there and what is not get the same answer.
            let nearest = location
                .ancestors()
                .find(|it| it.symlink_metadata().is_ok());
            let is_inside = nearest.is_some_and(|it| self.resolve(it).is_ok());
            return is_inside.then(Vec::new).ok_or_else(outside);
        }
        let real = self.resolve(location)?;
        let metadata = fs::metadata(&real).map_err(unreadable)?;
        if !metadata.is_dir() {
            return Ok(vec![version(String::new(), &metadata)?]);
        }
        let mut files = Vec::new();
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(real.join(&folder)).map_err(unreadable)? {
                let entry = entry.map_err(unreadable)?;
                let own = entry.file_name().to_string_lossy().into_owned();
                let name = format!("{folder}{own}");
                if is_hidden(&own) {
                    continue;
                } else if entry.file_type().map_err(unreadable)?.is_dir() {
                    folders.push(name + "/");
                    continue;
                }
                let found = self
                    .resolve(&real.join(&name))
                    .and_then(|it| fs::metadata(it).map_err(unreadable));
                let file = found.and_then(|it| version(name.clone(), &it));
                files.push(file.map_err(|error| error.context(format_args!("file {name}")))?);
                if files.len() > limits::FILES {
                    return Ok(files);
                }
            }
        }
        Ok(files)
    }

    /// It goes down from the root and follows no link, so one that is put in the way meanwhile leads nowhere.
    pub fn open(&self, path: &Path, wanted: &FileVersion) -> Result<File> {
        let real = self.resolve(path)?;
        // Opening a pipe would wait for its writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = File::open(&self.real).map_err(unreadable)?;
        for name in real.iter().skip(self.real.iter().count()) {
            let next = openat(&file, name, flags, Mode::empty());
            file = next.map_err(|cause| unreadable(cause.into()))?.into();
        }
        let found = version(wanted.name.clone(), &file.metadata().map_err(unreadable)?)?;
        (found == *wanted)
            .then_some(file)
            .ok_or_else(|| changed(false))
    }
}
