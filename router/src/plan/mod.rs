//! The rebalance planner: from nodes, sizes and load to the steps that give each node its fair share.
//!
//! The same cluster always gives the same plan, and the cluster that a plan leaves gives an empty one. No group ever
//! has two replicas on one node. The planner first tries its moves on a [`board`], where they cost nothing to take
//! back, and then writes down only the difference.

mod board;
mod even;
mod forced;
mod leaders;
mod shares;
mod spread;
mod steps;

use withy_model::{GroupId, NodeId, PartitionId};

use self::board::{Board, Measure};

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
    /// Above 0.
    pub weight: f64,
    pub role: Role,
    /// How much more it can take. With 0, as for a node that is down, it gets no replica and no lead.
    pub spare_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Active,
    /// Active, and the first choice for the replicas of lost nodes.
    Relief,
    /// It gets no replica.
    Standby,
    /// [`plan`] empties it, and [`repair`] leaves it as it is.
    Draining,
    /// Its replicas are rebuilt elsewhere.
    Lost,
}

impl Role {
    fn is_active(self) -> bool {
        matches!(self, Self::Active | Self::Relief)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub id: GroupId,
    /// Each is among the cluster's nodes.
    pub nodes: Vec<NodeId>,
    pub leader: NodeId,
    /// A group with no majority is left alone.
    pub is_available: bool,
    pub partitions: Vec<Partition>,
}

/// It is a range, which can be cut between any two rows, if its id is [`PartitionId::FIRST_RANGE`] or more.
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

/// The steps of one group, and of the groups split off it, must be taken in their order.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// `lower_bytes` stay in `range`, and the rows above them become the range `new`, in the same group.
    SplitRange {
        group: GroupId,
        range: PartitionId,
        lower_bytes: u64,
        new: PartitionId,
    },
    /// The new group has the nodes and the leader of the old one.
    SplitGroup {
        group: GroupId,
        child: GroupId,
        partitions: Vec<PartitionId>,
    },
    /// With no `from` the group gains a replica. With no `to` it loses one, and `bytes` is 0.
    Move {
        group: GroupId,
        from: Option<NodeId>,
        to: Option<NodeId>,
        partitions: Vec<PartitionId>,
        bytes: u64,
    },
    Lead {
        group: GroupId,
        node: NodeId,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// One for each of the cluster's nodes, in their order.
    pub shares: Vec<Share>,
    /// The bytes of all replicas before the plan.
    pub total_bytes: u64,
    pub moved_bytes: u64,
    /// The sum of the nodes' shortfalls from their fair shares.
    pub minimum_bytes: u64,
    /// Of all replica bytes; of all replicas of partitions, if the cluster is nearly empty.
    pub moved_fraction: f64,
    pub minimum_fraction: f64,
    pub notes: Vec<Note>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub node: NodeId,
    pub bytes_before: u64,
    pub bytes_after: u64,
    pub fair_bytes: u64,
    pub partitions_before: usize,
    pub partitions_after: usize,
}

/// What a plan cannot mend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// The node must be emptied, but no other can take all of its replicas.
    NoPlace(NodeId),
    /// The node cannot take the share that its weight gives it.
    NoRoom(NodeId),
    /// The node stays over a tenth from its fair share: partitions are too large, pinned or unavailable.
    Uneven(NodeId),
    Unavailable(GroupId),
}

impl Plan {
    pub fn moves_replicas(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Move { .. }))
    }
}

/// Empties draining and lost nodes, spreads copies over zones, and evens out bytes, partitions and leaders.
pub fn plan(cluster: &Cluster) -> Plan {
    let mut board = Board::new(cluster);
    // Each pass can upset the others a little. One that changes nothing is what the next plan would be.
    for _ in 0..12 {
        let changes = board.changes;
        forced::place(&mut board, forced::Scope::Everything);
        even::out(&mut board, Measure::Bytes);
        even::out(&mut board, Measure::Count);
        board.join_equal_pieces();
        spread::ranges(&mut board);
        if board.changes == changes {
            break;
        }
    }
    leaders::choose(&mut board);
    steps::write(board)
}

/// Only replaces the replicas on lost nodes, and brings groups to the number of replicas. It splits nothing.
pub fn repair(cluster: &Cluster) -> Plan {
    let mut board = Board::new(cluster);
    forced::place(&mut board, forced::Scope::Copies);
    if board.pieces.iter().any(|piece| piece.nodes != piece.home) {
        leaders::choose(&mut board);
    }
    steps::write(board)
}
