//! The gRPC service for other nodes: the serving end of `transport`.

mod sender_clock;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use tokio::time::Instant;
use tonic::{Request, Response, Status, Streaming};
use withy_model::NodeId;
use withy_proto::peer::peer_server::Peer;
use withy_proto::peer::{
    Call, Calls, Greeting, JoinRequest, JoinResponse, Replies, Reply, SnapshotPart, reply,
};
use withy_proto::{status_of, store};

use self::sender_clock::SenderClock;
use crate::cluster::{LiveTokens, ViewCache};
use crate::context::Context;
use crate::control::Operator;
use crate::dispatch::Dispatcher;
use crate::replica::{Registry, SnapshotReceiver, early_election};
use crate::routing::LocalReplicas;
use crate::transport::handshake::{PeerCheck, check_protocol};

const REPLIES_AT_ONCE: usize = 256;

pub(crate) struct PeerService {
    pub context: Arc<Context>,
    pub view: Arc<ViewCache>,
    pub tokens: Arc<LiveTokens>,
    pub check: Arc<PeerCheck>,
    pub registry: Arc<Registry>,
    pub snapshots: Arc<SnapshotReceiver>,
    pub dispatcher: Arc<Dispatcher>,
    pub operator: Operator,
}

/// The node at the other end of a stream of calls. When the stream ends, that node may have died.
struct Caller {
    node: NodeId,
    context: Arc<Context>,
    view: Arc<ViewCache>,
    registry: Arc<Registry>,
}

impl Caller {
    fn is_member(&self) -> bool {
        !self.view.get().was_removed(self.node)
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        early_election::suspect(&self.context, &self.registry, self.node);
    }
}

async fn answer(dispatcher: Arc<Dispatcher>, call: Call, sent: Instant) -> Reply {
    let id = call.id;
    let deadline = sent + Duration::from_millis(call.timeout_ms.into());
    let outcome = dispatcher.answer(call, deadline).await;
    let kind = outcome.unwrap_or_else(|error| reply::Kind::Error(error.into()));
    Reply {
        id,
        kind: Some(kind),
    }
}

#[tonic::async_trait]
impl Peer for PeerService {
    type ExchangeStream = BoxStream<'static, Result<Replies, Status>>;

    async fn exchange(
        &self,
        request: Request<Streaming<Calls>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let caller = Caller {
            node: self
                .check
                .recognize(request.metadata())
                .map_err(status_of)?,
            context: self.context.clone(),
            view: self.view.clone(),
            registry: self.registry.clone(),
        };
        let with_sending_time =
            |clock: &mut SenderClock, batch: Calls| {
                let now = Instant::now();
                let sent = batch
                    .sent_ms
                    .map_or(Some(now), |sent_ms| clock.translate(sent_ms, now));
                future::ready(sent.map(|sent| {
                    stream::iter(batch.calls.into_iter().map(move |call| (call, sent)))
                }))
            };
        let calls = request
            .into_inner()
            .take_while(move |batch| future::ready(batch.is_ok() && caller.is_member()))
            .map(Result::unwrap_or_default)
            .scan(SenderClock::new(Instant::now()), with_sending_time)
            .flatten();
        let dispatcher = self.dispatcher.clone();
        // The caller's own limits bound the calls in flight. A bound here would let writes starve
        // the Raft calls that they wait for.
        let replies = calls
            .map(move |(call, sent)| answer(dispatcher.clone(), call, sent))
            .buffer_unordered(usize::MAX)
            .ready_chunks(REPLIES_AT_ONCE)
            .map(|replies| Ok(Replies { replies }))
            .take_until(self.context.stop.clone().cancelled_owned());
        Ok(Response::new(replies.boxed()))
    }

    async fn snapshot(
        &self,
        request: Request<Streaming<SnapshotPart>>,
    ) -> Result<Response<store::Vote>, Status> {
        let from = self
            .check
            .recognize(request.metadata())
            .map_err(status_of)?;
        let parts = request.into_inner().map_err(io::Error::other);
        let receiving = self.snapshots.receive(from, parts);
        match self.context.stop.run_until_cancelled(receiving).await {
            Some(vote) => Ok(Response::new(vote?)),
            None => Err(Status::unavailable("the node is stopping")),
        }
    }

    async fn greet(&self, request: Request<Greeting>) -> Result<Response<Greeting>, Status> {
        self.check
            .recognize(request.metadata())
            .map_err(status_of)?;
        Ok(Response::new(
            self.tokens.answer_greeting(request.get_ref()),
        ))
    }

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<JoinResponse>, Status> {
        check_protocol(request.metadata()).map_err(status_of)?;
        let joined = self
            .operator
            .join(request.get_ref())
            .await
            .map_err(status_of)?;
        Ok(Response::new(JoinResponse {
            cluster_id: Bytes::copy_from_slice(self.context.cluster.0.as_bytes()),
            node: joined.node.0,
            meta_replica: joined.meta_replica.0,
            name: joined.name,
        }))
    }
}
