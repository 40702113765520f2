//! What every node said of itself at about one time, and what can be concluded from that.
//!
//! A report is no consistent snapshot: each node answered for itself, with no consensus. It serves
//! status and planning, and `routing::Reports` gathers it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use withy_model::{GroupId, NodeId, PartitionId, Table, TableId};
use withy_proto::peer::{Load, ReplicaReport, Report};
use withy_proto::store::{self, ClusterState, Usage};
use withy_router::plan::Partition;

use super::{View, members};

/// How much the nodes are asked for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// The state of each replica, the room on the disk, and processor time.
    Brief,
    /// Also each table's size.
    Tables,
    /// Also each partition's size and load.
    Usage,
    /// Also what a recovery needs.
    Recovery,
}

pub(crate) struct ClusterReport {
    /// The state whose nodes were asked.
    pub view: Arc<View>,
    /// The answers. A node that is down has none.
    pub nodes: BTreeMap<NodeId, Report>,
    pub detail: Detail,
}

impl ClusterReport {
    /// A node that joined after the nodes were asked counts as up.
    pub fn is_up(&self, node: NodeId) -> bool {
        self.nodes.contains_key(&node) || node.0 > self.view.settings.last_node
    }

    /// The bytes that may be moved to a node. That is half of its spare room, since a Raft snapshot
    /// lies on its disk twice while it is installed.
    pub fn room(&self, node: NodeId) -> u64 {
        match self.nodes.get(&node) {
            Some(report) => report.spare_bytes / 2,
            None if self.is_up(node) => u64::MAX,
            None => 0,
        }
    }

    /// Whether most of a group's voters are up.
    pub fn has_majority(&self, group: &store::Group) -> bool {
        members::has_majority(group, |node| self.is_up(NodeId(node)))
    }

    /// Whether some replica has a group id or replica id that `state` has yet to hand out.
    pub fn is_ahead_of(&self, state: &ClusterState) -> bool {
        let settings = state.settings.as_ref();
        let last_group = settings.map_or(0, |it| it.last_group);
        let last_replica = settings.map_or(0, |it| it.last_replica);
        self.all_replicas()
            .any(|it| it.group > last_group || it.replica > last_replica)
    }

    fn all_replicas(&self) -> impl Iterator<Item = &ReplicaReport> {
        self.nodes.values().flat_map(|report| &report.replicas)
    }

    /// The replicas of a group that answered, each with its node.
    pub fn replicas(&self, group: GroupId) -> impl Iterator<Item = (NodeId, &ReplicaReport)> {
        self.nodes.iter().filter_map(move |(&node, report)| {
            let replica = report.replicas.iter().find(|it| it.group == group.0)?;
            Some((node, replica))
        })
    }

    /// A group's leader. Of two that say they lead, it is the one that has applied more.
    pub fn leader(&self, group: GroupId) -> Option<(NodeId, &ReplicaReport)> {
        self.replicas(group)
            .filter(|(_, replica)| replica.leads)
            .max_by_key(|(_, replica)| replica.applied)
    }

    /// The name of the node of a group's leader.
    pub fn leader_name(&self, group: GroupId) -> Option<String> {
        self.leader(group).map(|(node, _)| self.view.name(node))
    }

    /// The size of a group, by its most advanced replica.
    pub fn bytes(&self, group: GroupId) -> u64 {
        self.replicas(group)
            .max_by_key(|(_, replica)| replica.applied)
            .map_or(0, |(_, replica)| replica.bytes)
    }

    /// The replica of each group that has applied most, oldest group first.
    pub fn most_advanced(&self) -> impl Iterator<Item = &ReplicaReport> {
        let mut best = BTreeMap::<u64, &ReplicaReport>::new();
        for replica in self.all_replicas() {
            let known = best.entry(replica.group).or_insert(replica);
            if known.applied < replica.applied {
                *known = replica;
            }
        }
        best.into_values()
    }

    /// What each partition holds of each table and index, by the most advanced replica of its
    /// group.
    ///
    /// It does not go by the lookup table, which can be a split behind. Of two groups that report a
    /// partition, the younger has it.
    pub fn usage(&self) -> impl Iterator<Item = &Usage> {
        let mut totals = HashMap::new();
        for usage in self.most_advanced().flat_map(|replica| &replica.usage) {
            let is_in_catalog = self.view.table_with_id(TableId(usage.table)).is_some()
                || self.view.index_with_id(TableId(usage.table)).is_some();
            if is_in_catalog {
                totals.insert((usage.table, usage.partition), usage);
            }
        }
        totals.into_values()
    }

    /// A table's rows, and its bytes with those of its indexes. The report must have the detail `Tables`.
    pub fn size_of(&self, table: &Table) -> Usage {
        let mut total = Usage::default();
        for size in self.most_advanced().flat_map(|it| &it.table_sizes) {
            let is_table = size.table == table.id().0;
            if is_table || table.index(TableId(size.table)).is_some() {
                total.rows += if is_table { size.rows } else { 0 };
                total.bytes += size.bytes;
            }
        }
        total
    }

    /// The recent requests that each replica served. A partition may come more than once.
    pub fn loads(&self) -> impl Iterator<Item = (TableId, &Load)> {
        let loads = self.all_replicas().flat_map(|replica| &replica.loads);
        loads.map(|load| (TableId(load.table), load))
    }

    /// The partitions that hold rows or have load, summed over all tables.
    pub fn partitions(&self) -> HashMap<PartitionId, Partition> {
        let mut partitions = HashMap::<PartitionId, Partition>::new();
        for usage in self.usage() {
            let total = partitions.entry(PartitionId(usage.partition)).or_default();
            total.rows += usage.rows;
            total.bytes += usage.bytes;
        }
        for (_, load) in self.loads() {
            let total = partitions.entry(PartitionId(load.partition)).or_default();
            total.load += load.reads + load.writes;
        }
        partitions
    }
}
