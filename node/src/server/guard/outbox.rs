//! A bound on the memory of large replies that clients have yet to read.
//!
//! HTTP/2 would keep each whole for as long as its reader liked. Here it gets a piece at a time,
//! and the rest waits within one limit for the node. When that is reached, replies that have waited
//! long are cut off, oldest first. If there are none, the new one is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures::stream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use withy_model::{Error, Reason};
use withy_proto::status_of;

use crate::server::access::Route;

/// The most that HTTP/2 is given at once. A reply with no larger message never waits here.
const PIECE_BYTES: usize = 32 << 10;
/// A reply is never cut off sooner, or a burst of readers would cut off one another until none
/// finished.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Outbox {
    limit_bytes: usize,
    queue: Mutex<Queue>,
}

/// The large replies that wait for their readers.
#[derive(Default)]
struct Queue {
    /// By a rising id, so the oldest is first.
    waiting: BTreeMap<u64, Waiting>,
    /// The sum of their `Reply::bytes`.
    bytes: usize,
    last_id: u64,
}

struct Waiting {
    since: Instant,
    /// What is left of its present message.
    unsent: Bytes,
    reply: Reply,
}

struct Reply {
    /// Dropping it ends the work behind it.
    body: Body,
    /// The size of its largest message so far. The encoder holds on to that buffer for as long as
    /// the body lives.
    bytes: usize,
}

/// A stream's place in the queue, which is given up when this is dropped. The queue owns the reply,
/// so that it can cut off one whose stream nobody polls.
struct Reservation {
    outbox: Arc<Outbox>,
    id: u64,
}

/// Where a reply is between two frames.
enum Stage {
    Small(Reply),
    Large(Reservation),
}

/// A frame to send, and where the reply is afterwards: `None` if the frame is its last.
type Sent = (Frame<Bytes>, Option<Stage>);

impl Queue {
    fn push(&mut self, unsent: Bytes, reply: Reply) -> u64 {
        self.last_id += 1;
        self.bytes += reply.bytes;
        let waiting = Waiting {
            since: Instant::now(),
            unsent,
            reply,
        };
        self.waiting.insert(self.last_id, waiting);
        self.last_id
    }

    fn remove(&mut self, id: u64) {
        if let Some(waiting) = self.waiting.remove(&id) {
            self.bytes -= waiting.reply.bytes;
        }
    }
}

impl Outbox {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes,
            queue: Mutex::default(),
        })
    }

    /// The same bytes as `body`, or a part of them and then an error.
    pub fn deliver(self: &Arc<Self>, body: Body, route: &'static Route) -> Body {
        if http_body::Body::is_end_stream(&body) {
            return body;
        }
        let first = (Some(Stage::Small(Reply { body, bytes: 0 })), self.clone());
        let frames = stream::unfold(first, move |(stage, outbox)| async move {
            match outbox.next_frame(stage?, route).await {
                Ok(Some((frame, stage))) => Some((Ok(frame), (stage, outbox))),
                Ok(None) => None,
                Err(status) => Some((ending(&status), (None, outbox))),
            }
        });
        Body::new(StreamBody::new(frames))
    }

    /// `None` if the body has ended.
    async fn next_frame(
        self: &Arc<Self>,
        stage: Stage,
        route: &Route,
    ) -> Result<Option<Sent>, Status> {
        let (mut reply, reservation) = match stage {
            Stage::Small(reply) => (reply, None),
            Stage::Large(reservation) => {
                if let Some(piece) = reservation.take_piece() {
                    return Ok(Some((Frame::data(piece), Some(Stage::Large(reservation)))));
                }
                let reply = reservation.take_reply().ok_or_else(|| cut_off(route))?;
                (reply, Some(reservation))
            }
        };
        let Some(frame) = reply.body.frame().await.transpose()? else {
            return Ok(None);
        };
        // Only now, since the encoder's buffer counts while the next message is made.
        drop(reservation);
        let message = match frame.into_data() {
            Ok(message) => message,
            Err(trailers) => return Ok(Some((trailers, None))),
        };
        reply.bytes = reply.bytes.max(message.len());
        if reply.bytes <= PIECE_BYTES {
            return Ok(Some((Frame::data(message), Some(Stage::Small(reply)))));
        }
        let reservation = self.reserve(message, reply).ok_or_else(|| cut_off(route))?;
        let piece = reservation.take_piece().unwrap_or_default();
        Ok(Some((Frame::data(piece), Some(Stage::Large(reservation)))))
    }

    /// Queues a reply, and cuts off old ones to make room. `None` if none is old enough. An empty
    /// queue takes a reply of any size.
    fn reserve(self: &Arc<Self>, unsent: Bytes, reply: Reply) -> Option<Reservation> {
        let mut queue = self.queue.lock();
        while let Some((&id, oldest)) = queue.waiting.first_key_value()
            && queue.bytes + reply.bytes > self.limit_bytes
        {
            if oldest.since.elapsed() < GRACE {
                return None;
            }
            queue.remove(id);
        }
        Some(Reservation {
            outbox: self.clone(),
            id: queue.push(unsent, reply),
        })
    }
}

