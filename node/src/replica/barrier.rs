//! The read barrier. After it, this replica has applied every write that was acknowledged before it was asked for.
//!
//! One round serves all who waited when it began. It is a roll call if that succeeds, and otherwise Raft's read index.
//! No clock is trusted.

use std::sync::Arc;

use openraft::ReadPolicy;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use withy_proto::peer::{Detour, call, reply};

use super::roll::Roll;
use super::{LEASE, Replica};
use crate::host::Host;

/// Gets the index that was reached.
pub(super) type Waiting = oneshot::Sender<Result<u64, Detour>>;

impl Replica {
    /// On a follower it passes only for the groups that every node reads itself.
    pub async fn barrier(&self) -> Result<(), Detour> {
        self.pass_barrier().await.map(drop)
    }

    /// The index that a follower must apply before it reads.
    pub async fn read_index(&self) -> Result<u64, Detour> {
        self.leading_term().ok_or_else(|| self.not_leader())?;
        self.pass_barrier().await
    }

    async fn pass_barrier(&self) -> Result<u64, Detour> {
        let (reply, passed) = oneshot::channel();
        self.reads.send(reply).ok();
        passed.await.unwrap_or_else(|_| Err(self.not_leader()))
    }

    async fn round(&self, host: &Arc<Host>, roll: &mut Roll) -> Option<u64> {
        if self.leading_term().is_some() {
            if let Some(index) = roll.call(host, self).await {
                return Some(index);
            }
            return Some(self.while_leading(self.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await?.ok()?.index());
        }
        if !self.group.id.is_everywhere() {
            return None;
        }
        let deadline = Instant::now() + 2 * LEASE;
        let asked = host.ask_leader(self.group.id, call::Kind::ReadIndex(true), deadline).await;
        let Ok(reply::Kind::ReadIndex(index)) = asked else { return None };
        timeout_at(deadline, self.group.wait_applied(index)).await.ok().map(|()| index)
    }
}

pub(super) async fn run(host: Arc<Host>, replica: Arc<Replica>, mut queue: mpsc::UnboundedReceiver<Waiting>) {
    let (mut waiting, mut roll) = (Vec::new(), Roll::default());
    while queue.recv_many(&mut waiting, usize::MAX).await > 0 {
        let passed = replica.round(&host, &mut roll).await.ok_or_else(|| replica.not_leader());
        waiting.drain(..).for_each(|reply| drop(reply.send(passed.clone())));
    }
}
