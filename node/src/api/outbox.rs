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

use super::budget::Budget;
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
    /// The whole message stays in memory until its last piece is taken.
    bytes: usize,
    unsent: Bytes,
    /// What follows the message. Dropping it ends the work behind it.
    body: Body,
}

/// A claim on a waiting message, which goes when this does.
struct Ticket(Arc<Outbox>, u64);

enum Stage {
    Making(Body),
    Sending(Ticket),
}

impl Shelf {
    fn remove(&mut self, number: u64) -> Option<Waiting> {
        self.waiting.remove(&number).inspect(|it| self.bytes -= it.bytes)
    }
}

impl Outbox {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes, shelf: Mutex::default() })
    }

    /// The same bytes as `body`, or a part of them and then an error.
    pub fn deliver(self: &Arc<Self>, body: Body, route: &'static Route, budget: &Arc<Budget>) -> Body {
        if http_body::Body::is_end_stream(&body) {
            return body;
        }
        let first = Some((Stage::Making(body), self.clone(), budget.clone()));
        let frames = stream::unfold(first, move |state| async move {
            let (stage, outbox, budget) = state?;
            Some(match outbox.next_frame(stage, route, &budget).await.transpose()? {
                Ok((frame, stage)) => (Ok(frame), Some((stage, outbox, budget))),
                Err(status) => (ending(&status), None),
            })
        });
        Body::new(StreamBody::new(frames))
    }

    async fn next_frame(
        self: &Arc<Self>,
        stage: Stage,
        route: &Route,
        budget: &Budget,
    ) -> Result<Option<(Frame<Bytes>, Stage)>, Status> {
        let ticket = match stage {
            Stage::Sending(ticket) => Some(ticket),
            Stage::Making(mut body) => {
                let _permit = if route.streams_pages() { Some(budget.admit_page().await?) } else { None };
                let Some(frame) = body.frame().await.transpose()? else { return Ok(None) };
                match frame.data_ref().filter(|data| data.len() > PIECE_BYTES) {
                    Some(message) => self.keep(message.clone(), body),
                    None => return Ok(Some((frame, Stage::Making(body)))),
                }
            }
        };
        ticket.and_then(Ticket::take_piece).map(Some).ok_or_else(|| cut_off(route))
    }

    fn keep(self: &Arc<Self>, unsent: Bytes, body: Body) -> Option<Ticket> {
        let (mut shelf, bytes) = (self.shelf.lock(), unsent.len());
        while let Some((&number, oldest)) = shelf.waiting.first_key_value()
            && shelf.bytes + bytes > self.limit_bytes
        {
            if oldest.since.elapsed() < GRACE {
                return None;
            }
            shelf.remove(number);
        }
        let number = shelf.last_number + 1;
        (shelf.last_number, shelf.bytes) = (number, shelf.bytes + bytes);
        shelf.waiting.insert(number, Waiting { since: Instant::now(), bytes, unsent, body });
        Some(Ticket(self.clone(), number))
    }
}

impl Ticket {
    /// `None` if the message was cut off.
    fn take_piece(self) -> Option<(Frame<Bytes>, Stage)> {
        let mut shelf = self.0.shelf.lock();
        let unsent = &mut shelf.waiting.get_mut(&self.1)?.unsent;
        // A slice would keep the whole message alive.
        let piece = Bytes::copy_from_slice(&unsent[..unsent.len().min(PIECE_BYTES)]);
        unsent.advance(piece.len());
        let done = if unsent.is_empty() { shelf.remove(self.1) } else { None };
        drop(shelf);
        Some((Frame::data(piece), done.map_or(Stage::Sending(self), |it| Stage::Making(it.body))))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.shelf.lock().remove(self.1);
    }
}

/// `OVERLOADED` would say that a write was not applied.
fn cut_off(route: &Route) -> Status {
    let reason = if route.only_reads() { Reason::Overloaded } else { Reason::OutcomeUnknown };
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
