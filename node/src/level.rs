//! The cluster's [level](withy_model::levels): raising it, and refusing what needs a higher one.

use std::path::Path;
use std::sync::Arc;

use tokio::time::Instant;
use withy_model::{Error, Feature, NodeId, Result, levels};
use withy_proto::peer::{JoinRequest, Report};
use withy_proto::store::ClusterState;
use withy_store::meta;

use crate::host::Host;
use crate::survey::{Detail, Survey};

/// The highest level of the node in `folder`.
#[cfg(feature = "faults")]
pub(crate) fn own(folder: &Path) -> u32 {
    withy_store::faults::setting(folder, "level").and_then(|text| text.parse().ok()).unwrap_or(levels::OWN)
}

#[cfg(not(feature = "faults"))]
pub(crate) fn own(_folder: &Path) -> u32 {
    levels::OWN
}

/// The first release reports no level and no version.
pub(crate) fn of_node(report: &Report) -> (u32, &str) {
    if report.level == 0 { (levels::FIRST, "0.1.0") } else { (report.level, &report.version) }
}

/// 0 for a node that did not answer, which may come back with any binary.
fn surveyed(survey: &Survey, node: u64) -> u32 {
    survey.reports.get(&NodeId(node)).map_or(0, |report| of_node(report).0)
}

/// Raises the level to what every member has. No node can go back, since its folder was migrated before it reported.
pub(crate) fn raise(state: &mut ClusterState, survey: &Survey) {
    let common = state.nodes.keys().map(|&node| surveyed(survey, node)).min().unwrap_or(0);
    if common > meta::level(state) {
        state.settings.get_or_insert_default().level = common;
    }
}

/// Refuses a node that does not speak the cluster's level.
pub(crate) fn check_joiner(state: &ClusterState, request: &JoinRequest) -> Result<()> {
    let level = meta::level(state);
    let highest = request.level.max(request.oldest_level);
    if (request.oldest_level..=highest).contains(&level) {
        return Ok(());
    }
    let remedy = if highest < level { "run a newer withy" } else { "upgrade the cluster first" };
    Err(Error::invalid(format!("the cluster is at level {level}, which the new node does not speak; {remedy}")))
}

impl Host {
    /// Fails unless the cluster has the feature's level, and names the nodes to upgrade.
    pub async fn require(self: &Arc<Self>, feature: Option<Feature>, deadline: Instant) -> Result<()> {
        let Some(feature) = feature.filter(|it| it.level > self.view().level) else { return Ok(()) };
        let survey = Box::pin(self.survey(deadline, Detail::Brief)).await;
        if survey.view.level >= feature.level {
            return Ok(());
        }
        let behind = survey.view.state.nodes.iter().filter(|&(&node, _)| surveyed(&survey, node) < feature.level);
        Err(feature.not_reached(&behind.map(|(_, node)| node.name.as_str()).collect::<Vec<_>>()))
    }
}

#[cfg(test)]
mod tests {
    use withy_proto::store::Node;

    use super::*;

    fn cluster(level: u32) -> ClusterState {
        let mut state = ClusterState { nodes: [1, 2].map(|id| (id, Node::default())).into(), ..Default::default() };
        state.settings.get_or_insert_default().level = level;
        state
    }

    #[test]
    fn the_level_rises_only_once_every_member_has_answered_with_it() {
        let level_after = |reported: &[u32]| {
            let report = |(&level, node)| (NodeId(node), Report { level, ..Report::default() });
            let reports = reported.iter().zip(1..).map(report).collect();
            let mut state = cluster(0);
            raise(&mut state, &Survey { view: Arc::default(), reports, detail: Detail::Brief });
            state.settings.unwrap().level
        };
        assert_eq!([&[2, 0][..], &[2], &[2, 2], &[3, 2]].map(level_after), [0, 0, 2, 2]);
    }

    #[test]
    fn a_node_joins_only_a_cluster_whose_level_it_speaks() {
        let joins = |(level, oldest_level, own)| {
            check_joiner(&cluster(level), &JoinRequest { oldest_level, level: own, ..Default::default() }).is_ok()
        };
        assert_eq!(
            [(0, 1, 0), (0, 1, 2), (2, 1, 2), (2, 1, 0), (0, 2, 3)].map(joins),
            [true, true, true, false, false]
        );
    }
}
