//! The one interface over a folder and a bucket. Its errors name the location and the file.

use std::fmt;
use std::path::PathBuf;

use withy_model::{Error, Result};

use super::folder::Folder;
use crate::bucket::Bucket;

/// A folder, or a prefix in a bucket of an S3-compatible store.
pub struct Location {
    text: String,
    backend: Backend,
}

enum Backend {
    Folder(Folder),
    Bucket(Bucket),
}

impl Location {
    /// Parses a folder's path or `s3://bucket/prefix`, without accessing either.
    ///
    /// A bucket's credentials and endpoint come from the `AWS_*` environment variables, and from
    /// nowhere else.
    pub fn parse(text: &str) -> Result<Self> {
        let backend = match text.split_once("://") {
            Some(("s3", rest)) => Backend::Bucket(Bucket::new(rest)?),
            None if !text.is_empty() && !text.to_ascii_lowercase().starts_with("s3:") => {
                Backend::Folder(Folder(PathBuf::from(text)))
            }
            _ => {
                return Err(Error::invalid(
                    "a backup lies in a folder, or at s3://BUCKET/PREFIX",
                ));
            }
        };
        Ok(Self {
            text: text.to_owned(),
            backend,
        })
    }

    /// A location that does not exist counts as empty.
    pub(crate) async fn is_empty(&self) -> Result<bool> {
        let outcome = match &self.backend {
            Backend::Folder(folder) => folder.is_empty().await,
            Backend::Bucket(bucket) => bucket.is_empty().await,
        };
        outcome.map_err(|error| error.context(format_args!("cannot list {self}")))
    }

    /// Returns once the file would outlast a power cut.
    pub(crate) async fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let outcome = match &self.backend {
            Backend::Folder(folder) => folder.write(name, bytes).await,
            Backend::Bucket(bucket) => bucket.write(name, bytes).await,
        };
        outcome.map_err(|error| error.context(format_args!("cannot write {name} to {self}")))
    }

    /// `None` if there is no such file. It stops reading soon after `limit_bytes`.
    pub(crate) async fn read(&self, name: &str, limit_bytes: u64) -> Result<Option<Vec<u8>>> {
        let outcome = match &self.backend {
            Backend::Folder(folder) => folder.read(name, limit_bytes).await,
            Backend::Bucket(bucket) => bucket.read(name, limit_bytes).await,
        };
        outcome.map_err(|error| error.context(format_args!("cannot read {name} from {self}")))
    }

    /// The error for a backup here whose files are not as they were written.
    pub(crate) fn damaged(&self, cause: impl fmt::Display) -> Error {
        Error::invalid(format!("the backup at {self} is damaged: {cause}"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
