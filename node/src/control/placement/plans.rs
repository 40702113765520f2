//! Between the cluster's state and the planner in `withy_router`: what the planner is told, and
//! what becomes of its plans.
//!
//! A plan that is shown to an operator is stored, so that exactly that one can be applied. It is
//! refused once the cluster that it was made for has changed.

use std::collections::BTreeSet;
use std::hash::Hasher;

use prost::Message;
use withy_model::{Descriptor, Error, GroupId, NodeId, PartitionId, Reason, Result};
use withy_proto::store::step::{Kind, Move};
use withy_proto::store::{self, ClusterState, Cut, SplitGroup, SplitRange};
use withy_router::plan::{self, Note, Role};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::rebalance;
use crate::cluster::{ClusterReport, members, node_name};

const KEPT_PLANS: usize = 4;

/// The planner's input: the cluster as it will be once every group has its wanted members.
///
/// `replacements` are the nodes that are the first choice for the replicas of lost ones.
pub(super) fn planner_input(
    state: &ClusterState,
    report: &ClusterReport,
    replacements: &BTreeSet<u64>,
) -> plan::Cluster {
    let settings = state.settings.clone().unwrap_or_default();
    let sizes = report.partitions();
    let describe_node = |(&id, node): (&u64, &store::Node)| plan::Node {
        id: NodeId(id),
        zone: node.zone.clone(),
        weight: node.weight,
        role: role_of(node, replacements.contains(&id)),
        spare_bytes: report.room(NodeId(id)),
    };
    let describe_partition = |id: PartitionId| plan::Partition {
        id,
        pin: settings.pins.get(&id.0).copied().map(NodeId),
        ..sizes.get(&id).copied().unwrap_or_default()
    };
    let mut groups = Vec::new();
    for (id, group) in members::data_groups(state) {
        let descriptor = Descriptor::from(group.descriptor.clone().unwrap_or_default());
        groups.push(plan::Group {
            id: GroupId(id),
            nodes: group.wanted.iter().map(|it| NodeId(it.node)).collect(),
            leader: NodeId(group.preferred_leader),
            is_available: report.has_majority(group),
            partitions: descriptor.partitions().map(describe_partition).collect(),
        });
    }
    plan::Cluster {
        replicas: settings.replicas as usize,
        nodes: state.nodes.iter().map(describe_node).collect(),
        groups,
        last_group: GroupId(settings.last_group),
        last_range: PartitionId(settings.last_range),
    }
}

fn role_of(node: &store::Node, is_replacement: bool) -> Role {
    if node.lost {
        Role::Lost
    } else if node.draining {
        Role::Draining
    } else if node.standby {
        Role::Standby
    } else if is_replacement {
        Role::Relief
    } else {
        Role::Active
    }
}

/// Plans a whole rebalance.
pub(crate) fn make(state: &ClusterState, report: &ClusterReport) -> plan::Plan {
    plan::plan(&planner_input(state, report, &BTreeSet::new()))
}

/// A plan's steps, in the form in which they are stored.
pub(crate) fn steps_of(plan: &plan::Plan) -> Vec<store::Step> {
    plan.steps.iter().map(encode_step).collect()
}

pub(super) fn waiting_step(group: u64, kind: Kind) -> store::Step {
    store::Step {
        group,
        kind: Some(kind),
        ..store::Step::default()
    }
}

fn encode_step(step: &plan::Step) -> store::Step {
    let ids = |partitions: &[PartitionId]| partitions.iter().map(|id| id.0).collect::<Vec<_>>();
    match *step {
        plan::Step::SplitRange {
            group,
            range,
            lower_bytes,
            new,
        } => {
            let split = SplitRange {
                id: new.0,
                ..SplitRange::default()
            };
            let cut = Cut {
                split: Some(split),
                range: range.0,
                lower_bytes,
            };
            waiting_step(group.0, Kind::Cut(cut))
        }
        plan::Step::SplitGroup {
            group,
            child,
            ref partitions,
        } => {
            let split = SplitGroup {
                child: child.0,
                partitions: ids(partitions),
            };
            waiting_step(group.0, Kind::Split(split))
        }
        plan::Step::Move {
            group,
            from,
            to,
            ref partitions,
            bytes,
        } => {
            let copy = Move {
                from: from.map_or(0, |node| node.0),
                to: to.map_or(0, |node| node.0),
                partitions: ids(partitions),
                bytes,
            };
            waiting_step(group.0, Kind::Move(copy))
        }
        plan::Step::Lead { group, node } => waiting_step(group.0, Kind::Lead(node.0)),
    }
}

