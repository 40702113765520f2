//! The steps of a rebalance: which are next, starting one, rolling it back, and its done-test.

use std::collections::{BTreeMap, BTreeSet};

use withy_model::{GroupId, NodeId};
use withy_proto::store::step::{Kind, Move, State};
use withy_proto::store::{ClusterState, Group, Step, group::Order};
use withy_proto::v1::Member;

use crate::cluster::{ClusterReport, members, moves};

/// The Raft snapshots that one node receives at once. One arrives while the other is installed.
const MOVES_PER_TARGET: usize = 2;

/// Raises the counters past the ids that `steps` give to new groups and ranges.
pub(super) fn reserve_ids(cluster: &mut ClusterState, steps: &[Step]) {
    let settings = cluster.settings.get_or_insert_default();
    for step in steps {
        match &step.kind {
            Some(Kind::Split(split)) => settings.last_group = settings.last_group.max(split.child),
            Some(Kind::Cut(cut)) => {
                if let Some(split) = &cut.split {
                    settings.last_range = settings.last_range.max(split.id);
                }
            }
            Some(Kind::Move(_) | Kind::Lead(_)) | None => {}
        }
    }
}

/// The positions of the waiting steps whose turn has come, in order. A step waits for the earlier
/// ones of its group, and for the split that makes its group.
pub(super) fn next(steps: &[Step]) -> Vec<usize> {
    let mut busy_groups = BTreeSet::new();
    let mut next = Vec::new();
    for (position, step) in steps.iter().enumerate() {
        if step.state() == State::Done {
            continue;
        }
        if let Some(Kind::Split(split)) = &step.kind {
            busy_groups.insert(split.child);
        }
        let is_first_of_group = busy_groups.insert(step.group);
        if is_first_of_group && step.state() == State::Waiting {
            next.push(position);
        }
    }
    next
}

/// Starts each step whose turn has come, if its group has nothing else to do. A move also waits
/// while its target is down, or receives as many replicas as it may.
pub(super) fn start_next(cluster: &mut ClusterState, report: &ClusterReport, steps: &mut [Step]) {
    let mut arriving = BTreeMap::<u64, usize>::new();
    let running = steps.iter().filter(|step| step.state() == State::Running);
    for target in running.filter_map(target_of) {
        *arriving.entry(target).or_default() += 1;
    }
    for position in next(steps) {
        let step = &mut steps[position];
        if !cluster
            .groups
            .get(&step.group)
            .is_some_and(members::is_reconciled)
        {
            continue;
        }
        if let Some(target) = target_of(step) {
            let count = arriving.entry(target).or_default();
            if *count >= MOVES_PER_TARGET || !report.is_up(NodeId(target)) {
                continue;
            }
            *count += 1;
        }
        start(cluster, step);
    }
}

/// The node that a step copies a replica to.
fn target_of(step: &Step) -> Option<u64> {
    match &step.kind {
        Some(Kind::Move(copy)) => moves::target(copy),
        _ => None,
    }
}

fn start(cluster: &mut ClusterState, step: &mut Step) {
    let Some(group) = cluster.groups.get_mut(&step.group) else {
        return;
    };
    match step.kind.clone() {
        Some(Kind::Cut(cut)) => group.order = Some(Order::Cut(cut)),
        Some(Kind::Split(split)) => group.order = Some(Order::Split(split)),
        Some(Kind::Lead(node)) if members::wanted_on(group, node).is_some() => {
            group.preferred_leader = node;
        }
        Some(Kind::Move(copy)) => {
            members::shift(
                cluster,
                step.group,
                moves::source(&copy),
                moves::target(&copy),
            );
        }
        Some(Kind::Lead(_)) | None => {}
    }
    step.set_state(State::Running);
}

