//! Running the stages that a coordinator sends to this node.
//!
//! A stage runs only within its query's task. The task takes the stage's plan, and the worker is
//! left a weak stand-in, so a stage stops and is freed when its task ends.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};
use datafusion_distributed::{
    DistributedExt, DistributedTaskContext, Worker, WorkerPlanRewriteEvent,
    WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use futures::{FutureExt, StreamExt, stream};
use withy_model::Error;

use super::checkpoint::with_checkpoints;
use super::task::{QUERY_HEADER, Registry, Task, task_ended};
use crate::errors::to_datafusion;

/// A worker that refuses any stage whose query has no task in `running`.
pub(super) fn worker(running: Weak<Registry>) -> Worker {
    let session = move |mut context: WorkerQueryContext| {
        let query = context
            .headers
            .get(QUERY_HEADER)
            .and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
        let task = running
            .upgrade()
            .zip(query)
            .and_then(|(running, query)| running.lock().get(&query).cloned());
        let position = context
            .builder
            .config()
            .as_ref()
            .and_then(|it| it.get_extension::<DistributedTaskContext>());
        let state = task.zip(position).map(|(task, position)| {
            let state = task
                .functions
                .as_ref()
                .map_or(&task.context.state, |it| &it.state);
            let mut state = SessionState::clone(state);
            *state.config_mut() = task
                .config()
                .with_extension(position)
                .with_distributed_worker_plan_rewrite_handler(hand_to_task);
            state
        });
        std::future::ready(state.ok_or_else(|| to_datafusion(task_ended())))
    };
    Worker::from_session_builder(session)
}

/// Gives a stage's plan to its task, and returns the stand-in.
fn hand_to_task(event: WorkerPlanRewriteEvent<'_>) -> Result<WorkerPlanRewriteEventResponse> {
    let plan = with_checkpoints(&event.plan)?;
    let stage = Stage {
        properties: plan.properties().clone(),
        plan: Arc::downgrade(&plan),
    };
    Task::of(event.session_config)?.hold(plan);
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

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// The worker would mistake a panic, or an input that was stopped, for the end of the rows.
    /// Here both become errors.
    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let task = Task::of(context.session_config())?;
        let rows = self
            .plan
            .upgrade()
            .ok_or_else(|| to_datafusion(task_ended()))?
            .execute(partition, context)?;
        let guarded = stream::try_unfold((rows, task), async |(mut rows, task)| {
            let next = task
                .ended
                .run_until_cancelled(AssertUnwindSafe(rows.next()).catch_unwind())
                .await;
            if let Some(Err(_)) = next {
                task.fail(Error::internal(
                    "a part of the query panicked; the node's log says where",
                ));
            }
            task.check().map_err(to_datafusion)?;
            let batch = next.and_then(Result::ok).flatten().transpose()?;
            Ok(batch.map(|batch| (batch, (rows, task))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            guarded,
        )))
    }
}
