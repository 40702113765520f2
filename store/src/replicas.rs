//! The registry of the replicas that this node holds, and how they come and go.
//!
//! A node has at most one replica of a group. Its *placement*, a note in the engine, is synced
//! before the replica runs. The note stays as a tombstone afterwards, so that a replica which was
//! removed never comes back with an empty log.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use tokio::sync::Notify;
use withy_model::{Descriptor, GroupId, KeyRange, ReplicaId, Table, TableId};
use withy_proto::store::{ClusterState, Placement, Progress};

use crate::clearing::Clearing;
use crate::cluster_state;
use crate::engine::{Batch, Engine, delete, put};
use crate::error::{damaged, decode};
use crate::group::usage::Usages;
use crate::group::{ApplyState, GroupMeta, ReplicaState, decode_tables, spans};
use crate::handle::Group;
use crate::keys::{self, Part};
use crate::log::Logs;
use crate::raft_types::{Membership, SEED, StoredMembership, decode_id};

pub(crate) struct Replicas {
    pub logs: Arc<Logs>,
    engine: Arc<dyn Engine>,
    clearing: Arc<Clearing>,
    groups: Mutex<BTreeMap<GroupId, Arc<Group>>>,
    /// Held while a replica is placed, seeded or removed. It is reentrant because a split holds it
    /// throughout, and places its child meanwhile.
    placing: ReentrantMutex<()>,
    /// Told when a group was seeded.
    pub group_created: Arc<Notify>,
}

/// Whether the node has, or ever had, a replica.
pub(crate) fn has_placements(engine: &dyn Engine) -> bool {
    let view = engine.view();
    let mut placements = view.range(&KeyRange::prefix(keys::PLACEMENTS), false);
    placements.next().is_some()
}

fn put_placement(batch: &mut Batch, group: GroupId, replica: ReplicaId) {
    let placement = Placement {
        replica: replica.0,
        removed: false,
    };
    put(batch, keys::placement(group), &placement);
}

/// The first metadata of a group that is seeded, whose one member is the first of `descriptor`.
fn seed_meta(
    cluster: &ClusterState,
    tables: &BTreeMap<TableId, Arc<Table>>,
    descriptor: &Descriptor,
) -> io::Result<GroupMeta> {
    let member = descriptor.members[0];
    let nodes = BTreeMap::from([(member.replica, member.node)]);
    let members = Membership::new(vec![[member.replica].into()], nodes).map_err(damaged)?;
    let settings = cluster.settings.as_ref();
    let mut meta = GroupMeta {
        descriptor: descriptor.clone(),
        membership: StoredMembership::new(Some(decode_id(SEED)), members),
        hash_partitions: settings.map_or(0, |settings| settings.hash_partitions),
        level: cluster_state::level(cluster),
        ..GroupMeta::default()
    };
    if descriptor.group == GroupId::META {
        meta.cluster = Some(Arc::new(cluster.clone()));
    } else {
        meta.tables = tables.clone();
    }
    Ok(meta)
}

impl Replicas {
    /// Loads every replica that is placed here, and drops the logs of those that were removed.
    pub fn open(
        engine: Arc<dyn Engine>,
        logs: Arc<Logs>,
        clearing: Arc<Clearing>,
    ) -> io::Result<Self> {
        let mut groups = BTreeMap::new();
        let placements = KeyRange::prefix(keys::PLACEMENTS);
        for pair in engine.view().range(&placements, false) {
            let (key, value) = pair?;
            let id = GroupId(keys::last_number(&key));
            let Placement { replica, removed } = decode(&*value)?;
            let last_removed = if removed { replica } else { replica - 1 };
            logs.remove(id, ReplicaId(last_removed));
            if !removed {
                groups.insert(id, Group::open(engine.clone(), id, ReplicaId(replica))?);
            }
        }
        Ok(Self {
            logs,
            engine,
            clearing,
            groups: Mutex::new(groups),
            placing: ReentrantMutex::new(()),
            group_created: Arc::default(),
        })
    }

    pub fn get(&self, id: GroupId) -> Option<Arc<Group>> {
        self.groups.lock().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Group>> {
        self.groups.lock().values().cloned().collect()
    }

    /// Keeps other threads from placing, seeding or removing a replica.
    pub fn lock_placing(&self) -> ReentrantMutexGuard<'_, ()> {
        self.placing.lock()
    }