/// Whether a running step has nothing left to wait for.
pub(super) fn is_done(cluster: &ClusterState, report: &ClusterReport, step: &Step) -> bool {
    let Some(group) = cluster.groups.get(&step.group) else {
        return true;
    };
    match &step.kind {
        Some(Kind::Cut(_)) | None => group.order.is_none(),
        Some(Kind::Split(split)) => {
            let child = cluster.groups.get(&split.child);
            child.is_some_and(|child| child.parent == 0)
        }
        Some(Kind::Move(copy)) => {
            let is_leaving =
                old_replica(group, copy).is_some_and(|old| !group.wanted.contains(&old));
            !is_copying(group, copy) && !is_leaving
        }
        // A transfer of leadership that cannot happen is not waited for.
        Some(Kind::Lead(node)) => {
            let leader = report.leader(GroupId(step.group));
            let leads = leader.is_some_and(|(leader, _)| leader.0 == *node);
            let can_lead = report
                .nodes
                .get(&NodeId(*node))
                .is_some_and(|it| it.can_lead);
            leads || !can_lead || group.preferred_leader != *node || !report.has_majority(group)
        }
    }
}

/// Whether a move's new replica is wanted, and has no vote yet.
pub(super) fn is_copying(group: &Group, copy: &Move) -> bool {
    let new = moves::target(copy).and_then(|node| members::wanted_on(group, node));
    new.is_some_and(|new| !members::reported(group).contains(new))
}

/// The replica that a move takes away, while the group still has it.
fn old_replica(group: &Group, copy: &Move) -> Option<Member> {
    members::reported_on(group, moves::source(copy)?).copied()
}

/// Undoes a running move that is still copying, so that it waits again. Any other step stays.
pub(super) fn roll_back(cluster: &mut ClusterState, step: &mut Step) {
    if step.state() == State::Running
        && let Some(Kind::Move(copy)) = &step.kind
        && let Some(group) = cluster.groups.get_mut(&step.group)
        && is_copying(group, copy)
    {
        let restored = old_replica(group, copy).filter(|old| {
            cluster.nodes.contains_key(&old.node) && members::wanted_on(group, old.node).is_none()
        });
        members::swap(group, moves::target(copy), restored);
        step.set_state(State::Waiting);
    }
}

#[cfg(test)]
mod tests {
    use withy_proto::store::SplitGroup;

    use super::*;
    use crate::cluster::testing::{DATA, cluster, report};
    use crate::control::placement::plans::waiting_step;

    #[test]
    fn a_step_waits_for_the_earlier_ones_of_its_group_and_for_the_split_that_makes_it() {
        let split = SplitGroup {
            child: 9,
            partitions: vec![1],
        };
        let mut steps = [
            waiting_step(3, Kind::Split(split)),
            waiting_step(9, Kind::Lead(2)),
            waiting_step(3, Kind::Lead(2)),
            waiting_step(4, Kind::Lead(2)),
        ];
        assert_eq!(next(&steps), [0, 3]);
        steps[0].set_state(State::Running);
        assert_eq!(next(&steps), [3]);
        steps[0].set_state(State::Done);
        assert_eq!(next(&steps), [1, 2, 3]);
    }

    #[test]
    fn a_target_receives_two_replicas_at_once_and_none_while_it_is_down() {
        let mut state = cluster(4);
        let group = state.groups[&DATA].clone();
        state.groups.extend([(4, group.clone()), (5, group)]);
        let copy = Move {
            from: 3,
            to: 4,
            ..Move::default()
        };
        let mut steps = [3, 4, 5].map(|group| waiting_step(group, Kind::Move(copy.clone())));
        let mut states_after = |down: &[u64]| {
            let report = report(&state, down);
            start_next(&mut state, &report, &mut steps);
            steps.each_ref().map(Step::state)
        };
        assert_eq!(states_after(&[4]), [State::Waiting; 3]);
        let two_running = [State::Running, State::Running, State::Waiting];
        assert_eq!(states_after(&[]), two_running);
        assert_eq!(states_after(&[]), two_running);
    }
}
