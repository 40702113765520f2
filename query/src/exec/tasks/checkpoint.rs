//! Checkpoints: what a node puts over each operator of a plan before it runs it.
//!
//! Most of DataFusion's operators never wait while their input has rows, so Tokio alone could
//! neither cancel them nor run anything else. After each batch a checkpoint fails if its task has
//! ended, and yields if the thread has been busy for long. Within a batch it sets the task's
//! [work limits](crate::work_limits), since any operator may be polled from a Tokio task of its
//! own.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr,
    PlanProperties, ReplaceChildrenOptions, displayable,
};
use datafusion_distributed::NetworkBoundaryExt;
use futures::{Stream, StreamExt, ready};
use prost::Message;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::task::Task;
use crate::errors::to_datafusion;
use crate::exec::step::StepExec;
use crate::exec::stream::Plan;
use crate::work_limits::WorkLimits;

/// How long a query keeps a thread before other queries get it.
const TIME_SLICE: Duration = Duration::from_millis(10);
/// A batch with more than this many times the task's rows for a batch is cut up.
const MOST_OVERSIZE: usize = 4;

/// The same plan, with a checkpoint over each operator that runs on this node.
pub(crate) fn with_checkpoints(plan: &Plan) -> Result<Plan> {
    Ok(Arc::new(Checkpoint(with_checkpoints_below(plan)?)))
}

fn with_checkpoints_below(plan: &Plan) -> Result<Plan> {
    let inputs = plan.children();
    if inputs.is_empty() || plan.is_network_boundary() {
        return Ok(plan.clone());
    }
    let rewrite = if StepExec::replaces_its_input(plan) {
        with_checkpoints_below
    } else {
        with_checkpoints
    };
    let inputs = inputs.into_iter().map(rewrite).collect::<Result<_>>()?;
    let same_properties = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
    plan.clone().replace_children(inputs, same_properties)
}

/// A hash of an operator and of those below it in its stage, which is the same on every node. Two operators that have
/// the same give the same rows.
pub(crate) fn signature(plan: &Plan) -> u64 {
    if let Some(Checkpoint(inner)) = plan.downcast_ref() {
        return signature(inner);
    }
    if let Some(boundary) = plan.as_network_boundary() {
        return boundary.input_stage().num() as u64;
    }
    let own = match plan.downcast_ref::<StepExec>() {
        Some(step) => step.step.encode_to_vec(),
        None => displayable(plan.as_ref())
            .one_line()
            .to_string()
            .into_bytes(),
    };
    plan.children()
        .into_iter()
        .fold(xxh3_64(&own), |hash, input| {
            xxh3_64_with_seed(&signature(input).to_le_bytes(), hash)
        })
}

#[derive(Debug)]
struct Checkpoint(Plan);

impl DisplayAs for Checkpoint {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Checkpoint {
    fn name(&self) -> &str {
        "Checkpoint"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        let missing = || internal_datafusion_err!("a checkpoint has no input");
        Ok(Arc::new(Self(inputs.pop().ok_or_else(missing)?)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let task = Task::of(context.session_config())?;
        let limits = task.work_limits();
        let checked = Checked {
            measured: task.start.analyzes.then(|| signature(&self.0)),
            first_asked: None,
            limits: limits.clone(),
            task,
            batch_rows: context.session_config().batch_size(),
            input: limits.over_call(|| self.0.execute(partition, context))?,
            oversized: None,
            busy_since: None,
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            checked,
        )))
    }
}

struct Checked {
    task: Arc<Task>,
    limits: Arc<WorkLimits>,
    batch_rows: usize,
    input: SendableRecordBatchStream,
    /// What is left of a batch that is being cut up. A series, a filter and rows in memory size
    /// their batches without knowing how wide the rows become above them.
    oversized: Option<RecordBatch>,
    /// When it gave its first batch since it last waited or yielded.
    busy_since: Option<Instant>,
    /// For EXPLAIN ANALYZE: the operator's signature.
    measured: Option<u64>,
    first_asked: Option<Instant>,
}

impl Checked {
    fn poll_batch(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        if let Some(rest) = self.oversized.take() {
            return Poll::Ready(Some(self.first_piece(&rest)));
        }
        let poll = || self.input.poll_next_unpin(context);
        Poll::Ready(match ready!(self.limits.clone().over_call(poll)) {
            Some(Ok(batch)) if batch.num_rows() > MOST_OVERSIZE * self.batch_rows => {
                Some(self.first_piece(&batch))
            }
            other => other,
        })
    }

    fn first_piece(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows().min(self.batch_rows);
        let rest = batch.num_rows() - rows;
        self.oversized = (rest > 0).then(|| batch.slice(rows, rest));
        if batch.num_columns() == 0 {
            return Ok(batch.slice(0, rows));
        }
        // A copy, since a sort would count the memory of the whole batch for each slice of it.
        let picked = UInt64Array::from_iter_values(0..rows as u64);
        Ok(take_record_batch(batch, &picked)?)
    }
}

impl Stream for Checked {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Err(error) = self.task.check() {
            return Poll::Ready(Some(Err(to_datafusion(error))));
        }
        let busy_since = self.busy_since.take();
        if busy_since.is_some_and(|since| since.elapsed() > TIME_SLICE) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let measured = self
            .measured
            .map(|it| (it, *self.first_asked.get_or_insert_with(Instant::now)));
        let batch = ready!(self.poll_batch(context));
        if let Some((signature, first_asked)) = measured {
            let mut report = self.task.report.lock();
            let operator = report.operators.entry(signature).or_default();
            operator.rows += batch
                .iter()
                .flatten()
                .map(|it| it.num_rows() as u64)
                .sum::<u64>();
            operator.micros = operator
                .micros
                .max(first_asked.elapsed().as_micros() as u64);
        }
        self.busy_since = busy_since.or_else(|| Some(Instant::now()));
        Poll::Ready(batch)
    }
}
