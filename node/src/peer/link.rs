//! The one stream to a peer, which carries every group's calls in batches.
//!
//! No call is written before the peer has accepted the stream, so one that finds no stream surely had no effect.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use withy_client::describe;
use withy_model::{Error, NodeId, Reason, Result};
use withy_proto::error_of;
use withy_proto::peer::{Call, Calls, Detour, Replies, detour, reply};

use crate::host::Host;

const CALLS_AT_ONCE: usize = 256;
const CONNECT_TIME: Duration = Duration::from_secs(1);
/// After a failed connection, calls are turned away for this long.
const REST: Duration = Duration::from_millis(50);

/// A call, its deadline and its caller.
type Waiting = (Call, Instant, oneshot::Sender<reply::Kind>);
pub(super) type Queue = mpsc::UnboundedSender<Waiting>;

impl Host {
    /// Makes one call to another node. `NotLeader` also stands for a node that was not reached.
    pub async fn call_peer(
        self: &Arc<Self>,
        node: NodeId,
        call: Call,
        deadline: Instant,
    ) -> Result<reply::Kind, Detour> {
        self.peers.calls.inc();
        let (sender, reply) = oneshot::channel();
        self.link(node).send((call, deadline, sender)).map_err(|_| detour::Kind::NotLeader)?;
        match timeout_at(deadline, reply).await {
            Ok(Ok(reply::Kind::Detour(detour))) => Err(detour),
            Ok(Ok(reply)) => Ok(reply),
            _ => Err(detour::Kind::Unknown.into()),
        }
    }

    fn link(self: &Arc<Self>, node: NodeId) -> Queue {
        if let Some(queue) = self.peers.links.read().get(&node) {
            return queue.clone();
        }
        let open = || {
            let (queue, waiting) = mpsc::unbounded_channel();
            self.spawn(run(self.clone(), node, waiting));
            queue
        };
        self.peers.links.write().entry(node).or_insert_with(open).clone()
    }
}

async fn run(host: Arc<Host>, node: NodeId, mut queue: mpsc::UnboundedReceiver<Waiting>) {
    let (mut waiting, mut failed_at, mut was_logged) = (Vec::new(), None::<Instant>, false);
    while queue.recv_many(&mut waiting, CALLS_AT_ONCE).await > 0 {
        if failed_at.is_none_or(|at| at.elapsed() > REST) {
            match connect(&host, node).await {
                Ok((calls, replies)) => {
                    if std::mem::take(&mut was_logged) {
                        tracing::info!("{} answers again", host.view().name(node));
                    }
                    failed_at = None;
                    exchange(&mut queue, &mut waiting, calls, replies).await;
                    continue;
                }
                Err(error) if error.reason == Reason::NodeRemoved => return host.fail(error),
                // A node that has just joined or is starting again may miss the first try.
                Err(error)
                    if failed_at.replace(Instant::now()).is_some() && !was_logged && !host.view().was_removed(node) =>
                {
                    was_logged = true;
                    tracing::warn!("cannot reach {}: {error}", host.view().name(node));
                }
                Err(_) => {}
            }
        }
        for (.., reply) in waiting.drain(..).chain(std::iter::from_fn(|| queue.try_recv().ok())) {
            reply.send(reply::Kind::Detour(detour::Kind::NotLeader.into())).ok();
        }
    }
}

async fn connect(host: &Host, node: NodeId) -> Result<(mpsc::UnboundedSender<Calls>, Streaming<Replies>)> {
    let (calls, stream) = mpsc::unbounded_channel();
    let request = host.introduce(node, UnboundedReceiverStream::new(stream));
    match timeout(CONNECT_TIME, host.dial(node)?.exchange(request)).await {
        Ok(Ok(replies)) => Ok((calls, replies.into_inner())),
        Ok(Err(status)) => Err(error_of(&status).unwrap_or_else(|| Error::new(Reason::Unreachable, describe(&status)))),
        Err(_) => Err(Error::new(Reason::Unreachable, "no answer")),
    }
}

/// Runs until the stream breaks. The calls that have no reply by then are dropped, and their outcome is unknown.
async fn exchange(
    queue: &mut mpsc::UnboundedReceiver<Waiting>,
    waiting: &mut Vec<Waiting>,
    stream: mpsc::UnboundedSender<Calls>,
    mut replies: Streaming<Replies>,
) {
    let (mut pending, mut last_id) = (HashMap::new(), 0);
    let began = Instant::now();
    loop {
        let now = Instant::now();
        let number = |(call, deadline, reply): Waiting| {
            last_id += 1;
            pending.insert(last_id, reply);
            Call { id: last_id, timeout_ms: (deadline - now).as_millis() as u32, ..call }
        };
        let is_wanted = |(_, deadline, reply): &Waiting| now < *deadline && !reply.is_closed();
        let calls: Vec<_> = waiting.drain(..).filter(is_wanted).map(number).collect();
        let sent_ms = Some((now - began).as_millis() as u64);
        if !calls.is_empty() && stream.send(Calls { calls, sent_ms }).is_err() {
            return;
        }
        tokio::select! {
            biased;
            batch = replies.message() => {
                let Ok(Some(batch)) = batch else { return };
                for reply in batch.replies {
                    pending.remove(&reply.id).zip(reply.kind).map(|(caller, kind)| caller.send(kind));
                }
            }
            _ = queue.recv_many(waiting, CALLS_AT_ONCE) => {}
        }
    }
}
