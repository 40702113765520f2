//! Admission control: the memory that clients' calls share, as a semaphore.
//!
//! A call is admitted by the length in its first bytes, before the rest is read, and one that is
//! too large is refused. Calls between nodes are never held back, since the admitted ones wait for
//! them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use withy_model::{Error, Reason, limits};
use withy_proto::status_of;

use crate::context::Context;

/// How long a call waits for memory before it is turned away.
const WAIT_TIME: Duration = Duration::from_secs(1);
/// What a request takes while it is decoded, built, logged and sent on, for each byte of its own.
const GROWTH: usize = 12;
/// What any call takes besides, unless it returns a page.
const CALL_KIB: usize = 16;
/// What a page or a batch of rows may take.
const PAGE_KIB: usize = 8 << 10;
/// A gRPC message starts with one byte of flags, and four of length.
const PREFIX_BYTES: usize = 5;

pub(super) struct Budget {
    context: Arc<Context>,
    free_kib: Arc<Semaphore>,
    total_kib: u32,
}

/// The status of a node that takes no calls for now, so that the client tries another.
pub(crate) fn unavailable(why: &str) -> Status {
    let message = format!("the node is {why}");
    status_of(Error::new(Reason::Unreachable, message))
}

impl Budget {
    pub fn new(context: Arc<Context>, bytes: u64) -> Self {
        let total_kib = u32::try_from(bytes >> 10).unwrap_or(u32::MAX);
        Self {
            context,
            free_kib: Arc::new(Semaphore::new(total_kib as usize)),
            total_kib,
        }
    }

    /// Admits no more calls, and waits a short time for those that run.
    pub async fn close(&self) {
        let all_memory = self.free_kib.acquire_many(self.total_kib);
        timeout(2 * WAIT_TIME, all_memory).await.ok();
        self.free_kib.close();
    }

    /// Returns the request as it was, and the memory that it holds until the permit is dropped.
    pub async fn admit(
        &self,
        request: Request<Body>,
        returns_page: bool,
    ) -> Result<(Request<Body>, OwnedSemaphorePermit), Status> {
        let (parts, body) = request.into_parts();
        let (length, body) = peek_length(body).await?;
        if length > limits::REQUEST_BYTES {
            let message = format!("the request is {length} bytes, over the limit of 16 MiB");
            return Err(status_of(Error::limit(message)));
        }
        let request_kib = (length * GROWTH) >> 10;
        let reply_kib = if returns_page { PAGE_KIB } else { CALL_KIB };
        let permit = self.take(request_kib + reply_kib).await?;
        Ok((Request::from_parts(parts, body), permit))
    }

    /// For a call whose messages come later.
    pub async fn admit_stream(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.take(CALL_KIB).await
    }

    /// For a request of another protocol than gRPC.
    pub async fn admit_bytes(&self, length: usize) -> Result<OwnedSemaphorePermit, Status> {
        self.take(((length * GROWTH) >> 10) + CALL_KIB).await
    }

    pub async fn admit_page(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.take(PAGE_KIB).await
    }

    /// A call that needs more than the whole budget takes all of it, and so runs alone.
    async fn take(&self, kib: usize) -> Result<OwnedSemaphorePermit, Status> {
        let kib = (kib as u32).min(self.total_kib);
        if let Ok(permit) = self.free_kib.clone().try_acquire_many_owned(kib) {
            return Ok(permit);
        }
        if self.context.is_leaving() {
            return Err(unavailable("stopping"));
        }
        match timeout(WAIT_TIME, self.free_kib.clone().acquire_many_owned(kib)).await {
            Ok(Ok(permit)) => Ok(permit),
            Ok(Err(_closed)) => Err(unavailable("stopping")),
            Err(_elapsed) => {
                let message = "the node has no memory for more requests; send fewer at once";
                Err(status_of(Error::new(Reason::Overloaded, message)))
            }
        }
    }
}

/// The length of a call's first message, and a body with all the bytes that `body` had.
async fn peek_length(mut body: Body) -> Result<(usize, Body), Status> {
    let mut head = Bytes::new();
    while head.len() < PREFIX_BYTES
        && let Some(frame) = body.frame().await
    {
        let data = frame?.into_data().unwrap_or_default();
        head = if head.is_empty() {
            data
        } else {
            [head, data].concat().into()
        };
    }
    let length = match head[..] {
        [_flags, a, b, c, d, ..] => u32::from_be_bytes([a, b, c, d]) as usize,
        _ => 0,
    };
    if http_body::Body::is_end_stream(&body) {
        return Ok((length, Body::new(Full::new(head))));
    }
    let frames = stream::iter([Ok(Frame::data(head))]).chain(BodyStream::new(body));
    Ok((length, Body::new(StreamBody::new(frames))))
}
