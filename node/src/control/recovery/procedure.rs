//! Running a recovery: rounds of asking every node, until the groups work and agree.
//!
//! No round relies on the calls of the one before. The next report shows what they did.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use withy_model::{Descriptor, Error, GroupId, Reason, Result};
use withy_proto::peer::{Call, call};
use withy_proto::store::ClusterState;
use withy_proto::v1;
use withy_store::Store;

use super::reconcile::{SurvivingGroups, reconcile};
use super::survivors::{Survivor, check_dead, survivors};
use crate::cluster::{ClusterReport, Detail, members};
use crate::context::folder::local_fault;
use crate::context::{Context, blocking};
use crate::control::placement::{self, nodes};
use crate::routing::{MetaClient, Reports, RetryState, Router};

/// How long one request goes on before it asks to be run again.
const RECOVERY_TIME: Duration = Duration::from_secs(240);
/// How long a new group waits for an old replica on this node to be removed.
const REMOVAL_TIME: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Recovery {
    context: Arc<Context>,
    store: Arc<Store>,
    router: Arc<Router>,
    meta: Arc<MetaClient>,
    reports: Reports,
    /// Held during a recovery, so that this node runs one at a time.
    running: tokio::sync::Mutex<()>,
}

/// What the rounds of one recovery have found so far.
#[derive(Default)]
struct Findings {
    stranded: BTreeMap<GroupId, v1::StrandedGroup>,
    lost_partitions: BTreeSet<u32>,
    /// The descriptors of all groups, if all were steady in the last round.
    steady: Option<Vec<Descriptor>>,
}

impl Recovery {
    pub fn new(
        context: Arc<Context>,
        store: Arc<Store>,
        router: Arc<Router>,
        meta: Arc<MetaClient>,
        reports: Reports,
    ) -> Self {
        Self {
            context,
            store,
            router,
            meta,
            reports,
            running: Default::default(),
        }
    }

    /// Without `confirm` it changes nothing, and says what a recovery would do.
    pub async fn recover(&self, request: v1::RecoverClusterRequest) -> Result<v1::Recovery> {
        if request.dead.is_empty() {
            return Err(Error::invalid(
                "a recovery needs the names of the dead nodes",
            ));
        }
        let busy = |_| Error::new(Reason::Refused, "a recovery is under way on this node");
        let _alone = self.running.try_lock().map_err(busy)?;
        let deadline = Instant::now() + RECOVERY_TIME;
        let mut findings = Findings::default();
        loop {
            let report = self.reports.gather(deadline, Detail::Recovery).await;
            let dead = check_dead(&report, &request.dead)?;
            // A node that is starting leaves replicas out of its report, so nothing can be
            // concluded.
            if report.nodes.values().any(|node| node.starting) {
                findings.steady = None;
            } else if !request.confirm {
                self.preview(&report, &dead, &mut findings);
                break;
            } else if self.round(&report, &dead, &mut findings, deadline).await? {
                self.remove_dead(&dead, deadline).await?;
                tracing::warn!(
                    "recovered without {}; writes that only they held are lost",
                    request.dead.join(", ")
                );
                break;
            }
            if Instant::now() > deadline {
                let message = "the recovery is not finished; run it again";
                return Err(Error::new(Reason::OutcomeUnknown, message));
            }
            sleep(PAUSE).await;
        }
        Ok(v1::Recovery {
            recovered: request.confirm,
            groups: findings.stranded.into_values().collect(),
            lost_partitions: findings.lost_partitions.into_iter().collect(),
        })
    }

    fn preview(&self, report: &ClusterReport, dead: &BTreeSet<u64>, findings: &mut Findings) {
        let survivors = survivors(report);
        for survivor in survivors.iter().filter(|it| it.is_stranded(report)) {
            findings
                .stranded
                .insert(survivor.group(), survivor.describe(report));
        }
        let mut state = ClusterState::clone(&report.view.state);
        let outcome = reconcile(&mut state, &surviving_groups(report), dead, self.context.id);
        findings.lost_partitions = outcome.lost_partitions;
    }

