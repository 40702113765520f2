//! The one middleware that every request passes before its service sees it, on each of a node's
//! ports.
//!
//! In order, it checks who may call the route, admits the call to the node's memory (`budget`), and
//! ends a long call whose token is revoked. On the way out it bounds unread replies (`outbox`) and
//! counts the call (`counted`).

mod budget;
mod counted;
mod outbox;
mod pass;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Instant;

use futures::future::BoxFuture;
use futures::{FutureExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tower::{Layer, Service};
use withy_model::{Error, Reason};
use withy_proto::{CLUSTER_HEADER, status_of};

use self::budget::Budget;
pub(super) use self::budget::unavailable;
use self::counted::CountedCall;
use self::outbox::{Outbox, ending};
use super::access::{Access, ConnectionInfo, Need, Port, Route, unknown_token};
use super::web::{self, RequestMetrics};
use crate::cluster::tokens::Hash;
use crate::cluster::{LiveTokens, ViewCache};
use crate::context::Context;
use crate::handle::Pass;
use crate::transport::handshake::PeerCheck;

const LEAST_OUTBOX_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub(crate) struct Guard(Arc<State>);

struct State {
    context: Arc<Context>,
    view: Arc<ViewCache>,
    access: Access,
    peers: Arc<PeerCheck>,
    metrics: Arc<RequestMetrics>,
    /// The cluster's id, as a header spells it.
    cluster: String,
    budget: Budget,
    outbox: Arc<Outbox>,
}

/// When the guard let a request in. Its time counts from then.
#[derive(Clone)]
pub(super) struct Admitted(pub Instant);

/// A service behind the guard.
#[derive(Clone)]
pub(crate) struct Guarded<S> {
    guard: Guard,
    inner: S,
}

trait Inner:
    Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Send
{
}
impl<S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Send>
    Inner for S
{
}

impl Guard {
    /// Requests get a quarter of the node's `memory_bytes`, and unread replies an eighth.
    pub fn new(
        context: Arc<Context>,
        view: Arc<ViewCache>,
        access: Access,
        peers: Arc<PeerCheck>,
        metrics: Arc<RequestMetrics>,
        memory_bytes: u64,
    ) -> Self {
        let outbox_bytes = usize::try_from(memory_bytes / 8).unwrap_or(usize::MAX);
        Self(Arc::new(State {
            cluster: context.cluster.to_string(),
            budget: Budget::new(context.clone(), memory_bytes / 4),
            outbox: Outbox::new(outbox_bytes.max(LEAST_OUTBOX_BYTES)),
            context,
            view,
            access,
            peers,
            metrics,
        }))
    }

    pub(super) fn needs_token(&self, connection: ConnectionInfo) -> withy_model::Result<bool> {
        self.0.access.needs_token(connection)
    }

    /// Lets in a connection that speaks PostgreSQL's protocol. Each of its statements checks its own role.
    pub(super) async fn admit_visitor(
        self,
        connection: ConnectionInfo,
        secret: String,
    ) -> withy_model::Result<Arc<dyn Pass>> {
        let caller = self.0.access.authenticate(connection, Some(secret)).await?;
        if self.0.view.get().state.version == 0 {
            return Err(Error::new(Reason::Unreachable, "the node is starting"));
        }
        Ok(Arc::new(pass::Admission {
            guard: self,
            requester: caller.requester(Some(&connection)),
            caller,
        }))
    }

    /// Takes the memory for one page of a stream.
    pub(super) async fn admit_page(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.0.budget.admit_page().await
    }

    /// Admits no more calls, and waits for those that run.
    pub async fn close(&self) {
        self.0.budget.close().await;
    }
}

impl State {
    async fn answer(self: Arc<Self>, request: Request<Body>, inner: impl Inner) -> Response<Body> {
        let route = Route::find(request.uri().path());
        let began = Instant::now();
        let connection = request.extensions().get::<ConnectionInfo>();
        let is_http = connection.is_some_and(|it| it.port == Port::Http);
        let client_route = route.filter(|route| !is_http && route.need != Need::Node);
        let counted = client_route.map(|route| CountedCall::new(self.metrics.clone(), route));
        let outcome = self.admit_and_call(request, route, inner).await;
        if is_http {
            return web::finish(outcome);
        }
        let mut response = outcome.unwrap_or_else(Status::into_http);
        if let Some(route) = client_route {
            self.metrics.time(route, began.elapsed());
        }
        if let Some(route) = route.filter(|route| route.is_work()) {
            response = response.map(|body| self.outbox.deliver(body, route));
        }
        match counted {
            Some(counted) => counted.follow(response),
            None => response,
        }
    }

    async fn admit_and_call(
        &self,
        request: Request<Body>,
        route: Option<&Route>,
        mut inner: impl Inner,
    ) -> Result<Response<Body>, Status> {
        let (parts, body) = request.into_parts();
        let head = Request::from_parts(parts, ());
        let caller = self
            .access
            .authorize(&head, route)
            .await
            .map_err(status_of)?;
        let route = route.ok_or_else(|| Status::unimplemented("this release has no such route"))?;
        let mut request = head.map(|()| body);
        request.extensions_mut().insert(caller.role);
        if route.names_requester() {
            let requester = caller.requester(request.extensions().get());
            request.extensions_mut().insert(requester);
        }
        if caller.tables.is_limited() {
            request.extensions_mut().insert(caller.tables);
        }
        if let Some(&ConnectionInfo { id, .. }) = request.extensions().get() {
            request.extensions_mut().insert(id);
        }
        let _memory;
        if route.is_mounted_for_nodes() {
            let headers = MetadataMap::from_headers(request.headers().clone());
            self.peers.recognize(&headers).map_err(status_of)?;
        } else if route.is_work() {
            (request, _memory) = self.admit_work(request, route).await?;
        }
        let Some(token) = caller.token.filter(|_| route.may_run_long()) else {
            let Ok(response) = inner.call(request).await;
            return Ok(response);
        };
        let tokens = &self.access.tokens;
        let refusal = if route.runs_long_and_writes() {
            revoked_meanwhile()
        } else {
            unknown_token()
        };
        let Some(Ok(response)) = tokens.while_live(&token, inner.call(request)).await else {
            return Err(status_of(refusal));
        };
        Ok(response.map(|body| until_revoked(tokens.clone(), token, body, refusal)))
    }

    /// Lets in a client's call on the data or the cluster, and returns the memory that it holds.
    async fn admit_work(
        &self,
        request: Request<Body>,
        route: &Route,
    ) -> Result<(Request<Body>, OwnedSemaphorePermit), Status> {
        if request
            .headers()
            .get(CLUSTER_HEADER)
            .is_some_and(|expected| *expected != *self.cluster)
        {
            let message = format!("this node is in cluster {}", self.cluster);
            return Err(status_of(Error::new(Reason::WrongCluster, message)));
        }
        if self.view.get().state.version == 0 {
            return Err(unavailable("starting"));
        }
        let (mut request, memory) = if route.may_start_silent() {
            (request, self.budget.admit_stream().await?)
        } else {
            self.budget.admit(request, route.returns_page()).await?
        };
        // Before the check, so that a stall after it uses up the request's time.
        request.extensions_mut().insert(Admitted(Instant::now()));
        let connection = request.extensions().get::<ConnectionInfo>();
        if connection.is_some_and(|it| self.context.stalls.since(it.opened)) {
            return Err(unavailable("waking from a stall"));
        }
        Ok((request, memory))
    }
}

/// A plain refusal would say that nothing was written.
fn revoked_meanwhile() -> Error {
    Error::new(
        Reason::OutcomeUnknown,
        "the token was revoked while the call ran; a write may or may not be applied",
    )
}

/// Once the token is revoked it drops `body`, which cancels the work behind it, and ends the stream
/// with `refusal`.
fn until_revoked(tokens: Arc<LiveTokens>, token: Hash, body: Body, refusal: Error) -> Body {
    if http_body::Body::is_end_stream(&body) {
        return body;
    }
    let frames = stream::unfold(Some(body), move |body| {
        let tokens = tokens.clone();
        let token = token.clone();
        let refusal = refusal.clone();
        async move {
            let mut body = body?;
            match tokens.while_live(&token, body.frame()).await {
                Some(frame) => Some((frame?, Some(body))),
                None => Some((ending(&status_of(refusal)), None)),
            }
        }
    });
    Body::new(StreamBody::new(frames))
}

impl<S> Layer<S> for Guard {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded {
            guard: self.clone(),
            inner,
        }
    }
}

impl<S> Service<Request<Body>> for Guarded<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut task::Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        // The service that was polled ready goes with the call, and a clone stays.
        let Self { guard, inner } = std::mem::replace(self, self.clone());
        guard.0.answer(request, inner).map(Ok).boxed()
    }
}
