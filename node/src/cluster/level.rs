//! The cluster's [level](withy_model::levels): raising it, and refusing what needs a higher one.
//!
//! A level is a version of what nodes log and send, and is what allows rolling upgrades. The
//! cluster's level never falls, and every member's binary speaks it.

use std::path::Path;

use withy_model::{Error, Feature, NodeId, Result, levels};
use withy_proto::peer::{JoinRequest, Report};
use withy_proto::store::ClusterState;
use withy_store::{cluster_state, faults};

use super::ClusterReport;

/// The highest level of this binary, unless a fault test sets another in the node's folder.
pub(crate) fn own(folder: &Path) -> u32 {
    let for_test = faults::setting(folder, "level").and_then(|text| text.parse().ok());
    for_test.unwrap_or(levels::OWN)
}

/// A node's highest level, and its release. The first release reports neither.
pub(crate) fn of_node(report: &Report) -> (u32, &str) {
    if report.level == 0 {
        (levels::FIRST, "0.1.0")
    } else {
        (report.level, &report.version)
    }
}

/// A node's highest level. `None` if it did not answer, since it may come back with any binary.
fn reported(report: &ClusterReport, node: u64) -> Option<u32> {
    let (level, _) = of_node(report.nodes.get(&NodeId(node))?);
    Some(level)
}

/// Raises the level to the highest that every member has. No node can go back to an older binary,
/// since its folder was migrated before it reported.
pub(crate) fn raise(state: &mut ClusterState, report: &ClusterReport) {
    let levels = state.nodes.keys().map(|&node| reported(report, node));
    // `None` sorts first, so one silent node keeps the level as it is.
    if let Some(common) = levels.min().flatten()
        && common > cluster_state::level(state)
    {
        state.settings.get_or_insert_default().level = common;
    }
}

/// Refuses a node that does not speak the cluster's level.
pub(crate) fn check_joiner(state: &ClusterState, request: &JoinRequest) -> Result<()> {
    let level = cluster_state::level(state);
    let highest = request.level.max(request.oldest_level);
    if (request.oldest_level..=highest).contains(&level) {
        return Ok(());
    }
    let remedy = if highest < level {
        "run a newer withy"
    } else {
        "upgrade the cluster first"
    };
    Err(Error::invalid(format!(
        "the cluster is at level {level}, which the new node does not speak; {remedy}"
    )))
}

/// Fails unless the cluster has the feature's level, and names the nodes to upgrade.
pub(crate) fn check_reached(feature: Feature, report: &ClusterReport) -> Result<()> {
    if report.view.level >= feature.level {
        return Ok(());
    }
    let nodes = report.view.state.nodes.iter();
    let behind = nodes.filter(|&(&node, _)| reported(report, node) < Some(feature.level));
    let names: Vec<_> = behind.map(|(_, node)| node.name.as_str()).collect();
    Err(feature.not_reached(&names))
}

#[cfg(test)]
mod tests {
    use withy_proto::store::Node;

    use super::*;
    use crate::cluster::Detail;

    fn cluster(level: u32) -> ClusterState {
        let mut state = ClusterState {
            nodes: [1, 2].map(|id| (id, Node::default())).into(),
            ..Default::default()
        };
        state.settings.get_or_insert_default().level = level;
        state
    }

    /// The stored level, after the first of the two nodes have reported these.
    fn level_after(levels: &[u32]) -> u32 {
        let mut report = ClusterReport {
            view: Default::default(),
            nodes: Default::default(),
            detail: Detail::Brief,
        };
        for (node, &level) in (1..).zip(levels) {
            report.nodes.entry(NodeId(node)).or_default().level = level;
        }
        let mut state = cluster(0);
        raise(&mut state, &report);
        state.settings.unwrap().level
    }

    #[test]
    fn the_level_rises_only_once_every_member_has_answered_with_it() {
        assert_eq!(level_after(&[2, 0]), 0);
        assert_eq!(level_after(&[2]), 0);
        assert_eq!(level_after(&[2, 2]), 2);
        assert_eq!(level_after(&[3, 2]), 2);
    }

    #[test]
    fn a_node_joins_only_a_cluster_whose_level_it_speaks() {
        let joins = |cluster_level, oldest_level, level| {
            let request = JoinRequest {
                oldest_level,
                level,
                ..JoinRequest::default()
            };
            check_joiner(&cluster(cluster_level), &request).is_ok()
        };
        assert!(joins(0, 1, 0));
        assert!(joins(0, 1, 2));
        assert!(joins(2, 1, 2));
        assert!(!joins(2, 1, 0));
        assert!(!joins(0, 2, 3));
    }
}
