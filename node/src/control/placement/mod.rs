//! Deciding which nodes hold each group: joins, rebalancing, drains, repair after a node is lost,
//! and splits of groups that are too large or too busy.
//!
//! Everything here but the [`Controller`] is a pure edit of the cluster's state, given a
//! `ClusterReport`. An edit only changes what groups are *wanted* to be. Their leaders carry that
//! out, in `replica::leader`.

mod controller;
pub(crate) mod join;
pub(crate) mod nodes;
pub(crate) mod pins;
pub(crate) mod plans;
pub(crate) mod rebalance;
mod relief;
mod repair;

use withy_proto::store::ClusterState;

pub(crate) use self::controller::Controller;
use crate::cluster::{ClusterReport, Detail};

/// Does all that can be done now.
pub(crate) fn reconcile(state: &mut ClusterState, report: &ClusterReport) {
    // In a recovery the meta group can be behind the others, and must not hand out ids that are
    // taken.
    if report.is_ahead_of(state) {
        return;
    }
    if report.detail == Detail::Usage {
        rebalance::advance(state, report);
        repair::restore_replicas(state, report);
        rebalance::start_if_due(state, report);
    }
    repair::place_shared_groups(state, report);
    nodes::finish_removals(state);
    pins::drop_obsolete(state);
}
