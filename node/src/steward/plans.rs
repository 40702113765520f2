//! Between the cluster's state and the planner: what it is told, and what becomes of its steps.

use std::collections::BTreeSet;
use std::hash::Hasher;

use prost::Message;
use withy_model::{Descriptor, Error, GroupId, NodeId, PartitionId, Reason, Result};
use withy_proto::store::{self, ClusterState, Cut, SplitGroup, SplitRange, step};
use withy_router::plan::{self, Note, Role};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{job, wanted};
use crate::survey::Survey;

const KEPT_PLANS: usize = 4;

/// The cluster as it will be once every group has the members that are wanted.
pub(crate) fn describe(state: &ClusterState, survey: &Survey, relief: &BTreeSet<u64>) -> plan::Cluster {
    let (settings, sizes) = (state.settings.clone().unwrap_or_default(), survey.partitions());
    let node = |(&id, known): (&u64, &store::Node)| {
        let role = match () {
            () if known.lost => Role::Lost,
            () if known.draining => Role::Draining,
            () if known.standby => Role::Standby,
            () if relief.contains(&id) => Role::Relief,
            () => Role::Active,
        };
        let spare_bytes = survey.room(NodeId(id));
        plan::Node { id: NodeId(id), zone: known.zone.clone(), weight: known.weight, role, spare_bytes }
    };
    let partition = |id: PartitionId| {
        let pin = settings.pins.get(&id.0).copied().map(NodeId);
        plan::Partition { id, pin, ..sizes.get(&id).copied().unwrap_or_default() }
    };
    let group = |(id, known): (u64, &store::Group)| plan::Group {
        id: GroupId(id),
        nodes: known.wanted.iter().map(|member| NodeId(member.node)).collect(),
        leader: NodeId(known.preferred_leader),
        is_available: survey.has_majority(known),
        partitions: Descriptor::from(known.descriptor.clone().unwrap_or_default())
            .partitions()
            .map(partition)
            .collect(),
    };
    plan::Cluster {
        replicas: settings.replicas as usize,
        nodes: state.nodes.iter().map(node).collect(),
        groups: wanted::data_groups(state).map(group).collect(),
        last_group: GroupId(settings.last_group),
        last_range: PartitionId(settings.last_range),
    }
}

pub(crate) fn make(state: &ClusterState, survey: &Survey) -> plan::Plan {
    plan::plan(&describe(state, survey, &BTreeSet::new()))
}

pub(crate) fn steps_of(plan: &plan::Plan) -> Vec<store::Step> {
    let ids = |partitions: &[PartitionId]| partitions.iter().map(|id| id.0).collect();
    let step = |step: &plan::Step| {
        let (group, kind) = match *step {
            plan::Step::SplitRange { group, range, lower_bytes, new } => {
                let split = Some(SplitRange { id: new.0, ..SplitRange::default() });
                (group, step::Kind::Cut(Cut { split, range: range.0, lower_bytes }))
            }
            plan::Step::SplitGroup { group, child, ref partitions } => {
                (group, step::Kind::Split(SplitGroup { child: child.0, partitions: ids(partitions) }))
            }
            plan::Step::Move { group, from, to, ref partitions, bytes } => {
                let (from, to) = (from.unwrap_or_default().0, to.unwrap_or_default().0);
                (group, step::Kind::Move(step::Move { from, to, partitions: ids(partitions), bytes }))
            }
            plan::Step::Lead { group, node } => (group, step::Kind::Lead(node.0)),
        };
        store::Step { group: group.0, kind: Some(kind), ..store::Step::default() }
    };
    plan.steps.iter().map(step).collect()
}

/// What the plan cannot mend, for people.
pub(crate) fn explain(state: &ClusterState, survey: &Survey, note: Note) -> String {
    let name = |node: NodeId| crate::view::name(state, node);
    match note {
        Note::NoPlace(node) => {
            format!("no other node can take all replicas of {}; add a node, or free some disk", name(node))
        }
        Note::NoRoom(node) if !survey.is_up(node) => format!("{} is down, so it gets no replicas", name(node)),
        Note::NoRoom(node) => format!("{} is short of disk, so it gets less than its share", name(node)),
        Note::Uneven(node) => format!(
            "{} stays over 10% from its share: partitions are too large, pinned or unavailable (see `withy partition hot`)",
            name(node)
        ),
        Note::Unavailable(group) => format!("group {group} has no majority, so it cannot move"),
    }
}

/// A hash of all that a plan rests on, sizes aside.
fn premises(state: &ClusterState) -> u64 {
    let settings = state.settings.clone().unwrap_or_default();
    let mut hash = Xxh3::new();
    let pins = settings.pins.iter().flat_map(|(&partition, &node)| [partition.into(), node]);
    let numbers = [settings.replicas.into(), settings.last_group, settings.last_range.into()];
    numbers.into_iter().chain(pins).for_each(|number| hash.write_u64(number));
    for (&id, node) in &state.nodes {
        hash.write_u64(id);
        hash.write(&store::Node { address: String::new(), ..node.clone() }.encode_length_delimited_to_vec());
    }
    for (id, group) in wanted::data_groups(state) {
        let ranges = group.descriptor.iter().flat_map(|it| &it.ranges).map(|range| range.id.into());
        let members = group.wanted.iter().map(|member| member.replica);
        [id, group.preferred_leader].into_iter().chain(members).chain(ranges).for_each(|it| hash.write_u64(it));
    }
    hash.finish()
}

