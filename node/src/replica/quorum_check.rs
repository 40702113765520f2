//! A cheaper form of Raft's read index: the leader asks a bare majority for their last votes.
//!
//! A voter syncs its vote before it grants it. So if a majority still have this leader's, no other
//! had been elected when they were asked. Every write that anyone has seen was then applied here,
//! or by a follower that was told of its commit, such as an earlier leader that is still finishing
//! a read. So the leader must have applied all that it has announced as committed, and every entry
//! other than writes, since those may change who votes.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};
use withy_model::{Member, ReplicaId};
use withy_proto::peer::{Call, call, reply};
use withy_store::raft::{self, LogId};

use super::{LEASE, Replica};
use crate::routing::Router;

/// How long the voters that answered last time have before the others are asked too.
const HEAD_START: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct QuorumCheck {
    /// The voters that made up the last majority.
    quickest: Vec<ReplicaId>,
}

impl QuorumCheck {
    /// The index that the leader has applied, or `None` if the check proves nothing.
    pub async fn confirm(&mut self, router: &Router, replica: &Replica) -> Option<u64> {
        let (applied, others) = precondition(replica)?;
        let deadline = Instant::now() + LEASE / 4;
        let quickest = &self.quickest;
        let ask = async |voter: Member| {
            if !quickest.is_empty() && !quickest.contains(&voter.replica) {
                sleep(HEAD_START).await;
            }
            let call = Call {
                group: replica.group.id.0,
                replica: voter.replica.0,
                kind: Some(call::Kind::LastVote(true)),
                ..Call::default()
            };
            let Ok(reply::Kind::LastVote(vote)) =
                router.call_node(voter.node, call, deadline).await
            else {
                return None;
            };
            (raft::decode_vote(vote).leader_id == applied.leader_id).then_some(voter.replica)
        };
        let needed = others.len().div_ceil(2);
        let mut answers: FuturesUnordered<_> = others.into_iter().map(ask).collect();
        let mut confirmed = Vec::with_capacity(needed);
        while confirmed.len() < needed {
            confirmed.extend(answers.next().await?);
        }
        drop(answers);
        self.quickest = confirmed;
        Some(applied.index)
    }
}

/// The last applied entry and the other voters, if that entry is of this leader's present term and
/// only unannounced writes follow it.
fn precondition(replica: &Replica) -> Option<(LogId, Vec<Member>)> {
    // These groups have learners on every node, which Raft's own round tells of the commit index.
    if replica.group.id.is_everywhere() {
        return None;
    }
    let applied = replica.group.applied()?;
    let meta = replica.group.meta();
    let me = replica.group.replica;
    let (own, others): (Vec<Member>, _) = meta
        .descriptor
        .voters()
        .partition(|voter| voter.replica == me);
    // A leader that restarted has its old vote, but may have lost rows, and has forgotten what it
    // announced.
    let is_sure = replica.leading_term() == Some(applied.leader_id.term)
        && applied.leader_id.node_id == me
        && replica.log.vote()?.leader_id == applied.leader_id
        && replica.log.last_non_write() <= applied.index
        && replica.announced.load(Ordering::SeqCst) <= applied.index
        && meta.membership.get_joint_config().len() == 1
        && !own.is_empty();
    is_sure.then_some((applied, others))
}
