//! A group's metadata, the part of its state that seldom changes: what it owns, its members, its
//! tables and its pins.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use withy_model::{Descriptor, GroupId, Index, Member, PartitionId, Stage, Table, TableId, levels};
use withy_proto::store::group_state::{Ancestor, Child};
use withy_proto::store::{ClusterState, GroupState};
use withy_proto::v1;
use withy_router::{bucket_of, uses_buckets};

use super::Pins;
use super::usage::Slot;
use crate::engine::{Batch, delete, put};
use crate::error::{GroupError, damaged};
use crate::faults;
use crate::keys::{self, Part};
use crate::raft_types::{self, StoredMembership};

/// A group's metadata.
///
/// It is copied on write and replaced whole. So a reader that finds the same one before and after
/// it read knows that it held throughout.
#[derive(Clone, Debug, Default)]
pub struct GroupMeta {
    pub descriptor: Descriptor,
    pub membership: StoredMembership,
    pub tables: BTreeMap<TableId, Arc<Table>>,
    /// The groups that were split off this one, oldest first.
    pub children: Vec<Child>,
    pub pins: Pins,
    /// The protocol level that the group has logged. Applying depends on this, and never on the
    /// binary or the meta group.
    pub level: u32,
    /// Only in the meta group.
    pub cluster: Option<Arc<ClusterState>>,
    pub(crate) hash_partitions: u32,
    /// The groups that this one descends from by splits, oldest first.
    pub(crate) ancestors: Vec<Ancestor>,
    /// Shared by the copies that differ only in their pins.
    pub(crate) layout: Arc<()>,
}

/// Decodes the definitions of tables, and keys them by id.
pub(crate) fn decode_tables(
    messages: impl IntoIterator<Item = v1::Table>,
) -> io::Result<BTreeMap<TableId, Arc<Table>>> {
    let mut tables = BTreeMap::new();
    for message in messages {
        let table = Table::try_from(message).map_err(damaged)?;
        tables.insert(table.id(), Arc::new(table));
    }
    Ok(tables)
}

/// Decodes a stored level, where 0 stands for the first. It fails on one above this binary's.
pub(crate) fn known_level(stored: u32) -> io::Result<u32> {
    match stored {
        ..=levels::OWN => Ok(stored.max(levels::FIRST)),
        _ => Err(io::Error::other(format!(
            "the cluster is at level {stored}; run a newer withy"
        ))),
    }
}

impl GroupMeta {
    /// Whether the replica has no state yet, and waits for a Raft snapshot.
    pub fn is_blank(&self) -> bool {
        self.descriptor.epoch == 0
    }

    /// The groups that were split off after this one's descriptor had `epoch`, as they were then.
    pub fn children_since(&self, epoch: u64) -> Vec<v1::Descriptor> {
        let children = self.children.iter().filter_map(|it| it.descriptor.as_ref());
        children.filter(|it| it.epoch > epoch).cloned().collect()
    }

    /// The group that this one was split off.
    pub fn parent(&self) -> Option<GroupId> {
        self.ancestors.last().map(|parent| GroupId(parent.group))
    }

    pub(crate) fn decode(state: GroupState, tables: Vec<v1::Table>) -> io::Result<Self> {
        let members = raft_types::decode_membership(state.membership.unwrap_or_default())?;
        Ok(Self {
            descriptor: state.descriptor.unwrap_or_default().into(),
            membership: StoredMembership::new(
                state.membership_id.map(raft_types::decode_id),
                members,
            ),
            tables: decode_tables(tables)?,
            children: state.children,
            pins: Pins {
                open: state.pins,
                grant: state.grant,
                generation: state.generation,
            },
            level: known_level(state.level)?,
            cluster: None,
            hash_partitions: state.hash_partitions,
            ancestors: state.ancestors,
            layout: Arc::default(),
        })
    }

    /// All but the tables and the cluster's state, which have keys of their own.
    pub(crate) fn encode(&self) -> GroupState {
        GroupState {
            descriptor: Some(self.descriptor.clone().into()),
            hash_partitions: self.hash_partitions,
            membership: Some(raft_types::encode_membership(self.membership.membership())),
            membership_id: self.membership.log_id().map(raft_types::encode_id),
            ancestors: self.ancestors.clone(),
            children: self.children.clone(),
            pins: self.pins.open.clone(),
            grant: self.pins.grant.clone(),
            generation: self.pins.generation,
            level: if self.level > levels::FIRST {
                self.level
            } else {
                0
            },
        }
    }

    /// Adds the metadata to a batch. Of the tables, only those that differ from `old` are written.
    pub(crate) fn save(&self, group: GroupId, old: &Self, batch: &mut Batch) {
        put(batch, keys::part(group, Part::State), &self.encode());
        if let Some(cluster) = &self.cluster {
            put(batch, keys::part(group, Part::Cluster), &**cluster);
        }
        for (id, table) in &self.tables {
            let known = old.tables.get(id);
            if known.is_none_or(|known| known.version() != table.version()) {
                put(batch, keys::table(group, *id), &v1::Table::from(&**table));
            }
        }
        for id in old.tables.keys() {
            if !self.tables.contains_key(id) {
                delete(batch, keys::table(group, *id));
            }
        }
    }

