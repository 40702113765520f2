//! One attempt at a call to a group: guess its leader, call that node, and learn from a failure.
//!
//! A wrong guess is harmless, since a replica checks for itself that it leads and owns the keys.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::RwLock;
use tokio::time::{Instant, timeout};
use withy_model::{Error, GroupId, NodeId, Reason, Result, SnapshotId};
use withy_proto::peer::{Call, call, reply};
use withy_store::GroupError;

use super::RetryState;
use crate::cluster::{View, ViewCache};
use crate::context::Context;
use crate::transport::Transport;

/// How often a call that waits on another node checks whether a new leader was elected.
const LEADER_CHECK_PAUSE: Duration = Duration::from_millis(250);
/// How long a read at a snapshot waits for a follower on this node before it asks the leader.
const LOCAL_READ_TIME: Duration = Duration::from_secs(8);

/// This node's replicas, as the router needs them. `dispatch::Dispatcher` implements it.
///
/// Answering a call can lead to further calls, as when a coordinator prepares in other groups. This
/// trait is what lets that loop exist at run time while imports point one way.
pub(crate) trait LocalReplicas: Send + Sync {
    /// The node that the group's replica here takes for the leader.
    fn leader(&self, group: GroupId) -> Option<NodeId>;
    /// Whether the group's replica here has every write that a snapshot sees.
    fn has_snapshot(&self, group: GroupId, snapshot: SnapshotId) -> bool;
    /// Returns once the group's replica here has applied every write acknowledged `staleness` before the call.
    fn catch_up(
        self: Arc<Self>,
        group: GroupId,
        staleness: Duration,
    ) -> BoxFuture<'static, Result<(), GroupError>>;
    /// Answers a call just as if it came from another node.
    fn answer(
        self: Arc<Self>,
        call: Call,
        deadline: Instant,
    ) -> BoxFuture<'static, Result<reply::Kind, GroupError>>;
}

pub(crate) struct Router {
    context: Arc<Context>,
    view: Arc<ViewCache>,
    transport: Arc<Transport>,
    /// Weak, since the replicas hold the router.
    local: OnceLock<Weak<dyn LocalReplicas>>,
    /// For each group, the node to try next if no replica here knows the leader.
    hints: RwLock<HashMap<GroupId, NodeId>>,
}

impl Router {
    pub fn new(context: Arc<Context>, view: Arc<ViewCache>, transport: Arc<Transport>) -> Self {
        Self {
            context,
            view,
            transport,
            local: OnceLock::new(),
            hints: RwLock::default(),
        }
    }

    /// Called once, when the node has been put together.
    pub fn attach(&self, local: Weak<dyn LocalReplicas>) {
        self.local.get_or_init(|| local);
    }

    /// The cluster's state as this node last heard it.
    pub fn view(&self) -> Arc<View> {
        self.view.get()
    }

    /// Fails once the node has stopped.
    pub(super) fn local(&self) -> Result<Arc<dyn LocalReplicas>, GroupError> {
        self.local
            .get()
            .and_then(Weak::upgrade)
            .ok_or(GroupError::NotLeader(None))
    }

    fn local_leader(&self, group: GroupId) -> Option<NodeId> {
        self.local().ok()?.leader(group)
    }

    /// The best guess: what this node's replica knows, or else what the last failure suggested, or
    /// else the leader that the meta group prefers.
    pub fn leader_of(&self, group: GroupId) -> Option<NodeId> {
        let hinted = || self.hints.read().get(&group).copied();
        let preferred = || Some(NodeId(self.view().group(group)?.preferred_leader));
        self.local_leader(group).or_else(hinted).or_else(preferred)
    }

    /// Fails with `STALE_ROUTE` if the client does its own routing and another node leads the
    /// group. A request is redirected only before its first attempt.
    pub fn redirect(&self, group: GroupId, retry: &mut RetryState) -> Result<()> {
        if std::mem::take(&mut retry.wants_redirect)
            && let Some(leader) = self
                .leader_of(group)
                .filter(|&node| node != self.context.id)
        {
            retry.redirect = Some((group, leader));
            return Err(Error::new(
                Reason::StaleRoute,
                "this node does not lead the key's group",
            ));
        }
        Ok(())
    }

    /// Calls a given node, which may be this one.
    pub async fn call_node(
        &self,
        node: NodeId,
        call: Call,
        deadline: Instant,
    ) -> Result<reply::Kind, GroupError> {
        if node == self.context.id {
            self.local()?.answer(call, deadline).await
        } else {
            self.transport.call(node, call, deadline).await
        }
    }

