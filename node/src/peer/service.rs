//! The gRPC service for other nodes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use tokio::time::Instant;
use tonic::{Request, Response, Status, Streaming};
use withy_model::{GroupId, NodeId};
use withy_proto::peer::peer_server::{Peer, PeerServer};
use withy_proto::peer::{Call, Calls, Greeting, JoinRequest, JoinResponse, Replies, Reply, SnapshotPart, reply};
use withy_proto::{status_of, store};

use super::handshake::check_protocol;
use super::sender_clock::SenderClock;
use crate::admission;
use crate::gateway::Attempts;
use crate::host::Host;
use crate::survey::Detail;

pub(crate) struct Service(Arc<Host>);

pub(crate) fn server(host: &Arc<Host>) -> PeerServer<Service> {
    PeerServer::new(Service(host.clone())).max_decoding_message_size(usize::MAX)
}

/// The node at the other end of a stream of calls, for as long as that lasts.
struct Caller(Arc<Host>, NodeId);

impl Caller {
    fn was_removed(&self) -> bool {
        self.0.view().was_removed(self.1)
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.doubt_leader(self.1);
    }
}

#[tonic::async_trait]
impl Peer for Service {
    type ExchangeStream = BoxStream<'static, Result<Replies, Status>>;

    async fn exchange(&self, request: Request<Streaming<Calls>>) -> Result<Response<Self::ExchangeStream>, Status> {
        let from = self.0.recognize(request.metadata())?;
        let (host, caller) = (self.0.clone(), Caller(self.0.clone(), from));
        let with_sending_time = |clock: &mut SenderClock, batch: Calls| {
            let now = Instant::now();
            let sent = batch.sent_ms.map_or(Some(now), |sent_ms| clock.translate(sent_ms, now));
            future::ready(sent.map(|sent| stream::iter(batch.calls.into_iter().map(move |call| (call, sent)))))
        };
        let answer = move |(call, sent): (Call, Instant)| {
            let host = host.clone();
            async move {
                let (id, deadline) = (call.id, sent + Duration::from_millis(call.timeout_ms.into()));
                Reply { id, kind: Some(host.answer(call, deadline).await.unwrap_or_else(reply::Kind::Detour)) }
            }
        };
        // The caller's own limits bound the calls in flight. A bound here would let writes starve the Raft calls
        // that they wait for.
        let replies = request
            .into_inner()
            .take_while(move |batch| future::ready(batch.is_ok() && !caller.was_removed()))
            .map(Result::unwrap_or_default)
            .scan(SenderClock::new(Instant::now()), with_sending_time)
            .flatten()
            .map(answer)
            .buffer_unordered(usize::MAX)
            .ready_chunks(256)
            .map(|replies| Ok(Replies { replies }));
        Ok(Response::new(replies.take_until(self.0.stop.clone().cancelled_owned()).boxed()))
    }

    async fn snapshot(&self, request: Request<Streaming<SnapshotPart>>) -> Result<Response<store::Vote>, Status> {
        let from = self.0.recognize(request.metadata())?;
        let received = self.0.stop.run_until_cancelled(self.0.receive_snapshot(from, request.into_inner())).await;
        received.ok_or_else(|| Status::unavailable("the node is stopping"))?.map(Response::new)
    }

    async fn greet(&self, request: Request<Greeting>) -> Result<Response<Greeting>, Status> {
        self.0.recognize(request.metadata()).map(|_| Response::new(self.0.answer_greeting(request.get_ref())))
    }

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<JoinResponse>, Status> {
        check_protocol(request.metadata()).map_err(status_of)?;
        let (request, mut node) = (request.into_inner(), 0);
        let mut attempts = Attempts::default();
        let survey = self.0.survey(attempts.deadline, Detail::Usage).await;
        let admit = |state: &mut _| admission::admit(state, &survey, &request).map(|id| node = id);
        let view = self.0.change_meta(None, &mut attempts, admit).await.map_err(status_of)?;
        let meta = view.group(GroupId::META).and_then(|meta| meta.wanted.iter().find(|member| member.node == node));
        let meta_replica = meta.ok_or_else(|| Status::unavailable("the node was removed as it joined"))?.replica;
        let (cluster_id, name) = (Bytes::copy_from_slice(self.0.cluster.0.as_bytes()), view.name(node.into()));
        tracing::info!("{name} joined the cluster");
        Ok(Response::new(JoinResponse { cluster_id, node, meta_replica, name }))
    }
}