impl Reservation {
    /// `None` if the message is all sent, or was cut off.
    fn take_piece(&self) -> Option<Bytes> {
        let mut queue = self.outbox.queue.lock();
        let unsent = &mut queue.waiting.get_mut(&self.id)?.unsent;
        // A slice would keep the whole message alive.
        let piece = Bytes::copy_from_slice(&unsent[..unsent.len().min(PIECE_BYTES)]);
        unsent.advance(piece.len());
        (!piece.is_empty()).then_some(piece)
    }

    /// Takes the body back to read its next message. `None` if it was cut off. Its bytes stay
    /// counted meanwhile, but to cut it off then only stops the counting.
    fn take_reply(&self) -> Option<Reply> {
        let mut queue = self.outbox.queue.lock();
        let waiting = queue.waiting.get_mut(&self.id)?;
        waiting.unsent = Bytes::new();
        Some(Reply {
            body: std::mem::take(&mut waiting.reply.body),
            bytes: waiting.reply.bytes,
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.outbox.queue.lock().remove(self.id);
    }
}

/// The status of a reply that was cut off. `OVERLOADED` says that nothing was applied, so a call
/// that may have written gets another.
fn cut_off(route: &Route) -> Status {
    let reason = if route.large_reply_wrote_nothing() {
        Reason::Overloaded
    } else {
        Reason::OutcomeUnknown
    };
    status_of(Error::new(
        reason,
        "the node has no memory for more unread replies; read faster, or ask for fewer at once",
    ))
}

/// The last frame of a reply that fails.
pub(super) fn ending(status: &Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers)?;
    Ok(Frame::trailers(trailers))
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};
    use withy_proto::error_of;

    use super::*;

    const LARGE: usize = 2 * PIECE_BYTES;

    fn reply(outbox: &Arc<Outbox>, path: &str, messages: &[usize]) -> Body {
        let frames: Vec<_> = messages
            .iter()
            .map(|&bytes| Ok(Frame::data(Bytes::from(vec![0; bytes]))))
            .collect();
        let body = StreamBody::new(stream::iter(
            frames.into_iter().chain([ending(&Status::ok(""))]),
        ));
        outbox.deliver(Body::new(body), Route::find(path).unwrap())
    }

    fn next(body: &mut Body) -> Frame<Bytes> {
        body.frame().now_or_never().unwrap().unwrap().unwrap()
    }

    #[test]
    fn a_reply_counts_as_its_largest_message_until_it_ends() {
        let outbox = Outbox::new(LARGE);
        let mut body = reply(&outbox, "/withy.v1.Kv/StreamScan", &[1, LARGE, 1]);
        for (piece, held) in [
            (1, 0),
            (PIECE_BYTES, LARGE),
            (PIECE_BYTES, LARGE),
            (1, LARGE),
        ] {
            assert_eq!(next(&mut body).into_data().unwrap().len(), piece);
            assert_eq!(outbox.queue.lock().bytes, held);
        }
        assert_eq!(next(&mut body).into_trailers().unwrap()["grpc-status"], "0");
        assert_eq!(outbox.queue.lock().bytes, 0);
    }

    #[test]
    fn a_reply_counts_while_it_waits_for_its_next_message() {
        let outbox = Outbox::new(LARGE);
        let frames = stream::iter([Ok::<_, Status>(Frame::data(Bytes::from(vec![0; LARGE])))])
            .chain(stream::pending());
        let route = Route::find("/withy.v1.Kv/StreamScan").unwrap();
        let mut body = outbox.deliver(Body::new(StreamBody::new(frames)), route);
        while body.frame().now_or_never().is_some() {}
        assert_eq!(outbox.queue.lock().bytes, LARGE);
        drop(body);
        assert_eq!(outbox.queue.lock().bytes, 0);
    }

    #[test]
    fn a_cut_reply_says_not_applied_only_if_the_call_wrote_nothing() {
        let outbox = Outbox::new(LARGE);
        let mut unread = reply(&outbox, "/withy.v1.Kv/Get", &[LARGE]);
        next(&mut unread);
        for (path, reason) in [
            ("/withy.v1.Kv/Get", Reason::Overloaded),
            ("/withy.v1.Kv/Txn", Reason::OutcomeUnknown),
            (
                "/arrow.flight.protocol.FlightService/DoGet",
                Reason::Overloaded,
            ),
            (
                "/arrow.flight.protocol.FlightService/GetFlightInfo",
                Reason::OutcomeUnknown,
            ),
            (
                "/arrow.flight.protocol.FlightService/DoPut",
                Reason::OutcomeUnknown,
            ),
        ] {
            let trailers = next(&mut reply(&outbox, path, &[LARGE]))
                .into_trailers()
                .unwrap();
            let status = Status::from_header_map(&trailers).unwrap();
            assert_eq!(error_of(&status).unwrap().reason, reason, "{path}");
        }
    }
}
