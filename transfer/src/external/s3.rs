//! Files under an allowed prefix of a bucket. Each read names the ETag that it expects.

use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use withy_model::{Error, FileVersion, Result, limits};

use super::places::{changed, is_hidden};
use crate::bucket::{Bucket, failure};
use crate::formats::parquet::ReadAt;

pub(super) struct Object {
    store: AmazonS3,
    path: Path,
    e_tag: String,
}

/// `None` unless `path` is well formed, and lies under the bucket's prefix.
pub(super) fn under(root: &Bucket, path: &str) -> Option<Bucket> {
    let prefix = Path::parse(path)
        .ok()
        .filter(|it| it.prefix_matches(&root.prefix))?;
    let store = root.store.clone();
    Some(Bucket { store, prefix })
}

fn version(name: &str, object: &ObjectMeta) -> Result<FileVersion> {
    let no_tag = || Error::invalid("the store gives no ETag, so a change of a file would not show");
    Ok(FileVersion {
        name: name.to_owned(),
        bytes: object.size,
        stamp: object.e_tag.clone().ok_or_else(no_tag)?,
    })
}

pub(super) fn list(Bucket { store, prefix }: &Bucket) -> Result<Vec<FileVersion>> {
    Handle::current().block_on(async {
        let mut files = Vec::new();
        let mut objects = store.list(Some(prefix));
        while files.len() <= limits::FILES
            && let Some(object) = objects.try_next().await.map_err(failure)?
        {
            let name = object
                .location
                .as_ref()
                .get(prefix.as_ref().len()..)
                .unwrap_or_default();
            let name = name.trim_start_matches('/');
            // An empty object stands for a folder.
            if object.size > 0 && !name.split('/').any(is_hidden) {
                files.push(version(name, &object)?);
            }
        }
        if files.is_empty() && !prefix.as_ref().is_empty() {
            match store.head(prefix).await {
                Err(object_store::Error::NotFound { .. }) => {}
                found => files.push(version("", &found.map_err(failure)?)?),
            }
        }
        Ok(files)
    })
}

impl Object {
    pub fn new(bucket: &Bucket, file: &FileVersion) -> Result<Self> {
        let path = format!("{}/{}", bucket.prefix, file.name);
        Ok(Self {
            store: bucket.store.clone(),
            path: Path::parse(path).map_err(|cause| Error::invalid(cause.to_string()))?,
            e_tag: file.stamp.clone(),
        })
    }
}

impl ReadAt for Object {
    fn read_at(&self, range: Range<u64>) -> Result<Bytes> {
        let options = GetOptions {
            if_match: Some(self.e_tag.clone()),
            range: Some(range.into()),
            ..GetOptions::default()
        };
        let reading = async {
            self.store
                .get_opts(&self.path, options)
                .await?
                .bytes()
                .await
        };
        Handle::current()
            .block_on(reading)
            .map_err(|cause| match cause {
                object_store::Error::NotFound { .. } => changed(true),
                object_store::Error::Precondition { .. } => changed(false),
                other => failure(other),
            })
    }
}
