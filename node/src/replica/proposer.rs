//! Group commit at a leader: one log entry is in flight at a time, and the next holds all the
//! requests that waited meanwhile. Requests are applied in the order in which they were queued.

use std::sync::Arc;
use std::time::{Duration, Instant};

use prost::Message;
use tokio::sync::{mpsc, oneshot};
use withy_proto::peer::Done;
use withy_proto::store::{Request, Writes, command};
use withy_store::GroupError;
use withy_store::raft::Outcome;

use super::Replica;
use crate::context::{Context, now_micros};

/// An entry takes no more requests once it is this large.
const ENTRY_BYTES: usize = 1 << 20;

type Reply = oneshot::Sender<Result<Done, GroupError>>;

pub(super) struct Proposal {
    /// With none, it only asks for an entry, and `reply` is dropped once that is applied.
    pub request: Option<Request>,
    pub reply: Reply,
}

/// The proposals that go into one entry.
#[derive(Default)]
struct Batch {
    requests: Vec<Request>,
    /// One for each request.
    replies: Vec<Reply>,
    /// Of the proposals with no request.
    waiters: Vec<Reply>,
}

impl Batch {
    /// Takes `first`, and what else is queued while there is room.
    fn gather(first: Proposal, queue: &mut mpsc::UnboundedReceiver<Proposal>) -> Self {
        let mut batch = Self::default();
        let mut bytes = 0;
        let mut next = Some(first);
        while let Some(Proposal { request, reply }) = next {
            match request {
                // Its caller has given up, and may already have tried elsewhere.
                _ if reply.is_closed() => {}
                Some(request) => {
                    bytes += request.encoded_len();
                    batch.requests.push(request);
                    batch.replies.push(reply);
                }
                None => batch.waiters.push(reply),
            }
            next = if bytes < ENTRY_BYTES {
                queue.try_recv().ok()
            } else {
                None
            };
        }
        batch
    }
}

pub(super) async fn run(
    context: Arc<Context>,
    replica: Arc<Replica>,
    mut queue: mpsc::UnboundedReceiver<Proposal>,
) {
    // Each entry carries the time since the last one of its term, which advances the group's age.
    let mut last_term = None;
    let mut counted_until = Instant::now();
    while let Some(first) = queue.recv().await {
        let turn = replica.promises.turn_to_write().await;
        let batch = Batch::gather(first, &mut queue);
        let term = replica.leading_term();
        // Requests may have stood still with the node, so their ids must not age meanwhile.
        if term != last_term || context.stalls.since(counted_until.into()) {
            last_term = term;
            counted_until = Instant::now();
        }
        let elapsed_ms = counted_until.elapsed().as_millis() as u64;
        counted_until += Duration::from_millis(elapsed_ms);
        let writes = Writes {
            requests: batch.requests,
            now_micros: now_micros(),
            elapsed_ms,
            term: term.unwrap_or(0),
            promised: replica.promises.to_log(term),
        };
        let outcome = replica.propose(command::Kind::Writes(writes)).await;
        replica.promises.end_entry(turn, outcome.is_ok());
        let results = match outcome {
            Ok(Outcome::Written(results)) => results,
            Ok(Outcome::Accepted(_)) => Vec::new(),
            Err(error) => vec![Err(error); batch.replies.len()],
        };
        for (reply, result) in batch.replies.into_iter().zip(results) {
            reply.send(result).ok();
        }
        drop(batch.waiters);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_leaves_out_abandoned_requests_and_ends_when_it_is_full() {
        let (sender, mut queue) = mpsc::unbounded_channel();
        let mut callers = Vec::new();
        for (table, bytes) in [(1, 1), (2, ENTRY_BYTES), (3, ENTRY_BYTES), (4, 1)] {
            let request = Some(Request {
                table,
                id: vec![0; bytes].into(),
                ..Request::default()
            });
            let (reply, caller) = oneshot::channel();
            assert!(sender.send(Proposal { request, reply }).is_ok());
            callers.push(caller);
        }
        callers.remove(1);
        let batch = Batch::gather(queue.try_recv().unwrap(), &mut queue);
        let tables: Vec<_> = batch.requests.iter().map(|it| it.table).collect();
        assert_eq!(tables, [1, 3]);
        assert_eq!(queue.len(), 1);
    }
}
