//! The receiver's side: spooling a Raft snapshot to a temporary file until it is whole.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tempfile::NamedTempFile;
use withy_proto::store::SnapshotChunk;

use super::chunks::{read_header, write_chunk};
use crate::disk::{Disk, Reservation};
use crate::error::decode;
use crate::group::GroupMeta;
use crate::raft_types::{LogId, SnapshotMeta, decode_id};

/// A received Raft snapshot in a file, which is removed if this is dropped.
pub struct Spool {
    file: NamedTempFile,
    pub(super) group_meta: GroupMeta,
    pub(super) applied: LogId,
    /// The room that its rows will take in the engine.
    reservation: Reservation,
}

impl Spool {
    /// Begins a file in `folder` with a snapshot's first chunk.
    pub(super) fn create(header: Bytes, disk: &Arc<Disk>, folder: &Path) -> io::Result<Self> {
        let (group_meta, applied) = read_header(header.clone())?;
        let reservation = disk.reserve(header.len() as u64)?;
        let mut file = NamedTempFile::new_in(folder)?;
        write_chunk(file.as_file_mut(), &header)?;
        Ok(Self {
            file,
            group_meta,
            applied,
            reservation,
        })
    }

    /// Writes the chunks that follow the header, checks that they end with the final one, and syncs
    /// the file.
    pub fn fill(mut self, chunks: impl Iterator<Item = Bytes>) -> io::Result<Self> {
        let mut last = Bytes::new();
        for chunk in chunks {
            self.reservation.grow(chunk.len() as u64)?;
            write_chunk(self.file.as_file_mut(), &chunk)?;
            last = chunk;
        }
        if !decode::<SnapshotChunk>(last)?.last {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the snapshot was cut off",
            ));
        }
        self.file.as_file().sync_all()?;
        Ok(self)
    }

    /// What Raft needs to know of the snapshot.
    pub fn meta(&self) -> SnapshotMeta {
        SnapshotMeta {
            last_log_id: Some(self.applied),
            last_membership: self.group_meta.membership.clone(),
        }
    }

    /// The entries at which groups were split off this one, oldest first.
    pub fn splits(&self) -> Vec<LogId> {
        self.group_meta
            .children
            .iter()
            .filter_map(|child| child.split)
            .map(decode_id)
            .collect()
    }

    /// Renames the file to `path`, where it stays. Returns the room that was reserved for its rows.
    pub(super) fn persist(self, path: &Path) -> io::Result<Reservation> {
        self.file.persist(path)?;
        Ok(self.reservation)
    }
}
