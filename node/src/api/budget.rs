//! The memory that clients' calls share.
//!
//! A call is admitted by the length in its first bytes, before the rest is read: one that is too large is refused.
//! Calls between nodes are never held back, since the admitted ones wait for them.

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

use crate::host::Host;

/// How long a call waits for memory before it is turned away.
const PATIENCE: Duration = Duration::from_secs(1);
/// What a request takes while it is decoded, built, logged and sent on, for each byte of its own.
const GROWTH: usize = 12;
const CALL_KIB: usize = 16;
/// What a page or a batch of rows may take.
const PAGE_KIB: usize = 8 << 10;

pub(super) struct Budget {
    host: Arc<Host>,
    free_kib: Arc<Semaphore>,
    total_kib: u32,
}

pub(super) fn away(why: &str) -> Status {
    status_of(Error::new(Reason::Unreachable, format!("the node is {why}")))
}

impl Budget {
    pub fn new(host: Arc<Host>, bytes: u64) -> Arc<Self> {
        let total_kib = u32::try_from(bytes >> 10).unwrap_or(u32::MAX);
        Arc::new(Self { host, free_kib: Arc::new(Semaphore::new(total_kib as usize)), total_kib })
    }

    /// Admits no more calls, and waits for those that run.
    pub async fn close(&self) {
        timeout(2 * PATIENCE, self.free_kib.acquire_many(self.total_kib)).await.ok();
        self.free_kib.close();
    }

    pub async fn admit(
        &self,
        request: Request<Body>,
        returns_page: bool,
    ) -> Result<(Request<Body>, OwnedSemaphorePermit), Status> {
        let (parts, body) = request.into_parts();
        let (length, body) = peek_length(body).await?;
        if length > limits::REQUEST_BYTES {
            return Err(status_of(Error::limit(format!("the request is {length} bytes, over the limit of 16 MiB"))));
        }
        let kib = ((length * GROWTH) >> 10) + if returns_page { PAGE_KIB } else { CALL_KIB };
        Ok((Request::from_parts(parts, body), self.take(kib).await?))
    }

    pub async fn admit_page(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.take(PAGE_KIB).await
    }

    async fn take(&self, kib: usize) -> Result<OwnedSemaphorePermit, Status> {
        let kib = (kib as u32).min(self.total_kib);
        let full = || Error::new(Reason::Overloaded, "the node has no memory for more requests; send fewer at once");
        match self.free_kib.clone().try_acquire_many_owned(kib) {
            Ok(permit) => Ok(permit),
            Err(_) if self.host.is_leaving() => Err(away("stopping")),
            Err(_) => timeout(PATIENCE, self.free_kib.clone().acquire_many_owned(kib))
                .await
                .map_err(|_| status_of(full()))?
                .map_err(|_| away("stopping")),
        }
    }
}

/// The length of a call's message, which follows one byte of flags, and the body as it was.
async fn peek_length(mut body: Body) -> Result<(usize, Body), Status> {
    let mut head = Bytes::new();
    while head.len() < 5
        && let Some(frame) = body.frame().await
    {
        let data = frame?.into_data().unwrap_or_default();
        head = if head.is_empty() { data } else { [head, data].concat().into() };
    }
    let length = head.get(1..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u32::from_be_bytes(*bytes) as usize);
    if http_body::Body::is_end_stream(&body) {
        return Ok((length, Body::new(Full::new(head))));
    }
    Ok((length, Body::new(StreamBody::new(stream::iter([Ok(Frame::data(head))]).chain(BodyStream::new(body))))))
}
