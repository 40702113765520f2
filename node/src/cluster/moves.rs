//! The moves of replicas that a rebalance has under way.

use withy_proto::store::ClusterState;
use withy_proto::store::step::{self, Kind, Move};

/// The bytes a second at which replicas are copied, unless an operator gives a rate.
pub(crate) const DEFAULT_RATE_BYTES: u64 = 64 << 20;

/// The moves that run, each with the id of its group.
pub(crate) fn running_moves(cluster: &ClusterState) -> impl Iterator<Item = (u64, &Move)> {
    let steps = cluster.job.iter().flat_map(|job| &job.steps);
    steps.filter_map(|step| match &step.kind {
        Some(Kind::Move(copy)) if step.state() == step::State::Running => Some((step.group, copy)),
        _ => None,
    })
}

/// The node that gives up its replica. `None` if the group only gains one.
pub(crate) fn source(copy: &Move) -> Option<u64> {
    (copy.from != 0).then_some(copy.from)
}

/// The node that gets a replica. `None` if the group only loses one.
pub(crate) fn target(copy: &Move) -> Option<u64> {
    (copy.to != 0).then_some(copy.to)
}
