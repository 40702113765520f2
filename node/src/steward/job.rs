//! The job: a plan's steps, each with a test that says when it is done.
//!
//! Starting a step is one edit of what its group is to be, so it happens once whichever node drives the job. A move
//! can be taken back until the new replica votes, and after that it is always finished.

use std::collections::{BTreeMap, BTreeSet};

use withy_model::{Error, GroupId, NodeId, Reason, Result};
use withy_proto::store::step::{self, Kind, Move};
use withy_proto::store::{ClusterState, Group, Job, Step, group, job::State};
use withy_router::plan::{self, Note};

use super::wanted::{self, on, present};
use super::{nodes, plans};
use crate::survey::Survey;
use crate::view::name;

pub(crate) const DEFAULT_RATE_BYTES: u64 = 64 << 20;
/// The snapshots that one node receives at once. One arrives while the other is installed.
const MOVES_PER_TARGET: usize = 2;

pub(crate) fn state(state: &ClusterState) -> State {
    state.job.as_ref().map_or(State::Idle, Job::state)
}

pub(crate) fn is_open(cluster: &ClusterState) -> bool {
    matches!(state(cluster), State::Running | State::Paused)
}

pub(crate) fn check_none_runs(cluster: &ClusterState) -> Result<()> {
    let message = "a rebalance job is under way; wait for it, or run `withy rebalance cancel`";
    if is_open(cluster) { Err(Error::new(Reason::Refused, message)) } else { Ok(()) }
}

/// The moves that run, with their groups.
pub(crate) fn running_moves(cluster: &ClusterState) -> impl Iterator<Item = (u64, &Move)> {
    cluster.job.iter().flat_map(|job| &job.steps).filter_map(|step| match &step.kind {
        Some(Kind::Move(copy)) if step.state() == step::State::Running => Some((step.group, copy)),
        _ => None,
    })
}

pub(crate) fn start(cluster: &mut ClusterState, steps: Vec<Step>, rate_bytes: u64, by_hand: bool) {
    reserve_ids(cluster, &steps);
    let state = if steps.is_empty() { State::Idle } else { State::Running };
    cluster.job = Some(Job { state: state.into(), steps, rate_bytes, failure: String::new(), by_hand });
}

fn reserve_ids(cluster: &mut ClusterState, steps: &[Step]) {
    let settings = cluster.settings.get_or_insert_default();
    for kind in steps.iter().filter_map(|step| step.kind.as_ref()) {
        match kind {
            Kind::Split(split) => settings.last_group = settings.last_group.max(split.child),
            Kind::Cut(cut) => {
                settings.last_range = cut.split.iter().map(|it| it.id).fold(settings.last_range, u32::max)
            }
            Kind::Move(_) | Kind::Lead(_) => {}
        }
    }
}

/// Starts a job for the nodes that are to be drained, or for `auto on`.
pub(crate) fn start_unasked(cluster: &mut ClusterState, survey: &Survey) {
    let undrained: Vec<_> = nodes::undrained(cluster).map(NodeId).collect();
    let is_wanted = !undrained.is_empty()
        || cluster.settings.as_ref().is_some_and(|settings| settings.auto_rebalance)
            && cluster.nodes.iter().all(|(&id, node)| node.lost || survey.is_up(NodeId(id)))
            && cluster.groups.values().all(wanted::is_settled);
    if !is_wanted || is_open(cluster) || is_splitting(cluster) {
        return;
    }
    let plan = plans::make(cluster, survey);
    let drains =
        |step: &plan::Step| matches!(step, plan::Step::Move { from: Some(from), .. } if undrained.contains(from));
    if plan.steps.iter().any(drains) || undrained.is_empty() && !plan.steps.is_empty() {
        start(cluster, plans::steps_of(&plan), DEFAULT_RATE_BYTES, false);
    } else if !undrained.is_empty() {
        let causes = plan.notes.iter().filter(|note| !matches!(note, Note::Uneven(_)));
        let failure = causes.map(|&note| plans::explain(cluster, survey, note)).collect::<Vec<_>>().join("; ");
        cluster.job = Some(Job { state: State::Failed.into(), failure, ..Job::default() });
    }
}

/// Whether partitions are about to change groups, so that no plan can be made for them.
pub(crate) fn is_splitting(cluster: &ClusterState) -> bool {
    cluster.groups.values().any(|group| matches!(group.order, Some(group::Order::Split(_))))
}

