//! A backup's files on a local disk. Each is synced, with its name, before the next is begun.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;
use withy_model::{Error, Reason, Result};

use crate::draft::write_file;
use crate::import::crashed;

pub(super) struct Folder(pub PathBuf);

impl Folder {
    pub async fn is_empty(&self) -> Result<bool> {
        let folder = self.0.clone();
        blocking(move || Ok(optional(fs::read_dir(folder))?.is_none_or(|mut entries| entries.next().is_none()))).await
    }

    pub async fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let (folder, path) = (self.0.clone(), self.0.join(name));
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
            let Some(file) = optional(File::open(path))? else { return Ok(None) };
            let mut bytes = Vec::new();
            file.take(limit_bytes + 1).read_to_end(&mut bytes)?;
            Ok(Some(bytes))
        })
        .await
    }
}

/// Makes the folders that are missing. A new one lasts only once its parent is synced.
fn create(folder: &Path) -> io::Result<()> {
    let parents: Vec<&Path> = folder.ancestors().take_while(|it| !it.exists()).filter_map(Path::parent).collect();
    fs::create_dir_all(folder)?;
    parents.into_iter().try_for_each(|parent| File::open(parent)?.sync_all())
}

fn optional<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.map_err(crashed)?.map_err(|cause| match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::new(Reason::DiskFull, cause.to_string()),
        _ => Error::invalid(cause.to_string()),
    })
}
