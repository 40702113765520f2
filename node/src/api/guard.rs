//! What every call passes before its service sees it.
//!
//! A client's call is admitted by the length in its first bytes, before the rest is read: one that is too large is
//! refused, and the others share a budget of memory. Calls between nodes are never held back, since the admitted
//! ones wait for them.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, Either};
use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tower::{Layer, Service};
use withy_model::{Error, Reason, limits};
use withy_proto::{CLUSTER_HEADER, status_of};

use crate::host::Host;

const FOR_CLIENTS: [&str; 2] = ["/withy.v1.", "/arrow.flight."];
/// Only a member of the cluster may call these.
const MOUNTED_FOR_NODES: [&str; 2] = ["/withy.peer.v1.Tasks/", "/worker."];
/// How long a call waits for memory before it is turned away.
const PATIENCE: Duration = Duration::from_secs(1);
/// What a request takes while it is decoded, built, logged and sent on, for each byte of its own.
const GROWTH: usize = 12;
const CALL_KIB: usize = 16;
/// What a page or a batch of rows may take.
const PAGE_KIB: usize = 8 << 10;

#[derive(Clone)]
pub(crate) struct Guard(Arc<Gate>);

struct Gate {
    host: Arc<Host>,
    cluster: String,
    /// In KiB.
    budget: Arc<Semaphore>,
    budget_kib: u32,
}

#[derive(Clone)]
pub(crate) struct Guarded<S>(Guard, S);

impl Guard {
    pub fn new(host: Arc<Host>, budget_bytes: u64) -> Self {
        let budget_kib = u32::try_from(budget_bytes >> 10).unwrap_or(u32::MAX);
        let budget = Arc::new(Semaphore::new(budget_kib as usize));
        Self(Arc::new(Gate { cluster: host.cluster.to_string(), host, budget, budget_kib }))
    }

    /// Admits no more calls, and waits for those that run.
    pub async fn close(&self) {
        let all = self.0.budget.acquire_many(self.0.budget_kib);
        timeout(2 * PATIENCE, all).await.ok();
        self.0.budget.close();
    }
}

impl Gate {
    async fn admit(&self, request: Request<Body>) -> Result<(Request<Body>, OwnedSemaphorePermit), Status> {
        if request.headers().get(CLUSTER_HEADER).is_some_and(|expected| *expected != *self.cluster) {
            return Err(status_of(Error::new(
                Reason::WrongCluster,
                format!("this node is in cluster {}", self.cluster),
            )));
        }
        let away = |why: &str| status_of(Error::new(Reason::Unreachable, format!("the node is {why}")));
        if self.host.view().state.version == 0 {
            return Err(away("starting"));
        }
        let returns_rows = ["Scan", "BatchGet", "Find"].iter().any(|method| request.uri().path().ends_with(method));
        let (parts, body) = request.into_parts();
        let (length, body) = peek_length(body).await?;
        if length > limits::REQUEST_BYTES {
            return Err(status_of(Error::limit(format!("the request is {length} bytes, over the limit of 16 MiB"))));
        }
        let kib = ((length * GROWTH) >> 10) + if returns_rows { PAGE_KIB } else { CALL_KIB };
        let kib = (kib as u32).min(self.budget_kib);
        let permit = match self.budget.clone().try_acquire_many_owned(kib) {
            Ok(permit) => permit,
            Err(_) if self.host.is_leaving() => return Err(away("stopping")),
            Err(_) => timeout(PATIENCE, self.budget.clone().acquire_many_owned(kib))
                .await
                .map_err(|_| {
                    status_of(Error::new(
                        Reason::Overloaded,
                        "the node has no memory for more requests; send fewer at once",
                    ))
                })?
                .map_err(|_| away("stopping"))?,
        };
        Ok((Request::from_parts(parts, body), permit))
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

impl<S> Layer<S> for Guard {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded(self.clone(), inner)
    }
}

impl<S> Service<Request<Body>> for Guarded<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error: Send, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<S::Future, BoxFuture<'static, Result<Response<Body>, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.1.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let is_under = |prefixes: &[&str]| prefixes.iter().any(|prefix| request.uri().path().starts_with(prefix));
        if is_under(&MOUNTED_FOR_NODES)
            && let Err(status) = self.0.0.host.recognize(&MetadataMap::from_headers(request.headers().clone()))
        {
            return Either::Right(std::future::ready(Ok(status.into_http())).boxed());
        }
        if !is_under(&FOR_CLIENTS) {
            return Either::Left(self.1.call(request));
        }
        let Self(Guard(gate), mut inner) = std::mem::replace(self, self.clone());
        let admitted = async move {
            match gate.admit(request).await {
                Ok((request, _permit)) => inner.call(request).await,
                Err(status) => Ok(status.into_http()),
            }
        };
        Either::Right(admitted.boxed())
    }
}
