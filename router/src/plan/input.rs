//! What the planner is given: the nodes, and the groups with the size and load of their partitions.

use withy_model::{GroupId, NodeId, PartitionId};

/// What the planner knows. The groups that are on every node are no part of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    /// The copies of each partition, as far as there are nodes for them.
    pub replicas: usize,
    pub nodes: Vec<Node>,
    pub groups: Vec<Group>,
    /// New groups and ranges take the ids above these.
    pub last_group: GroupId,
    pub last_range: PartitionId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub id: NodeId,
    pub zone: String,
    /// Its share of the data is in proportion to this, which is above 0.
    pub weight: f64,
    pub role: Role,
    /// How much more it can take. With 0, as for a node that is down, it gets no replica and is
    /// made no leader.
    pub spare_bytes: u64,
}

/// What the planner may do with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Active,
    /// Active, and the first choice for the replicas of lost nodes.
    Relief,
    /// It gets no replica.
    Standby,
    /// [`plan`](super::plan) empties it, and [`repair`](super::repair) leaves it as it is.
    Draining,
    /// Its replicas are rebuilt elsewhere.
    Lost,
}

impl Role {
    pub(super) fn is_active(self) -> bool {
        matches!(self, Self::Active | Self::Relief)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub id: GroupId,
    /// The nodes of its replicas, each of which is among the cluster's nodes.
    pub nodes: Vec<NodeId>,
    pub leader: NodeId,
    /// Whether it has a majority. A group without one is left alone.
    pub is_available: bool,
    pub partitions: Vec<Partition>,
}

/// The size and load of one partition. It is a range, which can be split between any two rows, if
/// its id is [`PartitionId::FIRST_RANGE`] or more.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Partition {
    pub id: PartitionId,
    pub rows: u64,
    pub bytes: u64,
    /// Reads and writes in a second.
    pub load: f64,
    /// The node that it was put on by hand. It then moves only off nodes that must be emptied.
    pub pin: Option<NodeId>,
}
