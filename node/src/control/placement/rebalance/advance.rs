//! What the controller does for a rebalance in each round: start one that is due, and take it on.

use withy_model::NodeId;
use withy_proto::store::{ClusterState, Job, job::State, step};
use withy_router::plan::{self, Note, Plan};

use super::{lifecycle, obstacles, steps};
use crate::cluster::moves::DEFAULT_RATE_BYTES;
use crate::cluster::{ClusterReport, members};
use crate::control::placement::{nodes, plans};

/// Marks the steps that are done, and starts the next ones. At an obstacle it plans again, or fails
/// a move by hand.
pub(crate) fn advance(cluster: &mut ClusterState, report: &ClusterReport) {
    let mut job = match &cluster.job {
        Some(job) if job.state() == State::Running => job.clone(),
        _ => return,
    };
    for step in &mut job.steps {
        if step.state() == step::State::Running && steps::is_done(cluster, report, step) {
            step.set_state(step::State::Done);
        }
    }
    match obstacles::first(cluster, report, &job.steps) {
        None => steps::start_next(cluster, report, &mut job.steps),
        Some(why) if job.by_hand => {
            let failure = format!("the partition was not moved: {why}");
            lifecycle::end_early(cluster, job, Some(failure));
            return;
        }
        Some(_) if lifecycle::is_splitting(cluster) => {}
        Some(_) => plan_again(cluster, report, &mut job),
    }
    if job
        .steps
        .iter()
        .all(|step| step.state() == step::State::Done)
    {
        job.set_state(State::Idle);
    }
    cluster.job = Some(job);
}

/// Keeps the steps that are done and those that run and can go on, and plans the rest anew.
fn plan_again(cluster: &mut ClusterState, report: &ClusterReport, job: &mut Job) {
    for step in &mut job.steps {
        if let Some(step::Kind::Move(copy)) = &step.kind
            && obstacles::at_target(cluster, report, copy, step::State::Running).is_some()
        {
            steps::roll_back(cluster, step);
        }
    }
    job.steps
        .retain(|step| step.state() != step::State::Waiting);
    let new_steps = plans::steps_of(&plans::make(cluster, report));
    steps::reserve_ids(cluster, &new_steps);
    job.steps.extend(new_steps);
}

/// Starts a rebalance that no operator applied: to drain nodes, or for `withy rebalance auto on`.
pub(crate) fn start_if_due(cluster: &mut ClusterState, report: &ClusterReport) {
    if lifecycle::is_open(cluster) || lifecycle::is_splitting(cluster) {
        return;
    }
    let undrained: Vec<_> = nodes::undrained(cluster).map(NodeId).collect();
    if !undrained.is_empty() {
        start_drain(cluster, report, &undrained);
    } else if may_start_automatically(cluster, report) {
        let plan = plans::make(cluster, report);
        // Leaders alone are left to `relief`, which places them by load. A plan places them by
        // count, so the two would undo each other's work.
        let is_lead = |step: &plan::Step| matches!(step, plan::Step::Lead { .. });
        if !plan.steps.iter().all(is_lead) {
            lifecycle::start(cluster, plans::steps_of(&plan), DEFAULT_RATE_BYTES);
        }
    }
}

/// An automatic rebalance waits until every node is up or lost, and no group is changing.
fn may_start_automatically(cluster: &ClusterState, report: &ClusterReport) -> bool {
    let mut nodes = cluster.nodes.iter();
    cluster
        .settings
        .as_ref()
        .is_some_and(|it| it.auto_rebalance)
        && nodes.all(|(&id, node)| node.lost || report.is_up(NodeId(id)))
        && cluster.groups.values().all(members::is_reconciled)
}

/// If no replica can leave the nodes, it records a failed rebalance that says why.
fn start_drain(cluster: &mut ClusterState, report: &ClusterReport, undrained: &[NodeId]) {
    let plan = plans::make(cluster, report);
    if moves_off(&plan, undrained) {
        lifecycle::start(cluster, plans::steps_of(&plan), DEFAULT_RATE_BYTES);
        return;
    }
    let causes: Vec<_> = plan
        .notes
        .iter()
        .filter(|note| !matches!(note, Note::Uneven(_)))
        .map(|&note| plans::explain(cluster, report, note))
        .collect();
    cluster.job = Some(Job {
        state: State::Failed.into(),
        failure: causes.join("; "),
        ..Job::default()
    });
}

