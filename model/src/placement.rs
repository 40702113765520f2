//! What a Raft group owns, and which nodes hold its replicas.

use crate::{GroupId, KeyRange, NodeId, PartitionId, ReplicaId, TableId};

/// A group's partitions and members. The group's own log is the authority on them; the lookup table
/// holds the last descriptor that the group reported.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Descriptor {
    pub group: GroupId,
    /// Rises with every change of the other fields. Where two descriptors claim a partition, the
    /// higher epoch is right.
    pub epoch: u64,
    /// The number of the last catalog change that the group applied.
    pub catalog_number: u64,
    pub members: Vec<Member>,
    /// Hash buckets, in order.
    pub buckets: Vec<PartitionId>,
    /// Key ranges, in order of table and start. A replicated table is one range.
    pub ranges: Vec<RangePartition>,
}

/// One replica of a group. One that is no voter is a Raft learner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub replica: ReplicaId,
    pub node: NodeId,
    pub voter: bool,
}

/// A partition that is one key range of one table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangePartition {
    pub id: PartitionId,
    pub table: TableId,
    pub keys: KeyRange,
}

impl Descriptor {
    pub fn owns_bucket(&self, bucket: PartitionId) -> bool {
        self.buckets.binary_search(&bucket).is_ok()
    }

    /// The group's ranges of one table, in order.
    pub fn ranges_of(&self, table: TableId) -> &[RangePartition] {
        let first = self.ranges.partition_point(|range| range.table < table);
        let end = self.ranges.partition_point(|range| range.table <= table);
        &self.ranges[first..end]
    }

    /// The range that holds `key`, if the group owns it.
    pub fn range_holding(&self, table: TableId, key: &[u8]) -> Option<&RangePartition> {
        let ranges = self.ranges_of(table);
        let after = ranges.partition_point(|range| *range.keys.start <= *key);
        ranges[..after]
            .last()
            .filter(|range| range.keys.contains(key))
    }

    /// Whether some row is claimed by both descriptors.
    pub fn overlaps(&self, other: &Self) -> bool {
        let is_shared = |range: &RangePartition| {
            other
                .ranges_of(range.table)
                .iter()
                .any(|theirs| !theirs.keys.intersect(&range.keys).is_empty())
        };
        self.buckets.iter().any(|&bucket| other.owns_bucket(bucket))
            || self.ranges.iter().any(is_shared)
    }

    /// The group's hash buckets, and then its ranges.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.buckets
            .iter()
            .copied()
            .chain(self.ranges.iter().map(|range| range.id))
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.voter)
    }
}
