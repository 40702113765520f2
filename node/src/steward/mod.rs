//! What the meta group's leader does unasked: it drives the job, and replaces, staffs and removes nodes' replicas.
//!
//! It only edits the cluster's state, and the leaders of the groups carry that out. Each round starts from the state
//! and a survey alone, so another node can take over at any point. Everything but the loop is pure.

pub(crate) mod job;
pub(crate) mod nodes;
pub(crate) mod plans;
pub(crate) mod repair;
pub(crate) mod wanted;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use withy_model::{GroupId, NodeId};
use withy_proto::store::{ClusterState, job::State};
use withy_store::meta;

use crate::gateway::Attempts;
use crate::host::Host;
use crate::level;
use crate::survey::{Detail, Survey};

const TICK: Duration = Duration::from_secs(1);
const TICK_IN_JOB: Duration = Duration::from_millis(100);

pub(crate) async fn run(host: Arc<Host>) {
    let mut changes = host.meta.watch_shape();
    // Only this leader's own watch counts, so a change of leader can only delay a repair.
    let mut down_since = BTreeMap::<NodeId, Instant>::new();
    loop {
        if host.replica(GroupId::META).is_some_and(|meta| meta.leads()) {
            round(&host, &mut down_since).await;
        } else {
            down_since.clear();
        }
        let pause = if job::state(&host.view().state) == State::Running { TICK_IN_JOB } else { TICK };
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep(pause) => {}
        }
    }
}

async fn round(host: &Arc<Host>, down_since: &mut BTreeMap<NodeId, Instant>) {
    let detail = if may_plan(&host.view().state) { Detail::Usage } else { Detail::Brief };
    let survey = host.survey(Attempts::default().deadline, detail).await;
    let down = survey.view.state.nodes.keys().copied().map(NodeId).filter(|&node| !survey.is_up(node));
    *down_since = down.map(|node| (node, down_since.get(&node).copied().unwrap_or_else(Instant::now))).collect();
    let overdue = down_since.iter().filter(|(_, since)| since.elapsed() >= host.tuning.repair_after);
    let overdue: BTreeSet<_> = overdue.map(|(&node, _)| node).collect();
    let edit = |state: &mut ClusterState| {
        repair::mark_lost(state, &survey, &overdue);
        level::raise(state, &survey);
        tend(state, &survey);
        Ok(())
    };
    if let Ok(view) = host.change_meta(None, &mut Attempts::default(), edit).await {
        log_changes(&survey.view.state, &view.state);
    }
}

/// Whether a round can need the sizes of partitions, which are too many to ask for every second.
fn may_plan(state: &ClusterState) -> bool {
    state.settings.as_ref().is_some_and(|settings| settings.auto_rebalance)
        || job::state(state) == State::Running
        || nodes::undrained(state).next().is_some()
        || repair::is_needed(state)
}

/// Does all that can be done now.
pub(crate) fn tend(state: &mut ClusterState, survey: &Survey) {
    // In a recovery the meta group can be behind the others, and must not hand out ids that are taken.
    if survey.is_ahead_of(state) {
        return;
    }
    if survey.detail == Detail::Usage {
        job::advance(state, survey);
        repair::mend(state, survey);
        job::start_unasked(state, survey);
    }
    repair::staff_shared_groups(state, survey);
    nodes::finish_removals(state);
    plans::drop_void_pins(state);
}

fn log_changes(old: &ClusterState, new: &ClusterState) {
    if meta::level(new) > meta::level(old) {
        tracing::info!("every node is upgraded, and the cluster is now at level {}", meta::level(new));
    }
    for (id, before) in &old.nodes {
        let name = &before.name;
        match new.nodes.get(id) {
            None => tracing::info!("{name} was removed from the cluster"),
            Some(now) if now.lost && !before.lost => {
                tracing::warn!("{name} stays down; rebuilding its replicas where there is room")
            }
            Some(now) if before.standby && !now.standby => tracing::info!("the standby {name} now holds partitions"),
            Some(_) => {}
        }
    }
    match (job::state(old), &new.job) {
        (before, Some(job)) if before != job.state() => match job.state() {
            State::Running => tracing::info!("a rebalance of {} steps began", job.steps.len()),
            State::Idle => tracing::info!("the rebalance ended"),
            State::Failed => tracing::warn!("the rebalance failed: {}", job.failure),
            State::Paused => {}
        },
        _ => {}
    }
}
