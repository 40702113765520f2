//! How a task reaches the stages of its query on other nodes and on its own, and counts the rows that cross.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    ProducerHead, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use url::Url;
use withy_model::NodeId;
use withy_proto::peer::task_report::Traffic;

use super::{QUERY_HEADER, Task, add, gone};
use crate::errors::{from_datafusion, interrupted, to_datafusion};
use crate::station::Station;
use crate::types::bytes_of;

/// It names a node, whose address may change.
pub(crate) fn url_of(node: NodeId) -> Result<Url> {
    Url::parse(&format!("node://{}", node.0)).map_err(|cause| DataFusionError::Internal(cause.to_string()))
}

pub(super) struct Resolver(pub Weak<Task>);

#[async_trait]
impl ChannelResolver for Resolver {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let node = url.host_str().and_then(|id| id.parse().ok()).map(NodeId);
        let (task, node) = self.0.upgrade().zip(node).ok_or_else(|| to_datafusion(gone()))?;
        let (mut remote, mut headers) = (None, HeaderMap::new());
        if node != task.station.site.id() {
            let (channel, introduction) = task.station.site.channel(node).map_err(to_datafusion)?;
            (remote, headers) = (Some(create_worker_client(BoxCloneSyncChannel::new(channel))), introduction);
        }
        headers.insert(QUERY_HEADER, task.start.query.into());
        Ok(Box::new(Line { task, node, remote, headers }))
    }
}

struct Line {
    task: Arc<Task>,
    node: NodeId,
    /// `None` for this node.
    remote: Option<Box<dyn WorkerChannel>>,
    headers: HeaderMap,
}

/// A failure of the call itself, as opposed to one of the stage, is a reason to run the query again.
fn blame(task: &Task, node: NodeId, error: DataFusionError) -> DataFusionError {
    let status = match &error {
        DataFusionError::External(cause) => cause.downcast_ref::<tonic::Status>(),
        _ => None,
    };
    status.map(|status| to_datafusion(lost(&task.station, node, status))).unwrap_or(error)
}

pub(super) fn lost(station: &Station, node: NodeId, status: &tonic::Status) -> withy_model::Error {
    interrupted(format_args!("node {} failed ({})", station.site.name_of(node), withy_client::describe(status)))
}

#[async_trait]
impl WorkerChannel for Line {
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
            Some(remote) => remote.coordinator_channel(headers, plan, messages, metrics, context).await,
            None => self.task.station.worker.coordinator_channel(headers, plan, messages.map(Ok).boxed()).await,
        };
        let (task, node) = (self.task.clone(), self.node);
        match sent {
            Ok(replies) => Ok(replies.map_err(move |error| blame(&task, node, error)).boxed()),
            // Nobody looks at this result before the query ends, and the stage's readers would wait for the plan.
            Err(error) => {
                let error = from_datafusion(blame(&task, node, error));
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
        // The stage was planned with its repartition, which its task holds with the rest.
        let request = ExecuteTaskRequest { producer_head: ProducerHead::None, ..request };
        let Some(remote) = &mut self.remote else {
            let (streams, _) = self.task.station.worker.execute_task(request).await?;
            return Ok(streams.into_iter().map(StreamExt::boxed).collect());
        };
        headers.extend(self.headers.clone());
        let (stage, node) = (request.task_key.stage_id as u64, self.node);
        let streams = remote.execute_task(headers, request, metrics, context).await?;
        let count = |rows: BoxStream<'static, Result<RecordBatch>>| {
            let task = self.task.clone();
            let counted = rows.map(move |batch| {
                let batch = batch.map_err(|error| blame(&task, node, error))?;
                let traffic = Traffic { rows: batch.num_rows() as u64, bytes: bytes_of(&batch) as u64 };
                add(task.report.lock().received.entry(stage).or_default(), traffic);
                Ok(batch)
            });
            counted.boxed()
        };
        Ok(streams.into_iter().map(count).collect())
    }

    async fn get_worker_info(&mut self, _: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        Ok(GetWorkerInfoResponse { version: self.task.station.worker.version().to_owned() })
    }
}
