//! Asking nodes how they are. It needs no majority, so it works in a cluster that has lost one.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout_at};
use withy_model::{Feature, NodeId, Result};
use withy_proto::peer::{Call, Report, ReportRequest, call, reply};

use super::{MetaClient, RetryState, Router};
use crate::cluster::{ClusterReport, Detail, View, level};

/// A node that takes longer to answer counts as down.
const REPORT_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Reports {
    router: Arc<Router>,
    meta: Arc<MetaClient>,
}

impl Reports {
    pub fn new(router: Arc<Router>, meta: Arc<MetaClient>) -> Self {
        Self { router, meta }
    }

    /// `None` if the node is down.
    pub async fn of_node(&self, node: NodeId, detail: Detail) -> Option<Report> {
        let request = ReportRequest {
            usage: detail == Detail::Usage,
            recovery_info: detail == Detail::Recovery,
            table_sizes: detail == Detail::Tables,
            cpu: matches!(detail, Detail::Brief | Detail::Usage),
        };
        let call = Call {
            kind: Some(call::Kind::Report(request)),
            ..Call::default()
        };
        match self
            .router
            .call_node(node, call, Instant::now() + REPORT_TIME)
            .await
        {
            Ok(reply::Kind::Report(report)) => Some(report),
            _ => None,
        }
    }

    /// Asks every node: those of the latest state if the meta group answers at once, or else those
    /// that this node knows.
    pub async fn gather(&self, deadline: Instant, detail: Detail) -> ClusterReport {
        let time = deadline.saturating_duration_since(Instant::now());
        let mut briefly = RetryState::new(time.min(REPORT_TIME) / 4);
        let fresh = self.meta.fresh_view(&mut briefly).await;
        let view = fresh.unwrap_or_else(|_| self.meta.view());
        self.gather_from(view, deadline, detail).await
    }

    /// Asks every node of `view`.
    pub async fn gather_from(
        &self,
        view: Arc<View>,
        deadline: Instant,
        detail: Detail,
    ) -> ClusterReport {
        let ask = |node| async move {
            let report = timeout_at(deadline, self.of_node(node, detail))
                .await
                .ok()??;
            Some((node, report))
        };
        let asking: Vec<_> = view
            .state
            .nodes
            .keys()
            .copied()
            .map(NodeId)
            .map(ask)
            .collect();
        let nodes = join_all(asking).await.into_iter().flatten().collect();
        ClusterReport {
            view,
            nodes,
            detail,
        }
    }

    /// Fails unless the cluster has the level that a feature needs, and names the nodes to upgrade.
    pub async fn require(&self, feature: Option<Feature>, deadline: Instant) -> Result<()> {
        let Some(feature) = feature.filter(|it| it.level > self.meta.view().level) else {
            return Ok(());
        };
        // Boxed, so that this rare path does not enlarge the future of every write.
        let report = Box::pin(self.gather(deadline, Detail::Brief)).await;
        level::check_reached(feature, &report)
    }
}
