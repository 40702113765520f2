//! The part of a group's state that seldom changes: what it owns, its members, its tables and its pins.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use withy_model::{Descriptor, GroupId, KeyRange, Member, PartitionId, Table, TableId, levels};
use withy_proto::peer::{Detour, detour};
use withy_proto::store::group_state::{Ancestor, Child};
use withy_proto::store::{ClusterState, GroupState, Pin};
use withy_proto::v1;
use withy_router::{bucket_of, uses_buckets};

use crate::damaged;
use crate::engine::{Batch, put};
use crate::keys::{self, Part};
use crate::raft::{self, StoredMembership};
use crate::usage::Slot;

/// A shape is replaced whole, so a reader that finds the same one before and after it read knows that it held.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub descriptor: Descriptor,
    pub membership: StoredMembership,
    pub tables: BTreeMap<TableId, Arc<Table>>,
    pub children: Vec<Child>,
    pub pins: Vec<Pin>,
    /// The level that the group has logged. Applying depends on this, and never on the binary or the meta group.
    pub level: u32,
    pub(crate) generation: u64,
    /// Only in the meta group.
    pub cluster: Option<Arc<ClusterState>>,
    pub(crate) hash_partitions: u32,
    pub(crate) ancestors: Vec<Ancestor>,
}

/// A level as it is stored, where format 1 has 0.
pub(crate) fn known_level(stored: u32) -> io::Result<u32> {
    match stored {
        ..=levels::OWN => Ok(stored.max(levels::FIRST)),
        _ => Err(io::Error::other(format!("the cluster is at level {stored}; run a newer withy"))),
    }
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
            pins: state.pins,
            level: known_level(state.level)?,
            generation: state.generation,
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
            pins: self.pins.clone(),
            generation: self.generation,
            level: if self.level > levels::FIRST { self.level } else { 0 },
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
            true if crate::is_planted("no-ownership-check") => bucket_of(table, key, self.hash_partitions),
            true => bucket_of(table, key, self.hash_partitions).filter(|&bucket| self.descriptor.owns_bucket(bucket)),
            false => self.descriptor.range_holding(table.id(), key).map(|range| range.id),
        };
        partition.ok_or_else(|| detour::Kind::NotOwner.into())
    }

    /// The engine's keys that hold each partition's part of a table, and of each of its local indexes.
    pub(crate) fn slots_of(&self, table: &Table) -> Vec<(Slot, KeyRange)> {
        let id = table.id();
        let mut slots: Vec<_> = match uses_buckets(table) {
            true => self
                .descriptor
                .buckets
                .iter()
                .map(|&it| ((id, it), KeyRange::prefix(&keys::row(id, it, &[]))))
                .collect(),
            false => self
                .descriptor
                .ranges_of(id)
                .iter()
                .map(|it| ((id, it.id), it.keys.under(&keys::row(id, it.id, &[]))))
                .collect(),
        };
        let partitions: Vec<_> = slots.iter().map(|((_, partition), _)| *partition).collect();
        for index in table.indexes().iter().filter(|index| index.is_local()).map(|index| index.id()) {
            slots.extend(partitions.iter().map(|&it| ((index, it), KeyRange::prefix(&keys::entry(index, it, &[])))));
        }
        slots
    }

    /// The engine's keys that hold the present rows and local entries, in order and in as few spans as can be.
    fn present_spans(&self) -> Vec<KeyRange> {
        let mut spans: Vec<_> =
            self.tables.values().flat_map(|table| self.slots_of(table)).map(|(_, span)| span).collect();
        spans.sort_by(|a, b| a.start.cmp(&b.start));
        spans.dedup_by(|next, run| {
            let follows = run.end.as_ref() == Some(&next.start);
            if follows {
                run.end = next.end.take();
            }
            follows
        });
        spans
    }

    /// The engine's keys that hold old versions, in order.
    pub(crate) fn old_spans(&self) -> Vec<KeyRange> {
        let spans = if self.pins.is_empty() { Vec::new() } else { self.present_spans() };
        spans.iter().map(|span| span.under(&keys::old_versions(self.generation))).collect()
    }

    /// The engine's keys that hold the group's rows, local entries and old versions, in order.
    pub(crate) fn row_spans(&self) -> Vec<KeyRange> {
        [self.old_spans(), self.present_spans()].concat()
    }

    /// The parts of those that `next` does not have.
    pub(crate) fn spans_without(&self, next: &Self) -> Vec<KeyRange> {
        let kept = next.row_spans();
        let rest = |span: KeyRange| {
            let first = kept.partition_point(|other| other.end.as_ref().is_some_and(|end| *end <= span.start));
            span.without(
                kept[first..].iter().take_while(|other| span.end.as_ref().is_none_or(|end| other.start < *end)),
            )
        };
        self.row_spans().into_iter().flat_map(rest).collect()
    }

    /// Whether the group holds a table's or a local index's part of a partition.
    pub(crate) fn has_slot(&self, (id, partition): Slot) -> bool {
        let has_index = |table: &&Arc<Table>| table.index(id).is_some_and(|index| index.is_local());
        self.tables.get(&id).or_else(|| self.tables.values().find(has_index)).is_some_and(|table| {
            self.descriptor.owns_bucket(partition)
                || self.descriptor.ranges_of(table.id()).iter().any(|it| it.id == partition)
        })
    }

    /// The engine's keys that hold all of the group, in order.
    pub(crate) fn spans(&self, group: GroupId) -> Vec<KeyRange> {
        std::iter::once(KeyRange::prefix(&keys::group(group))).chain(self.row_spans()).collect()
    }
}
