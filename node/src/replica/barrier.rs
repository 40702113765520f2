//! The read barrier, which makes reads linearizable without a clock.
//!
//! After it, the replica has applied every write that was acknowledged before the reader came. One
//! round serves all who waited when it began. At a leader a round is a [`QuorumCheck`] if that
//! succeeds, and otherwise Raft's read index. A follower asks the leader for the read index.

use std::sync::Arc;

use openraft::ReadPolicy;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use withy_proto::peer::{call, reply};
use withy_store::GroupError;

use super::quorum_check::QuorumCheck;
use super::{LEASE, Replica};
use crate::routing::Router;

/// Gets the index that was reached.
pub(super) type Waiter = oneshot::Sender<Result<u64, GroupError>>;

pub(super) async fn run(
    router: Arc<Router>,
    replica: Arc<Replica>,
    mut queue: mpsc::UnboundedReceiver<Waiter>,
) {
    let mut waiters = Vec::new();
    let mut check = QuorumCheck::default();
    while queue.recv_many(&mut waiters, usize::MAX).await > 0 {
        let index = if replica.leading_term().is_some() {
            leader_round(&router, &replica, &mut check).await
        } else if replica.group.id.is_everywhere() {
            follower_round(&router, &replica).await
        } else {
            None
        };
        let outcome = index.ok_or_else(|| replica.not_leader());
        for waiter in waiters.drain(..) {
            waiter.send(outcome.clone()).ok();
        }
    }
}

async fn leader_round(router: &Router, replica: &Replica, check: &mut QuorumCheck) -> Option<u64> {
    if let Some(index) = check.confirm(router, replica).await {
        return Some(index);
    }
    let read_index = replica.raft.ensure_linearizable(ReadPolicy::ReadIndex);
    Some(replica.while_leading(read_index).await?.ok()?.index())
}

async fn follower_round(router: &Router, replica: &Replica) -> Option<u64> {
    let deadline = Instant::now() + 2 * LEASE;
    let asked = router.call_leader(replica.group.id, call::Kind::ReadIndex(true), deadline);
    let Ok(reply::Kind::ReadIndex(index)) = asked.await else {
        return None;
    };
    timeout_at(deadline, replica.group.wait_applied(index))
        .await
        .ok()?;
    Some(index)
}
