//! Raft's calls to the other replicas of a group.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tokio::time::Instant;
use withy_model::{GroupId, NodeId, ReplicaId};
use withy_proto::peer::{self, Call, call, reply};
use withy_store::SnapshotData;
use withy_store::raft::{self, Snapshot, Types, Vote};

use super::cadence::Cadence;
use crate::host::Host;

/// The link notices a dead peer by itself, so this only bounds a slow disk.
const CALL_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Network {
    host: Arc<Host>,
    group: GroupId,
    announced: Arc<AtomicU64>,
}

/// One other replica.
pub(crate) struct Remote {
    pub(super) host: Arc<Host>,
    pub(super) group: GroupId,
    pub(super) replica: ReplicaId,
    pub(super) node: NodeId,
    announced: Arc<AtomicU64>,
}

impl Network {
    /// It keeps in `announced` the highest index that it has told any replica is committed.
    pub fn new(host: Arc<Host>, group: GroupId, announced: Arc<AtomicU64>) -> Self {
        Self { host, group, announced }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Remote;

    async fn new_client(&mut self, replica: ReplicaId, node: &NodeId) -> Remote {
        Remote { host: self.host.clone(), group: self.group, replica, node: *node, announced: self.announced.clone() }
    }
}

fn unanswered() -> RPCError<Types> {
    Unreachable::from_string("no answer").into()
}

impl Remote {
    async fn call(&self, kind: call::Kind) -> Option<reply::Kind> {
        let call = Call { group: self.group.0, replica: self.replica.0, kind: Some(kind), ..Call::default() };
        self.host.call_peer(self.node, call, Instant::now() + CALL_TIME).await.ok()
    }

    async fn append(&self, request: &AppendEntriesRequest<Types>) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.announced.fetch_max(request.leader_commit.map_or(0, |id| id.index), Ordering::SeqCst);
        let append = peer::Append {
            vote: Some(raft::encode_vote(request.vote)),
            previous: request.prev_log_id.map(raft::encode_id),
            entries: request.entries.iter().map(raft::encode_entry).collect(),
            committed: request.leader_commit.map(raft::encode_id),
        };
        let Some(reply::Kind::Append(reply)) = self.call(call::Kind::Append(append)).await else {
            return Err(unanswered());
        };
        reply.spare_bytes.inspect(|&bytes| self.host.peer_room.note(self.node, bytes));
        Ok(match (reply.higher_vote, reply.conflict) {
            (Some(vote), _) => Err(AppendError::HigherVote(raft::decode_vote(vote))),
            (None, true) => {
                Err(AppendError::Conflict { log_id: request.prev_log_id.ok_or_else(unanswered)?, hint: None })
            }
            (None, false) => Ok(request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id)),
        })
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (Some(raft::encode_vote(request.vote)), request.last_log_id.map(raft::encode_id));
        let request =
            peer::VoteRequest { vote, last, leadership_transfer: request.leadership_transfer_from.is_some(), pre_vote };
        let Some(reply::Kind::Vote(reply)) = self.call(call::Kind::Vote(request)).await else {
            return Err(unanswered());
        };
        Ok(VoteResponse::new(
            raft::decode_vote(reply.vote.unwrap_or_default()),
            reply.last.map(raft::decode_id),
            reply.granted,
        ))
    }
}

impl RaftNetworkV2<Types> for Remote {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.append(&request).await
    }

    /// Sends one request at a time, and always the last that Raft made.
    ///
    /// Raft credits a reply with the sending time of the last request that it covers. With several in flight, an
    /// old reply could confirm a read that began after it was sent.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let remote = &*self;
        let results = stream::unfold(Some((requests.fuse(), Cadence::default())), move |state| async move {
            let (mut requests, mut cadence) = state?;
            let request = cadence.next(&mut requests).await?;
            let result = remote.append(&request).await;
            // Followers of the groups on every node serve reads, which wait for each entry and its commit.
            if !remote.group.is_everywhere() {
                cadence.note(&request);
            }
            let state = matches!(result, Ok(Ok(_))).then_some((requests, cadence));
            Some((result, state))
        });
        std::future::ready(Ok(results.boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let transfer = peer::TransferLeader {
            vote: Some(raft::encode_vote(*request.from_leader())),
            to_replica: request.to_node_id().0,
            last: request.last_log_id().copied().map(raft::encode_id),
        };
        match self.call(call::Kind::TransferLeader(transfer)).await {
            Some(reply::Kind::Accepted(true)) => Ok(Ok(())),
            _ => Err(unanswered()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote) => sent.map(SnapshotResponse::new).map_err(|cause| {
                tracing::debug!("a snapshot of group {} did not reach {}: {cause}", self.group, self.host.view().name(self.node));
                unanswered().into()
            }),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new([10, 20, 50, 100].into_iter().chain(std::iter::repeat(200)).map(Duration::from_millis)))
    }
}