pub(crate) fn pause(cluster: &mut ClusterState) -> Result<()> {
    let mut job = open_job(cluster)?;
    job.set_state(State::Paused);
    job.steps.iter_mut().for_each(|step| take_back(cluster, step));
    cluster.job = Some(job);
    Ok(())
}

pub(crate) fn resume(cluster: &mut ClusterState, rate_bytes: Option<u64>) -> Result<()> {
    let job = open_job(cluster)?;
    cluster.job = Some(Job { state: State::Running.into(), rate_bytes: rate_bytes.unwrap_or(job.rate_bytes), ..job });
    Ok(())
}

fn open_job(cluster: &ClusterState) -> Result<Job> {
    let job = cluster.job.clone().filter(|_| is_open(cluster));
    job.ok_or_else(|| Error::new(Reason::Refused, "no rebalance is under way"))
}

pub(crate) fn cancel(cluster: &mut ClusterState) {
    end(cluster, State::Idle, String::new());
    for id in nodes::undrained(cluster).collect::<Vec<_>>() {
        cluster.nodes.entry(id).and_modify(|node| (node.draining, node.removing) = (false, false));
    }
}

/// What cannot be taken back is left to the groups' leaders, and counts as done.
fn end(cluster: &mut ClusterState, state: State, failure: String) {
    let Some(mut job) = cluster.job.take() else { return };
    job.steps.iter_mut().for_each(|step| take_back(cluster, step));
    job.steps.retain(|step| step.state() != step::State::Waiting);
    job.steps.iter_mut().for_each(|step| step.set_state(step::State::Done));
    cluster.job = Some(Job { state: state.into(), failure, ..job });
}

/// Makes a move wait again, if its new replica has no vote yet.
fn take_back(cluster: &mut ClusterState, step: &mut Step) {
    if let (step::State::Running, Some(Kind::Move(copy))) = (step.state(), &step.kind)
        && let Some(group) = cluster.groups.get_mut(&step.group)
        && is_copying(group, copy)
    {
        let old = on(present(group), copy.from).copied().filter(|old| cluster.nodes.contains_key(&old.node));
        wanted::swap(group, copy.to, old.filter(|old| on(&group.wanted, old.node).is_none()));
        step.set_state(step::State::Waiting);
    }
}

fn is_copying(group: &Group, copy: &Move) -> bool {
    on(&group.wanted, copy.to).is_some_and(|new| !present(group).contains(new))
}

pub(crate) fn advance(cluster: &mut ClusterState, survey: &Survey) {
    let Some(mut job) = cluster.job.clone().filter(|_| state(cluster) == State::Running) else { return };
    for step in job.steps.iter_mut().filter(|step| step.state() == step::State::Running) {
        if cluster.groups.get(&step.group).is_none_or(|group| is_done(cluster, survey, group, step)) {
            step.set_state(step::State::Done);
        }
    }
    if let Some(why) = obstacle(cluster, survey, &job.steps) {
        if job.by_hand {
            cluster.job = Some(job);
            return end(cluster, State::Failed, format!("the partition was not moved: {why}"));
        }
        if !is_splitting(cluster) {
            plan_again(cluster, survey, &mut job);
        }
    } else {
        start_steps(cluster, survey, &mut job.steps);
    }
    if job.steps.iter().all(|step| step.state() == step::State::Done) {
        job.set_state(State::Idle);
    }
    cluster.job = Some(job);
}

fn is_done(cluster: &ClusterState, survey: &Survey, group: &Group, step: &Step) -> bool {
    match &step.kind {
        Some(Kind::Cut(_)) | None => group.order.is_none(),
        Some(Kind::Split(split)) => cluster.groups.get(&split.child).is_some_and(|child| child.parent == 0),
        Some(Kind::Move(copy)) => {
            let stays = |old| group.wanted.contains(old);
            !is_copying(group, copy) && on(present(group), copy.from).is_none_or(stays)
        }
        Some(Kind::Lead(node)) => {
            let can_lead = survey.reports.get(&NodeId(*node)).is_some_and(|report| report.can_lead);
            let leads = survey.leader(GroupId(step.group)).is_some_and(|(leader, _)| leader.0 == *node);
            leads || !can_lead || group.preferred_leader != *node || !survey.has_majority(group)
        }
    }
}

/// The places of the steps that are next in their groups.
fn next_steps(steps: &[Step]) -> Vec<usize> {
    let mut busy = BTreeSet::new();
    let open = steps.iter().enumerate().filter(|(_, step)| step.state() != step::State::Done);
    let is_next = |(_, step): &(usize, &Step)| {
        if let Some(Kind::Split(split)) = &step.kind {
            busy.insert(split.child);
        }
        busy.insert(step.group) && step.state() == step::State::Waiting
    };
    open.filter(is_next).map(|(place, _)| place).collect()
}

