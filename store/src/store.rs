//! A node's rows and logs, and which replicas it holds.
//!
//! A node has at most one replica of a group. Its placement is synced before the replica runs, and stays as a
//! tombstone afterwards, so that a replica which was removed never comes back with an empty log.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Mutex, ReentrantMutex};
use tokio::sync::Notify;
use withy_model::{Descriptor, GroupId, KeyRange, ReplicaId, Table};
use withy_proto::store::{ClusterState, Placement, Progress};
use withy_proto::v1;

use crate::clearing::Clearing;
use crate::engine::{self, Batch, Engine, EngineKind, put};
use crate::group::Ledger;
use crate::keys::{self, Part};
use crate::log::Logs;
use crate::raft::{self, Membership, SEED, StoredMembership};
use crate::usage::Usages;
use crate::{Disk, Group, Log, Shape, damaged, decode, meta, migration};

/// The folders of the Raft logs and of the engine.
pub(crate) const LOG: &str = "log";
pub(crate) const ROWS: &str = "rows";

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub engine: EngineKind,
    /// For the caches and write buffers of the engine.
    pub memory_bytes: u64,
}

pub struct Store {
    pub(crate) folder: PathBuf,
    pub disk: Arc<Disk>,
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) clearing: Arc<Clearing>,
    /// Held by the one async worker that may be applying an entry itself.
    pub(crate) inline: Mutex<()>,
    logs: Arc<Logs>,
    cleaner: Option<JoinHandle<()>>,
    groups: Mutex<BTreeMap<GroupId, Arc<Group>>>,
    /// Held while a replica is placed, seeded or removed.
    pub(crate) placing: ReentrantMutex<()>,
    /// Told when a split has seeded a group.
    pub born: Notify,
}

impl Store {
    /// The caller makes sure that no other process uses `folder`.
    pub fn open(folder: &Path, options: Options) -> io::Result<Arc<Self>> {
        let disk = Disk::open(folder)?;
        migration::finish(folder)?;
        let engine = engine::open(options.engine, &folder.join(ROWS), options.memory_bytes, &disk)?;
        // What a killed process wrote may be in the system's memory only, and Raft takes it for synced.
        engine.sync()?;
        // A replica with an empty log would vote again as its old self.
        let has_replicas = engine.view().range(&KeyRange::prefix(keys::PLACEMENTS), false).next().is_some();
        if has_replicas && !folder.join(LOG).try_exists()? {
            return Err(damaged(format_args!("it is damaged: {LOG}/ is missing")));
        }
        let logs = Logs::open(&folder.join(LOG), &disk)?;
        let mut groups = BTreeMap::new();
        for pair in engine.view().range(&KeyRange::prefix(keys::PLACEMENTS), false) {
            let (key, value) = pair?;
            let (id, Placement { replica, removed }) = (GroupId(keys::last_number(&key)), decode(&*value)?);
            logs.remove(id, ReplicaId(replica - u64::from(!removed)));
            if !removed {
                groups.insert(id, Group::open(engine.clone(), id, ReplicaId(replica))?);
            }
        }
        let clearing = Arc::new(Clearing::open(engine.clone())?);
        let (folder, groups, (inline, placing, born)) = (folder.to_owned(), Mutex::new(groups), Default::default());
        let mut store = Self {
            folder,
            disk,
            engine,
            clearing: clearing.clone(),
            inline,
            logs,
            cleaner: None,
            groups,
            placing,
            born,
        };
        store.resume_installs()?;
        store.cleaner = Some(std::thread::Builder::new().name("withy-clear".into()).spawn(move || {
            if let Some(cause) = clearing.run().err().filter(|cause| cause.kind() != io::ErrorKind::Interrupted) {
                tracing::error!("cannot free the space of removed rows until the next start: {cause}");
            }
        })?);
        Ok(Arc::new(store))
    }

    pub fn group(&self, id: GroupId) -> Option<Arc<Group>> {
        self.groups.lock().get(&id).cloned()
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.groups.lock().values().cloned().collect()
    }

    /// Waits for a split that is being applied, whose child is blank for a moment.
    pub fn settled_groups(&self) -> Vec<Arc<Group>> {
        let _placing = self.placing.lock();
        self.groups()
    }

    /// Opens a replica's log. No other handle to it may be in use.
    pub fn log(&self, group: &Group) -> io::Result<Log> {
        let log = Log::open(self.logs.clone(), (group.id, group.replica))?;
        if log.cut() > group.applied() {
            return Err(damaged(format_args!(
                "the rows of group {} are damaged: they are older than its log",
                group.id
            )));
        }
        Ok(log)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.engine.sync()
    }

