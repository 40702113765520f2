//! The queues in which calls wait for the request before them.
//!
//! A queue exists exactly while it has a *sender*: first the call that found no queue, and then a
//! task that sends batches until nobody waits. Only the sender removes the queue.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use withy_model::{Error, Reason, Result};

use crate::connection::Connection;
use crate::routing::{Destination, Shape};

const MAX_BATCH_CALLS: usize = 256;
/// A larger call gains nothing from batching, and would make the others wait.
const MAX_CALL_BYTES: usize = 8 << 10;
/// How long a call waits behind a slow request before it is sent regardless. This bounds
/// head-of-line blocking.
const MAX_WAIT: Duration = Duration::from_millis(100);

/// A kind of call of which several fit in one request.
pub(super) trait Call: Sized + Send + 'static {
    type Reply: Send;

    /// Whether it names its row by a plain key of `kv`, and not by typed values.
    fn is_plain(&self) -> bool;

    fn size_bytes(&self) -> usize;

    fn send_alone(
        self,
        connection: &Connection,
        destination: Destination,
    ) -> impl Future<Output = Result<Self::Reply>> + Send;

    /// Sends calls from one queue in one request. Returns one result for each, in order.
    fn send_together(
        calls: Vec<Self>,
        connection: &Connection,
        destination: Destination,
    ) -> impl Future<Output = Vec<Result<Self::Reply>>> + Send;
}

/// What calls must have in common to share a request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct QueueId {
    table: Shape,
    destination: Destination,
    is_plain: bool,
}

struct Waiter<C: Call> {
    call: C,
    since: Instant,
    reply: oneshot::Sender<Result<C::Reply>>,
}

/// What becomes of a queue in which nobody waits.
#[derive(PartialEq)]
enum IfEmpty {
    Remove,
    Keep,
}

/// All queues for one kind of call.
pub(super) struct Queues<C: Call> {
    connection: Connection,
    waiting: Mutex<HashMap<QueueId, Vec<Waiter<C>>>>,
}

impl<C: Call> Queues<C> {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            waiting: Mutex::default(),
        }
    }

    /// Sends `call`, alone or in a batch. Only a small call whose node is known can be batched.
    pub async fn submit(
        self: &Arc<Self>,
        table: Shape,
        destination: Destination,
        call: C,
    ) -> Result<C::Reply> {
        // Sending is boxed, so that the future of a call that only waits stays small.
        let is_routed = matches!(
            destination,
            Destination::Leader(_) | Destination::Replica(_)
        );
        if !is_routed || call.size_bytes() > MAX_CALL_BYTES {
            return Box::pin(self.send_alone(table, destination, call)).await;
        }
        let id = QueueId {
            table,
            destination,
            is_plain: call.is_plain(),
        };
        let (reply, mut receiver) = oneshot::channel();
        if let Some(call) = self.enqueue(id, call, reply) {
            let _sender = SenderGuard { queues: self, id };
            return Box::pin(self.send_alone(table, destination, call)).await;
        }
        let max_wait = MAX_WAIT.min(self.connection.timeout() / 8);
        let received = match timeout(max_wait, &mut receiver).await {
            Ok(received) => received,
            Err(_) => {
                self.flush(id);
                receiver.await
            }
        };
        received.unwrap_or_else(|_| {
            let message = "the client's runtime has stopped";
            Err(Error::new(Reason::OutcomeUnknown, message))
        })
    }

    async fn send_alone(
        &self,
        table: Shape,
        destination: Destination,
        call: C,
    ) -> Result<C::Reply> {
        call.send_alone(&self.connection.holding([table]), destination)
            .await
    }

    /// Adds `call` to its queue. If there is none, it creates one and gives the call back: the
    /// caller is then the sender.
    fn enqueue(&self, id: QueueId, call: C, reply: oneshot::Sender<Result<C::Reply>>) -> Option<C> {
        let mut waiting = self.waiting.lock();
        if let Some(queue) = waiting.get_mut(&id) {
            let since = Instant::now();
            queue.push(Waiter { call, since, reply });
            return None;
        }
        waiting.insert(id, Vec::new());
        Some(call)
    }

    /// Takes the oldest calls off a queue, and drops those whose callers have given up.
    fn next_batch(&self, id: QueueId, if_empty: IfEmpty) -> Option<Vec<Waiter<C>>> {
        let mut waiting = self.waiting.lock();
        let queue = waiting.get_mut(&id)?;
        queue.retain(|waiter| !waiter.reply.is_closed());
        if !queue.is_empty() {
            let count = queue.len().min(MAX_BATCH_CALLS);
            return Some(queue.drain(..count).collect());
        }
        if if_empty == IfEmpty::Remove {
            waiting.remove(&id);
        }
        None
    }

    /// Sends all calls of a queue at once, beside the request that is in flight.
    fn flush(&self, id: QueueId) {
        while let Some(batch) = self.next_batch(id, IfEmpty::Keep) {
            let connection = self.connection.clone();
            let task = async move { send(&connection, id, batch).await };
            self.connection.runtime().spawn(task);
        }
    }
}

/// Held by the call that created a queue. Dropping it hands the queue to a background task, or
/// removes it if nobody waits. So a call that is cancelled strands no other.
struct SenderGuard<'a, C: Call> {
    queues: &'a Arc<Queues<C>>,
    id: QueueId,
}

impl<C: Call> Drop for SenderGuard<'_, C> {
    fn drop(&mut self) {
        let id = self.id;
        let mut next = self.queues.next_batch(id, IfEmpty::Remove);
        if next.is_none() {
            return;
        }
        let queues = Arc::clone(self.queues);
        self.queues.connection.runtime().spawn(async move {
            while let Some(batch) = next {
                send(&queues.connection, id, batch).await;
                // Callers that just got their answers often call again at once. This lets them into
                // the next batch.
                tokio::task::yield_now().await;
                next = queues.next_batch(id, IfEmpty::Remove);
            }
        });
    }
}

/// Sends one batch within what is left of its oldest call's timeout, and answers each caller.
async fn send<C: Call>(connection: &Connection, id: QueueId, batch: Vec<Waiter<C>>) {
    let waited = batch
        .first()
        .map_or(Duration::ZERO, |oldest| oldest.since.elapsed());
    let connection = connection.after(waited).holding([id.table]);
    let (calls, replies): (Vec<_>, Vec<_>) = batch
        .into_iter()
        .map(|waiter| (waiter.call, waiter.reply))
        .unzip();
    let results = match <[C; 1]>::try_from(calls) {
        Ok([call]) => vec![call.send_alone(&connection, id.destination).await],
        Err(calls) => C::send_together(calls, &connection, id.destination).await,
    };
    for (reply, result) in replies.into_iter().zip(results) {
        // The caller may have given up.
        reply.send(result).ok();
    }
}
