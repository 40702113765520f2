//! The sending side of Raft's calls: openraft's network traits, on top of the node's transport.
//!
//! Every failure is reported to openraft as "unreachable", after which it backs off and tries
//! again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::watch;
use tokio::time::Instant;
use withy_model::{GroupId, NodeId, ReplicaId};
use withy_proto::peer::{self, Call, call, reply};
use withy_store::SnapshotData;
use withy_store::raft::{self, Snapshot, Types, Vote};

use super::commit_delay::CommitDelay;
use super::{DiskAdmission, SnapshotSender};
use crate::transport::Transport;

/// The transport notices a dead peer by itself, so this only bounds a slow disk.
const CALL_TIME: Duration = Duration::from_secs(10);

/// A follower's answer to an AppendEntries, or else why there was none.
type Appended = Result<AppendResult<Types>, RPCError<Types>>;

/// What the networks of all of a node's replicas share.
pub(crate) struct RaftPeers {
    pub transport: Arc<Transport>,
    pub admission: Arc<DiskAdmission>,
    pub snapshots: SnapshotSender,
}

/// One replica's network.
#[derive(Clone)]
pub(super) struct Network {
    pub peers: Arc<RaftPeers>,
    pub group: GroupId,
    /// The highest commit index that a follower may have heard of. It is raised before one is told.
    pub announced: Arc<AtomicU64>,
    /// The highest index that a reader at a follower may be waiting for.
    pub awaited: watch::Receiver<u64>,
}

/// The connection to one other replica.
pub(super) struct Remote {
    network: Network,
    replica: ReplicaId,
    node: NodeId,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Remote;

    async fn new_client(&mut self, replica: ReplicaId, node: &NodeId) -> Remote {
        Remote {
            network: self.clone(),
            replica,
            node: *node,
        }
    }
}

fn unanswered() -> RPCError<Types> {
    Unreachable::from_string("no answer").into()
}

impl Remote {
    async fn call(&self, kind: call::Kind) -> Option<reply::Kind> {
        let call = Call {
            group: self.network.group.0,
            replica: self.replica.0,
            kind: Some(kind),
            ..Call::default()
        };
        let deadline = Instant::now() + CALL_TIME;
        let transport = &self.network.peers.transport;
        transport.call(self.node, call, deadline).await.ok()
    }

    async fn append(&self, request: &AppendEntriesRequest<Types>) -> Appended {
        if let Some(committed) = request.leader_commit {
            let announced = &self.network.announced;
            announced.fetch_max(committed.index, Ordering::SeqCst);
        }
        let append = peer::Append {
            vote: Some(raft::encode_vote(request.vote)),
            previous: request.prev_log_id.map(raft::encode_id),
            entries: request.entries.iter().map(raft::encode_entry).collect(),
            committed: request.leader_commit.map(raft::encode_id),
        };
        let Some(reply::Kind::Append(reply)) = self.call(call::Kind::Append(append)).await else {
            return Err(unanswered());
        };
        if let Some(bytes) = reply.spare_bytes {
            self.network.peers.admission.note_peer(self.node, bytes);
        }
        if let Some(vote) = reply.higher_vote {
            return Ok(Err(AppendError::HigherVote(raft::decode_vote(vote))));
        }
        if reply.conflict {
            let log_id = request.prev_log_id.ok_or_else(unanswered)?;
            return Ok(Err(AppendError::Conflict { log_id, hint: None }));
        }
        let last_sent = request.entries.last().map(|entry| entry.log_id);
        Ok(Ok(last_sent.or(request.prev_log_id)))
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let group = self.network.group;
        let node = self.node;
        let snapshots = &self.network.peers.snapshots;
        match snapshots.send(group, self.replica, node, vote).await {
            Ok(vote) => Ok(SnapshotResponse::new(vote)),
            Err(cause) => {
                tracing::debug!("a snapshot of group {group} did not reach node #{node}: {cause}");
                Err(unanswered().into())
            }
        }
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let vote = Some(raft::encode_vote(request.vote));
        let last = request.last_log_id.map(raft::encode_id);
        let request = peer::VoteRequest {
            vote,
            last,
            leadership_transfer: request.leadership_transfer_from.is_some(),
            pre_vote,
        };
        let Some(reply::Kind::Vote(reply)) = self.call(call::Kind::Vote(request)).await else {
            return Err(unanswered());
        };
        let vote = raft::decode_vote(reply.vote.unwrap_or_default());
        let last = reply.last.map(raft::decode_id);
        Ok(VoteResponse::new(vote, last, reply.granted))
    }
}

impl RaftNetworkV2<Types> for Remote {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Appended {
        self.append(&request).await
    }

    /// Sends one request at a time, and always the last that Raft made.
    ///
    /// Raft credits a reply with the sending time of the last request that it covers. With several
    /// in flight, an old reply could confirm a read that began after it was sent.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Appended>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let remote = &*self;
        let first = Some((requests.fuse(), CommitDelay::default()));
        let results = stream::unfold(first, move |state| async move {
            let (mut requests, mut delay) = state?;
            let request = delay.next(&mut requests, &remote.network.awaited).await?;
            let result = remote.append(&request).await;
            // Followers of the groups on every node serve reads, which wait for each entry and its
            // commit. So for them nothing is ever held back.
            if !remote.network.group.is_everywhere() {
                delay.note(&request);
            }
            // The stream ends after any answer but a success.
            let state = matches!(result, Ok(Ok(_))).then_some((requests, delay));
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
            sent = self.send_snapshot(vote) => sent,
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        let pauses_ms = [10, 20, 50, 100].into_iter().chain(std::iter::repeat(200));
        Some(Backoff::new(pauses_ms.map(Duration::from_millis)))
    }
}
