//! Finding a group's leader and calling it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::{Instant, timeout};
use withy_model::{Error, GroupId, NodeId, Reason, Result};
use withy_proto::peer::{Call, Detour, Get, Scan, call, detour, reply};

use super::Attempts;
use crate::host::Host;

/// How often a call that waits on another node looks whether a new leader was elected.
const GLANCE: Duration = Duration::from_millis(250);
/// How long a read waits for a follower on this node.
const NEARBY: Duration = Duration::from_secs(8);

impl Host {
    /// The best guess: what this node's replica knows, or what it was last told, or what the meta group prefers.
    pub fn leader_of(&self, group: GroupId) -> Option<NodeId> {
        let told = || self.hints.read().get(&group).copied();
        let preferred = || self.view().group(group).map(|known| NodeId(known.preferred_leader));
        self.replica(group).and_then(|replica| replica.leader()).or_else(told).or_else(preferred)
    }

    /// Sends a client that routes to the leader, if that is surely another node. Only before the first attempt.
    pub(super) fn redirect(&self, group: GroupId, attempts: &mut Attempts) -> Result<()> {
        if std::mem::take(&mut attempts.direct)
            && let Some(leader) = self.leader_of(group).filter(|&node| node != self.id)
        {
            attempts.redirect = Some((group, leader));
            return Err(Error::new(Reason::StaleRoute, "this node does not lead the key's group"));
        }
        Ok(())
    }

    /// As [`ask_leader`](Self::ask_leader), for work that answering a call can lead to, whose type must not hold its own.
    pub fn ask_leader_again(
        self: &Arc<Self>,
        group: GroupId,
        kind: call::Kind,
        deadline: Instant,
    ) -> BoxFuture<'_, Result<reply::Kind, Detour>> {
        Box::pin(self.ask_leader(group, kind, deadline))
    }

    pub async fn call_node(
        self: &Arc<Self>,
        node: NodeId,
        call: Call,
        deadline: Instant,
    ) -> Result<reply::Kind, Detour> {
        if node == self.id { self.answer(call, deadline).await } else { self.call_peer(node, call, deadline).await }
    }

    /// One attempt to read, and the node that answered. This node's replica is asked if every node has one, or if
    /// the call allows any replica and this one has its snapshot. Otherwise the leader is.
    pub(super) async fn ask_reader(
        self: &Arc<Self>,
        group: GroupId,
        kind: call::Kind,
        deadline: Instant,
    ) -> Result<(reply::Kind, NodeId), Detour> {
        let call = |kind| Call { group: group.0, kind: Some(kind), ..Call::default() };
        if let call::Kind::Get(Get { any_replica: true, snapshot, .. })
        | call::Kind::Scan(Scan { any_replica: true, snapshot, .. }) = kind
            && self.replica(group).is_some_and(|replica| replica.group.shape().has_fixed(snapshot))
            // A follower that is behind, or cut off, must not keep the leader from being asked.
            && let Ok(reply) = Box::pin(self.answer(call(kind.clone()), deadline.min(Instant::now() + NEARBY))).await
        {
            return Ok((reply, self.id));
        }
        if group.is_everywhere() && self.replica(group).is_some_and(|replica| replica.leader().is_some()) {
            return Ok((self.answer(call(kind), deadline).await?, self.id));
        }
        let leader = self.leader_of(group).unwrap_or(self.id);
        Ok((self.ask_leader(group, kind, deadline).await?, leader))
    }

    /// One attempt. After a detour the next one goes to a better guess.
    pub async fn ask_leader(
        self: &Arc<Self>,
        group: GroupId,
        kind: call::Kind,
        deadline: Instant,
    ) -> Result<reply::Kind, Detour> {
        let node = self.leader_of(group).ok_or(detour::Kind::NotLeader)?;
        let call = Call { group: group.0, kind: Some(kind), ..Call::default() };
        if node == self.id {
            return self.answer(call, deadline).await.inspect_err(|detour| self.learn(group, node, detour));
        }
        let mut reply = pin!(self.call_peer(node, call, deadline));
        loop {
            match timeout(GLANCE, &mut reply).await {
                Ok(reply) => return reply.inspect_err(|detour| self.learn(group, node, detour)),
                // A leader that froze would hold the call until its connection times out.
                Err(_) if self.replica(group).and_then(|it| it.leader()).is_some_and(|leader| leader != node) => {
                    return Err(detour::Kind::Unknown.into());
                }
                Err(_) => {}
            }
        }
    }

    fn learn(&self, group: GroupId, asked: NodeId, detour: &Detour) {
        if !matches!(detour.kind(), detour::Kind::NotLeader | detour::Kind::Unknown) {
            return;
        }
        let view = self.view();
        let voters: Vec<_> =
            view.lookup.group(group).iter().flat_map(|it| it.voters()).map(|member| member.node).collect();
        let following = voters.iter().skip_while(|&&node| node != asked).nth(1).or(voters.first()).copied();
        if let Some(next) = Some(NodeId(detour.leader)).filter(|node| node.0 != 0).or(following) {
            self.hints.write().insert(group, next);
        }
    }
}
