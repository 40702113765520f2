//! The job of every group's leader: bring the group to what the meta group wants, and report what
//! it is. It is a reconciliation loop, and makes one change in each step.

mod handover;
mod members;
mod orders;

use std::sync::Arc;
use std::time::{Duration, Instant};

use withy_model::limits;
use withy_proto::store::CatalogChange;
use withy_proto::store::{ClusterState, command};
use withy_store::raft::LogId;

pub(crate) use self::handover::hand_over_all;
use super::{Job, Next, Replica};
use crate::cluster::catalog;
use crate::cluster::orders::record_report;
use crate::context::Context;
use crate::routing::{MetaClient, Reports, RetryState};

/// For what sends no signal when it is done, such as a learner that catches up.
const SOON: Next = Next::Within(Duration::from_millis(25));
const LATER: Next = Next::Within(Duration::from_secs(1));

fn next_after(succeeded: bool) -> Next {
    if succeeded { Next::Now } else { SOON }
}

pub(crate) struct Reconciler {
    context: Arc<Context>,
    meta: Arc<MetaClient>,
    reports: Reports,
    /// The last entry that was seen to be applied, and since when.
    last_entry: (Option<LogId>, Instant),
}

impl Reconciler {
    pub fn new(context: Arc<Context>, meta: Arc<MetaClient>, reports: Reports) -> Self {
        Self {
            context,
            meta,
            reports,
            last_entry: (None, Instant::now()),
        }
    }

    async fn reconcile(&self, replica: &Replica) -> Next {
        let Some(term) = replica.leading_term() else {
            return LATER;
        };
        // Until it has applied an entry of its own, a leader may lack changes that were committed.
        if !replica.leads()
            || replica
                .group
                .applied()
                .is_none_or(|id| id.leader_id.term != term)
        {
            return SOON;
        }
        let view = self.meta.view();
        let actual = replica.group.meta();
        let Some(known) = view.group(replica.group.id) else {
            return LATER;
        };
        if actual.membership.get_joint_config().len() > 1 {
            return next_after(members::leave_joint(replica, &actual).await);
        }
        if actual.level < view.level {
            return next_after(
                replica
                    .propose(command::Kind::Level(view.level))
                    .await
                    .is_ok(),
            );
        }
        let is_meta_group = actual.cluster.is_some();
        let change = view
            .state
            .catalog_changes
            .get(&(actual.descriptor.catalog_number + 1));
        let is_due = |change: &&CatalogChange| {
            !change.waits || catalog::number_everywhere(&view.state) + 1 >= change.number
        };
        if let Some(change) = change.filter(|_| !is_meta_group).filter(is_due) {
            // Only an entry of writes may move the clock, since it first pins the snapshots that are unlogged.
            if replica.group.clock() < change.floor {
                replica.promises.raise_floor(term, change.floor);
                replica.advance_age().await;
                return next_after(replica.group.clock() >= change.floor);
            }
            return next_after(
                replica
                    .propose(command::Kind::Catalog(change.clone()))
                    .await
                    .is_ok(),
            );
        }
        let is_reported = known
            .descriptor
            .as_ref()
            .is_some_and(|it| it.epoch >= actual.descriptor.epoch);
        if known.parent != 0 || !is_reported {
            let report = |state: &mut ClusterState| {
                record_report(state, &actual);
                Ok(())
            };
            return next_after(
                self.meta
                    .change(None, &mut RetryState::default(), report)
                    .await
                    .is_ok(),
            );
        }
        if let Some(order) = &known.order {
            return next_after(
                orders::obey(&self.context, &self.meta, replica, &actual, order).await,
            );
        }
        // A replica that has a split only in its log holds the child's rows. It must stay until a
        // majority has applied the split.
        if view
            .state
            .groups
            .values()
            .any(|other| other.parent == replica.group.id.0)
        {
            return LATER;
        }
        let next = members::reconcile(&self.context, &self.reports, replica, &actual, known).await;
        let range_bytes = self.context.settings.range_bytes;
        if next == LATER && orders::cut_large_range(&self.meta, replica, &actual, range_bytes).await
        {
            return Next::Now;
        }
        next
    }

    /// An idle group logs an entry now and then, or it would keep its request ids for ever.
    async fn age_requests(&mut self, replica: &Replica) {
        let (entry, since) = self.last_entry;
        if entry != replica.group.applied() {
            self.last_entry = (replica.group.applied(), Instant::now());
        } else if since.elapsed() > limits::REQUEST_ID_RETENTION / 4
            && replica.group.remembers_requests()
            && replica.leads()
        {
            replica.advance_age().await;
        }
    }
}

impl Job for Reconciler {
    async fn step(&mut self, replica: &Arc<Replica>) -> Next {
        let next = self.reconcile(replica).await;
        if next != Next::Now {
            self.age_requests(replica).await;
        }
        next
    }
}