    /// Another group here that owns some of the partitions of `descriptor`.
    pub fn overlapping(&self, descriptor: &Descriptor) -> Option<GroupId> {
        let overlaps = |other: &Arc<Group>| {
            other.id != descriptor.group && other.meta().descriptor.overlaps(descriptor)
        };
        self.all().into_iter().find(overlaps).map(|other| other.id)
    }

    /// Writes and syncs the first state of groups that hold no rows yet, and loads them.
    pub fn seed(&self, cluster: &ClusterState, descriptors: &[Descriptor]) -> io::Result<()> {
        self.clearing.finish()?;
        let _placing = self.lock_placing();
        let tables = decode_tables(cluster.tables.values().cloned())?;
        let progress = Progress {
            applied: Some(SEED),
            ..Progress::default()
        };
        let mut batch = Batch::new();
        for descriptor in descriptors {
            let id = descriptor.group;
            let meta = seed_meta(cluster, &tables, descriptor)?;
            meta.save(id, &GroupMeta::default(), &mut batch);
            put(&mut batch, keys::part(id, Part::Progress), &progress);
            put_placement(&mut batch, id, descriptor.members[0].replica);
        }
        self.engine.commit(batch)?;
        self.engine.sync()?;
        for descriptor in descriptors {
            self.load_seeded(descriptor.group, descriptor.members[0].replica)?;
        }
        Ok(())
    }

    /// Loads a group whose first state is in the engine, and tells whoever waits for new groups.
    pub fn load_seeded(&self, id: GroupId, replica: ReplicaId) -> io::Result<()> {
        match self.get(id) {
            Some(group) => group.state.load(&mut group.state.applying.lock())?,
            None => self.register(id, replica)?,
        }
        self.group_created.notify_one();
        Ok(())
    }

    fn register(&self, id: GroupId, replica: ReplicaId) -> io::Result<()> {
        let group = Group::open(self.engine.clone(), id, replica)?;
        self.groups.lock().insert(id, group);
        Ok(())
    }

    /// Makes a blank replica if it may, and returns whether the node has this replica afterwards.
    pub fn place(&self, id: GroupId, replica: ReplicaId) -> io::Result<bool> {
        let _placing = self.lock_placing();
        if let Some(stored) = self.engine.get(&keys::placement(id))? {
            let known: Placement = decode(&*stored)?;
            if !known.removed {
                return Ok(known.replica == replica.0);
            }
            if known.replica >= replica.0 {
                return Ok(false);
            }
        }
        let mut batch = Batch::new();
        put_placement(&mut batch, id, replica);
        self.engine.commit(batch)?;
        self.engine.sync()?;
        self.register(id, replica)?;
        Ok(true)
    }

    /// Removes a replica, which must not be running, and leaves its tombstone.
    pub fn remove(&self, group: &ReplicaState) -> io::Result<()> {
        let _placing = self.lock_placing();
        let tombstone = Placement {
            replica: group.replica.0,
            removed: true,
        };
        let mut batch = Batch::new();
        put(&mut batch, keys::placement(group.id), &tombstone);
        self.make_blank(group, &mut group.applying.lock(), Vec::new(), batch)?;
        self.engine.sync()?;
        self.groups.lock().remove(&group.id);
        self.logs.remove(group.id, group.replica);
        Ok(())
    }

    /// Makes a replica blank, atomically with `batch`. All its keys and the spans in `more` are
    /// queued for clearing.
    pub fn make_blank(
        &self,
        group: &ReplicaState,
        applying: &mut ApplyState,
        more: Vec<KeyRange>,
        mut batch: Batch,
    ) -> io::Result<()> {
        let mut abandoned = spans::all(&group.meta(), group.id);
        abandoned.extend(more);
        let noted = self.clearing.note(abandoned, &mut batch);
        delete(&mut batch, keys::part(group.id, Part::State));
        self.engine.commit(batch)?;
        *applying = ApplyState::default();
        group.publish(applying, GroupMeta::default(), Usages::new());
        self.clearing.begin(noted);
        Ok(())
    }
}
