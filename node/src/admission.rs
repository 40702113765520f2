//! Adding a node to the cluster's state. Everything here is pure.

use withy_model::{Error, Reason, Result};
use withy_proto::peer::JoinRequest;
use withy_proto::store::{ClusterState, Settings};

use crate::config::{check_label, check_weight};
use crate::level;
use crate::steward::{repair, wanted};
use crate::survey::Survey;

/// Refuses settings that differ from the cluster's. 0 stands for one that was not given.
pub(crate) fn check_settings(settings: &Settings, hash_partitions: u32, replicas: u32) -> Result<()> {
    for (flag, given, actual) in
        [("partitions", hash_partitions, settings.hash_partitions), ("replicas", replicas, settings.replicas)]
    {
        if given != 0 && given != actual {
            return Err(Error::invalid(format!("the cluster has {actual} {flag}, not {given}; leave --{flag} out")));
        }
    }
    Ok(())
}

/// Returns the node's id. Asking again with the same folder adds nothing.
pub(crate) fn admit(state: &mut ClusterState, survey: &Survey, request: &JoinRequest) -> Result<u64> {
    level::check_joiner(state, request)?;
    check_settings(state.settings.get_or_insert_default(), request.hash_partitions, request.replicas)?;
    let mut node = request.node.clone().ok_or_else(|| Error::invalid("the request names no node"))?;
    if let Some((&id, known)) = state.nodes.iter_mut().find(|(_, known)| known.folder_id == node.folder_id) {
        (known.address, known.peer_address) = (node.address, node.peer_address);
        return Ok(id);
    }
    let settings = state.settings.get_or_insert_default();
    settings.last_node += 1;
    let id = settings.last_node;
    if let Some((&old, known)) = state.nodes.iter().find(|(_, known)| known.address == node.address) {
        if survey.reports.contains_key(&old.into()) {
            let message = format!("{} is running at {}; give this node its own --advertise", known.name, known.address);
            return Err(Error::new(Reason::AlreadyExists, message));
        }
        if node.name.is_empty() {
            node.name.clone_from(&known.name);
        }
        if node.zone.is_empty() {
            node.zone.clone_from(&known.zone);
        }
        if node.weight == 0.0 {
            node.weight = known.weight;
        }
        node.standby &= !wanted::is_holder(state, old);
        replace(state, old, id)?;
    }
    if node.weight == 0.0 {
        node.weight = 1.0;
    }
    check_weight(node.weight)?;
    if node.name.is_empty() {
        let free = (state.nodes.len() + 1..)
            .map(|number| format!("node{number}"))
            .find(|name| state.nodes.values().all(|it| it.name != *name));
        node.name = free.unwrap_or_default();
    }
    check_label("a node's name", &node.name)?;
    if state.nodes.values().any(|known| known.name == node.name) {
        return Err(Error::new(
            Reason::AlreadyExists,
            format!("the cluster has a node named {}; choose another --name, or remove that one", node.name),
        ));
    }
    state.nodes.insert(id, node);
    repair::mend(state, survey);
    repair::staff_shared_groups(state, survey);
    Ok(id)
}

/// Gives all of a node's places to another, as new replicas.
fn replace(state: &mut ClusterState, old: u64, new: u64) -> Result<()> {
    let name = state.nodes.remove(&old).unwrap_or_default().name;
    for (id, mut group) in state.groups.clone() {
        let voters: Vec<_> = wanted::present(&group).iter().filter(|it| it.voter).collect();
        if voters.iter().filter(|it| state.nodes.contains_key(&it.node)).count() * 2 <= voters.len() {
            return Err(Error::invalid(format!(
                "{name} had this address, and group {id} has no majority without it; start it with its own folder, \
                 or see `withy cluster recover`"
            )));
        }
        if let Some(voter) = wanted::on(&group.wanted, old).map(|member| member.voter) {
            wanted::swap(&mut group, old, Some(wanted::new_member(state, new, voter)));
            state.groups.insert(id, group);
        }
    }
    state.settings.get_or_insert_default().pins.values_mut().filter(|node| **node == old).for_each(|node| *node = new);
    Ok(())
}
