//! The large replies that clients have yet to read.
//!
//! HTTP/2 would keep each whole for as long as its reader liked. Here it gets a piece at a time, and the rest waits within
//! one limit. When that is reached, replies that have waited long are cut off, and if there are none the new one is.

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

use crate::access::Route;

const PIECE_BYTES: usize = 32 << 10;
/// A reply is never cut off sooner, or a burst of readers would cut off one another until none finished.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Outbox {
    limit_bytes: usize,
    shelf: Mutex<Shelf>,
}

#[derive(Default)]
struct Shelf {
    /// Oldest first.
    waiting: BTreeMap<u64, Waiting>,
    bytes: usize,
    last_number: u64,
}

struct Waiting {
    since: Instant,
    unsent: Bytes,
    reply: Reply,
}

struct Reply {
    /// Dropping it ends the work behind it.
    body: Body,
    /// The size of its largest message. The encoder holds on to that buffer for as long as the body lives.
    bytes: usize,
}

/// A claim on a waiting reply, which goes when this does.
struct Ticket(Arc<Outbox>, u64);

enum Stage {
    Small(Reply),
    Large(Ticket),
}

type Step = Option<(Frame<Bytes>, Option<Stage>)>;

impl Shelf {
    fn remove(&mut self, number: u64) -> Option<Waiting> {
        self.waiting.remove(&number).inspect(|it| self.bytes -= it.reply.bytes)
    }
}

impl Outbox {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes, shelf: Mutex::default() })
    }

    /// The same bytes as `body`, or a part of them and then an error.
    pub fn deliver(self: &Arc<Self>, body: Body, route: &'static Route) -> Body {
        if http_body::Body::is_end_stream(&body) {
            return body;
        }
        let first = (Some(Stage::Small(Reply { body, bytes: 0 })), self.clone());
        let frames = stream::unfold(first, move |(stage, outbox)| async move {
            Some(match outbox.next_frame(stage?, route).await.transpose()? {
                Ok((frame, stage)) => (Ok(frame), (stage, outbox)),
                Err(status) => (ending(&status), (None, outbox)),
            })
        });
        Body::new(StreamBody::new(frames))
    }

    async fn next_frame(self: &Arc<Self>, stage: Stage, route: &Route) -> Result<Step, Status> {
        let (mut reply, room) = match stage {
            Stage::Small(reply) => (reply, None),
            Stage::Large(ticket) => match ticket.take_piece() {
                Some(piece) => return Ok(Some((Frame::data(piece), Some(Stage::Large(ticket))))),
                None => (ticket.take_reply().ok_or_else(|| cut_off(route))?, Some(ticket)),
            },
        };
        let Some(frame) = reply.body.frame().await.transpose()? else { return Ok(None) };
        drop(room);
        let message = match frame.into_data() {
            Ok(message) => message,
            Err(trailers) => return Ok(Some((trailers, None))),
        };
        reply.bytes = reply.bytes.max(message.len());
        if reply.bytes <= PIECE_BYTES {
            return Ok(Some((Frame::data(message), Some(Stage::Small(reply)))));
        }
        let ticket = self.keep(message, reply).ok_or_else(|| cut_off(route))?;
        Ok(Some((Frame::data(ticket.take_piece().unwrap_or_default()), Some(Stage::Large(ticket)))))
    }

    fn keep(self: &Arc<Self>, unsent: Bytes, reply: Reply) -> Option<Ticket> {
        let mut shelf = self.shelf.lock();
        while let Some((&number, oldest)) = shelf.waiting.first_key_value()
            && shelf.bytes + reply.bytes > self.limit_bytes
        {
            if oldest.since.elapsed() < GRACE {
                return None;
            }
            shelf.remove(number);
        }
        let number = shelf.last_number + 1;
        (shelf.last_number, shelf.bytes) = (number, shelf.bytes + reply.bytes);
        shelf.waiting.insert(number, Waiting { since: Instant::now(), unsent, reply });
        Some(Ticket(self.clone(), number))
    }
}

