//! Why a planned move cannot go ahead, since the cluster has changed. Each answer is for people.

use withy_model::NodeId;
use withy_proto::store::step::{Kind, Move, State};
use withy_proto::store::{ClusterState, Group, Step};

use super::steps;
use crate::cluster::{ClusterReport, members, moves, node_name};

/// The first reason why `steps` cannot go on as they were planned.
pub(super) fn first(
    cluster: &ClusterState,
    report: &ClusterReport,
    steps: &[Step],
) -> Option<String> {
    let next = steps::next(steps);
    steps.iter().enumerate().find_map(|(position, step)| {
        let is_next = next.binary_search(&position).is_ok();
        in_step(cluster, report, step, is_next)
    })
}

fn in_step(
    cluster: &ClusterState,
    report: &ClusterReport,
    step: &Step,
    is_next: bool,
) -> Option<String> {
    let Some(Kind::Move(copy)) = &step.kind else {
        return None;
    };
    let group = cluster.groups.get(&step.group);
    let is_copying = group.is_some_and(|group| steps::is_copying(group, copy));
    match step.state() {
        State::Running if is_copying => at_target(cluster, report, copy, State::Running),
        State::Running | State::Done => None,
        State::Waiting => {
            let obstacle = at_target(cluster, report, copy, State::Waiting);
            // Until it is a step's turn, earlier steps may still change its group's members.
            let group = group.filter(|_| is_next);
            obstacle.or_else(|| in_members(cluster, group?, copy))
        }
    }
}

/// Why a move does not suit its group's wanted members.
pub(crate) fn in_members(cluster: &ClusterState, group: &Group, copy: &Move) -> Option<String> {
    let holds = |node| members::wanted_on(group, node).is_some();
    let name = |node| node_name(cluster, NodeId(node));
    let source = moves::source(copy);
    let target = moves::target(copy);
    if let Some(node) = source.filter(|&node| !holds(node)) {
        return Some(format!("{} does not hold it", name(node)));
    }
    if let Some(node) = target.filter(|&node| holds(node)) {
        return Some(format!("{} holds it already", name(node)));
    }
    let size = group.wanted.len();
    let replicas = members::replication_factor(cluster);
    let adds_too_many = source.is_none() && size >= replicas;
    let leaves_too_few = target.is_none() && size <= replicas;
    (adds_too_many || leaves_too_few).then(|| "it has the right number of replicas".to_owned())
}

/// Why a move's target must not get the replica. One that is only down is waited for.
///
/// A move in the `state` of waiting needs room for the whole replica. One that runs has already
/// taken some of it, and stops only for a disk that is nearly full.
pub(crate) fn at_target(
    cluster: &ClusterState,
    report: &ClusterReport,
    copy: &Move,
    state: State,
) -> Option<String> {
    let target = NodeId(moves::target(copy)?);
    let is_short_of_disk = report.nodes.get(&target).is_some_and(|it| {
        it.spare_bytes == 0 || (state == State::Waiting && report.room(target) < copy.bytes)
    });
    let why = match cluster.nodes.get(&target.0) {
        None => "was removed",
        Some(node) if node.lost => "stays down",
        Some(node) if node.draining => "is draining",
        Some(node) if node.standby => "is a standby",
        Some(_) if is_short_of_disk => "is short of disk",
        Some(_) => return None,
    };
    Some(format!("{} {why}", node_name(cluster, target)))
}
