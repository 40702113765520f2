//! Where a backup lies: a flat set of named files, each written whole or not at all.

use std::fmt;
use std::path::PathBuf;

use withy_model::{Error, Result};

use super::bucket::Bucket;
use super::folder::Folder;

/// A folder, or a prefix in a bucket of an S3-compatible store.
pub struct Location {
    text: String,
    place: Place,
}

enum Place {
    Folder(Folder),
    Bucket(Bucket),
}

impl Location {
    /// Reads a folder's path or `s3://bucket/prefix`, and touches neither.
    ///
    /// A bucket's credentials and endpoint come from the `AWS_*` environment variables, and from nowhere else.
    pub fn parse(text: &str) -> Result<Self> {
        let place = match text.split_once("://") {
            Some(("s3", rest)) => Place::Bucket(Bucket::new(rest)?),
            None if !text.is_empty() && !text.to_ascii_lowercase().starts_with("s3:") => {
                Place::Folder(Folder(PathBuf::from(text)))
            }
            _ => return Err(Error::invalid("a backup lies in a folder, or at s3://BUCKET/PREFIX")),
        };
        Ok(Self { text: text.to_owned(), place })
    }

    /// One that does not exist is empty.
    pub(super) async fn is_empty(&self) -> Result<bool> {
        let outcome = match &self.place {
            Place::Folder(folder) => folder.is_empty().await,
            Place::Bucket(bucket) => bucket.is_empty().await,
        };
        outcome.map_err(|error| error.context(format_args!("cannot list {self}")))
    }

    /// Returns once the file would outlast a power cut.
    pub(super) async fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let outcome = match &self.place {
            Place::Folder(folder) => folder.write(name, bytes).await,
            Place::Bucket(bucket) => bucket.write(name, bytes).await,
        };
        outcome.map_err(|error| error.context(format_args!("cannot write {name} to {self}")))
    }

    /// `None` if there is no such file. It stops reading soon after `limit_bytes`.
    pub(super) async fn read(&self, name: &str, limit_bytes: u64) -> Result<Option<Vec<u8>>> {
        let outcome = match &self.place {
            Place::Folder(folder) => folder.read(name, limit_bytes).await,
            Place::Bucket(bucket) => bucket.read(name, limit_bytes).await,
        };
        outcome.map_err(|error| error.context(format_args!("cannot read {name} from {self}")))
    }

    pub(super) fn damaged(&self, cause: impl fmt::Display) -> Error {
        Error::invalid(format!("the backup at {self} is damaged: {cause}"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
