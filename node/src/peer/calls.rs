//! Answering a call, whether it came from another node or from this one.

use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest};
use tokio::time::{Instant, timeout, timeout_at};
use withy_model::{Error, GroupId, KeyRange, ReplicaId};
use withy_proto::peer::{self, AppendReply, Call, Detour, VoteReply, call, detour, reply};
use withy_proto::store::command;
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

    async fn serve_get(
        self: &Arc<Self>,
        replica: Arc<Replica>,
        get: peer::Get,
        deadline: Instant,
    ) -> Result<peer::Found, Detour> {
        replica.barrier_unless(get.any_replica, get.snapshot).await?;
        replica.heat.note(get.table, get.keys.iter().filter(|_| get.index == 0), false);
        // An intent on any row may change a local entry.
        let spans = get.keys.iter().map(|key| if get.index == 0 { KeyRange::prefix(key) } else { KeyRange::default() });
        let spans = spans.take(if get.index == 0 { usize::MAX } else { 1 });
        self.outwait_writes(&replica, (get.table.into(), replica.tick_of(get.snapshot)), spans, deadline).await?;
        match get.keys.len() {
            ..=INLINE_KEYS if get.snapshot == 0 => replica.group.get(&get),
            _ => blocking(move || Ok(replica.group.get(&get))).await.map_err(stopped)?,
        }
    }

    async fn serve_scan(
        self: &Arc<Self>,
        replica: Arc<Replica>,
        scan: peer::Scan,
        deadline: Instant,
    ) -> Result<peer::Page, Detour> {
        replica.barrier_unless(scan.any_replica, scan.snapshot).await?;
        let spans = [if scan.index == 0 { scan.key_range() } else { KeyRange::default() }];
        self.outwait_writes(&replica, (scan.table.into(), replica.tick_of(scan.snapshot)), spans, deadline).await?;
        // Most lookups of one term find a few entries, and are not worth another thread.
        if scan.snapshot == 0
            && scan.buckets.len() == 1
            && replica.group.shape().tables.get(&scan.table.into()).is_some_and(|it| it.index_of().is_some())
        {
            let few = replica
                .group
                .scan(&peer::Scan { limit_rows: scan.limit_rows.min(INLINE_KEYS as u32), ..scan.clone() })?;
            if few.rest.is_none() {
                return Ok(few);
            }
        }
        blocking(move || Ok(replica.group.scan(&scan))).await.map_err(stopped)?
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
    async fn barrier_unless(&self, any_replica: bool, snapshot: u64) -> Result<(), Detour> {
        let is_spared = any_replica && self.group.shape().has_fixed(snapshot);
        if is_spared || withy_store::is_planted("no-read-barrier") { Ok(()) } else { self.barrier().await }
    }

    /// The highest tick that a read can see.
    fn tick_of(&self, snapshot: u64) -> u64 {
        let pinned = || self.group.shape().pins.iter().find(|pin| pin.id == snapshot).map_or(0, |pin| pin.tick);
        if snapshot == 0 { u64::MAX } else { pinned() }
    }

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
