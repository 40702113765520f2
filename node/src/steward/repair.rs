//! Keeping every group at its number of replicas. This needs no job, and cannot be paused.

use std::collections::BTreeSet;

use withy_model::{GroupId, NodeId};
use withy_proto::store::ClusterState;
use withy_router::plan::{self, Step};

use super::plans;
use super::wanted::{self, on};
use crate::survey::Survey;

pub(crate) fn mark_lost(state: &mut ClusterState, survey: &Survey, overdue: &BTreeSet<NodeId>) {
    for (&id, node) in &mut state.nodes {
        node.lost = (node.lost || overdue.contains(&NodeId(id))) && !survey.is_up(NodeId(id));
    }
}

pub(crate) fn is_needed(state: &ClusterState) -> bool {
    let replicas = wanted::replicas(state);
    let copies = replicas.min(state.nodes.values().filter(|node| wanted::is_active(node)).count());
    wanted::data_groups(state).any(|(_, group)| {
        !(copies..=replicas).contains(&group.wanted.len())
            || group.wanted.iter().any(|member| state.nodes.get(&member.node).is_some_and(|node| node.lost))
    })
}

/// Replaces the replicas on lost nodes, and adds or drops replicas where a group has the wrong number.
pub(crate) fn mend(state: &mut ClusterState, survey: &Survey) {
    if !is_needed(state) {
        return;
    }
    let relief = call_up_standbys(state, survey);
    for step in plan::repair(&plans::describe(state, survey, &relief)).steps {
        match step {
            Step::Move { group, from, to, .. } => {
                wanted::shift(state, group.0, from.unwrap_or_default().0, to.unwrap_or_default().0);
            }
            Step::Lead { group, node } => {
                state.groups.entry(group.0).and_modify(|it| it.preferred_leader = node.0);
            }
            Step::SplitRange { .. } | Step::SplitGroup { .. } => {}
        }
    }
}

/// Makes one standby active for each lost node whose replicas can be rebuilt, from its zone if there is one.
fn call_up_standbys(state: &mut ClusterState, survey: &Survey) -> BTreeSet<u64> {
    let mut relief = BTreeSet::new();
    let lost: Vec<_> =
        state.nodes.iter().filter(|(_, node)| node.lost).map(|(&id, it)| (id, it.zone.clone())).collect();
    for (lost, zone) in lost {
        let held =
            wanted::data_groups(state).filter(|(_, it)| on(&it.wanted, lost).is_some() && survey.has_majority(it));
        let Some(bytes) = held.map(|(id, _)| survey.bytes(GroupId(id))).reduce(|a, b| a + b) else { continue };
        let standbys =
            state.nodes.iter_mut().filter(|(id, it)| it.standby && !it.draining && survey.room(NodeId(**id)) > bytes);
        if let Some((&id, standby)) = standbys.min_by_key(|(_, node)| node.zone != zone) {
            standby.standby = false;
            relief.insert(id);
        }
    }
    relief
}

/// Gives the two groups that are on every node a learner on each, and voters on active nodes over the zones.
pub(crate) fn staff_shared_groups(state: &mut ClusterState, survey: &Survey) {
    for id in [GroupId::META.0, GroupId::REPLICATED.0] {
        let Some(mut group) = state.groups.get(&id).cloned() else { continue };
        for node in state.nodes.keys().copied().filter(|&node| on(&group.wanted, node).is_none()).collect::<Vec<_>>() {
            group.wanted.push(wanted::new_member(state, node, false));
        }
        let mut voters: Vec<u64> = Vec::new();
        while voters.len() < wanted::replicas(state) {
            let rank = |(&id, node): (&u64, &withy_proto::store::Node)| {
                let votes = on(&group.wanted, id).is_some_and(|member| member.voter);
                let crowd = voters.iter().filter(|other| state.nodes[other].zone == node.zone).count();
                let may_vote = votes || wanted::is_active(node) && survey.room(NodeId(id)) > 0;
                // A voter that should go stays until another node can take its place.
                (may_vote && !voters.contains(&id)).then_some((
                    node.lost,
                    !wanted::is_active(node),
                    crowd,
                    !votes,
                    !survey.is_up(NodeId(id)),
                    id,
                ))
            };
            let Some((.., best)) = state.nodes.iter().filter_map(rank).min() else { break };
            voters.push(best);
        }
        group.wanted.iter_mut().for_each(|member| member.voter = voters.contains(&member.node));
        if !voters.contains(&group.preferred_leader) {
            group.preferred_leader = voters.first().copied().unwrap_or_default();
        }
        state.groups.insert(id, group);
    }
}
