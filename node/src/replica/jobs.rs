//! The one runner for background work that a group's leader does.
//!
//! A [`Job`] keeps its progress in replicated state, never only in memory, and each step starts
//! from that state. So when the lead passes, the new leader goes on where the old one stopped, and
//! a step must be safe to take twice. `bootstrap::parts` lists the jobs that each replica gets.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

use super::Replica;
use crate::cluster::ViewCache;
use crate::context::Context;

/// How often a follower checks whether it leads, beside being woken when its role changes.
const FOLLOWER_PAUSE: Duration = Duration::from_secs(1);

/// When a job takes its next step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    Now,
    /// After this time, or as soon as the cluster's state or the replica's role changes.
    Within(Duration),
    /// After this time, whatever happens.
    After(Duration),
}

pub(crate) trait Job: Send + 'static {
    /// Does what can be done now. The replica believes that it leads, but may be wrong.
    fn step(&mut self, replica: &Arc<Replica>) -> impl Future<Output = Next> + Send;

    /// Called in place of a step while the replica is no leader.
    fn not_leading(&mut self) {}
}

/// Runs a job whenever the replica leads, until the replica stops.
pub(crate) fn spawn(
    context: &Context,
    view: &ViewCache,
    replica: &Arc<Replica>,
    mut job: impl Job,
) {
    let mut cluster_changes = view.changes();
    let mut role_changes = replica.role.clone();
    let own = replica.clone();
    replica.spawn(context, async move {
        loop {
            let next = if own.leading_term().is_some() {
                job.step(&own).await
            } else {
                job.not_leading();
                Next::Within(FOLLOWER_PAUSE)
            };
            match next {
                Next::Now => {}
                Next::After(pause) => sleep(pause).await,
                Next::Within(pause) => tokio::select! {
                    _ = cluster_changes.changed() => {}
                    Ok(()) = role_changes.changed() => {}
                    () = sleep(pause) => {}
                },
            }
        }
    });
}
