//! Adding a node to the cluster's state, and giving groups the replicas that they lack. Everything here is pure.

use std::collections::BTreeMap;

use withy_model::{Error, GroupId, Reason, Result};
use withy_proto::peer::JoinRequest;
use withy_proto::store::{ClusterState, Settings};
use withy_proto::v1::Member;
use withy_store::FORMAT;

use crate::config::check_label;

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
pub(crate) fn admit(state: &mut ClusterState, request: &JoinRequest) -> Result<u64> {
    if request.format != FORMAT {
        return Err(Error::invalid(format!("the cluster has format {FORMAT}, and the new node {}", request.format)));
    }
    check_settings(state.settings.get_or_insert_default(), request.hash_partitions, request.replicas)?;
    let mut node = request.node.clone().ok_or_else(|| Error::invalid("the request names no node"))?;
    if let Some((&id, known)) = state.nodes.iter_mut().find(|(_, known)| known.folder_id == node.folder_id) {
        known.address = node.address;
        return Ok(id);
    }
    let settings = state.settings.get_or_insert_default();
    settings.last_node += 1;
    let id = settings.last_node;
    // The new node listens at that address, so the old one is gone from it.
    if let Some((&old, known)) = state.nodes.iter().find(|(_, known)| known.address == node.address) {
        if node.name.is_empty() {
            node.name.clone_from(&known.name);
        }
        replace(state, old, id)?;
    }
    if node.name.is_empty() {
        let free =
            (id..).map(|number| format!("node{number}")).find(|name| state.nodes.values().all(|it| it.name != *name));
        node.name = free.unwrap_or_default();
    }
    check_label("name", &node.name)?;
    if state.nodes.values().any(|known| known.name == node.name) {
        return Err(Error::new(
            Reason::AlreadyExists,
            format!("the cluster has a node named {}; choose another --name", node.name),
        ));
    }
    state.nodes.insert(id, node);
    staff(state);
    Ok(id)
}

/// Gives all of a node's places to another, as new replicas.
fn replace(state: &mut ClusterState, old: u64, new: u64) -> Result<()> {
    let name = state.nodes.remove(&old).unwrap_or_default().name;
    let settings = state.settings.get_or_insert_default();
    for (id, group) in &mut state.groups {
        let voters: Vec<_> = group.descriptor.iter().flat_map(|it| &it.members).filter(|it| it.voter).collect();
        if voters.iter().filter(|it| state.nodes.contains_key(&it.node)).count() * 2 <= voters.len() {
            return Err(Error::invalid(format!(
                "{name} had this address, and group {id} has no majority without it; start it with its own folder"
            )));
        }
        for member in group.wanted.iter_mut().filter(|member| member.node == old) {
            settings.last_replica += 1;
            (member.node, member.replica) = (new, settings.last_replica);
        }
        if group.preferred_leader == old {
            group.preferred_leader = new;
        }
    }
    Ok(())
}

/// Wants more voters for each group that is short of them, and a learner on every other node where one belongs.
fn staff(state: &mut ClusterState) {
    let settings = state.settings.get_or_insert_default();
    let mut grew = false;
    for (&id, group) in &mut state.groups {
        for &node in state.nodes.keys() {
            let voter = group.wanted.iter().filter(|member| member.voter).count() < settings.replicas as usize;
            if group.wanted.iter().all(|member| member.node != node) && (voter || GroupId(id).is_everywhere()) {
                settings.last_replica += 1;
                group.wanted.push(Member { replica: settings.last_replica, node, voter });
                grew |= voter;
            }
        }
    }
    if grew {
        let mut led = BTreeMap::<u64, usize>::new();
        for group in state.groups.range_mut(GroupId::FIRST_DATA.0..).map(|(_, group)| group) {
            let voters = group.wanted.iter().filter(|member| member.voter).map(|member| member.node);
            group.preferred_leader = voters.min_by_key(|node| led.get(node)).unwrap_or_default();
            *led.entry(group.preferred_leader).or_default() += 1;
        }
    }
}
