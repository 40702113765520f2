//! The one stream to a peer, which carries every group's calls in batches and matches the replies.
//!
//! No call is written before the peer has accepted the stream, so a call that finds no stream
//! surely had no effect. If the stream breaks, the outcome of the calls on it is unknown.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use withy_client::describe;
use withy_model::{Error, NodeId, Reason, Result};
use withy_proto::error_of;
use withy_proto::peer::{Call, Calls, Replies, reply};
use withy_store::GroupError;

use super::AddressBook;
use super::handshake::introduce;
use crate::cluster::ViewCache;
use crate::context::Context;

const CALLS_AT_ONCE: usize = 256;
const CONNECT_TIME: Duration = Duration::from_secs(1);
/// After a failed connection, calls fail at once for this long.
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

/// A call that waits to be sent.
pub(super) struct Outgoing {
    pub call: Call,
    pub deadline: Instant,
    pub reply: oneshot::Sender<reply::Kind>,
}

/// The task that owns the stream to one node.
pub(super) struct Link {
    pub context: Arc<Context>,
    pub view: Arc<ViewCache>,
    pub addresses: Arc<AddressBook>,
    pub node: NodeId,
}

/// A stream that the peer has accepted.
struct Stream {
    calls: mpsc::UnboundedSender<Calls>,
    replies: Streaming<Replies>,
}

impl Link {
    /// Connects whenever there are calls and no stream.
    pub async fn run(self, mut queue: mpsc::UnboundedReceiver<Outgoing>) {
        let mut batch = Vec::new();
        let mut failed_at = None::<Instant>;
        let mut has_warned = false;
        while queue.recv_many(&mut batch, CALLS_AT_ONCE).await > 0 {
            if failed_at.is_none_or(|at| at.elapsed() > RECONNECT_PAUSE) {
                match self.connect().await {
                    Ok(stream) => {
                        if std::mem::take(&mut has_warned) {
                            tracing::info!("{} answers again", self.view.get().name(self.node));
                        }
                        failed_at = None;
                        stream.exchange(&mut queue, &mut batch).await;
                        continue;
                    }
                    Err(error) if error.reason == Reason::NodeRemoved => {
                        return self.context.fail(error);
                    }
                    Err(error) => {
                        // A node that has just joined or is starting again may miss the first try.
                        let is_repeated = failed_at.replace(Instant::now()).is_some();
                        let view = self.view.get();
                        if is_repeated && !has_warned && !view.was_removed(self.node) {
                            has_warned = true;
                            tracing::warn!("cannot reach {}: {error}", view.name(self.node));
                        }
                    }
                }
            }
            let queued = std::iter::from_fn(|| queue.try_recv().ok());
            for unsent in batch.drain(..).chain(queued) {
                let error = GroupError::NotLeader(None);
                unsent.reply.send(reply::Kind::Error(error.into())).ok();
            }
        }
    }

    async fn connect(&self) -> Result<Stream> {
        let (calls, sent) = mpsc::unbounded_channel();
        let request = introduce(
            &self.context,
            Some(self.node),
            UnboundedReceiverStream::new(sent),
        );
        let mut client = self.addresses.dial(self.node)?;
        match timeout(CONNECT_TIME, client.exchange(request)).await {
            Ok(Ok(replies)) => Ok(Stream {
                calls,
                replies: replies.into_inner(),
            }),
            Ok(Err(status)) => Err(error_of(&status)
                .unwrap_or_else(|| Error::new(Reason::Unreachable, describe(&status)))),
            Err(_) => Err(Error::new(Reason::Unreachable, "no answer")),
        }
    }
}

impl Stream {
    /// Sends calls and hands out replies until the stream breaks. Callers that have no reply by
    /// then see their channel closed.
    async fn exchange(
        mut self,
        queue: &mut mpsc::UnboundedReceiver<Outgoing>,
        batch: &mut Vec<Outgoing>,
    ) {
        let mut callers = HashMap::new();
        let mut last_id = 0;
        let began = Instant::now();
        loop {
            let now = Instant::now();
            let mut calls = Vec::with_capacity(batch.len());
            for Outgoing {
                call,
                deadline,
                reply,
            } in batch.drain(..)
            {
                if now >= deadline || reply.is_closed() {
                    continue;
                }
                last_id += 1;
                callers.insert(last_id, reply);
                calls.push(Call {
                    id: last_id,
                    timeout_ms: (deadline - now).as_millis() as u32,
                    ..call
                });
            }
            let sent_ms = Some((now - began).as_millis() as u64);
            if !calls.is_empty() && self.calls.send(Calls { calls, sent_ms }).is_err() {
                return;
            }
            tokio::select! {
                biased;
                received = self.replies.message() => {
                    let Ok(Some(received)) = received else { return };
                    for reply in received.replies {
                        if let Some((caller, kind)) = callers.remove(&reply.id).zip(reply.kind) {
                            caller.send(kind).ok();
                        }
                    }
                }
                _ = queue.recv_many(batch, CALLS_AT_ONCE) => {}
            }
        }
    }
}
