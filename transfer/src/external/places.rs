//! The places that a node was told to allow, and a location under one of them.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use withy_model::{Error, FileVersion, Reason, Result};

use super::local::{self, Root};
use super::s3;
use crate::bucket::Bucket;
use crate::formats::parquet::ReadAt;

const DOWNLOAD_BYTES: u64 = 8 << 20;

pub(super) struct Roots {
    folders: Vec<Arc<Root>>,
    /// Each with its bucket's name.
    buckets: Vec<(String, Bucket)>,
    /// A relative location starts here.
    first: String,
}

/// A file or a folder that may be read.
pub(super) enum Place {
    Local(Arc<Root>, PathBuf),
    S3(Bucket),
}

pub(super) fn outside() -> Error {
    Error::new(
        Reason::PermissionDenied,
        "it leads outside the node's --files",
    )
}

pub(super) fn changed(is_missing: bool) -> Error {
    let what = if is_missing {
        "is missing"
    } else {
        "has changed"
    };
    Error::invalid(format!(
        "it {what}; if that is meant, define the table again with CREATE OR REPLACE EXTERNAL TABLE"
    ))
}

/// Whether a file or a folder is one that writers keep beside their data, such as `_SUCCESS`.
pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

fn bucket_name(address: &str) -> &str {
    address.split('/').next().unwrap_or_default()
}

impl Roots {
    pub fn new(texts: &[String]) -> Result<Self> {
        let mut roots = Self {
            folders: Vec::new(),
            buckets: Vec::new(),
            first: String::new(),
        };
        for text in texts.iter().rev() {
            let named = |error: Error| error.context(format_args!("--files {text}"));
            if let Some(address) = text.strip_prefix("s3://") {
                let bucket = Bucket::new(address).map_err(named)?;
                roots
                    .buckets
                    .push((bucket_name(address).to_owned(), bucket));
                roots.first.clone_from(text);
            } else {
                let root = Root::new(Path::new(text)).map_err(named)?;
                roots.first = root.given.display().to_string();
                roots.folders.push(Arc::new(root));
            }
        }
        Ok(roots)
    }

    pub fn absolute(&self, location: &str) -> String {
        if location.starts_with('/') || location.contains("://") || self.first.is_empty() {
            return location.to_owned();
        }
        format!("{}/{location}", self.first.trim_end_matches('/'))
    }

    /// It looks at no file, so a refusal says nothing about what is there.
    pub fn find(&self, location: &str) -> Result<Place> {
        let found = match location.strip_prefix("s3://") {
            _ if location.split('/').any(|it| it == "..") => None,
            Some(address) => {
                let name = bucket_name(address);
                let mut buckets = self.buckets.iter().filter(|it| it.0 == name);
                buckets
                    .find_map(|it| s3::under(&it.1, &address[name.len()..]))
                    .map(Place::S3)
            }
            None => {
                let root = self.folders.iter().find(|it| it.has(Path::new(location)));
                root.map(|it| Place::Local(it.clone(), location.into()))
            }
        };
        found.ok_or_else(|| {
            let why = match self.first.is_empty() {
                true => "cannot be read by a node that was started without --files",
                false => "is not under the node's --files, or has a `..`",
            };
            Error::new(Reason::PermissionDenied, format!("{location} {why}"))
        })
    }
}

impl Place {
    /// It stops soon after the limit on a table's files. There are none if the place does not exist.
    pub fn list(&self) -> Result<Vec<FileVersion>> {
        match self {
            Self::Local(root, path) => root.list(path),
            Self::S3(bucket) => s3::list(bucket),
        }
    }

    /// It differs for any two files.
    pub fn key(&self, file: &FileVersion) -> (String, FileVersion) {
        let place = match self {
            Self::Local(_, path) => path.display().to_string(),
            Self::S3(bucket) => format!("{}/{}", bucket.store, bucket.prefix),
        };
        (place, file.clone())
    }

    /// Reads fail once the file is no longer this version, or else [`Self::check_unchanged`] does.
    pub fn open(&self, file: &FileVersion) -> Result<Arc<dyn ReadAt>> {
        Ok(match self {
            Self::Local(root, path) => Arc::new(root.open(&local::join(path, &file.name), file)?),
            Self::S3(bucket) => Arc::new(s3::Object::new(bucket, file)?),
        })
    }

    /// The file itself, or else a copy in TMPDIR.
    pub fn open_whole(&self, file: &FileVersion) -> Result<File> {
        if let Self::Local(root, path) = self {
            return root.open(&local::join(path, &file.name), file);
        }
        let failed = |cause| Error::invalid(format!("cannot copy it to a file in TMPDIR: {cause}"));
        let object = self.open(file)?;
        let mut copy = tempfile::tempfile().map_err(failed)?;
        for start in (0..file.bytes).step_by(DOWNLOAD_BYTES as usize) {
            let bytes = object.read_at(start..file.bytes.min(start + DOWNLOAD_BYTES))?;
            copy.write_all(&bytes).map_err(failed)?;
        }
        Ok(copy)
    }

    pub fn check_unchanged(&self, file: &FileVersion) -> Result<()> {
        self.open(file).map(drop)
    }
}
