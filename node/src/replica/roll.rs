//! A leader's cheapest proof that it has applied every acknowledged write: it asks a bare majority for their votes.
//!
//! A voter syncs its vote before it grants it. So if a majority still have this leader's, no other had been elected when
//! they were asked. Every write that anyone has seen was then applied here, or by a follower that was told of its commit,
//! such as an earlier leader that is still finishing a read. So the leader must have applied all that it has announced,
//! and every entry other than writes, which may change who votes.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};
use withy_model::{Member, ReplicaId};
use withy_proto::peer::{Call, call, reply};
use withy_store::raft::{self, LogId};

use super::{LEASE, Replica};
use crate::host::Host;

/// How long the voters that answered last time have before the others are asked too.
const HEAD_START: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Roll {
    quickest: Vec<ReplicaId>,
}

impl Roll {
    /// The index that the leader has applied, or `None` if this proves nothing.
    pub async fn call(&mut self, host: &Arc<Host>, replica: &Replica) -> Option<u64> {
        let (applied, others) = replica.standing()?;
        let (deadline, quickest) = (Instant::now() + LEASE / 4, &self.quickest);
        let ask = async |voter: Member| {
            if !quickest.is_empty() && !quickest.contains(&voter.replica) {
                sleep(HEAD_START).await;
            }
            let kind = Some(call::Kind::LastVote(true));
            let call = Call { group: replica.group.id.0, replica: voter.replica.0, kind, ..Call::default() };
            let Ok(reply::Kind::LastVote(vote)) = host.call_peer(voter.node, call, deadline).await else { return None };
            (raft::decode_vote(vote).leader_id == applied.leader_id).then_some(voter.replica)
        };
        let needed = others.len().div_ceil(2);
        let mut answers: FuturesUnordered<_> = others.into_iter().map(ask).collect();
        let mut loyal = Vec::with_capacity(needed);
        while loyal.len() < needed {
            loyal.extend(answers.next().await?);
        }
        drop(answers);
        self.quickest = loyal;
        Some(applied.index)
    }
}

impl Replica {
    /// The last applied entry and the other voters, if that entry is of its own present term and only writes follow.
    fn standing(&self) -> Option<(LogId, Vec<Member>)> {
        // The followers of these wait for the index, and so need Raft's.
        let applied = self.group.applied().filter(|_| !self.group.id.is_everywhere())?;
        let (shape, me) = (self.group.shape(), self.group.replica);
        let (own, others): (Vec<Member>, _) = shape.descriptor.voters().partition(|voter| voter.replica == me);
        // A leader that restarted has its old vote, but may have lost rows, and has forgotten what it announced.
        let is_sure = self.leading_term() == Some(applied.leader_id.term)
            && applied.leader_id.node_id == me
            && self.log.vote()?.leader_id == applied.leader_id
            && self.log.last_reshaping().max(self.announced.load(Ordering::SeqCst)) <= applied.index
            && shape.membership.get_joint_config().len() == 1
            && !own.is_empty();
        is_sure.then_some((applied, others))
    }
}
