//! Answering a call, whether it came from another node or from this one.

use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest};
use tokio::time::{Instant, timeout, timeout_at};
use withy_model::{Error, GroupId, Reason, ReplicaId};
use withy_proto::peer::{self, Answers, AppendReply, Call, Detour, VoteReply, call, detour, reply};
use withy_proto::store::{command, operation};
use withy_store::raft::{self, Outcome};

use crate::host::{Host, blocking};
use crate::replica::Replica;

/// A group that this node lacks is probably about to be split off or placed here, so its calls wait this long.
const PATIENCE: Duration = Duration::from_millis(300);
/// A get of no more keys than this is not worth another thread.
const INLINE_KEYS: usize = 16;

fn stopped<E>(_: E) -> Detour {
    detour::Kind::Unknown.into()
}

impl Host {
    pub async fn answer(self: &Arc<Self>, call: Call, deadline: Instant) -> Result<reply::Kind, Detour> {
        timeout_at(deadline, self.dispatch(call)).await.map_err(stopped)?
    }

    async fn dispatch(self: &Arc<Self>, call: Call) -> Result<reply::Kind, Detour> {
        let group = GroupId(call.group);
        let here = || self.replica(group).ok_or(detour::Kind::NotLeader);
        Ok(match call.kind.ok_or_else(|| Error::internal("a node made a call that this release does not know"))? {
            call::Kind::Write(request) => {
                let only_deletes =
                    || request.operations.iter().all(|it| matches!(it.action, Some(operation::Action::Delete(_))));
                let replica = here()?;
                if self.is_disk_full() && replica.leads() && !only_deletes() {
                    let message = format!(
                        "the disk of {} is nearly full; free some space or delete rows",
                        self.view().name(self.id)
                    );
                    return Err(Error::new(Reason::DiskFull, message).into());
                }
                if replica.leading_term().is_some() {
                    replica.heat.note(request.table, request.operations.iter().map(|it| &it.key), true);
                }
                reply::Kind::Answers(Answers { answers: replica.write(request).await? })
            }
            call::Kind::Get(get) => {
                let replica = here()?;
                replica.barrier().await?;
                replica.heat.note(get.table, get.keys.iter(), false);
                reply::Kind::Found(match get.keys.len() {
                    ..=INLINE_KEYS => replica.group.get(&get)?,
                    _ => blocking(move || Ok(replica.group.get(&get))).await.map_err(stopped)??,
                })
            }
            call::Kind::Scan(scan) => {
                let replica = here()?;
                replica.barrier().await?;
                reply::Kind::Page(blocking(move || Ok(replica.group.scan(&scan))).await.map_err(stopped)??)
            }
            call::Kind::ReadIndex(_) => reply::Kind::ReadIndex(here()?.read_index().await?),
            call::Kind::ChangeMeta(change) => {
                let outcome = Box::pin(here()?.propose(command::Kind::Meta(change))).await?;
                reply::Kind::Accepted(matches!(outcome, Outcome::Accepted(true)))
            }
            call::Kind::Report(request) => reply::Kind::Report(self.report(request)),
            call::Kind::Force(force) => {
                Box::pin(self.named(group, call.replica).await?.force(force)).await.map_err(stopped)?;
                reply::Kind::Accepted(true)
            }
            call::Kind::Append(append) => {
                reply::Kind::Append(self.named(group, call.replica).await?.append(append).await?)
            }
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
        match self.raft.append_entries(request).await.map_err(stopped)? {
            AppendEntriesResponse::Success => Ok(AppendReply::default()),
            AppendEntriesResponse::Conflict => Ok(AppendReply { conflict: true, higher_vote: None }),
            AppendEntriesResponse::HigherVote(vote) => {
                Ok(AppendReply { conflict: false, higher_vote: Some(raft::encode_vote(vote)) })
            }
            AppendEntriesResponse::PartialSuccess(_) => Err(stopped(())),
        }
    }

    async fn vote(&self, message: peer::VoteRequest) -> Result<VoteReply, Detour> {
        let request = VoteRequest {
            vote: raft::decode_vote(message.vote.unwrap_or_default()),
            last_log_id: message.last.map(raft::decode_id),
            leadership_transfer: message.leadership_transfer,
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