/// Whether the plan takes a replica off one of `nodes`.
fn moves_off(plan: &Plan, nodes: &[NodeId]) -> bool {
    plan.steps.iter().any(|step| match step {
        plan::Step::Move { from, .. } => from.is_some_and(|node| nodes.contains(&node)),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use withy_proto::store::Step;

    use super::*;
    use crate::cluster::testing::{DATA, cluster, finish_member_changes, report, wanted_voters};

    fn move_from_3_to_4() -> Vec<Step> {
        let copy = step::Move {
            from: 3,
            to: 4,
            ..step::Move::default()
        };
        vec![plans::waiting_step(DATA, step::Kind::Move(copy))]
    }

    fn round(state: &mut ClusterState) {
        let report = report(state, &[]);
        advance(state, &report);
    }

    #[test]
    fn a_move_ends_once_its_group_reports_the_new_members() {
        let mut state = cluster(4);
        lifecycle::start(&mut state, move_from_3_to_4(), DEFAULT_RATE_BYTES);
        round(&mut state);
        assert_eq!(wanted_voters(&state, DATA), [1, 2, 4]);

        let copying = state.clone();
        round(&mut state);
        assert_eq!(state, copying);

        finish_member_changes(&mut state);
        round(&mut state);
        assert_eq!(lifecycle::state(&state), State::Idle);
    }

    #[test]
    fn a_pause_rolls_a_move_back_only_until_the_new_replica_votes() {
        let mut state = cluster(4);
        lifecycle::start(&mut state, move_from_3_to_4(), DEFAULT_RATE_BYTES);
        round(&mut state);
        lifecycle::pause(&mut state).unwrap();
        round(&mut state);
        assert_eq!(wanted_voters(&state, DATA), [1, 2, 3]);

        lifecycle::resume(&mut state, None).unwrap();
        round(&mut state);
        finish_member_changes(&mut state);
        lifecycle::pause(&mut state).unwrap();
        assert_eq!(wanted_voters(&state, DATA), [1, 2, 4]);
    }

    #[test]
    fn a_move_by_hand_fails_if_its_target_is_drained_meanwhile() {
        let mut state = cluster(4);
        lifecycle::start_by_hand(&mut state, move_from_3_to_4());
        round(&mut state);
        state.nodes.get_mut(&4).unwrap().draining = true;
        round(&mut state);
        assert_eq!(wanted_voters(&state, DATA), [1, 2, 3]);
        assert_eq!(lifecycle::state(&state), State::Failed);
        let failure = state.job.unwrap().failure;
        assert_eq!(failure, "the partition was not moved: node4 is draining");
    }

    #[test]
    fn no_automatic_rebalance_starts_only_to_move_leaders() {
        let mut state = cluster(3);
        state.settings.get_or_insert_default().auto_rebalance = true;
        let mut second = state.groups[&DATA].clone();
        let first = state.groups.get_mut(&DATA).unwrap();
        first.descriptor.as_mut().unwrap().buckets = vec![0];
        let descriptor = second.descriptor.as_mut().unwrap();
        (descriptor.group, descriptor.buckets) = (DATA + 1, vec![1]);
        state.groups.insert(DATA + 1, second);

        let report = report(&state, &[]);
        let steps = plans::make(&state, &report).steps;
        assert!(matches!(steps[..], [plan::Step::Lead { .. }]), "{steps:?}");
        start_if_due(&mut state, &report);
        assert_eq!(state.job, None);
    }

    #[test]
    fn a_draining_node_starts_a_rebalance_and_a_cancel_calls_the_drain_off() {
        let mut state = cluster(4);
        let report = report(&state, &[]);
        start_if_due(&mut state, &report);
        assert_eq!(state.job, None);

        state.nodes.get_mut(&3).unwrap().draining = true;
        start_if_due(&mut state, &report);
        assert_eq!(lifecycle::state(&state), State::Running);

        lifecycle::cancel(&mut state);
        assert_eq!(lifecycle::state(&state), State::Idle);
        assert!(!state.nodes[&3].draining);
    }
}
