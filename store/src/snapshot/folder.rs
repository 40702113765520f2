//! The node's folder `snapshots/`, and installing a Raft snapshot from it.
//!
//! A file named `GROUP.ready` is a whole snapshot whose install has begun. Renaming it so is the
//! install's commit point, and it is removed only once the group's new state is synced.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use withy_model::GroupId;
use withy_proto::store::SnapshotChunk;

use super::chunks::{read_chunks, read_header};
use super::{Export, Spool};
use crate::clearing::Clearing;
use crate::disk::Disk;
use crate::engine::{Batch, Slice};
use crate::error::decode;
use crate::group::{ReplicaState, spans};
use crate::handle::Group;
use crate::keys::{self, Part};
use crate::replicas::Replicas;

const READY: &str = "ready";

/// What openraft holds as the data of a snapshot.
pub enum SnapshotData {
    /// The group's state at the time when it is read, which is never older than Raft believes.
    Live(Arc<Group>),
    Received(Box<Spool>),
}

pub(crate) struct SnapshotFolder {
    pub path: PathBuf,
    disk: Arc<Disk>,
    clearing: Arc<Clearing>,
    replicas: Arc<Replicas>,
}

impl SnapshotFolder {
    pub fn new(disk: Arc<Disk>, clearing: Arc<Clearing>, replicas: Arc<Replicas>) -> Self {
        Self {
            path: disk.folder.join("snapshots"),
            disk,
            clearing,
            replicas,
        }
    }

    pub fn export(&self, group: &ReplicaState) -> io::Result<Export> {
        Export::new(group, &self.clearing, &self.disk, &self.path)
    }

    pub fn spool(&self, header: Bytes) -> io::Result<Spool> {
        Spool::create(header, &self.disk, &self.path)
    }

    /// Replaces all of a replica's state and rows with a snapshot.
    pub fn install(&self, group: &ReplicaState, data: SnapshotData) -> io::Result<()> {
        let spool = match data {
            SnapshotData::Received(spool) => *spool,
            SnapshotData::Live(source) => {
                let mut export = self.export(&source.state)?;
                let header = export.next().transpose()?.unwrap_or_default();
                self.spool(header)?.fill(export.map_while(Result::ok))?
            }
        };
        let path = self.path.join(format!("{}.{READY}", group.id));
        let _reservation = spool.persist(&path)?;
        File::open(&self.path)?.sync_all()?;
        self.install_file(group, &path)
    }

    /// Finishes the installs that a crash cut short, and removes all other files, such as snapshots
    /// that were only part received.
    pub fn resume_installs(&self) -> io::Result<()> {
        fs::create_dir_all(&self.path)?;
        for entry in fs::read_dir(&self.path)? {
            let path = entry?.path();
            match ready_group(&path).and_then(|id| self.replicas.get(id)) {
                Some(group) => self.install_file(&group.state, &path)?,
                None => fs::remove_file(path)?,
            }
        }
        Ok(())
    }

    /// Installs a `ready` file and removes it. It can be done again from any point.
    fn install_file(&self, group: &ReplicaState, path: &Path) -> io::Result<()> {
        let mut applying = group.applying.lock();
        let mut chunks = read_chunks(File::open(path)?);
        let (meta, _) = read_header(chunks.next().transpose()?.unwrap_or_default())?;
        self.replicas
            .make_blank(group, &mut applying, spans::rows(&meta), Batch::new())?;
        self.clearing.finish()?;

        // The group's `GroupState` is held back and goes in last. Until then the replica is blank,
        // and after a crash the file says what to clear.
        let state_key = keys::part(group.id, Part::State);
        let mut state = Batch::new();
        let pairs = chunks.flat_map(pairs_of).filter(|pair| match pair {
            Ok((key, value)) if **key == *state_key => {
                state.insert(key.clone(), Some(value.clone()));
                false
            }
            _ => true,
        });
        group.engine.ingest(Box::new(pairs))?;
        group.engine.commit(state)?;
        group.engine.sync()?;
        fs::remove_file(path)?;
        File::open(&self.path)?.sync_all()?;
        group.load(&mut applying)
    }
}

/// The group that a file is for, if it is named `GROUP.ready`.
fn ready_group(path: &Path) -> Option<GroupId> {
    if path.extension()? != READY {
        return None;
    }
    let id = path.file_stem()?.to_str()?.parse().ok()?;
    Some(GroupId(id))
}

/// The pairs of a chunk, or the error of reading it.
fn pairs_of(chunk: io::Result<Bytes>) -> impl Iterator<Item = io::Result<(Slice, Slice)>> {
    let (pairs, failure) = match chunk.and_then(decode::<SnapshotChunk>) {
        Ok(chunk) => (chunk.pairs, None),
        Err(cause) => (Vec::new(), Some(Err(cause))),
    };
    pairs
        .into_iter()
        .map(|pair| Ok((Slice::new(&pair.key), Slice::new(&pair.value))))
        .chain(failure)
}
