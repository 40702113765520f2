//! Keeping every group at its number of replicas, as when a node is lost.
//!
//! A repair is no rebalance: it edits the wanted members at once, and cannot be paused.

use std::collections::BTreeSet;

use withy_model::{GroupId, NodeId};
use withy_proto::store::{ClusterState, Group};
use withy_router::plan::{self, Step};

use super::plans;
use crate::cluster::{ClusterReport, members};

/// A node is lost from when it is `overdue` until it answers again.
pub(super) fn mark_lost(
    state: &mut ClusterState,
    report: &ClusterReport,
    overdue: &BTreeSet<NodeId>,
) {
    for (&id, node) in &mut state.nodes {
        node.lost = (node.lost || overdue.contains(&NodeId(id))) && !report.is_up(NodeId(id));
    }
}

/// Whether a group with partitions wants a replica on a lost node, too many replicas, or fewer than
/// there are active nodes for.
pub(super) fn is_needed(state: &ClusterState) -> bool {
    let most = members::replication_factor(state);
    let active = state.nodes.values().filter(|node| members::is_active(node));
    let least = most.min(active.count());
    let is_lost = |node: u64| state.nodes.get(&node).is_some_and(|node| node.lost);
    members::data_groups(state).any(|(_, group)| {
        !(least..=most).contains(&group.wanted.len())
            || group.wanted.iter().any(|member| is_lost(member.node))
    })
}

/// Replaces the replicas on lost nodes, and adds or drops replicas where a group with partitions
/// has the wrong number.
pub(super) fn restore_replicas(state: &mut ClusterState, report: &ClusterReport) {
    if !is_needed(state) {
        return;
    }
    let replacements = activate_standbys(state, report);
    let plan = plan::repair(&plans::planner_input(state, report, &replacements));
    for step in plan.steps {
        match step {
            Step::Move {
                group, from, to, ..
            } => {
                members::shift(state, group.0, from.map(|it| it.0), to.map(|it| it.0));
            }
            Step::Lead { group, node } => {
                if let Some(group) = state.groups.get_mut(&group.0) {
                    group.preferred_leader = node.0;
                }
            }
            Step::SplitRange { .. } | Step::SplitGroup { .. } => {}
        }
    }
}

/// Makes one standby active for each lost node whose replicas can be rebuilt, from the same zone if
/// there is one. Returns those standbys.
fn activate_standbys(state: &mut ClusterState, report: &ClusterReport) -> BTreeSet<u64> {
    let lost_nodes = state.nodes.iter().filter(|(_, node)| node.lost);
    let lost_nodes: Vec<_> = lost_nodes.map(|(&id, it)| (id, it.zone.clone())).collect();
    let mut activated = BTreeSet::new();
    for (lost, zone) in lost_nodes {
        let Some(bytes) = bytes_to_rebuild(state, report, lost) else {
            continue;
        };
        let standbys = state.nodes.iter_mut().filter(|(id, node)| {
            node.standby && !node.draining && report.room(NodeId(**id)) > bytes
        });
        if let Some((&id, standby)) = standbys.min_by_key(|(_, node)| node.zone != zone) {
            standby.standby = false;
            activated.insert(id);
        }
    }
    activated
}

/// The size of a node's replicas whose groups still have a majority. `None` if there are none.
fn bytes_to_rebuild(state: &ClusterState, report: &ClusterReport, node: u64) -> Option<u64> {
    members::data_groups(state)
        .filter(|(_, group)| {
            members::wanted_on(group, node).is_some() && report.has_majority(group)
        })
        .map(|(id, _)| report.bytes(GroupId(id)))
        .reduce(|sum, bytes| sum + bytes)
}

