//! What an operator does to a node: changing, draining and removing it.
//!
//! A drain only marks the node, once it is seen to be possible. The controller then starts a
//! rebalance that empties the node, and removes it at the end if that was asked for.

use withy_model::{Error, GroupId, NodeId, Reason, Result};
use withy_proto::store::ClusterState;
use withy_proto::v1::UpdateNodeRequest;
use withy_router::plan::Note;

use super::{pins, plans, repair};
use crate::cluster::{ClusterReport, members};
use crate::context::config::{check_label, check_weight};

/// The id of the node with this name.
pub(crate) fn find(state: &ClusterState, name: &str) -> Result<u64> {
    if let Some((&id, _)) = state.nodes.iter().find(|(_, node)| node.name == name) {
        return Ok(id);
    }
    let name: String = name.chars().take(60).collect();
    let message = format!("there is no node {name:?}; `withy node list` shows their names");
    Err(Error::new(Reason::NodeNotFound, message))
}

pub(crate) fn update(state: &mut ClusterState, request: &UpdateNodeRequest) -> Result<()> {
    if let Some(weight) = request.weight {
        check_weight(weight)?;
    }
    // An empty zone takes the node out of its zone.
    if let Some(zone) = &request.zone
        && !zone.is_empty()
    {
        check_label("a node's zone", zone)?;
    }
    let id = find(state, &request.name)?;
    let node = state.nodes.entry(id).or_default();
    node.weight = request.weight.unwrap_or(node.weight);
    if let Some(zone) = &request.zone {
        node.zone.clone_from(zone);
    }
    if request.activate {
        node.standby = false;
        node.draining = false;
        node.removing = false;
    }
    Ok(())
}

/// The draining nodes that are still wanted in some group with partitions.
pub(super) fn undrained(state: &ClusterState) -> impl Iterator<Item = u64> {
    state
        .nodes
        .iter()
        .filter(|(id, node)| node.draining && members::holds_partitions(state, **id))
        .map(|(&id, _)| id)
}

/// Whether the node holds no partition and has no vote, and is wanted for neither.
pub(crate) fn is_empty(state: &ClusterState, node: u64) -> bool {
    state.groups.iter().all(|(&id, group)| {
        let replicas = [
            members::reported_on(group, node),
            members::wanted_on(group, node),
        ];
        let mut replicas = replicas.into_iter().flatten();
        replicas.all(|member| GroupId(id).is_everywhere() && !member.voter)
    })
}

/// Marks a node to be emptied, and with `remove` to leave the cluster afterwards.
pub(crate) fn drain(
    state: &mut ClusterState,
    report: &ClusterReport,
    name: &str,
    remove: bool,
) -> Result<()> {
    let id = find(state, name)?;
    let node = state.nodes.entry(id).or_default();
    node.draining = true;
    node.removing |= remove;
    if is_empty(state, id) {
        return Ok(());
    }
    let refusal = |why: String| {
        let verb = if remove { "remove" } else { "drain" };
        Error::new(Reason::Refused, format!("cannot {verb} {name}: {why}"))
    };
    if let Some(group) = group_without_majority(state, report, id) {
        return Err(refusal(format!(
            "group {group} has no majority; start the nodes that are down, or see `withy cluster \
             recover`"
        )));
    }
    // A node that is removed while it is down counts as lost at once, so a standby may replace it.
    if remove && !report.is_up(NodeId(id)) {
        state.nodes.entry(id).or_default().lost = true;
        repair::restore_replicas(state, report);
    }
    match why_replicas_must_stay(state, report, id) {
        Some(why) => Err(refusal(why)),
        None => Ok(()),
    }
}

/// A group that has a replica on the node, and no majority with which to change its members.
fn group_without_majority(state: &ClusterState, report: &ClusterReport, node: u64) -> Option<u64> {
    let (&id, _) = state.groups.iter().find(|(_, group)| {
        members::reported_on(group, node).is_some() && !report.has_majority(group)
    })?;
    Some(id)
}

/// Why the other nodes cannot take all replicas of a draining node, for people.
fn why_replicas_must_stay(
    state: &ClusterState,
    report: &ClusterReport,
    node: u64,
) -> Option<String> {
    let others = state
        .nodes
        .iter()
        .filter(|(id, other)| members::is_active(other) && report.is_up(NodeId(**id)))
        .count();
    let replicas = members::replication_factor(state);
    if others < replicas {
        return Some(format!(
            "the cluster keeps {replicas} replicas, and the other active nodes that are up number \
             {others}; add a node first, or lower the count with `withy cluster set --replicas`"
        ));
    }
    // A move by hand to the node that is still under way does not count. That move fails instead.
    if !state.nodes[&node].lost
        && let Some(partition) = pins::first_on(state, node)
    {
        return Some(format!(
            "partition {partition} is pinned to it; run `withy partition release {partition}`"
        ));
    }
    let no_place = Note::NoPlace(NodeId(node));
    let plan = plans::make(state, report);
    plan.notes
        .contains(&no_place)
        .then(|| plans::explain(state, report, no_place))
}

/// Removes the nodes that are to leave and have been emptied.
pub(super) fn finish_removals(state: &mut ClusterState) {
    let emptied: Vec<u64> = state
        .nodes
        .iter()
        .filter(|(id, node)| node.removing && is_empty(state, **id))
        .map(|(&id, _)| id)
        .collect();
    for id in emptied {
        remove_for_good(state, id);
    }
}

/// Takes a node out of the cluster. Its id is never used again, and every node refuses its calls.
pub(crate) fn remove_for_good(state: &mut ClusterState, node: u64) {
    state.nodes.remove(&node);
    for group in state.groups.values_mut() {
        members::swap(group, Some(node), None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::{DATA, cluster, finish_member_changes, report, wanted_voters};
    use crate::control::placement::reconcile;

    /// Why `node3` cannot be drained.
    fn refusal(mut state: ClusterState, down: &[u64]) -> String {
        let report = report(&state, down);
        drain(&mut state, &report, "node3", false)
            .unwrap_err()
            .message
    }

    #[test]
    fn a_drain_is_refused_if_it_could_not_finish() {
        assert!(refusal(cluster(5), &[1, 2]).contains("group 1 has no majority"));
        assert!(refusal(cluster(3), &[]).contains("that are up number 2"));
        assert!(refusal(cluster(4), &[4]).contains("that are up number 2"));
        let mut pinned = cluster(4);
        pinned.settings.get_or_insert_default().pins.insert(1, 3);
        assert!(refusal(pinned, &[]).contains("partition 1 is pinned to it"));
    }

    #[test]
    fn a_node_that_is_down_is_removed_once_the_groups_have_replaced_it() {
        let mut state = cluster(4);
        let report = report(&state, &[3]);
        drain(&mut state, &report, "node3", true).unwrap();
        reconcile(&mut state, &report);
        assert_eq!(wanted_voters(&state, DATA), [1, 2, 4]);
        assert!(state.nodes.contains_key(&3));

        finish_member_changes(&mut state);
        reconcile(&mut state, &report);
        assert!(!state.nodes.contains_key(&3));
        let mut groups = state.groups.values();
        assert!(groups.all(|group| members::wanted_on(group, 3).is_none()));
    }
}
