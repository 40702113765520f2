//! The service `grpc.health.v1.Health`.
//!
//! The empty name is liveness. The name of any service that the node has is readiness, as `/readyz` judges it. That is
//! worked out when somebody asks, so it costs nothing while nobody does.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use super::budget::away;
use crate::access::Route;
use crate::host::Host;
use crate::web::why_not_ready;

/// How often a watch looks. However many there are, the meta group is asked no more often for them.
const WATCH_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct HealthApi {
    host: Arc<Host>,
    /// The readiness that a watch last found, and when.
    watched: Arc<Mutex<Option<(Instant, ServingStatus)>>>,
}

/// What a name asks about.
#[derive(Clone, Copy)]
enum Subject {
    Liveness,
    Readiness,
    Unknown,
}

pub(super) fn server(host: &Arc<Host>) -> HealthServer<HealthApi> {
    HealthServer::new(HealthApi { host: host.clone(), watched: Arc::default() })
}

fn reply(status: ServingStatus) -> HealthCheckResponse {
    HealthCheckResponse { status: status.into() }
}

impl HealthApi {
    fn subject(&self, service: &str) -> Subject {
        let runs_queries = self.host.activity.get().is_some();
        match Route::of_service(service) {
            Some(route) if runs_queries || !route.is_for_queries() => Subject::Readiness,
            _ if service.is_empty() => Subject::Liveness,
            _ => Subject::Unknown,
        }
    }

    async fn readiness(&self) -> ServingStatus {
        match why_not_ready(&self.host).await {
            None => ServingStatus::Serving,
            Some(_) => ServingStatus::NotServing,
        }
    }

    async fn recent_readiness(&self) -> ServingStatus {
        let mut watched = self.watched.lock().await;
        if let Some((_, status)) = watched.filter(|(at, _)| at.elapsed() < WATCH_PAUSE) {
            return status;
        }
        let status = self.readiness().await;
        *watched = Some((Instant::now(), status));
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
}

#[tonic::async_trait]
impl Health for HealthApi {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>, Status> {
        let status = match self.subject(&request.get_ref().service) {
            Subject::Liveness => ServingStatus::Serving,
            Subject::Readiness => self.readiness().await,
            Subject::Unknown => return Err(Status::not_found("this node has no such service")),
        };
        Ok(Response::new(reply(status)))
    }

    /// When the node stops, a watch says so and ends, or the server would wait for it.
    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let subject = self.subject(&request.get_ref().service);
        let changes = stream::unfold((self.clone(), None::<ServingStatus>), move |(api, sent)| async move {
            let next = api.host.stop.run_until_cancelled(api.next_status(subject, sent)).await;
            let status = match next {
                Some(status) => status,
                None if sent == Some(ServingStatus::Serving) => ServingStatus::NotServing,
                None => return None,
            };
            Some((Ok(reply(status)), (api, Some(status))))
        });
        Ok(Response::new(changes.chain(stream::iter([Err(away("stopping"))])).boxed()))
    }
}