    /// Does what can be done now. Returns whether all groups work and agree.
    async fn round(
        &self,
        report: &ClusterReport,
        dead: &BTreeSet<u64>,
        findings: &mut Findings,
        deadline: Instant,
    ) -> Result<bool> {
        let survivors = survivors(report);
        let mut is_steady = true;
        // The meta group comes last, so that it never acts on groups that are still to be forced.
        for survivor in survivors.iter().rev() {
            if survivor.is_stranded(report) {
                findings
                    .stranded
                    .insert(survivor.group(), survivor.describe(report));
                self.force(report, survivor, deadline).await;
                is_steady = false;
            } else {
                is_steady &= survivor.is_steady(report);
            }
        }
        // A split shows on each node at another moment, so only two equal reports in a row show
        // that none is under way.
        let before = findings.steady.take();
        if is_steady {
            findings.steady = Some(survivors.iter().map(Survivor::descriptor).collect());
        }
        if !is_steady || findings.steady != before {
            return Ok(false);
        }
        self.reconcile_state(report, dead, findings).await
    }

    async fn force(&self, report: &ClusterReport, survivor: &Survivor<'_>, deadline: Instant) {
        let call = Call {
            group: survivor.replica.group,
            replica: survivor.replica.replica,
            kind: Some(call::Kind::Force(survivor.force(report))),
            ..Call::default()
        };
        self.router
            .call_node(survivor.node, call, deadline)
            .await
            .ok();
    }

    /// Makes the cluster's state agree with the groups. Returns whether the groups already agreed
    /// with each other, and between them owned every partition.
    async fn reconcile_state(
        &self,
        report: &ClusterReport,
        dead: &BTreeSet<u64>,
        findings: &mut Findings,
    ) -> Result<bool> {
        let groups = surviving_groups(report);
        let mut outcome = None;
        let edit = |state: &mut ClusterState| {
            let is_current =
                state.version == report.view.state.version && !has_open_order(state, &groups);
            outcome = is_current.then(|| reconcile(state, &groups, dead, self.context.id));
            Ok(())
        };
        let mut retry = RetryState::default();
        let Ok(view) = self.meta.change(None, &mut retry, edit).await else {
            return Ok(false);
        };
        let Some(outcome) = outcome else {
            return Ok(false);
        };
        findings.lost_partitions.extend(outcome.lost_partitions);
        if let Some(descriptor) = outcome.new_group {
            self.seed(view.state.clone(), descriptor).await?;
            return Ok(false);
        }
        let has_orders = members::data_groups(&view.state).any(|(_, it)| it.order.is_some());
        Ok(!has_orders && !outcome.has_resets)
    }

    /// Creates the first, empty replica of the group for the lost partitions, on this node.
    ///
    /// A replica that was moved away long ago may still hold those partitions here. It is being
    /// removed by now. If that takes too long, nothing is created, and a later round tries again.
    async fn seed(&self, state: Arc<ClusterState>, descriptor: Descriptor) -> Result<()> {
        let deadline = Instant::now() + REMOVAL_TIME;
        while self.store.overlapping(&descriptor).is_some() {
            if Instant::now() > deadline {
                return Ok(());
            }
            sleep(PAUSE).await;
        }
        let store = self.store.clone();
        let seeded = blocking(move || store.seed(&state, &[descriptor])).await;
        seeded.map_err(|cause| local_fault(&self.context.folder, cause))
    }

    async fn remove_dead(&self, dead: &BTreeSet<u64>, deadline: Instant) -> Result<()> {
        let report = self.reports.gather(deadline, Detail::Usage).await;
        let edit = |state: &mut ClusterState| {
            // While they still count as lost, standbys take their places.
            placement::reconcile(state, &report);
            for &node in dead {
                nodes::remove_for_good(state, node);
            }
            if withy_store::cluster_state::level(state) >= withy_model::levels::PURGE.level {
                state
                    .settings
                    .get_or_insert_default()
                    .lost_nodes
                    .extend(dead);
            }
            placement::reconcile(state, &report);
            Ok(())
        };
        self.meta
            .change(None, &mut RetryState::default(), edit)
            .await?;
        Ok(())
    }
}

fn surviving_groups(report: &ClusterReport) -> SurvivingGroups {
    let survivors = survivors(report).into_iter();
    survivors.map(|it| (it.group(), it.info.clone())).collect()
}

/// Whether a group that survived has yet to carry out an order, which would change what it owns.
fn has_open_order(state: &ClusterState, surviving: &SurvivingGroups) -> bool {
    let mut groups = state.groups.iter();
    groups.any(|(&id, group)| group.order.is_some() && surviving.contains_key(&GroupId(id)))
}