    /// Seeds groups that hold no rows yet, each with its one member on this node, as `cluster` describes them.
    pub fn seed(&self, cluster: &ClusterState, descriptors: &[Descriptor]) -> io::Result<()> {
        self.clearing.finish()?;
        let _placing = self.placing.lock();
        let mut batch = Batch::new();
        let table = |message: &v1::Table| Table::try_from(message.clone()).map(|it| (it.id(), Arc::new(it)));
        let tables: BTreeMap<_, _> = cluster.tables.values().map(table).collect::<Result<_, _>>().map_err(damaged)?;
        for descriptor in descriptors {
            let (id, member) = (descriptor.group, descriptor.members[0]);
            let members =
                Membership::new(vec![[member.replica].into()], BTreeMap::from([(member.replica, member.node)]));
            let shape = Shape {
                descriptor: descriptor.clone(),
                membership: StoredMembership::new(Some(raft::decode_id(SEED)), members.map_err(damaged)?),
                tables: if id == GroupId::META { BTreeMap::new() } else { tables.clone() },
                cluster: (id == GroupId::META).then(|| Arc::new(cluster.clone())),
                hash_partitions: cluster.settings.as_ref().map_or(0, |settings| settings.hash_partitions),
                level: meta::level(cluster),
                ..Shape::default()
            };
            shape.save(id, &Shape::default(), &mut batch);
            put(&mut batch, keys::part(id, Part::Progress), &Progress { applied: Some(SEED), ..Progress::default() });
            put(&mut batch, keys::placement(id), &Placement { replica: member.replica.0, removed: false });
        }
        self.engine.commit(batch)?;
        self.engine.sync()?;
        descriptors.iter().try_for_each(|it| self.adopt(it.group, it.members[0].replica))
    }

    /// Seeds every group of a new cluster.
    pub fn found(&self, cluster: &ClusterState) -> io::Result<()> {
        let descriptors = cluster.groups.values().filter_map(|it| it.descriptor.clone()).map(Into::into);
        self.seed(cluster, &descriptors.collect::<Vec<_>>())
    }

    /// Another group here that owns some of what `descriptor` claims.
    pub fn overlapping(&self, descriptor: &Descriptor) -> Option<GroupId> {
        let overlaps =
            |other: &Arc<Group>| other.id != descriptor.group && other.shape().descriptor.overlaps(descriptor);
        self.groups().into_iter().find(overlaps).map(|other| other.id)
    }

    /// Makes a blank replica. Returns whether the node has this replica now: not if it has another of the group, or
    /// once had this one or a later one.
    pub fn place(&self, id: GroupId, replica: ReplicaId) -> io::Result<bool> {
        let _placing = self.placing.lock();
        match self.engine.get(&keys::placement(id))?.map(|it| decode::<Placement>(&*it)).transpose()? {
            Some(known) if !known.removed || known.replica >= replica.0 => {
                return Ok(!known.removed && known.replica == replica.0);
            }
            _ => {}
        }
        let mut batch = Batch::new();
        put(&mut batch, keys::placement(id), &Placement { replica: replica.0, removed: false });
        self.engine.commit(batch)?;
        self.engine.sync()?;
        let group = Group::open(self.engine.clone(), id, replica)?;
        self.groups.lock().insert(id, group);
        Ok(true)
    }

    /// Reads a group's state after it was seeded.
    pub(crate) fn adopt(&self, id: GroupId, replica: ReplicaId) -> io::Result<()> {
        match self.group(id) {
            Some(group) => group.load(&mut group.ledger.lock())?,
            None => {
                let group = Group::open(self.engine.clone(), id, replica)?;
                self.groups.lock().insert(id, group);
            }
        }
        self.born.notify_one();
        Ok(())
    }

    /// Removes a replica for good. It must not be running.
    pub fn remove(&self, group: &Group) -> io::Result<()> {
        let _placing = self.placing.lock();
        let mut batch = Batch::new();
        put(&mut batch, keys::placement(group.id), &Placement { replica: group.replica.0, removed: true });
        self.vacate(group, &mut group.ledger.lock(), Vec::new(), batch)?;
        self.engine.sync()?;
        self.groups.lock().remove(&group.id);
        self.logs.remove(group.id, group.replica);
        Ok(())
    }

    /// Makes a group blank, and has all its keys and the spans in `more` cleared.
    pub(crate) fn vacate(
        &self,
        group: &Group,
        ledger: &mut Ledger,
        more: Vec<KeyRange>,
        mut batch: Batch,
    ) -> io::Result<()> {
        let noted = self.clearing.note([group.shape().spans(group.id), more].concat(), &mut batch);
        batch.insert(keys::part(group.id, Part::State).into(), None);
        self.engine.commit(batch)?;
        *ledger = Ledger::default();
        group.publish(ledger, Shape::default(), Usages::new());
        self.clearing.begin(noted);
        Ok(())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.clearing.stop();
        self.cleaner.take().map(JoinHandle::join);
    }
}
