//! Where replicas must lie after a plan, if there were nodes and room enough.

use std::collections::BTreeMap;

use withy_model::NodeId;
use withy_router::plan::{Cluster, Node};

use super::shares::{copies, is_active, zone_limit};

/// Every group has the right number of replicas, all on active nodes, and spread over zones unless
/// it is pinned.
pub fn check(cluster: &Cluster) -> Result<(), String> {
    let nodes: BTreeMap<NodeId, &Node> = cluster.nodes.iter().map(|node| (node.id, node)).collect();
    let copies = copies(cluster);
    let limit = zone_limit(cluster);
    for group in &cluster.groups {
        let members: Vec<&Node> = group.nodes.iter().map(|id| nodes[id]).collect();
        if members.len() != copies {
            return Err(format!(
                "group {} has {} replicas, not {copies}",
                group.id,
                members.len()
            ));
        }
        let is_pinned = group
            .partitions
            .iter()
            .any(|partition| partition.pin.is_some());
        for node in &members {
            if !is_active(node) {
                return Err(format!(
                    "group {} is on node {}, which is {:?}",
                    group.id, node.id, node.role
                ));
            }
            if !is_pinned
                && members
                    .iter()
                    .filter(|other| other.zone == node.zone)
                    .count()
                    > limit
            {
                return Err(format!(
                    "group {} has over {limit} replicas in zone {:?}",
                    group.id, node.zone
                ));
            }
        }
    }
    Ok(())
}
