//! The job that drives placement: it asks every node how it is, and commits what follows from that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use withy_model::NodeId;
use withy_proto::store::{ClusterState, job::State};
use withy_router::plan::{Pressure, Step};
use withy_store::cluster_state;

use super::relief::{self, PressureGauge};
use super::{nodes, rebalance, reconcile, repair};
use crate::cluster::{ClusterReport, Detail, level};
use crate::replica::{Job, Next, Replica};
use crate::routing::{MetaClient, Reports, RetryState};

const TICK: Duration = Duration::from_secs(1);
const TICK_IN_REBALANCE: Duration = Duration::from_millis(100);

pub(crate) struct Controller {
    meta: Arc<MetaClient>,
    reports: Reports,
    repair_after: Duration,
    /// Only what this leader saw counts, so a change of leader can delay a repair but not hasten
    /// it.
    down_since: BTreeMap<NodeId, Instant>,
    gauge: PressureGauge,
}

impl Job for Controller {
    async fn step(&mut self, replica: &Arc<Replica>) -> Next {
        if replica.leads() {
            self.round().await;
        } else {
            self.not_leading();
        }
        let is_rebalancing = rebalance::state(&self.meta.view().state) == State::Running;
        Next::Within(if is_rebalancing {
            TICK_IN_REBALANCE
        } else {
            TICK
        })
    }

    fn not_leading(&mut self) {
        self.down_since.clear();
        self.gauge = PressureGauge::default();
    }
}

impl Controller {
    /// A node that is down for `repair_after` counts as lost.
    pub fn new(meta: Arc<MetaClient>, reports: Reports, repair_after: Duration) -> Self {
        Self {
            meta,
            reports,
            repair_after,
            down_since: BTreeMap::new(),
            gauge: PressureGauge::default(),
        }
    }

    async fn round(&mut self) {
        let detail = if may_plan(&self.meta.view().state) {
            Detail::Usage
        } else {
            Detail::Brief
        };
        let report = self
            .reports
            .gather(RetryState::default().deadline, detail)
            .await;
        let overdue = self.note_down_nodes(&report);
        let edit = |state: &mut ClusterState| {
            repair::mark_lost(state, &report, &overdue);
            level::raise(state, &report);
            reconcile(state, &report);
            Ok(())
        };
        if let Ok(view) = self
            .meta
            .change(None, &mut RetryState::default(), edit)
            .await
        {
            log_changes(&report.view.state, &view.state);
        }
        if let Some(pressure) = self.gauge.read(&report, Instant::now())
            && relief::may_be_due(&report, &pressure)
        {
            self.relieve(&pressure).await;
        }
    }

    async fn relieve(&self, pressure: &Pressure) {
        let mut retry = RetryState::default();
        let report = self.reports.gather(retry.deadline, Detail::Usage).await;
        let mut step = None;
        let edit = |state: &mut ClusterState| {
            step = relief::apply(state, &report, pressure);
            Ok(())
        };
        let Ok(view) = self.meta.change(None, &mut retry, edit).await else {
            return;
        };
        match step {
            Some(Step::SplitGroup { group, child, .. }) => {
                tracing::info!("group {group} is large or busy, and splits off group {child}")
            }
            Some(Step::Lead { group, node }) => {
                tracing::info!("{} has room, and is to lead group {group}", view.name(node))
            }
            _ => {}
        }
    }

    /// Returns the nodes that have been down for too long.
    fn note_down_nodes(&mut self, report: &ClusterReport) -> BTreeSet<NodeId> {
        let earlier = std::mem::take(&mut self.down_since);
        let mut overdue = BTreeSet::new();
        for node in report.view.state.nodes.keys().copied().map(NodeId) {
            if !report.is_up(node) {
                let since = earlier.get(&node).copied().unwrap_or_else(Instant::now);
                self.down_since.insert(node, since);
                if since.elapsed() >= self.repair_after {
                    overdue.insert(node);
                }
            }
        }
        overdue
    }
}

/// Whether a round can need the sizes of partitions, which are too many to ask for every second.
fn may_plan(state: &ClusterState) -> bool {
    state
        .settings
        .as_ref()
        .is_some_and(|settings| settings.auto_rebalance)
        || rebalance::state(state) == State::Running
        || nodes::undrained(state).next().is_some()
        || repair::is_needed(state)
}

fn log_changes(old: &ClusterState, new: &ClusterState) {
    if cluster_state::level(new) > cluster_state::level(old) {
        tracing::info!(
            "every node is upgraded, and the cluster is now at level {}",
            cluster_state::level(new)
        );
    }
    for (id, before) in &old.nodes {
        let name = &before.name;
        match new.nodes.get(id) {
            None => tracing::info!("{name} was removed from the cluster"),
            Some(now) if now.lost && !before.lost => {
                tracing::warn!("{name} stays down; rebuilding its replicas where there is room")
            }
            Some(now) if before.standby && !now.standby => {
                tracing::info!("the standby {name} now holds partitions")
            }
            Some(_) => {}
        }
    }
    match (rebalance::state(old), &new.job) {
        (before, Some(job)) if before != job.state() => match job.state() {
            State::Running => tracing::info!("a rebalance of {} steps began", job.steps.len()),
            State::Idle => tracing::info!("the rebalance ended"),
            State::Failed => tracing::warn!("the rebalance failed: {}", job.failure),
            State::Paused => {}
        },
        _ => {}
    }
}