impl Ticket {
    /// `None` if the message is all sent, or was cut off.
    fn take_piece(&self) -> Option<Bytes> {
        let mut shelf = self.0.shelf.lock();
        let unsent = &mut shelf.waiting.get_mut(&self.1)?.unsent;
        // A slice would keep the whole message alive.
        let piece = Bytes::copy_from_slice(&unsent[..unsent.len().min(PIECE_BYTES)]);
        unsent.advance(piece.len());
        (!piece.is_empty()).then_some(piece)
    }

    /// Its buffer still counts while it makes its next message, but to cut it off then only stops the counting.
    fn take_reply(&self) -> Option<Reply> {
        let mut shelf = self.0.shelf.lock();
        let waiting = shelf.waiting.get_mut(&self.1)?;
        waiting.unsent = Bytes::new();
        Some(Reply { body: std::mem::take(&mut waiting.reply.body), bytes: waiting.reply.bytes })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.shelf.lock().remove(self.1);
    }
}

/// `OVERLOADED` would say that a write was not applied.
fn cut_off(route: &Route) -> Status {
    let reason = if route.large_reply_wrote_nothing() { Reason::Overloaded } else { Reason::OutcomeUnknown };
    status_of(Error::new(
        reason,
        "the node has no memory for more unread replies; read faster, or ask for fewer at once",
    ))
}

/// The last frame of a reply that fails.
pub(super) fn ending(status: &Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};
    use withy_proto::error_of;

    use super::*;

    const LARGE: usize = 2 * PIECE_BYTES;

    fn reply(outbox: &Arc<Outbox>, path: &str, messages: &[usize]) -> Body {
        let frames: Vec<_> = messages.iter().map(|&bytes| Ok(Frame::data(Bytes::from(vec![0; bytes])))).collect();
        let body = StreamBody::new(stream::iter(frames.into_iter().chain([ending(&Status::ok(""))])));
        outbox.deliver(Body::new(body), Route::find(path).unwrap())
    }

    fn next(body: &mut Body) -> Frame<Bytes> {
        body.frame().now_or_never().unwrap().unwrap().unwrap()
    }

    #[test]
    fn a_reply_counts_as_its_largest_message_until_it_ends() {
        let outbox = Outbox::new(LARGE);
        let mut body = reply(&outbox, "/withy.v1.Kv/StreamScan", &[1, LARGE, 1]);
        for (piece, held) in [(1, 0), (PIECE_BYTES, LARGE), (PIECE_BYTES, LARGE), (1, LARGE)] {
            assert_eq!((next(&mut body).into_data().unwrap().len(), outbox.shelf.lock().bytes), (piece, held));
        }
        assert_eq!(next(&mut body).into_trailers().unwrap()["grpc-status"], "0");
        assert_eq!(outbox.shelf.lock().bytes, 0);
    }

    #[test]
    fn a_reply_counts_while_it_waits_for_its_next_message() {
        let outbox = Outbox::new(LARGE);
        let frames = stream::iter([Ok::<_, Status>(Frame::data(Bytes::from(vec![0; LARGE])))]).chain(stream::pending());
        let route = Route::find("/withy.v1.Kv/StreamScan").unwrap();
        let mut body = outbox.deliver(Body::new(StreamBody::new(frames)), route);
        while body.frame().now_or_never().is_some() {}
        assert_eq!(outbox.shelf.lock().bytes, LARGE);
        drop(body);
        assert_eq!(outbox.shelf.lock().bytes, 0);
    }

    #[test]
    fn a_cut_reply_says_not_applied_only_if_the_call_wrote_nothing() {
        let outbox = Outbox::new(LARGE);
        let mut unread = reply(&outbox, "/withy.v1.Kv/Get", &[LARGE]);
        next(&mut unread);
        for (path, reason) in [
            ("/withy.v1.Kv/Get", Reason::Overloaded),
            ("/withy.v1.Kv/Txn", Reason::OutcomeUnknown),
            ("/arrow.flight.protocol.FlightService/DoGet", Reason::Overloaded),
            ("/arrow.flight.protocol.FlightService/GetFlightInfo", Reason::OutcomeUnknown),
            ("/arrow.flight.protocol.FlightService/DoPut", Reason::OutcomeUnknown),
        ] {
            let trailers = next(&mut reply(&outbox, path, &[LARGE])).into_trailers().unwrap();
            assert_eq!(error_of(&Status::from_header_map(&trailers).unwrap()).unwrap().reason, reason, "{path}");
        }
    }
}