/// Stores a plan, and returns its id. The same steps on the same premises have the same id.
pub(crate) fn remember(state: &mut ClusterState, plan: &plan::Plan) -> String {
    let stored =
        store::Plan { steps: steps_of(plan), premises: premises(state), total_bytes: plan.total_bytes, version: 0 };
    let id = xxh3_64(&stored.encode_to_vec()) >> 16;
    state.plans.entry(id).or_insert(store::Plan { version: state.version, ..stored });
    if state.plans.len() > KEPT_PLANS
        && let Some((&oldest, _)) = state.plans.iter().min_by_key(|(_, plan)| plan.version)
    {
        state.plans.remove(&oldest);
    }
    format!("{id:012x}")
}

/// Starts a job for a stored plan, or for a fresh one.
pub(crate) fn apply(state: &mut ClusterState, survey: &Survey, id: &str, rate_bytes: u64) -> Result<()> {
    job::check_none_runs(state)?;
    let fresh = make(state, survey);
    if id.is_empty() {
        job::start(state, steps_of(&fresh), rate_bytes, false);
        return Ok(());
    }
    let stale = |why: &str| {
        Error::new(Reason::StalePlan, format!("the plan is stale: {why}; run `withy rebalance plan` again"))
    };
    let stored = u64::from_str_radix(id.trim(), 16).ok().and_then(|id| state.plans.get(&id));
    let stored = stored.ok_or_else(|| stale("the cluster knows no plan with that id"))?;
    if stored.premises != premises(state) {
        return Err(stale("nodes or partitions have changed since it was made"));
    }
    if stored.total_bytes.abs_diff(fresh.total_bytes) > stored.total_bytes / 5 + (1 << 20) {
        return Err(stale("the data has grown or shrunk by over a fifth since it was made"));
    }
    job::start(state, stored.steps.clone(), rate_bytes, false);
    Ok(())
}

/// The group that owns a partition, and all that it owns.
pub(super) fn owner(state: &ClusterState, partition: u32) -> Result<(u64, Descriptor)> {
    let descriptors = state.groups.iter().filter_map(|(&id, it)| Some((id, Descriptor::from(it.descriptor.clone()?))));
    let mut owners = descriptors.filter(|(_, descriptor)| descriptor.partitions().any(|id| id.0 == partition));
    owners.next().ok_or_else(|| Error::new(Reason::PartitionNotFound, format!("there is no partition {partition}")))
}

/// Starts a job that gives one partition a group of its own and moves one replica of that.
pub(crate) fn move_partition(state: &mut ClusterState, survey: &Survey, id: u32, from: &str, to: &str) -> Result<()> {
    let ((mut group, descriptor), (source, target)) =
        (owner(state, id)?, (super::nodes::find(state, from)?, super::nodes::find(state, to)?));
    job::check_none_runs(state)?;
    let bytes = survey.partitions().get(&PartitionId(id)).map_or(0, |size| size.bytes);
    let (known, copy) = (&state.groups[&group], step::Move { from: source, to: target, partitions: vec![id], bytes });
    let obstacle = match () {
        () if GroupId(group).is_everywhere() => Some("it is a replicated table, which is on every node".to_owned()),
        () if !survey.has_majority(known) => Some("its group has no majority".to_owned()),
        () if !survey.is_up(NodeId(target)) => Some(format!("{to} is down")),
        () => job::misfit(state, known, &copy).or_else(|| job::unfit_target(state, survey, &copy, true)),
    };
    if let Some(why) = obstacle {
        return Err(Error::new(Reason::Refused, format!("cannot move partition {id}: {why}")));
    }
    let settings = state.settings.get_or_insert_default();
    settings.pins.insert(id, target);
    let mut steps = Vec::new();
    if descriptor.partitions().count() > 1 {
        let split = SplitGroup { child: settings.last_group + 1, partitions: vec![id] };
        steps.push((std::mem::replace(&mut group, split.child), step::Kind::Split(split)));
    }
    steps.push((group, step::Kind::Move(copy)));
    let step = |(group, kind)| store::Step { group, kind: Some(kind), ..store::Step::default() };
    job::start(state, steps.into_iter().map(step).collect(), job::DEFAULT_RATE_BYTES, true);
    Ok(())
}

pub(crate) fn release(state: &mut ClusterState, id: u32) -> Result<()> {
    owner(state, id)?;
    state.settings.get_or_insert_default().pins.remove(&id);
    Ok(())
}

/// A pin goes with its table, with its node, and with a move that did not happen.
pub(crate) fn drop_void_pins(state: &mut ClusterState) {
    if job::is_open(state) {
        return;
    }
    let mut pins = std::mem::take(&mut state.settings.get_or_insert_default().pins);
    pins.retain(|&id, node| {
        owner(state, id).is_ok_and(|(group, _)| wanted::on(&state.groups[&group].wanted, *node).is_some())
    });
    state.settings.get_or_insert_default().pins = pins;
}
