//! The read barrier, which makes reads linearizable without a clock.
//!
//! After it, the replica has applied every write that was acknowledged before the reader came. One
//! round serves all who waited when it began. At a leader a round is a [`QuorumCheck`] if that
//! succeeds, and otherwise Raft's read index. A follower asks the leader for the read index.
//!
//! A round that passes also shows that the replica is no staler than the time since it began. That
//! takes only this node's monotonic clock, and holds however late any message was.

use std::sync::Arc;
use std::time::Duration;

use openraft::ReadPolicy;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};
use withy_model::levels;
use withy_proto::peer::{call, reply};
use withy_store::{GroupError, faults};

use super::quorum_check::QuorumCheck;
use super::{LEASE, Replica};
use crate::routing::Router;

/// A follower that takes longer to apply what its leader has is better left out.
const CATCH_UP_TIME: Duration = Duration::from_millis(100);
/// It then sends its readers on for this long.
const LAGGING_TIME: Duration = Duration::from_secs(1);
/// How often a replica that nobody reads passes the barrier anyway.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);

/// Gets the index that was reached.
pub(super) type Waiter = oneshot::Sender<Result<u64, GroupError>>;

fn finish(replica: &Replica, began: Instant, index: Option<u64>, waiters: &mut Vec<Waiter>) {
    if index.is_some() {
        let mut current_at = replica.current_at.lock();
        *current_at = Some(began).max(*current_at);
    }
    let outcome = index.ok_or_else(|| replica.not_leader());
    for waiter in waiters.drain(..) {
        waiter.send(outcome.clone()).ok();
    }
}

/// Serves [`Replica::read_barrier`].
pub(super) async fn run(
    router: Arc<Router>,
    replica: Arc<Replica>,
    mut queue: mpsc::UnboundedReceiver<Waiter>,
) {
    let mut waiters = Vec::new();
    let mut check = QuorumCheck::default();
    while queue.recv_many(&mut waiters, usize::MAX).await > 0 {
        let began = Instant::now();
        let mut index = None;
        if replica.leading_term().is_some() {
            index = leader_round(&router, &replica, &mut check).await;
        } else if replica.group.id.is_everywhere()
            && let Some(wanted) = read_index(&router, &replica).await
        {
            index = reach(&replica, wanted, began + 2 * LEASE).await;
        }
        finish(&replica, began, index, &mut waiters);
    }
}

/// Serves the readers at a follower of a group with partitions. They have a queue of their own, so that one
/// which waits for a dead leader holds up nobody once this replica leads.
pub(super) async fn run_for_follower(
    router: Arc<Router>,
    replica: Arc<Replica>,
    mut queue: mpsc::UnboundedReceiver<Waiter>,
) {
    let mut waiters = Vec::new();
    let mut lags_until = Instant::now();
    while queue.recv_many(&mut waiters, usize::MAX).await > 0 {
        let began = Instant::now();
        let mut index = None;
        if began >= lags_until
            && let Some(wanted) = read_index(&router, &replica).await
        {
            index = reach(&replica, wanted, Instant::now() + CATCH_UP_TIME).await;
            if index.is_none() {
                lags_until = Instant::now() + LAGGING_TIME;
            }
        }
        finish(&replica, began, index, &mut waiters);
    }
}

/// Keeps a replica's knowledge of its staleness recent, so that it can answer alone once the majority is lost.
pub(super) async fn refresh(router: Arc<Router>, replica: Arc<Replica>) {
    loop {
        if router.view().level >= levels::FOLLOWER_READS.level {
            replica.catch_up(REFRESH_PAUSE / 2).await.ok();
        }
        sleep(REFRESH_PAUSE).await;
    }
}

async fn leader_round(router: &Router, replica: &Replica, check: &mut QuorumCheck) -> Option<u64> {
    if let Some(index) = check.confirm(router, replica).await {
        return Some(index);
    }
    let read_index = replica.raft.ensure_linearizable(ReadPolicy::ReadIndex);
    Some(replica.while_leading(read_index).await?.ok()?.index())
}

async fn read_index(router: &Router, replica: &Replica) -> Option<u64> {
    let deadline = Instant::now() + 2 * LEASE;
    let asked = router.call_leader(replica.group.id, call::Kind::ReadIndex(true), deadline);
    match asked.await {
        Ok(reply::Kind::ReadIndex(index)) => Some(index),
        _ => None,
    }
}

async fn reach(replica: &Replica, index: u64, deadline: Instant) -> Option<u64> {
    if replica.group.id.is_everywhere() || !faults::is_planted("hasty-follower") {
        timeout_at(deadline, replica.group.wait_applied(index))
            .await
            .ok()?;
    }
    Some(index)
}