    /// Sets Raft's membership, and the descriptor's members to match.
    pub(crate) fn set_membership(&mut self, membership: StoredMembership) {
        let voters: Vec<_> = membership.voter_ids().collect();
        let member = |(&replica, &node)| Member {
            replica,
            node,
            voter: voters.contains(&replica),
        };
        self.descriptor.members = membership.nodes().map(member).collect();
        self.membership = membership;
    }

    /// The table, if the group has just the definition that a request was built on.
    pub(crate) fn table(&self, id: u32, version: u32) -> Result<&Arc<Table>, GroupError> {
        match self.tables.get(&TableId(id)) {
            Some(table) if table.version() == version => Ok(table),
            _ if self.is_blank() => Err(GroupError::NotOwner),
            _ => Err(GroupError::OtherDefinition),
        }
    }

    /// As [`Self::table`], for a write or a lock. One on a frozen table is sent again until that has
    /// thawed or been replaced.
    pub(crate) fn table_to_write(&self, id: u32, version: u32) -> Result<&Arc<Table>, GroupError> {
        let table = self.table(id, version)?;
        let takes_writes = table.stage().takes_writes();
        takes_writes
            .then_some(table)
            .ok_or(GroupError::OtherDefinition)
    }

    /// As [`Self::table`], for a read. The entries of an index keep their version when its table is
    /// retired, so that alone would not tell a caller that they are out of date.
    pub(crate) fn table_to_read(
        &self,
        id: u32,
        version: u32,
        is_present: bool,
    ) -> Result<&Arc<Table>, GroupError> {
        let table = self.table(id, version)?;
        if is_present && table.index_of().is_some_and(|it| self.is_retired(it)) {
            return Err(GroupError::OtherDefinition);
        }
        Ok(table)
    }

    pub fn is_retired(&self, table: TableId) -> bool {
        let table = self.tables.get(&table);
        table.is_some_and(|it| it.stage() == Stage::Retired)
    }

    /// The partition of a row, if the group owns it.
    pub fn partition_of(&self, table: &Table, key: &[u8]) -> Result<PartitionId, GroupError> {
        let partition = if uses_buckets(table) {
            bucket_of(table, key, self.hash_partitions).filter(|&bucket| {
                self.descriptor.owns_bucket(bucket) || faults::is_planted("no-ownership-check")
            })
        } else {
            let range = self.descriptor.range_holding(table.id(), key);
            range.map(|range| range.id)
        };
        partition.ok_or(GroupError::NotOwner)
    }

    /// Whether the group's writes to a table can commit in one phase: it owns every entry that they
    /// could change in a global index.
    pub fn holds_global_indexes(&self, table: TableId) -> bool {
        let is_held = |index: &Index| index.is_local() || self.owns_whole(index.id());
        self.level >= levels::ONE_PHASE_INDEXES.level
            && self
                .tables
                .get(&table)
                .is_some_and(|table| table.indexes().iter().all(is_held))
    }

    /// Whether the group knows the table and owns all of its partitions.
    pub fn owns_whole(&self, id: TableId) -> bool {
        let Some(table) = self.tables.get(&id) else {
            return false;
        };
        if uses_buckets(table) {
            return self.descriptor.buckets.len() == self.hash_partitions as usize;
        }
        let mut next_start = Some(&[][..]);
        for range in self.descriptor.ranges_of(id) {
            if next_start != Some(&range.keys.start) {
                return false;
            }
            next_start = range.keys.end.as_deref();
        }
        next_start.is_none()
    }

    /// The partitions of a table that the group owns.
    pub fn partitions_of(&self, table: &Table) -> Vec<PartitionId> {
        if uses_buckets(table) {
            return self.descriptor.buckets.clone();
        }
        let ranges = self.descriptor.ranges_of(table.id());
        ranges.iter().map(|range| range.id).collect()
    }

    /// Whether the group knows the table and owns the row with this key.
    pub fn owns(&self, table: TableId, key: &[u8]) -> bool {
        self.tables
            .get(&table)
            .is_some_and(|table| self.partition_of(table, key).is_ok())
    }

    /// Whether the group holds a table's or a local index's part of a partition.
    pub(crate) fn has_slot(&self, (id, partition): Slot) -> bool {
        let has_index = |table: &&Arc<Table>| table.index(id).is_some_and(|index| index.is_local());
        let table = self.tables.get(&id);
        let Some(table) = table.or_else(|| self.tables.values().find(has_index)) else {
            return false;
        };
        let ranges = self.descriptor.ranges_of(table.id());
        self.descriptor.owns_bucket(partition) || ranges.iter().any(|it| it.id == partition)
    }
}
