//! What the planner gives back: steps, the figures that justify them, and what it could not fix.

use withy_model::{GroupId, NodeId, PartitionId};

/// One change to the cluster. The steps of one group, and of the groups split off it, must be taken
/// in their order.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// `lower_bytes` stay in `range`, and the rows above them become the range `new`, in the same
    /// group.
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
    /// Moves a replica. With no `from` the group gains a replica. With no `to` it loses one, and
    /// `bytes` is 0.
    Move {
        group: GroupId,
        from: Option<NodeId>,
        to: Option<NodeId>,
        partitions: Vec<PartitionId>,
        bytes: u64,
    },
    /// Transfers the group's leadership.
    Lead { group: GroupId, node: NodeId },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// One for each of the cluster's nodes, in their order.
    pub shares: Vec<Share>,
    /// The bytes of all replicas before the plan.
    pub total_bytes: u64,
    pub moved_bytes: u64,
    /// The least that reaching the fair shares must copy: the sum of the nodes' shortfalls.
    pub minimum_bytes: u64,
    /// `moved_bytes` as a part of `total_bytes`. In a nearly empty cluster, replicas of partitions
    /// are counted in place of bytes.
    pub moved_fraction: f64,
    /// The same for `minimum_bytes`.
    pub minimum_fraction: f64,
    pub notes: Vec<Note>,
}

/// What one node holds before and after a plan, and what it should hold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub node: NodeId,
    pub bytes_before: u64,
    pub bytes_after: u64,
    pub fair_bytes: u64,
    pub partitions_before: usize,
    pub partitions_after: usize,
}

/// A problem that a plan cannot fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// The node must be emptied, but no other can take all of its replicas.
    NoPlace(NodeId),
    /// The node cannot take the share that its weight gives it.
    NoRoom(NodeId),
    /// The node stays over a tenth from its fair share: partitions are too large, pinned or
    /// unavailable.
    Uneven(NodeId),
    Unavailable(GroupId),
}

impl Plan {
    pub fn moves_replicas(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step, Step::Move { .. }))
    }
}
