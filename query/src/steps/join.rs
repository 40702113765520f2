//! One node's part of a join, within its memory.
//!
//! The left side is read into memory for a hash join. If it turns out not to fit, both sides spill. So a wrong
//! estimate costs time, and not the query. But one side of a join without equal columns must fit.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use withy_proto::peer::JoinStep;

use super::replay::replay;
use super::{Batches, Plan, lookup, spill};
use crate::tasks::Task;
use crate::types::bytes_of;

/// What the hash table takes for each row.
const ENTRY_BYTES: usize = 32;
const SLICE_ROWS: usize = 128;

pub(super) fn run(step: &JoinStep, plan: &Plan, task: Arc<Task>, context: Arc<TaskContext>) -> Result<Batches> {
    if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        return in_slices(join, context);
    }
    let Some(join) = plan.downcast_ref::<HashJoinExec>() else { return Ok(plan.execute(0, context)?.boxed()) };
    let join = Joiner { pattern: join.builder().build()?, task, context };
    Ok(match step.lookup.clone() {
        Some(lookup) => lookup::run(lookup, join)?,
        None => join.run().try_flatten_stream().boxed(),
    })
}

/// A nested loop never pauses within a batch of its right side, so those are kept short for it to be cancelled.
fn in_slices(join: &NestedLoopJoinExec, context: Arc<TaskContext>) -> Result<Batches> {
    let slices = |batch: RecordBatch| {
        stream::iter((0..batch.num_rows()).step_by(SLICE_ROWS)).then(move |start| {
            let slice = batch.slice(start, SLICE_ROWS.min(batch.num_rows() - start));
            tokio::task::yield_now().map(|()| Ok(slice))
        })
    };
    let right =
        replay(join.right().schema(), join.right().execute(0, context.clone())?.map_ok(slices).try_flatten().boxed());
    let left = replay(join.left().schema(), join.left().execute(0, context.clone())?.boxed());
    let join = NestedLoopJoinExec::try_new(left, right, join.filter().cloned(), join.join_type(), None)?;
    Ok(join.execute(0, context)?.boxed())
}

pub(super) struct Joiner {
    /// It is never run itself.
    pub pattern: HashJoinExec,
    pub task: Arc<Task>,
    pub context: Arc<TaskContext>,
}

/// What a batch takes in a hash join, which copies its batches into one.
pub(super) fn held_bytes(batch: &RecordBatch) -> usize {
    2 * bytes_of(batch) + ENTRY_BYTES * batch.num_rows()
}

/// Frees `memory` once `batches` end.
pub(super) fn holding(batches: Batches, memory: MemoryReservation) -> Batches {
    let next = async |(mut batches, memory): (Batches, MemoryReservation)| {
        Ok(batches.try_next().await?.map(|batch| (batch, (batches, memory))))
    };
    stream::try_unfold((batches, memory), next).boxed()
}

impl Joiner {
    pub fn schema(&self, side: usize) -> SchemaRef {
        [self.pattern.left(), self.pattern.right()][side].schema()
    }

    pub fn reserve(&self) -> MemoryReservation {
        MemoryConsumer::new("Join").with_can_spill(true).register(self.context.memory_pool())
    }

    async fn run(self) -> Result<Batches> {
        let (mut left, memory) = (self.pattern.left().execute(0, self.context.clone())?, self.reserve());
        let (right, context, mut held) = (self.pattern.right().clone(), self.context.clone(), Vec::new());
        let right = stream::once(async move { right.execute(0, context) }).try_flatten().boxed();
        while let Some(batch) = left.try_next().await? {
            let fits = memory.try_grow(held_bytes(&batch)).is_ok();
            held.push(Ok(batch));
            if !fits {
                let left = holding(stream::iter(held).boxed(), memory).chain(left).boxed();
                return Ok(spill::run(Arc::new(self), [left, right], 0));
            }
        }
        Ok(holding(self.hash([stream::iter(held).boxed(), right], 0)?, memory))
    }

    /// The caller answers for the memory of the side `held`.
    pub fn hash(&self, [left, right]: [Batches; 2], held: usize) -> Result<Batches> {
        let sides = vec![replay(self.schema(0), left), replay(self.schema(1), right)];
        let join = self.pattern.builder().reset_state().with_new_children(sides)?.build()?;
        let join = if held == 0 { Arc::new(join) } else { join.swap_inputs(PartitionMode::CollectLeft)? };
        let memory_pool = Arc::new(UnboundedMemoryPool::default());
        let resources = RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&self.context.runtime_env()) };
        let config = self.context.session_config().clone();
        let (scalar, higher, aggregate, window) = Default::default();
        let context =
            TaskContext::new(None, String::new(), config, scalar, higher, aggregate, window, resources.into());
        Ok(join.execute(0, Arc::new(context))?.boxed())
    }
}
