//! The service `grpc.health.v1.Health`.
//!
//! The empty name asks about liveness. The name of any service that the node has asks about
//! readiness, as `/readyz` judges it. That is worked out on demand, so it costs nothing while
//! nobody asks.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::context::Context;
use crate::server::Readiness;
use crate::server::access::Route;
use crate::server::guard::unavailable;

/// How often a watch polls. All watches share one result, so the meta group is asked no more often.
const WATCH_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct HealthService {
    context: Arc<Context>,
    readiness: Arc<Readiness>,
    /// Whether the services for joins and SQL are mounted.
    runs_queries: bool,
    /// The readiness that a watch last found, and when.
    last_readiness: Arc<Mutex<Option<(Instant, ServingStatus)>>>,
}

/// What a name asks about.
#[derive(Clone, Copy)]
enum Subject {
    Liveness,
    Readiness,
    Unknown,
}

fn reply(status: ServingStatus) -> HealthCheckResponse {
    HealthCheckResponse {
        status: status.into(),
    }
}

impl HealthService {
    pub fn new(context: Arc<Context>, readiness: Arc<Readiness>, runs_queries: bool) -> Self {
        Self {
            context,
            readiness,
            runs_queries,
            last_readiness: Arc::default(),
        }
    }

    fn subject(&self, service: &str) -> Subject {
        match Route::of_service(service) {
            Some(route) if self.runs_queries || !route.is_for_queries() => Subject::Readiness,
            _ if service.is_empty() => Subject::Liveness,
            _ => Subject::Unknown,
        }
    }

    async fn readiness(&self) -> ServingStatus {
        match self.readiness.why_not().await {
            None => ServingStatus::Serving,
            Some(_) => ServingStatus::NotServing,
        }
    }

    async fn recent_readiness(&self) -> ServingStatus {
        let mut last = self.last_readiness.lock().await;
        if let Some((at, status)) = *last
            && at.elapsed() < WATCH_PAUSE
        {
            return status;
        }
        let status = self.readiness().await;
        *last = Some((Instant::now(), status));
        status
    }

    /// Waits for a status other than the one that a watch last sent.
    async fn next_status(&self, subject: Subject, sent: Option<ServingStatus>) -> ServingStatus {
        loop {
            let status = match subject {
                Subject::Liveness => ServingStatus::Serving,
                Subject::Readiness => self.recent_readiness().await,
                Subject::Unknown => ServingStatus::ServiceUnknown,
            };
            if sent != Some(status) {
                return status;
            }
            sleep(WATCH_PAUSE).await;
        }
    }

    /// What a watch sends next. `None` once the node stops, after it has taken back a `Serving`.
    async fn next_update(
        &self,
        subject: Subject,
        sent: Option<ServingStatus>,
    ) -> Option<ServingStatus> {
        let change = self.next_status(subject, sent);
        match self.context.stop.run_until_cancelled(change).await {
            None if sent == Some(ServingStatus::Serving) => Some(ServingStatus::NotServing),
            changed => changed,
        }
    }
}

#[tonic::async_trait]
impl Health for HealthService {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        let status = match self.subject(&request.get_ref().service) {
            Subject::Liveness => ServingStatus::Serving,
            Subject::Readiness => self.readiness().await,
            Subject::Unknown => return Err(Status::not_found("this node has no such service")),
        };
        Ok(Response::new(reply(status)))
    }

    /// When the node stops, a watch says so and ends, or the server would wait for it.
    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let subject = self.subject(&request.get_ref().service);
        let first = (self.clone(), None::<ServingStatus>);
        let updates = stream::unfold(first, move |(service, sent)| async move {
            let status = service.next_update(subject, sent).await?;
            Some((Ok(reply(status)), (service, Some(status))))
        });
        let end = stream::iter([Err(unavailable("stopping"))]);
        Ok(Response::new(updates.chain(end).boxed()))
    }
}
