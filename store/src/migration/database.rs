//! A fjall database of format 1.
//!
//! All keys lie in the keyspace `all`. fjall truncates a damaged journal and opens with no error.
//! So format 1 counts its syncs both inside the database and in a file beside it, and a database
//! whose count is below the file's is refused.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use fjall::{AbstractTree, Keyspace, KeyspaceCreateOptions};

use super::journals::Journals;
use crate::engine::{Slice, from_lsm_error};
use crate::error::damaged;

const SYNCS_KEY: &[u8] = b"\0syncs";

pub(super) struct Database {
    keyspace: Keyspace,
    _database: fjall::Database,
}

fn from_fjall_error(error: fjall::Error) -> io::Error {
    match error {
        fjall::Error::Io(cause) => cause,
        fjall::Error::Storage(cause) => from_lsm_error(cause),
        other => damaged(format_args!("the stored data is damaged ({other})")),
    }
}

fn decode_count(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// The folder of the keyspace's tree, if `path` is such a database. The tree `0` is fjall's own.
pub(super) fn tree_of(path: &Path) -> io::Result<Option<PathBuf>> {
    let keyspaces = path.join("keyspaces");
    if !keyspaces.try_exists()? {
        return Ok(None);
    }
    let trees = fs::read_dir(keyspaces)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    Ok(trees
        .into_iter()
        .find(|tree| tree.is_dir() && !tree.ends_with("0")))
}

impl Database {
    /// Opens the database and checks it for damage. One that is refused stays as it was.
    pub fn open(path: &Path) -> io::Result<Self> {
        let journals = Journals::copy(path)?;
        let opened =
            Self::recover(path).and_then(|database| journals.check_sealed().map(|()| database));
        match opened {
            Ok(_) => journals.discard()?,
            Err(_) => journals.restore()?,
        }
        opened.map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
    }

    fn recover(path: &Path) -> io::Result<Self> {
        // With no workers, fjall begins no compaction.
        let database = fjall::Database::builder(path)
            .worker_threads_unchecked(0)
            .open()
            .map_err(from_fjall_error)?;
        let keyspace = database
            .keyspace("all", KeyspaceCreateOptions::default)
            .map_err(from_fjall_error)?;
        let syncs = keyspace
            .get(SYNCS_KEY)
            .map_err(from_fjall_error)?
            .map_or(0, |it| decode_count(&it));
        let expected = decode_count(&fs::read(path.with_extension("mark")).unwrap_or_default());
        if syncs < expected {
            return Err(damaged(format_args!(
                "the journal is damaged: it ends at sync {syncs} of {expected}"
            )));
        }
        Ok(Self {
            keyspace,
            _database: database,
        })
    }

    /// The pairs whose keys start with `prefix`, in order.
    pub fn under(&self, prefix: &[u8]) -> impl Iterator<Item = io::Result<(Slice, Slice)>> {
        self.keyspace
            .prefix(prefix)
            .map(|pair| pair.into_inner().map_err(from_fjall_error))
    }

    /// Flushes the memtable, after which the tree holds all that the journal does.
    pub fn flush(&self) -> io::Result<()> {
        self.keyspace
            .tree
            .flush_active_memtable(0)
            .map_err(from_lsm_error)
    }
}
