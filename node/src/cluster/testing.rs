//! A small cluster's state and reports, for the unit tests of pure decisions.

use std::collections::BTreeMap;
use std::sync::Arc;

use withy_model::{GroupId, NodeId};
use withy_proto::peer::{ReplicaReport, Report};
use withy_proto::store::{ClusterState, Group, Node, Settings};
use withy_proto::v1::Descriptor;

use super::{ClusterReport, Detail, View, members};

/// The only group with partitions. It has the hash partitions 0 and 1.
pub(crate) const DATA: u64 = GroupId::FIRST_DATA.0;

/// A cluster at rest, with the nodes `node1`, `node2` and so on. The first three vote in every
/// group, and the first leads.
pub(crate) fn cluster(nodes: u64) -> ClusterState {
    let mut state = ClusterState {
        settings: Some(Settings {
            hash_partitions: 2,
            replicas: 3,
            last_node: nodes,
            last_group: DATA,
            ..Settings::default()
        }),
        ..ClusterState::default()
    };
    for id in 1..=nodes {
        let node = Node {
            name: format!("node{id}"),
            address: format!("host{id}:7440"),
            folder_id: format!("folder{id}").into(),
            weight: 1.0,
            ..Node::default()
        };
        state.nodes.insert(id, node);
    }
    for id in 1..=DATA {
        let holders = if id == DATA { nodes.min(3) } else { nodes };
        let wanted = (1..=holders)
            .map(|node| members::new_member(&mut state, node, node <= 3))
            .collect();
        let descriptor = Descriptor {
            group: id,
            epoch: 1,
            buckets: if id == DATA { vec![0, 1] } else { Vec::new() },
            ..Descriptor::default()
        };
        let group = Group {
            descriptor: Some(descriptor),
            wanted,
            preferred_leader: 1,
            ..Group::default()
        };
        state.groups.insert(id, group);
    }
    finish_member_changes(&mut state);
    state
}

/// Has every group report the members that are wanted, as its leader would in time.
pub(crate) fn finish_member_changes(state: &mut ClusterState) {
    for group in state.groups.values_mut() {
        group.descriptor.get_or_insert_default().members = group.wanted.clone();
    }
}

/// What the nodes that are not `down` would say. Each has room and has caught up, and the preferred
/// leaders lead.
pub(crate) fn report(state: &ClusterState, down: &[u64]) -> ClusterReport {
    let mut nodes = BTreeMap::new();
    for &node in state.nodes.keys().filter(|node| !down.contains(node)) {
        let mut report = Report {
            can_lead: true,
            spare_bytes: 1 << 40,
            ..Report::default()
        };
        for (&id, group) in &state.groups {
            if let Some(member) = members::reported_on(group, node) {
                report.replicas.push(ReplicaReport {
                    group: id,
                    replica: member.replica,
                    leads: group.preferred_leader == node,
                    caught_up: members::reported(group)
                        .iter()
                        .map(|it| it.replica)
                        .collect(),
                    ..ReplicaReport::default()
                });
            }
        }
        nodes.insert(NodeId(node), report);
    }
    ClusterReport {
        view: Arc::new(View::new(Arc::new(state.clone()), &View::default())),
        nodes,
        detail: Detail::Usage,
    }
}

/// The nodes that are to vote in a group, in order.
pub(crate) fn wanted_voters(state: &ClusterState, group: u64) -> Vec<u64> {
    let voters = state.groups[&group].wanted.iter().filter(|it| it.voter);
    let mut nodes: Vec<_> = voters.map(|member| member.node).collect();
    nodes.sort_unstable();
    nodes
}
