//! A backup's files on a local disk. Each file and its directory entry are synced before the next
//! file is begun.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;
use withy_model::{Error, Reason, Result};

use crate::atomic_file::write_file;
use crate::task::task_failed;

pub(super) struct Folder(pub PathBuf);

impl Folder {
    pub async fn is_empty(&self) -> Result<bool> {
        let folder = self.0.clone();
        blocking(move || {
            let entries = optional(fs::read_dir(folder))?;
            Ok(entries.is_none_or(|mut entries| entries.next().is_none()))
        })
        .await
    }

    pub async fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let folder = self.0.clone();
        let path = self.0.join(name);
        blocking(move || {
            create(&std::path::absolute(&folder)?)?;
            write_file(&path, |out| out.write_all(&bytes))?;
            File::open(folder)?.sync_all()
        })
        .await
    }

    pub async fn read(&self, name: &str, limit_bytes: u64) -> Result<Option<Vec<u8>>> {
        let path = self.0.join(name);
        blocking(move || {
            let Some(file) = optional(File::open(path))? else {
                return Ok(None);
            };
            let mut bytes = Vec::new();
            file.take(limit_bytes + 1).read_to_end(&mut bytes)?;
            Ok(Some(bytes))
        })
        .await
    }
}

/// Creates `folder` and its missing ancestors. The parent of each is synced, without which a new
/// folder may not survive a power cut.
fn create(folder: &Path) -> io::Result<()> {
    let parents: Vec<&Path> = folder
        .ancestors()
        .take_while(|it| !it.exists())
        .filter_map(Path::parent)
        .collect();
    fs::create_dir_all(folder)?;
    for parent in parents {
        File::open(parent)?.sync_all()?;
    }
    Ok(())
}

/// Turns "not found" into `None`.
fn optional<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Runs file I/O on the blocking pool. A full disk gets its own reason, and any other failure
/// counts as a bad location.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = spawn_blocking(work).await.map_err(task_failed)?;
    outcome.map_err(|cause| match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            Error::new(Reason::DiskFull, cause.to_string())
        }
        _ => Error::invalid(cause.to_string()),
    })
}
