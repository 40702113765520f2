//! The part of a group's state that seldom changes: what it owns, its members and its tables.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use withy_model::{Descriptor, GroupId, KeyRange, Member, PartitionId, Table, TableId};
use withy_proto::peer::{Detour, detour};
use withy_proto::store::group_state::{Ancestor, Child};
use withy_proto::store::{ClusterState, GroupState};
use withy_proto::v1;
use withy_router::{bucket_of, uses_buckets};

use crate::damaged;
use crate::engine::{Batch, put};
use crate::keys::{self, Part};
use crate::raft::{self, StoredMembership};

/// A shape is replaced whole, so a reader that finds the same one before and after it read knows that it held.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub descriptor: Descriptor,
    pub membership: StoredMembership,
    pub tables: BTreeMap<TableId, Arc<Table>>,
    pub children: Vec<Child>,
    /// Only in the meta group.
    pub cluster: Option<Arc<ClusterState>>,
    pub(crate) hash_partitions: u32,
    pub(crate) ancestors: Vec<Ancestor>,
}

impl Shape {
    /// Whether the replica has no state yet, and waits for a snapshot.
    pub fn is_blank(&self) -> bool {
        self.descriptor.epoch == 0
    }

    /// The group that this one was split off.
    pub fn parent(&self) -> Option<GroupId> {
        self.ancestors.last().map(|parent| GroupId(parent.group))
    }

    pub(crate) fn decode(state: GroupState, tables: Vec<v1::Table>) -> io::Result<Self> {
        let members = raft::decode_membership(state.membership.unwrap_or_default())?;
        let table = |message| Table::try_from(message).map(|table| (table.id(), Arc::new(table))).map_err(damaged);
        Ok(Self {
            descriptor: state.descriptor.unwrap_or_default().into(),
            membership: StoredMembership::new(state.membership_id.map(raft::decode_id), members),
            tables: tables.into_iter().map(table).collect::<io::Result<_>>()?,
            children: state.children,
            cluster: None,
            hash_partitions: state.hash_partitions,
            ancestors: state.ancestors,
        })
    }

    pub(crate) fn encode(&self) -> GroupState {
        GroupState {
            descriptor: Some(self.descriptor.clone().into()),
            hash_partitions: self.hash_partitions,
            membership: Some(raft::encode_membership(self.membership.membership())),
            membership_id: self.membership.log_id().map(raft::encode_id),
            ancestors: self.ancestors.clone(),
            children: self.children.clone(),
        }
    }

    /// Writes what differs from `old`.
    pub(crate) fn save(&self, group: GroupId, old: &Self, batch: &mut Batch) {
        put(batch, keys::part(group, Part::State), &self.encode());
        if let Some(cluster) = &self.cluster {
            put(batch, keys::part(group, Part::Cluster), &**cluster);
        }
        for (id, table) in &self.tables {
            if old.tables.get(id).is_none_or(|known| known.version() != table.version()) {
                put(batch, keys::table(group, *id), &v1::Table::from(&**table));
            }
        }
        let dropped = old.tables.keys().filter(|id| !self.tables.contains_key(id));
        batch.extend(dropped.map(|id| (keys::table(group, *id).into(), None)));
    }

    pub(crate) fn set_membership(&mut self, membership: StoredMembership) {
        let voters: Vec<_> = membership.voter_ids().collect();
        let member = |(&replica, &node)| Member { replica, node, voter: voters.contains(&replica) };
        self.descriptor.members = membership.nodes().map(member).collect();
        self.membership = membership;
    }

    /// The table, if the group has just the definition that a request was built on.
    pub(crate) fn table(&self, id: u32, version: u32) -> Result<&Arc<Table>, Detour> {
        let kind = if self.is_blank() { detour::Kind::NotOwner } else { detour::Kind::OtherDefinition };
        self.tables.get(&TableId(id)).filter(|table| table.version() == version).ok_or_else(|| kind.into())
    }

    /// The partition of a row, if the group owns it.
    pub fn partition_of(&self, table: &Table, key: &[u8]) -> Result<PartitionId, Detour> {
        let partition = match uses_buckets(table) {
            true => bucket_of(table, key, self.hash_partitions).filter(|&bucket| self.descriptor.owns_bucket(bucket)),
            false => self.descriptor.range_holding(table.id(), key).map(|range| range.id),
        };
        partition.ok_or_else(|| detour::Kind::NotOwner.into())
    }

    /// The engine's keys that hold the group's rows of one table, in order.
    pub(crate) fn spans_of(&self, table: &Table) -> Vec<KeyRange> {
        let prefix = |partition| keys::row(table.id(), partition, &[]);
        if !uses_buckets(table) {
            return self.descriptor.ranges_of(table.id()).iter().map(|it| it.keys.under(&prefix(it.id))).collect();
        }
        let runs = self.descriptor.buckets.chunk_by(|a, b| a.0 + 1 == b.0);
        runs.map(|run| KeyRange { start: prefix(run[0]), end: KeyRange::prefix(&prefix(run[run.len() - 1])).end })
            .collect()
    }

    /// The engine's keys that hold the group's rows, in order.
    pub(crate) fn row_spans(&self) -> Vec<KeyRange> {
        self.tables.values().flat_map(|table| self.spans_of(table)).collect()
    }

    /// The engine's keys that hold all of the group, in order.
    pub(crate) fn spans(&self, group: GroupId) -> Vec<KeyRange> {
        std::iter::once(KeyRange::prefix(&keys::group(group))).chain(self.row_spans()).collect()
    }
}