    /// Calls the group's leader. After a failure, the next call goes to a better guess.
    pub async fn call_leader(
        &self,
        group: GroupId,
        kind: call::Kind,
        deadline: Instant,
    ) -> Result<reply::Kind, GroupError> {
        let node = self.leader_of(group).ok_or(GroupError::NotLeader(None))?;
        let call = call_to(group, kind);
        let outcome = if node == self.context.id {
            self.local()?.answer(call, deadline).await
        } else {
            let mut reply = pin!(self.transport.call(node, call, deadline));
            loop {
                if let Ok(outcome) = timeout(LEADER_CHECK_PAUSE, &mut reply).await {
                    break outcome;
                }
                // A leader that froze would hold the call until its connection times out.
                if self
                    .local_leader(group)
                    .is_some_and(|leader| leader != node)
                {
                    return Err(GroupError::Unknown);
                }
            }
        };
        outcome.inspect_err(|error| self.learn(group, node, error))
    }

    /// Makes a get or a scan, and returns the node that answered too. A replica here is asked if
    /// the call allows that, or if every node has one of the group. Otherwise the leader is, and
    /// also if a follower here cannot answer.
    pub async fn call_reader(
        &self,
        group: GroupId,
        kind: call::Kind,
        deadline: Instant,
    ) -> Result<(reply::Kind, NodeId), GroupError> {
        let own_id = self.context.id;
        let (snapshot, any_replica, staleness) = match &kind {
            call::Kind::Get(get) => (get.snapshot_id(), get.any_replica, get.staleness_micros),
            call::Kind::Scan(scan) => (scan.snapshot_id(), scan.any_replica, scan.staleness_micros),
            _ => (None, false, None),
        };
        if staleness.is_some() && self.local_leader(group) != Some(own_id) {
            match self
                .local()?
                .answer(call_to(group, kind.clone()), deadline)
                .await
            {
                Err(GroupError::NotLeader(_)) => {}
                outcome => return Ok((outcome?, own_id)),
            }
        }
        if let Some(snapshot) = snapshot.filter(|_| any_replica)
            && self.local()?.has_snapshot(group, snapshot)
        {
            // A follower that is behind, or cut off, must not keep the leader from being asked.
            let local_deadline = deadline.min(Instant::now() + LOCAL_READ_TIME);
            if let Ok(reply) = self
                .local()?
                .answer(call_to(group, kind.clone()), local_deadline)
                .await
            {
                return Ok((reply, own_id));
            }
        }
        // Only the leader knows of a snapshot that is not logged.
        let is_unlogged = snapshot.is_some_and(|it| it.tick.is_some());
        if group.is_everywhere()
            && !is_unlogged
            && staleness.is_none()
            && self.local_leader(group).is_some()
        {
            let reply = self.local()?.answer(call_to(group, kind), deadline).await?;
            return Ok((reply, own_id));
        }
        let leader = self.leader_of(group).unwrap_or(own_id);
        Ok((self.call_leader(group, kind, deadline).await?, leader))
    }

    fn learn(&self, group: GroupId, asked: NodeId, error: &GroupError) {
        let view = self.view();
        let descriptor = view.lookup.group(group);
        let voters: Vec<_> = descriptor
            .iter()
            .flat_map(|it| it.voters())
            .map(|member| member.node)
            .collect();
        if let Some(next) = next_guess(&voters, asked, error) {
            self.hints.write().insert(group, next);
        }
    }
}

fn call_to(group: GroupId, kind: call::Kind) -> Call {
    Call {
        group: group.0,
        kind: Some(kind),
        ..Call::default()
    }
}

/// The node to try after `asked` failed, or `None` if the failure says nothing about who leads.
fn next_guess(voters: &[NodeId], asked: NodeId, error: &GroupError) -> Option<NodeId> {
    match error {
        GroupError::NotLeader(Some(leader)) => Some(*leader),
        GroupError::NotLeader(None) | GroupError::Unknown => {
            let following = voters.iter().skip_while(|&&node| node != asked).nth(1);
            following.or(voters.first()).copied()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_leader_is_tried_next_and_otherwise_each_voter_in_turn() {
        let voters = [1, 2, 3].map(NodeId);
        let guess = |asked, error| next_guess(&voters, NodeId(asked), &error).map(|node| node.0);
        assert_eq!(guess(1, GroupError::NotLeader(Some(NodeId(7)))), Some(7));
        assert_eq!(guess(1, GroupError::NotLeader(None)), Some(2));
        assert_eq!(guess(3, GroupError::Unknown), Some(1));
        assert_eq!(guess(7, GroupError::Unknown), Some(1));
        assert_eq!(guess(1, GroupError::Locked(None)), None);
    }
}
