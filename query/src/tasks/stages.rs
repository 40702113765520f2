//! Running the stages that a coordinator sends to this node.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use datafusion_distributed::{
    DistributedExt, DistributedTaskContext, Worker, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
    WorkerQueryContext,
};
use futures::{FutureExt, StreamExt, stream};
use withy_model::Error;

use super::{QUERY_HEADER, Task, gone};
use crate::errors::to_datafusion;
use crate::station::Station;

pub(crate) fn worker(station: Weak<Station>) -> Worker {
    let session = move |mut context: WorkerQueryContext| {
        let query = context.headers.get(QUERY_HEADER).and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
        let task = station.upgrade().zip(query).and_then(|(station, query)| station.tasks.lock().get(&query).cloned());
        let place = context.builder.config().as_ref().and_then(|it| it.get_extension::<DistributedTaskContext>());
        let state = task.zip(place).map(|(task, place)| {
            let mut state = task.station.state.clone();
            *state.config_mut() =
                task.config().with_extension(place).with_distributed_worker_plan_rewrite_handler(hand_to_task);
            state
        });
        std::future::ready(state.ok_or_else(|| to_datafusion(gone())))
    };
    Worker::from_session_builder(session)
}

fn hand_to_task(event: WorkerPlanRewriteEvent<'_>) -> Result<WorkerPlanRewriteEventResponse> {
    let stage = Stage { properties: event.plan.properties().clone(), plan: Arc::downgrade(&event.plan) };
    Task::of(event.session_config)?.hold(event.plan);
    Ok(WorkerPlanRewriteEventResponse::new(Arc::new(stage)))
}

/// Stands in for a plan that its task holds.
#[derive(Debug)]
struct Stage {
    properties: Arc<PlanProperties>,
    plan: Weak<dyn ExecutionPlan>,
}

impl DisplayAs for Stage {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Stage {
    fn name(&self) -> &str {
        "Stage"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// The worker would take a panic, or an input that was stopped, for the end of the rows. Here both are errors.
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let task = Task::of(context.session_config())?;
        let rows = self.plan.upgrade().ok_or_else(|| to_datafusion(gone()))?.execute(partition, context)?;
        let guarded = stream::try_unfold((rows, task), async |(mut rows, task)| {
            let next = task.ended.run_until_cancelled(AssertUnwindSafe(rows.next()).catch_unwind()).await;
            if let Some(Err(_)) = next {
                task.fail(Error::internal("a part of the query panicked; the node's log says where"));
            }
            task.check().map_err(to_datafusion)?;
            Ok(next.and_then(Result::ok).flatten().transpose()?.map(|batch| (batch, (rows, task))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), guarded)))
    }
}