/// Why a move does not suit its group's members.
pub(crate) fn misfit(cluster: &ClusterState, group: &Group, copy: &Move) -> Option<String> {
    let (size, replicas) = (group.wanted.len(), wanted::replicas(cluster));
    match (on(&group.wanted, copy.from), on(&group.wanted, copy.to)) {
        (None, _) if copy.from != 0 => Some(format!("{} does not hold it", name(cluster, NodeId(copy.from)))),
        (_, Some(_)) => Some(format!("{} holds it already", name(cluster, NodeId(copy.to)))),
        _ if copy.from == 0 && size >= replicas || copy.to == 0 && size <= replicas => {
            Some("it has the right number of replicas".to_owned())
        }
        _ => None,
    }
}

/// Why a move's target must not get the replica. One that is only down is waited for.
pub(crate) fn unfit_target(cluster: &ClusterState, survey: &Survey, copy: &Move, is_new: bool) -> Option<String> {
    let spare = survey.reports.get(&NodeId(copy.to)).map(|report| report.spare_bytes);
    let why = match cluster.nodes.get(&copy.to) {
        _ if copy.to == 0 => return None,
        None => "was removed",
        Some(node) if node.lost => "stays down",
        Some(node) if node.draining => "is draining",
        Some(node) if node.standby => "is a standby",
        Some(_) if spare.is_some_and(|spare| spare == 0 || is_new && spare / 2 < copy.bytes) => "is short of disk",
        Some(_) => return None,
    };
    Some(format!("{} {why}", name(cluster, NodeId(copy.to))))
}

/// Why the steps cannot go on as they were planned.
fn obstacle(cluster: &ClusterState, survey: &Survey, steps: &[Step]) -> Option<String> {
    let next = next_steps(steps);
    steps.iter().enumerate().find_map(|(place, step)| {
        let (Some(Kind::Move(copy)), group) = (&step.kind, cluster.groups.get(&step.group)) else { return None };
        match step.state() {
            step::State::Done => None,
            step::State::Running => {
                unfit_target(cluster, survey, copy, false).filter(|_| group.is_some_and(|it| is_copying(it, copy)))
            }
            step::State::Waiting => unfit_target(cluster, survey, copy, true)
                .or_else(|| misfit(cluster, group.filter(|_| next.binary_search(&place).is_ok())?, copy)),
        }
    })
}

/// Keeps what is done and the moves that can go on, and plans the rest anew.
fn plan_again(cluster: &mut ClusterState, survey: &Survey, job: &mut Job) {
    for step in &mut job.steps {
        if matches!(&step.kind, Some(Kind::Move(copy)) if unfit_target(cluster, survey, copy, false).is_some()) {
            take_back(cluster, step);
        }
    }
    job.steps.retain(|step| step.state() != step::State::Waiting);
    let steps = plans::steps_of(&plans::make(cluster, survey));
    reserve_ids(cluster, &steps);
    job.steps.extend(steps);
}

fn start_steps(cluster: &mut ClusterState, survey: &Survey, steps: &mut [Step]) {
    let mut arriving = BTreeMap::<u64, usize>::new();
    for step in steps.iter().filter(|step| step.state() == step::State::Running) {
        if let Some(Kind::Move(copy)) = &step.kind {
            *arriving.entry(copy.to).or_default() += 1;
        }
    }
    for place in next_steps(steps) {
        let step = &mut steps[place];
        let Some(group) = cluster.groups.get_mut(&step.group).filter(|group| wanted::is_settled(group)) else {
            continue;
        };
        match step.kind.clone() {
            Some(Kind::Cut(cut)) => group.order = Some(group::Order::Cut(cut)),
            Some(Kind::Split(split)) => group.order = Some(group::Order::Split(split)),
            Some(Kind::Lead(node)) if on(&group.wanted, node).is_some() => group.preferred_leader = node,
            Some(Kind::Move(copy)) => {
                let count = arriving.entry(copy.to).or_default();
                if copy.to != 0 && (*count >= MOVES_PER_TARGET || !survey.is_up(NodeId(copy.to))) {
                    continue;
                }
                *count += 1;
                wanted::shift(cluster, step.group, copy.from, copy.to);
            }
            Some(Kind::Lead(_)) | None => {}
        }
        step.set_state(step::State::Running);
    }
}
