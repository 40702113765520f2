//! [`Connection`], and the retry loop that every request goes through.
//!
//! The loop does the I/O, and [`RetryState`] makes the decisions. Every request names the cluster
//! that it is meant for, so a node of another cluster refuses it.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};
use withy_model::{Error, Reason, Result, TableId};
use withy_proto::v1::{self, cluster_client::ClusterClient};
use withy_proto::{
    BUSY_HEADER, CLUSTER_HEADER, DIRECT_HEADER, KEYS_HEADER, encode_duration, stale_route_hint,
};

use super::discovery::{Discovered, discover};
use super::level::KnownLevel;
use super::{Options, layout, method};
use crate::retry::{CallKind, Effect, RetryState, UNBOUNDED, attempt_error, is_transient};
use crate::routing::{Definitions, Destination, Hop, Reading, RouteCache, Shape, Target, Topology};
use crate::transport::Bearer;

/// A handle on a cluster. Clones share the channels and the caches.
#[derive(Clone)]
pub(crate) struct Connection {
    shared: Arc<Shared>,
    timeout: Duration,
    /// The header that names the keys which its calls give values for.
    keys: Option<AsciiMetadataValue>,
    /// How old the state may be that its gets, scans and finds answer from.
    staleness: Duration,
}

pub(super) struct Shared {
    pub cluster_id: AsciiMetadataValue,
    pub bearer: Bearer,
    pub routes: RouteCache,
    definitions: Definitions,
    level: KnownLevel,
    runtime: Handle,
}