/// Gives the meta group and the group of replicated tables a replica on every node, and chooses
/// which of those vote.
pub(super) fn place_shared_groups(state: &mut ClusterState, report: &ClusterReport) {
    let nodes: Vec<u64> = state.nodes.keys().copied().collect();
    for id in [GroupId::META.0, GroupId::REPLICATED.0] {
        let Some(mut group) = state.groups.get(&id).cloned() else {
            continue;
        };
        for &node in &nodes {
            if members::wanted_on(&group, node).is_none() {
                group.wanted.push(members::new_member(state, node, false));
            }
        }
        let voters = choose_voters(state, report, &group);
        for member in &mut group.wanted {
            member.voter = voters.contains(&member.node);
        }
        if !voters.contains(&group.preferred_leader) {
            group.preferred_leader = voters.first().copied().unwrap_or_default();
        }
        state.groups.insert(id, group);
    }
}

/// The reasons not to give a node a vote, the strongest first. The lowest rank gets it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct VoterRank {
    is_lost: bool,
    is_inactive: bool,
    /// The voters that are already chosen in its zone.
    voters_in_zone: usize,
    is_learner: bool,
    is_down: bool,
    node: u64,
}

/// Chooses the voters one by one, the best first.
///
/// A new voter must be active and have room. One that votes already is always a candidate, so even
/// if it should go, it stays until another node can take its place.
fn choose_voters(state: &ClusterState, report: &ClusterReport, group: &Group) -> Vec<u64> {
    let mut voters: Vec<u64> = Vec::new();
    while voters.len() < members::replication_factor(state) {
        let mut candidates = Vec::new();
        for (&id, node) in &state.nodes {
            let votes = members::wanted_on(group, id).is_some_and(|member| member.voter);
            let is_active = members::is_active(node);
            let may_vote = votes || (is_active && report.room(NodeId(id)) > 0);
            if may_vote && !voters.contains(&id) {
                let in_zone = voters
                    .iter()
                    .filter(|&it| state.nodes[it].zone == node.zone);
                candidates.push(VoterRank {
                    is_lost: node.lost,
                    is_inactive: !is_active,
                    voters_in_zone: in_zone.count(),
                    is_learner: !votes,
                    is_down: !report.is_up(NodeId(id)),
                    node: id,
                });
            }
        }
        let Some(best) = candidates.into_iter().min() else {
            break;
        };
        voters.push(best.node);
    }
    voters
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::{DATA, cluster, report, wanted_voters};

    const META: u64 = GroupId::META.0;

    /// One round of repair, with nodes that have been down for too long.
    fn repair_without(state: &mut ClusterState, down: &[u64]) {
        let report = report(state, down);
        mark_lost(state, &report, &down.iter().copied().map(NodeId).collect());
        restore_replicas(state, &report);
        place_shared_groups(state, &report);
    }

    #[test]
    fn a_standby_from_the_same_zone_replaces_a_lost_node() {
        let mut state = cluster(5);
        for id in [4, 5] {
            state.nodes.get_mut(&id).unwrap().standby = true;
        }
        for id in [3, 5] {
            state.nodes.get_mut(&id).unwrap().zone = "b".to_owned();
        }
        repair_without(&mut state, &[3]);
        assert!(state.nodes[&4].standby);
        assert_eq!(wanted_voters(&state, DATA), [1, 2, 5]);
        assert_eq!(wanted_voters(&state, META), [1, 2, 5]);
        assert!(!is_needed(&state));
    }

    #[test]
    fn a_lost_node_keeps_its_votes_while_no_other_can_take_them() {
        let mut state = cluster(3);
        repair_without(&mut state, &[3]);
        assert!(state.nodes[&3].lost);
        assert_eq!(wanted_voters(&state, DATA), [1, 2, 3]);
        assert_eq!(wanted_voters(&state, META), [1, 2, 3]);

        repair_without(&mut state, &[]);
        assert!(!state.nodes[&3].lost);
    }

    #[test]
    fn the_voters_of_the_meta_group_spread_over_zones() {
        let mut state = cluster(4);
        repair_without(&mut state, &[]);
        assert_eq!(wanted_voters(&state, META), [1, 2, 3]);

        state.nodes.get_mut(&4).unwrap().zone = "b".to_owned();
        repair_without(&mut state, &[]);
        assert_eq!(wanted_voters(&state, META), [1, 2, 4]);
    }
}
