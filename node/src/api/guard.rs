//! The one layer that every request passes before its service sees it, at each of a node's addresses.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures::future::BoxFuture;
use futures::{FutureExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tower::{Layer, Service};
use withy_model::{Error, Reason};
use withy_proto::{CLUSTER_HEADER, status_of};

use super::budget::{Budget, away};
use super::outbox::{Outbox, ending};
use super::tally::Tally;
use crate::access::tokens::Hash;
use crate::access::{Door, Need, Pass, Route, unknown_token};
use crate::host::Host;
use crate::web;

const LEAST_OUTBOX_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub(crate) struct Guard(Arc<Gate>);

/// When the guard let a request in. Its time counts from then.
#[derive(Clone)]
pub(super) struct Admitted(pub Instant);

struct Gate {
    host: Arc<Host>,
    cluster: String,
    budget: Arc<Budget>,
    outbox: Arc<Outbox>,
}

#[derive(Clone)]
pub(crate) struct Guarded<S>(Guard, S);

trait Inner: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Send {}
impl<S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Send> Inner for S {}

impl Guard {
    pub fn new(host: Arc<Host>, memory_bytes: u64) -> Self {
        let budget = Budget::new(host.clone(), memory_bytes / 4);
        let outbox = Outbox::new(usize::try_from(memory_bytes / 8).unwrap_or(usize::MAX).max(LEAST_OUTBOX_BYTES));
        Self(Arc::new(Gate { cluster: host.cluster.to_string(), host, budget, outbox }))
    }

    pub(super) fn budget(&self) -> Arc<Budget> {
        self.0.budget.clone()
    }

    /// Admits no more calls, and waits for those that run.
    pub async fn close(&self) {
        self.0.budget.close().await;
    }
}

impl Gate {
    async fn answer(self: Arc<Self>, request: Request<Body>, inner: impl Inner) -> Response<Body> {
        let (route, began) = (Route::find(request.uri().path()), Instant::now());
        let is_http = request.extensions().get::<Pass>().is_some_and(|pass| pass.door == Door::Http);
        let counted = route.filter(|route| !is_http && route.need != Need::Node);
        let tally = counted.map(|route| Tally::new(self.host.clone(), route));
        let outcome = self.pass(request, route, inner).await;
        if is_http {
            return web::finish(outcome);
        }
        let mut response = outcome.unwrap_or_else(Status::into_http);
        if let Some(route) = counted {
            self.host.requests.time(route, began.elapsed());
        }
        if let Some(route) = route.filter(|route| route.is_work()) {
            response = response.map(|body| self.outbox.deliver(body, route));
        }
        match tally {
            Some(tally) => tally.follow(response),
            None => response,
        }
    }

    async fn pass(
        &self,
        request: Request<Body>,
        route: Option<&Route>,
        mut inner: impl Inner,
    ) -> Result<Response<Body>, Status> {
        let (parts, body) = request.into_parts();
        let head = Request::from_parts(parts, ());
        let caller = self.host.authorize(&head, route).await.map_err(status_of)?;
        let route = route.ok_or_else(|| Status::unimplemented("this release has no such route"))?;
        let (mut request, mut _permit) = (head.map(|()| body), None);
        request.extensions_mut().insert(caller.role);
        if route.is_mounted_for_nodes() {
            self.host.recognize(&MetadataMap::from_headers(request.headers().clone()))?;
        } else if route.is_work() {
            if request.headers().get(CLUSTER_HEADER).is_some_and(|expected| *expected != *self.cluster) {
                let message = format!("this node is in cluster {}", self.cluster);
                return Err(status_of(Error::new(Reason::WrongCluster, message)));
            }
            if self.host.view().state.version == 0 {
                return Err(away("starting"));
            }
            let admitted = self.budget.admit(request, route.returns_page()).await?;
            (request, _permit) = (admitted.0, Some(admitted.1));
            // A stall from here on uses up the request's time.
            request.extensions_mut().insert(Admitted(Instant::now()));
            if request.extensions().get::<Pass>().is_some_and(|pass| self.host.stalls.since(pass.opened)) {
                return Err(away("waking from a stall"));
            }
        }
        let Some(token) = caller.token.filter(|_| route.may_run_long()) else {
            let Ok(response) = inner.call(request).await;
            return Ok(response);
        };
        let refusal = if route.runs_long_and_writes() { revoked_meanwhile() } else { unknown_token() };
        let Some(Ok(response)) = self.host.while_live(&token, inner.call(request)).await else {
            return Err(status_of(refusal));
        };
        Ok(response.map(|body| until_revoked(self.host.clone(), token, body, refusal)))
    }
}

/// A plain refusal would say that nothing was written.
fn revoked_meanwhile() -> Error {
    Error::new(Reason::OutcomeUnknown, "the token was revoked while the call ran; a write may or may not be applied")
}

/// Once the token is revoked it drops `body`, which cancels the work behind it, and ends the stream with `refusal`.
fn until_revoked(host: Arc<Host>, token: Hash, body: Body, refusal: Error) -> Body {
    if http_body::Body::is_end_stream(&body) {
        return body;
    }
    let frames = stream::unfold(Some((host, token, body, refusal)), async |state| {
        let (host, token, mut body, refusal) = state?;
        let Some(frame) = host.while_live(&token, body.frame()).await else {
            return Some((ending(&status_of(refusal)), None));
        };
        Some((frame?, Some((host, token, body, refusal))))
    });
    Body::new(StreamBody::new(frames))
}

impl<S> Layer<S> for Guard {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded(self.clone(), inner)
    }
}

impl<S> Service<Request<Body>> for Guarded<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.1.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Self(Guard(gate), inner) = std::mem::replace(self, self.clone());
        gate.answer(request, inner).map(Ok).boxed()
    }
}
