//! Starting, pausing, resuming and ending a rebalance. At most one is open at a time.

use withy_model::{Error, Reason, Result};
use withy_proto::store::{ClusterState, Job, Step, group::Order, job::State, step};

use super::steps;
use crate::cluster::moves::DEFAULT_RATE_BYTES;
use crate::control::placement::nodes;

pub(crate) fn state(cluster: &ClusterState) -> State {
    cluster.job.as_ref().map_or(State::Idle, Job::state)
}

/// Whether a rebalance runs or is paused.
pub(crate) fn is_open(cluster: &ClusterState) -> bool {
    matches!(state(cluster), State::Running | State::Paused)
}

pub(crate) fn check_none_is_open(cluster: &ClusterState) -> Result<()> {
    if is_open(cluster) {
        let message = "a rebalance job is under way; wait for it, or run `withy rebalance cancel`";
        return Err(Error::new(Reason::Refused, message));
    }
    Ok(())
}

/// Whether partitions are about to change groups, so that no plan can be made for them.
pub(crate) fn is_splitting(cluster: &ClusterState) -> bool {
    let mut groups = cluster.groups.values();
    groups.any(|group| matches!(group.order, Some(Order::Split(_))))
}

/// Starts a rebalance that plans again if it meets an obstacle.
pub(crate) fn start(cluster: &mut ClusterState, steps: Vec<Step>, rate_bytes: u64) {
    cluster.job = Some(new_job(cluster, steps, rate_bytes));
}

/// Starts an operator's move of one partition, which fails if it meets an obstacle.
pub(crate) fn start_by_hand(cluster: &mut ClusterState, steps: Vec<Step>) {
    let mut job = new_job(cluster, steps, DEFAULT_RATE_BYTES);
    job.by_hand = true;
    cluster.job = Some(job);
}

fn new_job(cluster: &mut ClusterState, steps: Vec<Step>, rate_bytes: u64) -> Job {
    steps::reserve_ids(cluster, &steps);
    let state = if steps.is_empty() {
        State::Idle
    } else {
        State::Running
    };
    Job {
        state: state.into(),
        steps,
        rate_bytes,
        ..Job::default()
    }
}

/// Rolls back the moves that are still copying, and starts no more steps.
pub(crate) fn pause(cluster: &mut ClusterState) -> Result<()> {
    let mut job = open_job(cluster)?;
    job.set_state(State::Paused);
    for step in &mut job.steps {
        steps::roll_back(cluster, step);
    }
    cluster.job = Some(job);
    Ok(())
}

/// With no `rate_bytes`, the rate stays as it was.
pub(crate) fn resume(cluster: &mut ClusterState, rate_bytes: Option<u64>) -> Result<()> {
    let mut job = open_job(cluster)?;
    job.set_state(State::Running);
    job.rate_bytes = rate_bytes.unwrap_or(job.rate_bytes);
    cluster.job = Some(job);
    Ok(())
}

fn open_job(cluster: &ClusterState) -> Result<Job> {
    match &cluster.job {
        Some(job) if is_open(cluster) => Ok(job.clone()),
        _ => Err(Error::new(Reason::Refused, "no rebalance is under way")),
    }
}

/// Ends the rebalance. It also calls off unfinished drains, which would only start another.
pub(crate) fn cancel(cluster: &mut ClusterState) {
    if let Some(job) = cluster.job.take() {
        end_early(cluster, job, None);
    }
    let undrained: Vec<_> = nodes::undrained(cluster).collect();
    for id in undrained {
        if let Some(node) = cluster.nodes.get_mut(&id) {
            node.draining = false;
            node.removing = false;
        }
    }
}

/// Stores `job` as ended, and drops its steps that wait. A running step that cannot be rolled back
/// is left to its group's leader, and counts as done.
pub(super) fn end_early(cluster: &mut ClusterState, mut job: Job, failure: Option<String>) {
    for step in &mut job.steps {
        steps::roll_back(cluster, step);
    }
    job.steps
        .retain(|step| step.state() != step::State::Waiting);
    for step in &mut job.steps {
        step.set_state(step::State::Done);
    }
    job.set_state(match failure {
        Some(_) => State::Failed,
        None => State::Idle,
    });
    job.failure = failure.unwrap_or_default();
    cluster.job = Some(job);
}
