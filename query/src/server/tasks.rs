//! The services through which other nodes run their queries here: `Tasks`, which starts and ends a
//! task, and `datafusion-distributed`'s worker service, which carries stages and rows.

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
use withy_model::{Result, Role};
use withy_node::handle::TableRights;
use withy_proto::peer::task_order::Kind;
use withy_proto::peer::tasks_server::Tasks;
use withy_proto::peer::{StatementsReport, StatementsRequest, TaskOrder, TaskReport};
use withy_proto::status_of;
use withy_proto::v1::SqlRequest;

use super::queries::{Messages, Queries};
use super::request::decode;
use crate::exec::tasks::{Executor, task_ended};
use crate::running;

type Reports = mpsc::UnboundedSender<Result<TaskReport, Status>>;

pub(super) struct TaskService(pub Queries);

#[tonic::async_trait]
impl Tasks for TaskService {
    type CoordinateStream = Messages;
    type RunStream = UnboundedReceiverStream<Result<TaskReport, Status>>;

    async fn run(
        &self,
        request: Request<Streaming<TaskOrder>>,
    ) -> Result<Response<Self::RunStream>, Status> {
        let executor = self.0.statements.executor.clone();
        let stop = executor.context.node.until_stop();
        let (reports, queue) = mpsc::unbounded_channel();
        let serving = async move {
            tokio::select! {
                last = serve(&executor, request.into_inner(), &reports) => {
                    reports.send(last.map_err(status_of)).ok();
                }
                () = reports.closed() => {}
            }
        };
        tokio::spawn(stop.run_until_cancelled_owned(serving));
        Ok(Response::new(UnboundedReceiverStream::new(queue)))
    }

    async fn statements(
        &self,
        request: Request<StatementsRequest>,
    ) -> Result<Response<StatementsReport>, Status> {
        let statements = &self.0.statements;
        Ok(Response::new(running::report(
            &statements.running,
            &statements.executor,
            request.get_ref(),
        )))
    }

    /// The node that asks has the statement in its list, and ends it by ending the call.
    async fn coordinate(&self, request: Request<SqlRequest>) -> Result<Response<Messages>, Status> {
        let request = request.into_inner();
        let statements = self.0.statements.clone();
        Ok(self.0.stream(request.format, async move {
            statements
                .run(decode(request, &TableRights::default())?, Role::Read)
                .await
        }))
    }
}

/// Runs one task, and returns its final report. An empty report goes out first, to say that the
/// task was admitted.
async fn serve(
    executor: &Executor,
    mut orders: Streaming<TaskOrder>,
    reports: &Reports,
) -> Result<TaskReport> {
    let mut next = async || {
        orders
            .message()
            .await
            .ok()
            .flatten()
            .and_then(|order| order.kind)
    };
    let Some(Kind::Start(start)) = next().await else {
        return Err(task_ended());
    };
    let mut running = tokio::select! {
        running = executor.admit(start) => running?,
        _ = next() => return Err(task_ended()),
    };
    reports.send(Ok(TaskReport::default())).ok();
    loop {
        let order = tokio::select! {
            order = next() => order,
            error = running.task.failed() => return Err(error),
        };
        let mut answer = TaskReport::default();
        match order {
            Some(Kind::Snapshot(snapshot)) => {
                running.task.set_snapshot(snapshot);
                continue;
            }
            Some(Kind::Pause(_)) => answer.is_paused = running.pause(),
            Some(Kind::Resume(_)) => running.resume(executor).await?,
            Some(Kind::Finish(_)) => return running.finish(),
            _ => return Err(task_ended()),
        }
        reports.send(Ok(answer)).ok();
    }
}

/// The worker's own service, with each call moved to the threads for queries.
#[derive(Clone)]
pub(super) struct WorkerService(pub Arc<Executor>);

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
        let executor = self.0.clone();
        let answering = executor
            .worker
            .clone()
            .into_worker_server()
            .call(request)
            .map_err(|never| match never {});
        async move {
            let response = executor.context.runtime.call(answering).await;
            Ok(response.unwrap_or_else(|error| status_of(error).into_http()))
        }
        .boxed()
    }
}
