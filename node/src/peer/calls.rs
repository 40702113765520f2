//! Answering a call, whether it came from another node or from this one.

use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use tokio::time::{Instant, timeout, timeout_at};
use withy_model::{Error, GroupId, ReplicaId};
use withy_proto::peer::{self, AppendReply, Call, Detour, VoteReply, call, detour, reply};
use withy_proto::store::command;
use withy_store::raft::{self, Outcome};

use crate::host::Host;
use crate::replica::Replica;

/// A group that this node lacks is probably about to be split off or placed here, so its calls wait this long.
const PATIENCE: Duration = Duration::from_millis(300);

pub(super) fn stopped<E>(_: E) -> Detour {
    detour::Kind::Unknown.into()
}

impl Host {
    pub async fn answer(self: &Arc<Self>, call: Call, deadline: Instant) -> Result<reply::Kind, Detour> {
        // A timeout first polls its work. A write that is late may have been applied elsewhere and forgotten since.
        if Instant::now() >= deadline {
            return Err(stopped(()));
        }
        timeout_at(deadline, self.dispatch(call, deadline)).await.map_err(stopped)?
    }

    async fn dispatch(self: &Arc<Self>, call: Call, deadline: Instant) -> Result<reply::Kind, Detour> {
        let group = GroupId(call.group);
        let here = || self.replica(group).ok_or(detour::Kind::NotLeader);
        Ok(match call.kind.ok_or_else(|| Error::internal("a node made a call that this release does not know"))? {
            call::Kind::Write(request) => reply::Kind::Done(self.take_write(here()?, request, deadline).await?),
            call::Kind::Get(get) => reply::Kind::Found(self.serve_get(here()?, get, deadline).await?),
            call::Kind::Scan(scan) => reply::Kind::Page(Box::pin(self.serve_scan(here()?, scan, deadline)).await?),
            call::Kind::Pin(change) => reply::Kind::Logged(Box::pin(here()?.change_pins(change)).await?),
            call::Kind::Audit(audit) => {
                let replica = here()?;
                Box::pin(replica.propose(command::Kind::Audit(audit))).await?;
                reply::Kind::Logged(replica.logged())
            }
            call::Kind::Sums(request) => {
                reply::Kind::Sums(Box::pin(self.named(group, call.replica).await?.sums(request)).await?)
            }
            call::Kind::ReadIndex(_) => reply::Kind::ReadIndex(here()?.read_index().await?),
            call::Kind::LastVote(_) => {
                let vote = self.named(group, call.replica).await?.log.vote();
                reply::Kind::LastVote(vote.map(raft::encode_vote).unwrap_or_default())
            }
            call::Kind::ChangeMeta(change) => {
                let outcome = Box::pin(here()?.propose(command::Kind::Meta(change))).await?;
                reply::Kind::Accepted(matches!(outcome, Outcome::Accepted(true)))
            }
            call::Kind::Report(request) => reply::Kind::Report(self.report(request)),
            call::Kind::Force(force) => {
                Box::pin(self.named(group, call.replica).await?.force(force)).await.map_err(stopped)?;
                reply::Kind::Accepted(true)
            }
            call::Kind::Append(_) if group == GroupId::META && self.is_held("append", group) => {
                return Err(detour::Kind::NotLeader.into());
            }
            call::Kind::Append(append) => reply::Kind::Append(self.take_entries(group, call.replica, append).await?),
            call::Kind::Vote(vote) => {
                reply::Kind::Vote(Box::pin(self.named(group, call.replica).await?.vote(vote)).await?)
            }
            call::Kind::TransferLeader(transfer) => {
                let from = raft::decode_vote(transfer.vote.unwrap_or_default());
                let request = TransferLeaderRequest::new(
                    from,
                    ReplicaId(transfer.to_replica),
                    transfer.last.map(raft::decode_id),
                );
                let replica = self.named(group, call.replica).await?;
                reply::Kind::Accepted(
                    Box::pin(replica.raft.handle_transfer_leader(request)).await.map_err(stopped)?.is_ok(),
                )
            }
        })
    }

    /// A node whose disk is used up takes no writes, and falls behind as if it were down.
    async fn take_entries(&self, group: GroupId, replica: u64, append: peer::Append) -> Result<AppendReply, Detour> {
        let disk = &self.store.disk;
        let is_exhausted = disk.is_exhausted();
        if is_exhausted
            && append
                .entries
                .iter()
                .filter_map(|it| raft::decode_entry(it.clone()).ok())
                .any(|it| raft::holds_writes(&it))
        {
            return Err(detour::Kind::NotLeader.into());
        }
        let reply = self.named(group, replica).await?.append(append).await?;
        Ok(AppendReply { spare_bytes: (!is_exhausted).then(|| disk.spare_bytes()), ..reply })
    }

    /// The replica that a Raft call means, and never another of its group.
    pub(super) async fn named(&self, group: GroupId, replica: u64) -> Result<Arc<Replica>, Detour> {
        let find = || self.replica(group).filter(|it| it.group.replica.0 == replica);
        if let Some(found) = find() {
            return Ok(found);
        }
        timeout(PATIENCE, self.replicas.subscribe().wait_for(|running| running.contains_key(&group))).await.ok();
        find().ok_or_else(|| detour::Kind::NotOwner.into())
    }
}

impl Replica {
    pub(super) async fn append(&self, append: peer::Append) -> Result<AppendReply, Detour> {
        let request = AppendEntriesRequest {
            vote: raft::decode_vote(append.vote.unwrap_or_default()),
            prev_log_id: append.previous.map(raft::decode_id),
            entries: append.entries.into_iter().map(raft::decode_entry).collect::<Result<_, _>>().map_err(stopped)?,
            leader_commit: append.committed.map(raft::decode_id),
        };
        Ok(match self.raft.append_entries(request).await.map_err(stopped)? {
            Ok(_) => AppendReply::default(),
            Err(AppendError::Conflict { .. }) => AppendReply { conflict: true, ..AppendReply::default() },
            Err(AppendError::HigherVote(vote)) => {
                AppendReply { higher_vote: Some(raft::encode_vote(vote)), ..AppendReply::default() }
            }
        })
    }

    async fn vote(&self, message: peer::VoteRequest) -> Result<VoteReply, Detour> {
        let vote = raft::decode_vote(message.vote.unwrap_or_default());
        // An heir stands in the term after that of the leader who named it, so only that leader's lease gives way.
        let is_predecessor =
            |own: &raft::Vote| message.leadership_transfer && own.leader_id.term + 1 == vote.leader_id.term;
        let request = VoteRequest {
            vote,
            last_log_id: message.last.map(raft::decode_id),
            leadership_transfer_from: Some(self.last_vote()).filter(is_predecessor),
        };
        let reply = if message.pre_vote { self.raft.pre_vote(request).await } else { self.raft.vote(request).await }
            .map_err(stopped)?;
        Ok(VoteReply {
            vote: Some(raft::encode_vote(reply.vote)),
            last: reply.last_log_id.map(raft::encode_id),
            granted: reply.vote_granted,
        })
    }
}
