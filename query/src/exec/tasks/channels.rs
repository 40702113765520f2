//! A task's connections to the workers that run its query's stages.
//!
//! The worker on the same node is called directly. Other nodes are reached over gRPC, and the rows
//! that come from them are counted in the task's report.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, ProducerHead, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use url::Url;
use withy_model::NodeId;
use withy_node::handle::NodeHandle;
use withy_proto::peer::task_report::Traffic;

use super::task::{QUERY_HEADER, Task, add_traffic, task_ended};
use crate::errors::{from_datafusion, interrupted, to_datafusion};
use crate::types::bytes_of;

/// A worker's URL for `datafusion-distributed`. It holds the node's id and not its address, which
/// may change.
pub(crate) fn url_of(node: NodeId) -> Result<Url> {
    Url::parse(&format!("node://{}", node.0))
        .map_err(|cause| DataFusionError::Internal(cause.to_string()))
}

/// Turns the URLs of [`url_of`] into channels.
pub(super) struct Resolver(pub Weak<Task>);

#[async_trait]
impl ChannelResolver for Resolver {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let node = url.host_str().and_then(|id| id.parse().ok()).map(NodeId);
        let (task, node) = self
            .0
            .upgrade()
            .zip(node)
            .ok_or_else(|| to_datafusion(task_ended()))?;
        let mut remote = None;
        let mut headers = HeaderMap::new();
        let handle = &task.context.node;
        if node != handle.id() {
            let (channel, introduction) = handle.channel(node).map_err(to_datafusion)?;
            remote = Some(create_worker_client(BoxCloneSyncChannel::new(channel)));
            headers = introduction;
        }
        headers.insert(QUERY_HEADER, task.start.query.into());
        Ok(Box::new(TaskChannel {
            task,
            node,
            remote,
            headers,
        }))
    }
}

/// One task's channel to the worker of one node.
struct TaskChannel {
    task: Arc<Task>,
    node: NodeId,
    /// `None` if `node` is this node.
    remote: Option<Box<dyn WorkerChannel>>,
    headers: HeaderMap,
}

/// Makes a failure of the gRPC call itself an interruption, after which the query may run again. An
/// error of the stage stays as it is.
fn classify(task: &Task, node: NodeId, error: DataFusionError) -> DataFusionError {
    let status = match &error {
        DataFusionError::External(cause) => cause.downcast_ref::<tonic::Status>(),
        _ => None,
    };
    status
        .map(|status| to_datafusion(node_failed(&task.context.node, node, status)))
        .unwrap_or(error)
}

pub(super) fn node_failed(
    handle: &NodeHandle,
    node: NodeId,
    status: &tonic::Status,
) -> withy_model::Error {
    interrupted(format_args!(
        "node {} failed ({})",
        handle.name_of(node),
        withy_client::describe(status)
    ))
}

#[async_trait]
impl WorkerChannel for TaskChannel {
    async fn coordinator_channel(
        &mut self,
        mut headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        headers.extend(self.headers.clone());
        let sent = match &mut self.remote {
            Some(remote) => {
                remote
                    .coordinator_channel(headers, plan, messages, metrics, context)
                    .await
            }
            None => {
                self.task
                    .worker
                    .coordinator_channel(headers, plan, messages.map(Ok).boxed())
                    .await
            }
        };
        let task = self.task.clone();
        let node = self.node;
        match sent {
            Ok(replies) => Ok(replies
                .map_err(move |error| classify(&task, node, error))
                .boxed()),
            // `datafusion-distributed` looks at this result only when the query ends, and the
            // stage's readers would wait for a plan that never comes. So the task is failed here.
            Err(error) => {
                let error = from_datafusion(classify(&task, node, error));
                task.fail(error.clone());
                Err(to_datafusion(error))
            }
        }
    }

    async fn execute_task(
        &mut self,
        mut headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        // The worker must not put a repartition on top of the stage. The stage was planned with its
        // own, so that the task holds it with the rest of the plan.
        let request = ExecuteTaskRequest {
            producer_head: ProducerHead::None,
            ..request
        };
        let Some(remote) = &mut self.remote else {
            let (streams, _) = self.task.worker.execute_task(request).await?;
            return Ok(streams.into_iter().map(StreamExt::boxed).collect());
        };
        headers.extend(self.headers.clone());
        let stage = request.task_key.stage_id as u64;
        let node = self.node;
        let streams = remote
            .execute_task(headers, request, metrics, context)
            .await?;
        let count = |rows: BoxStream<'static, Result<RecordBatch>>| {
            let task = self.task.clone();
            let counted = rows.map(move |batch| {
                let batch = batch.map_err(|error| classify(&task, node, error))?;
                let traffic = Traffic {
                    rows: batch.num_rows() as u64,
                    bytes: bytes_of(&batch) as u64,
                };
                add_traffic(
                    task.report.lock().received.entry(stage).or_default(),
                    traffic,
                );
                Ok(batch)
            });
            counted.boxed()
        };
        Ok(streams.into_iter().map(count).collect())
    }

    async fn get_worker_info(&mut self, _: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        Ok(GetWorkerInfoResponse {
            version: self.task.worker.version().to_owned(),
        })
    }
}