/// A problem that a plan cannot fix, for people.
pub(crate) fn explain(state: &ClusterState, report: &ClusterReport, note: Note) -> String {
    let name = |node: NodeId| node_name(state, node);
    match note {
        Note::NoPlace(node) => format!(
            "no other node can take all replicas of {}; add a node, or free some disk",
            name(node)
        ),
        Note::NoRoom(node) if !report.is_up(node) => {
            format!("{} is down, so it gets no replicas", name(node))
        }
        Note::NoRoom(node) => format!(
            "{} is short of disk, so it gets less than its share",
            name(node)
        ),
        Note::Uneven(node) => format!(
            "{} stays over 10% from its share: partitions are too large, pinned or unavailable \
             (see `withy partition hot`)",
            name(node)
        ),
        Note::Unavailable(group) => format!("group {group} has no majority, so it cannot move"),
    }
}

/// A hash of all that a plan rests on, sizes aside. It is stored with the plan, so every release
/// must work out the same.
fn premises(state: &ClusterState) -> u64 {
    let settings = state.settings.clone().unwrap_or_default();
    let mut hash = Xxh3::new();
    hash.write_u64(settings.replicas.into());
    hash.write_u64(settings.last_group);
    hash.write_u64(settings.last_range.into());
    for (&partition, &node) in &settings.pins {
        hash.write_u64(partition.into());
        hash.write_u64(node);
    }
    for (&id, node) in &state.nodes {
        let without_address = store::Node {
            address: String::new(),
            ..node.clone()
        };
        hash.write_u64(id);
        hash.write(&without_address.encode_length_delimited_to_vec());
    }
    for (id, group) in members::data_groups(state) {
        hash.write_u64(id);
        hash.write_u64(group.preferred_leader);
        for member in &group.wanted {
            hash.write_u64(member.replica);
        }
        for range in group.descriptor.iter().flat_map(|it| &it.ranges) {
            hash.write_u64(range.id.into());
        }
    }
    hash.finish()
}

/// Stores a plan, and returns its id. The same steps on the same premises have the same id.
pub(crate) fn remember(state: &mut ClusterState, plan: &plan::Plan) -> String {
    let mut stored = store::Plan {
        steps: steps_of(plan),
        premises: premises(state),
        total_bytes: plan.total_bytes,
        version: 0,
    };
    let id = xxh3_64(&stored.encode_to_vec()) >> 16;
    // Only after the hash, or the id would differ with every change of the state.
    stored.version = state.version;
    state.plans.entry(id).or_insert(stored);
    if state.plans.len() > KEPT_PLANS
        && let Some((&oldest, _)) = state.plans.iter().min_by_key(|(_, plan)| plan.version)
    {
        state.plans.remove(&oldest);
    }
    format!("{id:012x}")
}

/// Starts a rebalance with the stored plan of this id, or with a fresh plan if the id is empty.
pub(crate) fn apply(
    state: &mut ClusterState,
    report: &ClusterReport,
    id: &str,
    rate_bytes: u64,
) -> Result<()> {
    rebalance::check_none_is_open(state)?;
    let fresh = make(state, report);
    let steps = if id.is_empty() {
        steps_of(&fresh)
    } else {
        stored_steps(state, id, fresh.total_bytes)?
    };
    rebalance::start(state, steps, rate_bytes);
    Ok(())
}

/// The steps of a stored plan, unless it is stale. `total_bytes` is the present size of all
/// replicas.
fn stored_steps(state: &ClusterState, id: &str, total_bytes: u64) -> Result<Vec<store::Step>> {
    let stale = |why: &str| {
        let message = format!("the plan is stale: {why}; run `withy rebalance plan` again");
        Error::new(Reason::StalePlan, message)
    };
    let id = u64::from_str_radix(id.trim(), 16).ok();
    let Some(stored) = id.and_then(|id| state.plans.get(&id)) else {
        return Err(stale("the cluster knows no plan with that id"));
    };
    if stored.premises != premises(state) {
        return Err(stale("nodes or partitions have changed since it was made"));
    }
    let tolerance_bytes = stored.total_bytes / 5 + (1 << 20);
    if stored.total_bytes.abs_diff(total_bytes) > tolerance_bytes {
        return Err(stale(
            "the data has grown or shrunk by over a fifth since it was made",
        ));
    }
    Ok(stored.steps.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::cluster;

    #[test]
    fn a_stored_plan_goes_stale_with_the_nodes_or_the_size_but_not_with_an_address() {
        let mut state = cluster(3);
        let id = remember(&mut state, &plan::Plan::default());
        state.version += 1;
        state.nodes.get_mut(&2).unwrap().address = "elsewhere:7440".to_owned();
        assert_eq!(remember(&mut state, &plan::Plan::default()), id);
        assert!(stored_steps(&state, &id, 1 << 20).is_ok());
        assert!(stored_steps(&state, &id, 2 << 20).is_err());

        state.nodes.get_mut(&2).unwrap().weight = 2.0;
        let refusal = stored_steps(&state, &id, 0).unwrap_err();
        assert_eq!(refusal.reason, Reason::StalePlan);
    }
}
