//! The services through which other nodes run their queries here.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::{Request, Response, Status, Streaming};
use tower::Service;
use withy_model::Result;
use withy_proto::peer::task_order::Kind;
use withy_proto::peer::tasks_server::Tasks;
use withy_proto::peer::{TaskOrder, TaskReport};
use withy_proto::status_of;

use super::{Turn, gone};
use crate::station::Station;

type Reports = mpsc::UnboundedSender<Result<TaskReport, Status>>;

pub(crate) struct TaskService(pub Arc<Station>);

#[tonic::async_trait]
impl Tasks for TaskService {
    type RunStream = UnboundedReceiverStream<Result<TaskReport, Status>>;

    async fn run(&self, request: Request<Streaming<TaskOrder>>) -> Result<Response<Self::RunStream>, Status> {
        let (station, (reports, queue)) = (self.0.clone(), mpsc::unbounded_channel());
        tokio::spawn(self.0.site.until_stop().run_until_cancelled_owned(async move {
            tokio::select! {
                last = serve(&station, request.into_inner(), &reports) => drop(reports.send(last.map_err(status_of))),
                () = reports.closed() => {}
            }
        }));
        Ok(Response::new(UnboundedReceiverStream::new(queue)))
    }
}

async fn serve(station: &Arc<Station>, mut orders: Streaming<TaskOrder>, reports: &Reports) -> Result<TaskReport> {
    let mut next = async || orders.message().await.ok().flatten().and_then(|order| order.kind);
    let Some(Kind::Start(start)) = next().await else { return Err(gone()) };
    let turn = tokio::select! {
        turn = Turn::take(station, start) => turn?,
        _ = next() => return Err(gone()),
    };
    reports.send(Ok(TaskReport::default())).ok();
    let order = tokio::select! {
        order = next() => order,
        error = turn.task.failed() => return Err(error),
    };
    if let Some(Kind::Finish(_)) = order { turn.finish() } else { Err(gone()) }
}

/// The worker's own service, with each call moved to the threads for queries.
#[derive(Clone)]
pub(crate) struct WorkerService(pub Arc<Station>);

impl NamedService for WorkerService {
    const NAME: &'static str = "worker.WorkerService";
}

impl Service<http::Request<Body>> for WorkerService {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let station = self.0.clone();
        let answering = station.worker.clone().into_worker_server().call(request).map_err(|never| match never {});
        async move { Ok(station.runtime.call(answering).await.unwrap_or_else(|error| status_of(error).into_http())) }
            .boxed()
    }
}