impl Connection {
    /// Fetches the layout through one of `endpoints`, and starts the task that keeps it fresh.
    pub async fn open(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        options: Options,
    ) -> Result<Self> {
        let targets = endpoints
            .into_iter()
            .map(|it| Target::open(it.as_ref(), options.tls.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        if targets.is_empty() {
            return Err(Error::invalid("no endpoint was given"));
        }
        let timeout = options.timeout.min(UNBOUNDED);
        // A token is never sent in the clear.
        let bearer = if options.tls.is_some() {
            options.bearer?
        } else {
            Bearer::default()
        };
        let Discovered { layout, answered } = discover(&targets, &bearer, timeout).await?;
        let cluster_id = layout
            .cluster_id
            .parse()
            .map_err(|_| Error::internal("a node sent a malformed cluster id"))?;

        let mut topology = Topology::new(targets.clone(), options.tls, options.zone);
        for target in &targets {
            if !answered.contains(&target.address) {
                topology.mark_failed(target);
            }
        }
        topology.update(layout);
        let (routes, refresh_requests) = RouteCache::new(topology);
        let shared = Arc::new(Shared {
            cluster_id,
            bearer,
            routes,
            definitions: Definitions::default(),
            level: KnownLevel::default(),
            runtime: Handle::current(),
        });
        tokio::spawn(layout::keep_fresh(
            Arc::downgrade(&shared),
            refresh_requests,
        ));
        Ok(Self {
            shared,
            timeout,
            keys: None,
            staleness: Duration::ZERO,
        })
    }

    /// The most time for one call, retries included.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// A handle for calls that have already used up `spent` of their timeout.
    pub fn after(&self, spent: Duration) -> Self {
        self.within(self.timeout.saturating_sub(spent))
    }

    /// A handle for calls with another timeout.
    pub fn within(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }

    /// A handle for calls that give values for these tables' keys. A node refuses such a call once a key
    /// has other columns, for which the values would name another row.
    pub fn holding(&self, shapes: impl IntoIterator<Item = Shape>) -> Self {
        let keys = shapes.into_iter().filter(|it| it.origin != TableId::KV);
        let keys: Vec<_> = keys
            .map(|it| format!("{}:{}", it.origin.0, it.key_version))
            .collect();
        Self {
            keys: (!keys.is_empty())
                .then(|| keys.join(",").parse().ok())
                .flatten(),
            ..self.clone()
        }
    }

    pub fn with_staleness(&self, staleness: Duration) -> Self {
        Self {
            staleness,
            ..self.clone()
        }
    }

    /// The field `max_staleness` of its reads.
    pub fn max_staleness(&self) -> Option<prost_types::Duration> {
        (!self.staleness.is_zero()).then(|| encode_duration(self.staleness))
    }

    /// See [`RouteCache::for_read`].
    pub fn for_read(&self, usual: Destination) -> (Destination, Option<Reading>) {
        self.routes().for_read(usual, !self.staleness.is_zero())
    }

    /// [`Self::call`] for a request that any replica can answer.
    pub async fn read_rows<M: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        usual: Destination,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<R> {
        let (destination, _reading) = self.for_read(usual);
        self.call(destination, Effect::Reads, message, send).await
    }

    /// One attempt at a request that changes nothing, on one node, for as long as that stays up.
    pub async fn ask<M, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        node: &Target,
        message: M,
        send: impl FnOnce(Channel, Request<M>) -> F,
    ) -> Result<R> {
        let reply = send(
            node.channel.clone(),
            self.request(message, UNBOUNDED, false),
        )
        .await;
        let failed = |status| attempt_error(&status, Effect::Reads, &node.address);
        reply.map(Response::into_inner).map_err(failed)
    }

    /// Fetches the layout now.
    pub async fn refresh_layout(&self) -> Result<()> {
        let layout = self.read(v1::GetLayoutRequest {}, method!(ClusterClient::get_layout));
        self.routes().update(layout.await?);
        Ok(())
    }

    pub fn level(&self) -> &KnownLevel {
        &self.shared.level
    }

    pub fn routes(&self) -> &RouteCache {
        &self.shared.routes
    }

    pub fn definitions(&self) -> &Definitions {
        &self.shared.definitions
    }

    /// The runtime that the channels run on. Background work is spawned there, since a `Drop` may
    /// run outside any runtime.
    pub fn runtime(&self) -> &Handle {
        &self.shared.runtime
    }

    /// [`Self::call`] for a request that changes nothing, and that any node may take.
    pub fn read<M: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> impl Future<Output = Result<R>> {
        self.call(Destination::AnyNode, Effect::Reads, message, send)
    }

    /// [`Self::call`] for a request that changes something, and that any node may take.
    pub fn write<M: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> impl Future<Output = Result<R>> {
        self.call(Destination::AnyNode, Effect::Writes, message, send)
    }

    /// Sends `message` with `send` until there is an answer or the timeout has passed.
    pub async fn call<M: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        destination: Destination,
        effect: Effect,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<R> {
        let kind = CallKind::Ordinary;
        self.call_as(kind, destination, effect, message, |target, request, _| {
            send(target.channel, request)
        })
        .await
    }

    /// [`Self::call`] for any kind of call. `send` is given the node, and also told when an
    /// ordinary attempt would be given up.
    pub async fn call_as<M: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        kind: CallKind,
        destination: Destination,
        effect: Effect,
        message: M,
        send: impl Fn(Target, Request<M>, Instant) -> F,
    ) -> Result<R> {
        let mut retry = RetryState::new(kind, destination, self.timeout, Instant::now());
        loop {
            let Hop { target, is_direct } = self.routes().pick(retry.destination());
            let attempt = retry.attempt(Instant::now());
            let request = self.request(message.clone(), attempt.limit, is_direct);
            let node = target.clone();
            let end = attempt.began + attempt.limit;
            let status = match timeout_at(end, send(node, request, attempt.ordinary_end)).await {
                Ok(Ok(response)) => {
                    let busy = response.metadata().get(BUSY_HEADER);
                    if let Some(reads) = busy.and_then(|it| it.to_str().ok()?.parse().ok()) {
                        target.load.report(reads);
                    }
                    return Ok(response.into_inner());
                }
                Ok(Err(status)) => status,
                Err(_) => Status::deadline_exceeded("no answer in time"),
            };
            let error = attempt_error(&status, effect, &target.address);
            self.update_routes(&target, error.reason, &status);
            let pause = retry.failed(attempt, error, Instant::now())?;
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
    }

    /// Wraps `message` in the headers of one attempt.
    fn request<M>(&self, message: M, limit: Duration, is_direct: bool) -> Request<M> {
        let mut request = self.shared.bearer.request(message);
        request.set_timeout(limit);
        let headers = request.metadata_mut();
        headers.insert(CLUSTER_HEADER, self.shared.cluster_id.clone());
        if let Some(keys) = &self.keys {
            headers.insert(KEYS_HEADER, keys.clone());
        }
        if is_direct {
            headers.insert(DIRECT_HEADER, AsciiMetadataValue::from_static("1"));
        }
        request
    }

    /// Tells the routing cache what a failed attempt has shown.
    fn update_routes(&self, target: &Target, reason: Reason, status: &Status) {
        let routes = self.routes();
        match reason {
            Reason::StaleRoute => {
                if let Some((group, leader)) = stale_route_hint(status) {
                    routes.set_leader(group, leader);
                }
                routes.request_refresh();
            }
            Reason::Overloaded => routes.request_refresh(),
            // A locked key says nothing about the route or the node.
            Reason::Contended => {}
            // If the query is started again, it goes to another node.
            Reason::QueryInterrupted => routes.mark_failed(target),
            reason if is_transient(reason) => {
                routes.mark_failed(target);
                routes.request_refresh();
            }
            _ => {}
        }
    }
}
