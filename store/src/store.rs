//! [`Store`]: everything in a node's folder that this crate keeps. It opens the parts in order and
//! hands each the others that it needs.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use withy_model::{Descriptor, GroupId, ReplicaId};
use withy_proto::store::ClusterState;

use crate::apply::{self, Applier};
use crate::clearing::Clearing;
use crate::disk::Disk;
use crate::engine::{self, Engine, Options};
use crate::error::damaged;
use crate::folders::{LOG, ROWS};
use crate::handle::Group;
use crate::log::{Log, Logs};
use crate::migration;
use crate::replicas::{self, Replicas};
use crate::snapshot::{self, Export, SnapshotFolder, Spool};

/// A node's rows and Raft logs, and the replicas that it holds.
pub struct Store {
    pub disk: Arc<Disk>,
    /// Told when a group was seeded here, as by a split.
    pub group_created: Arc<Notify>,
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) clearing: Arc<Clearing>,
    pub(crate) applier: Applier,
    pub(crate) snapshots: SnapshotFolder,
    /// Held by the one async worker that may be applying an entry itself.
    pub(crate) inline_apply: Mutex<()>,
    clearing_thread: Option<JoinHandle<()>>,
    replicas: Arc<Replicas>,
}

fn spawn_clearing(clearing: Arc<Clearing>) -> io::Result<JoinHandle<()>> {
    let work = move || {
        if let Err(cause) = clearing.run()
            && cause.kind() != io::ErrorKind::Interrupted
        {
            tracing::error!("cannot free the space of removed rows until the next start: {cause}");
        }
    };
    std::thread::Builder::new()
        .name("withy-clear".into())
        .spawn(work)
}

impl Store {
    /// Opens the store, and finishes what a crash cut short. The caller makes sure that no other
    /// process uses `folder`.
    pub fn open(folder: &Path, options: Options) -> io::Result<Arc<Self>> {
        let disk = Disk::open(folder)?;
        migration::finish(folder)?;
        let rows = folder.join(ROWS);
        let engine = engine::open(options.engine, &rows, options.memory_bytes, &disk)?;
        // What a killed process wrote may be in the page cache only, and Raft takes it for synced.
        engine.sync()?;
        // A replica that had lost its log could vote a second time in one term.
        if replicas::has_placements(&*engine) && !folder.join(LOG).try_exists()? {
            return Err(damaged(format_args!("it is damaged: {LOG}/ is missing")));
        }
        let logs = Logs::open(&folder.join(LOG), &disk)?;
        let clearing = Arc::new(Clearing::open(engine.clone())?);
        let replicas = Arc::new(Replicas::open(engine.clone(), logs, clearing.clone())?);
        let applier = Applier::new(folder, clearing.clone(), replicas.clone());
        let snapshots = SnapshotFolder::new(disk.clone(), clearing.clone(), replicas.clone());
        snapshots.resume_installs()?;
        let clearing_thread = spawn_clearing(clearing.clone())?;
        Ok(Arc::new(Self {
            disk,
            group_created: replicas.group_created.clone(),
            engine,
            clearing,
            applier,
            snapshots,
            inline_apply: Mutex::new(()),
            clearing_thread: Some(clearing_thread),
            replicas,
        }))
    }

    pub fn group(&self, id: GroupId) -> Option<Arc<Group>> {
        self.replicas.get(id)
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.replicas.all()
    }

    /// The groups once any split that is being applied is done, since its child is blank for a
    /// moment.
    pub fn groups_after_splits(&self) -> Vec<Arc<Group>> {
        let _placing = self.replicas.lock_placing();
        self.groups()
    }

    /// Another group here that owns some of the partitions of `descriptor`.
    pub fn overlapping(&self, descriptor: &Descriptor) -> Option<GroupId> {
        self.replicas.overlapping(descriptor)
    }

    /// Opens a replica's log. No other handle to it may be in use.
    pub fn log(&self, group: &Group) -> io::Result<Log> {
        let log = Log::open(self.replicas.logs.clone(), (group.id, group.replica))?;
        if log.cut() > group.applied() {
            return Err(damaged(format_args!(
                "the rows of group {} are damaged: they are older than its log",
                group.id
            )));
        }
        Ok(log)
    }

    /// Removes the old versions of a group's rows that no snapshot reads any more.
    pub fn sweep_old_versions(&self, group: &Group) -> io::Result<()> {
        apply::sweep_old_versions(&group.state)
    }

    /// Erases from all files what no group's state or log holds any more. Returns false if the disk has no room for
    /// a second copy of the rows.
    pub fn purge(&self) -> io::Result<bool> {
        for group in self.groups() {
            // The sweep in the background may be halfway.
            group.state.has_stale_versions.store(true, Ordering::SeqCst);
            self.sweep_old_versions(&group)?;
        }
        self.clearing.finish()?;
        self.replicas.logs.rewrite()?;
        self.engine.purge()
    }

    /// Makes the rows and the state of all groups durable.
    pub fn sync(&self) -> io::Result<()> {
        self.engine.sync()
    }

    /// Gives groups that hold no rows yet their first state, as `cluster` describes them. Each has
    /// its one member on this node.
    pub fn seed(&self, cluster: &ClusterState, descriptors: &[Descriptor]) -> io::Result<()> {
        self.replicas.seed(cluster, descriptors)
    }

    /// [Seeds](Self::seed) every group of a new cluster.
    pub fn found(&self, cluster: &ClusterState) -> io::Result<()> {
        let descriptors = cluster
            .groups
            .values()
            .filter_map(|it| it.descriptor.clone())
            .map(Descriptor::from);
        self.seed(cluster, &descriptors.collect::<Vec<_>>())
    }

    /// Makes a blank replica. Returns whether the node has this replica afterwards: not if it has
    /// another of the group, or has removed this one or a later one.
    pub fn place(&self, id: GroupId, replica: ReplicaId) -> io::Result<bool> {
        self.replicas.place(id, replica)
    }

    /// Removes a replica for good. It must not be running.
    pub fn remove(&self, group: &Group) -> io::Result<()> {
        self.replicas.remove(&group.state)
    }

    /// Takes a Raft snapshot of a group as it is now, to send it.
    pub fn export(&self, group: &Group) -> io::Result<Export> {
        self.snapshots.export(&group.state)
    }

    /// Begins to receive a Raft snapshot, given its first chunk.
    pub fn spool(&self, header: Bytes) -> io::Result<Spool> {
        self.snapshots.spool(header)
    }

    /// A group here whose rows a snapshot of `group` would overlap: one that has yet to apply the
    /// split that `group` came from, or one that came from a split that the snapshot lacks.
    ///
    /// The answer holds as long as no other snapshot is installed.
    pub fn rival(&self, group: GroupId, spool: &Spool) -> Option<GroupId> {
        snapshot::overlapped_group(&self.replicas, group, spool)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.clearing.stop();
        if let Some(thread) = self.clearing_thread.take() {
            thread.join().ok();
        }
    }
}
