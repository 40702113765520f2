//! Adding a node to the cluster's state.
//!
//! A join is idempotent, by the random id of the node's folder. A new folder at the address of a
//! member that is down replaces that member, under a new node id and with new replicas.

use withy_model::{Error, NodeId, Reason, Result};
use withy_proto::peer::JoinRequest;
use withy_proto::store::{ClusterState, Node, Settings};

use super::repair;
use crate::cluster::{ClusterReport, level, members};
use crate::context::config::{check_label, check_weight};

/// Refuses settings that were given to a node, and differ from the cluster's.
pub(crate) fn check_settings(
    settings: &Settings,
    hash_partitions: Option<u32>,
    first_groups: Option<u32>,
    replicas: Option<u32>,
) -> Result<()> {
    check_setting("partitions", hash_partitions, settings.hash_partitions)?;
    check_setting("replicas", replicas, settings.replicas)?;
    // Format 1 did not record the number, which was fixed.
    let founded_with = match settings.first_groups {
        0 => settings.hash_partitions.min(6),
        recorded => recorded,
    };
    match first_groups {
        Some(given) if given != founded_with => Err(Error::invalid(format!(
            "the cluster was not founded with --groups {given}; leave it out"
        ))),
        _ => Ok(()),
    }
}

fn check_setting(flag: &str, given: Option<u32>, actual: u32) -> Result<()> {
    match given {
        Some(given) if given != actual => Err(Error::invalid(format!(
            "the cluster has {actual} {flag}, not {given}; leave --{flag} out"
        ))),
        _ => Ok(()),
    }
}

/// Returns the node's id. Asking again with the same folder only updates the node's addresses.
pub(crate) fn add_node(
    state: &mut ClusterState,
    report: &ClusterReport,
    request: &JoinRequest,
) -> Result<u64> {
    level::check_joiner(state, request)?;
    let given = |number: u32| (number != 0).then_some(number);
    check_settings(
        state.settings.get_or_insert_default(),
        given(request.hash_partitions),
        given(request.first_groups),
        given(request.replicas),
    )?;
    let Some(mut node) = request.node.clone() else {
        return Err(Error::invalid("the request names no node"));
    };
    for (&id, known) in &mut state.nodes {
        if known.folder_id == node.folder_id {
            known.address = node.address;
            known.peer_address = node.peer_address;
            return Ok(id);
        }
    }

    let settings = state.settings.get_or_insert_default();
    settings.last_node += 1;
    let id = settings.last_node;
    if let Some((&old_id, old)) = state
        .nodes
        .iter()
        .find(|(_, it)| it.address == node.address)
    {
        if report.nodes.contains_key(&NodeId(old_id)) {
            let message = format!(
                "{} is running at {}; give this node its own --advertise",
                old.name, old.address
            );
            return Err(Error::new(Reason::AlreadyExists, message));
        }
        inherit(&mut node, old);
        // It cannot be a standby if it takes over replicas of partitions.
        node.standby &= !members::holds_partitions(state, old_id);
        replace(state, old_id, id)?;
    }
    fill_in_defaults(state, &mut node);
    check_new_node(state, &node)?;
    state.nodes.insert(id, node);
    repair::restore_replicas(state, report);
    repair::place_shared_groups(state, report);
    Ok(id)
}

/// Takes what `node` was not given from the member that it replaces.
fn inherit(node: &mut Node, old: &Node) {
    if node.name.is_empty() {
        node.name.clone_from(&old.name);
    }
    if node.zone.is_empty() {
        node.zone.clone_from(&old.zone);
    }
    if node.weight == 0.0 {
        node.weight = old.weight;
    }
}

fn fill_in_defaults(state: &ClusterState, node: &mut Node) {
    if node.weight == 0.0 {
        node.weight = 1.0;
    }
    if node.name.is_empty() {
        let mut names = (state.nodes.len() + 1..).map(|number| format!("node{number}"));
        node.name = names
            .find(|name| !is_taken(state, name))
            .unwrap_or_default();
    }
}

fn is_taken(state: &ClusterState, name: &str) -> bool {
    state.nodes.values().any(|node| node.name == name)
}

fn check_new_node(state: &ClusterState, node: &Node) -> Result<()> {
    check_weight(node.weight)?;
    check_label("a node's name", &node.name)?;
    if is_taken(state, &node.name) {
        let message = format!(
            "the cluster has a node named {}; choose another --name, or remove that one",
            node.name
        );
        return Err(Error::new(Reason::AlreadyExists, message));
    }
    Ok(())
}

/// Removes the node `old`, and gives its pins and its place in each group to `new`.
///
/// The new replicas start empty, so every group needs a majority without the old ones.
fn replace(state: &mut ClusterState, old: u64, new: u64) -> Result<()> {
    let name = state.nodes.remove(&old).unwrap_or_default().name;
    for (id, mut group) in state.groups.clone() {
        if !members::has_majority(&group, |node| state.nodes.contains_key(&node)) {
            return Err(Error::invalid(format!(
                "{name} had this address, and group {id} has no majority without it; start it with \
                 its own folder, or see `withy cluster recover`"
            )));
        }
        if let Some(voter) = members::wanted_on(&group, old).map(|member| member.voter) {
            let member = members::new_member(state, new, voter);
            members::swap(&mut group, Some(old), Some(member));
            state.groups.insert(id, group);
        }
    }
    for node in state.settings.get_or_insert_default().pins.values_mut() {
        if *node == old {
            *node = new;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use withy_model::{GroupId, levels};

    use super::*;
    use crate::cluster::testing::{DATA, cluster, report, wanted_voters};

    /// Joins with one and the same new folder.
    fn join_at(state: &mut ClusterState, address: &str, down: &[u64]) -> Result<u64> {
        let node = Node {
            address: address.to_owned(),
            folder_id: "new".into(),
            ..Node::default()
        };
        let request = JoinRequest {
            oldest_level: levels::FIRST,
            node: Some(node),
            ..JoinRequest::default()
        };
        let report = report(state, down);
        add_node(state, &report, &request)
    }

    #[test]
    fn a_new_node_gets_the_missing_replicas_and_asking_again_adds_no_other() {
        let mut state = cluster(2);
        assert_eq!(join_at(&mut state, "new:1", &[]), Ok(3));
        assert_eq!(state.nodes[&3].name, "node3");
        assert_eq!(wanted_voters(&state, DATA), [1, 2, 3]);
        assert_eq!(wanted_voters(&state, GroupId::META.0), [1, 2, 3]);

        assert_eq!(join_at(&mut state, "new:2", &[]), Ok(3));
        assert_eq!(state.nodes.len(), 3);
        assert_eq!(state.nodes[&3].address, "new:2");
    }

    #[test]
    fn a_node_replaces_a_member_at_its_address_only_if_that_is_down_and_not_needed() {
        let running = join_at(&mut cluster(3), "host2:7440", &[]).unwrap_err();
        assert_eq!(running.reason, Reason::AlreadyExists);
        let needed = join_at(&mut cluster(2), "host2:7440", &[2]).unwrap_err();
        assert!(needed.message.contains("has no majority without it"));

        let mut state = cluster(3);
        assert_eq!(join_at(&mut state, "host2:7440", &[2]), Ok(4));
        assert!(!state.nodes.contains_key(&2));
        assert_eq!(state.nodes[&4].name, "node2");
        assert_eq!(wanted_voters(&state, DATA), [1, 3, 4]);
    }
}
