//! What an operator does to a node: changing, draining and removing it.

use withy_model::{Error, GroupId, NodeId, Reason, Result};
use withy_proto::store::ClusterState;
use withy_proto::v1::UpdateNodeRequest;
use withy_router::plan::Note;

use super::wanted::{self, on, present};
use super::{plans, repair};
use crate::config::{check_label, check_weight};
use crate::survey::Survey;

pub(crate) fn find(state: &ClusterState, name: &str) -> Result<u64> {
    state.nodes.iter().find(|(_, node)| node.name == name).map(|(&id, _)| id).ok_or_else(|| {
        let name: String = name.chars().take(60).collect();
        Error::new(Reason::NodeNotFound, format!("there is no node {name:?}; `withy node list` shows their names"))
    })
}

pub(crate) fn update(state: &mut ClusterState, request: &UpdateNodeRequest) -> Result<()> {
    request.weight.map(check_weight).transpose()?;
    request
        .zone
        .as_deref()
        .filter(|zone| !zone.is_empty())
        .map(|zone| check_label("a node's zone", zone))
        .transpose()?;
    let node = state.nodes.entry(find(state, &request.name)?).or_default();
    node.weight = request.weight.unwrap_or(node.weight);
    node.zone = request.zone.clone().unwrap_or(node.zone.clone());
    if request.activate {
        (node.standby, node.draining, node.removing) = (false, false, false);
    }
    Ok(())
}

/// The draining nodes that are still wanted in some group of partitions.
pub(crate) fn undrained(state: &ClusterState) -> impl Iterator<Item = u64> {
    state.nodes.iter().filter(|(id, node)| node.draining && wanted::is_holder(state, **id)).map(|(&id, _)| id)
}

/// Whether the node holds no partition and has no vote.
pub(crate) fn is_empty(state: &ClusterState, node: u64) -> bool {
    state.groups.iter().all(|(&id, group)| {
        let mut members = on(present(group), node).into_iter().chain(on(&group.wanted, node));
        members.all(|member| GroupId(id).is_everywhere() && !member.voter)
    })
}

pub(crate) fn drain(state: &mut ClusterState, survey: &Survey, name: &str, remove: bool) -> Result<()> {
    let id = find(state, name)?;
    let node = state.nodes.entry(id).or_default();
    (node.draining, node.removing) = (true, node.removing || remove);
    if is_empty(state, id) {
        return Ok(());
    }
    let refused = |why: String| {
        Err(Error::new(Reason::Refused, format!("cannot {} {name}: {why}", if remove { "remove" } else { "drain" })))
    };
    let mut groups = state.groups.iter().filter(|(_, group)| on(present(group), id).is_some());
    if let Some((group, _)) = groups.find(|(_, group)| !survey.has_majority(group)) {
        return refused(format!(
            "group {group} has no majority; start the nodes that are down, or see `withy cluster recover`"
        ));
    }
    if remove && !survey.is_up(NodeId(id)) {
        state.nodes.entry(id).or_default().lost = true;
        repair::mend(state, survey);
    }
    let others = state.nodes.iter().filter(|(id, node)| wanted::is_active(node) && survey.is_up(NodeId(**id))).count();
    let replicas = wanted::replicas(state);
    if others < replicas {
        return refused(format!(
            "the cluster keeps {replicas} replicas, and the other active nodes that are up number {others}; add a node \
             first, or lower the count with `withy cluster set --replicas`"
        ));
    }
    let pins = state.settings.iter().flat_map(|settings| &settings.pins);
    // A move by hand that is still under way fails instead.
    let has_arrived =
        |partition| plans::owner(state, partition).is_ok_and(|(_, it)| it.voters().any(|it| it.node.0 == id));
    let mut pins = pins.filter(|_| !state.nodes[&id].lost);
    if let Some((partition, _)) = pins.find(|(partition, node)| **node == id && has_arrived(**partition)) {
        return refused(format!("partition {partition} is pinned to it; run `withy partition release {partition}`"));
    }
    match plans::make(state, survey).notes.into_iter().find(|&note| note == Note::NoPlace(NodeId(id))) {
        Some(note) => refused(plans::explain(state, survey, note)),
        None => Ok(()),
    }
}

pub(crate) fn finish_removals(state: &mut ClusterState) {
    let removing = state.nodes.iter().filter(|(id, node)| node.removing && is_empty(state, **id));
    removing.map(|(&id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| bar(state, id));
}

/// Takes a node out for good. From then on every node refuses its calls.
pub(crate) fn bar(state: &mut ClusterState, node: u64) {
    state.nodes.remove(&node);
    state.groups.values_mut().for_each(|group| wanted::swap(group, node, None));
}
