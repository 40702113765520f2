//! The hash join.
//!
//! The left side is read into memory as the build side. If it turns out not to fit, both sides
//! spill. So a wrong estimate costs time, and does not fail the query.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use futures::{StreamExt, TryStreamExt, stream};

use super::key_set::KeySet;
use super::replay::replay;
use super::spill;
use crate::exec::stream::{Batches, Plan};
use crate::exec::tasks::Task;
use crate::types::bytes_of;

/// What the hash table takes for each row.
const ENTRY_BYTES: usize = 32;
/// How many times wider than the planner's estimate rows may be, before batches are made shorter.
const WIDTH_TOLERANCE: usize = 4;

pub(super) struct HashJoin {
    /// The join as it was planned. It never runs itself: copies of it do, over other inputs.
    pub template: HashJoinExec,
    pub task: Arc<Task>,
    pub context: Arc<TaskContext>,
}

/// The memory that a batch takes on the build side. DataFusion copies those batches into one, so
/// the rows count twice.
pub(super) fn held_bytes(batch: &RecordBatch) -> usize {
    2 * bytes_of(batch) + ENTRY_BYTES * batch.num_rows()
}

/// The mean size of a row.
pub(super) fn row_bytes(batch: &RecordBatch) -> usize {
    bytes_of(batch) / batch.num_rows().max(1)
}

/// The same batches, with `memory` kept reserved until they end.
pub(super) fn holding(batches: Batches, memory: MemoryReservation) -> Batches {
    let next = async |(mut batches, memory): (Batches, MemoryReservation)| {
        Ok(batches
            .try_next()
            .await?
            .map(|batch| (batch, (batches, memory))))
    };
    stream::try_unfold((batches, memory), next).boxed()
}

impl HashJoin {
    pub fn schema(&self, side: usize) -> SchemaRef {
        [self.template.left(), self.template.right()][side].schema()
    }

    pub fn reserve(&self) -> MemoryReservation {
        MemoryConsumer::new("Join")
            .with_can_spill(true)
            .register(self.context.memory_pool())
    }

    /// How many rows of this size go in a batch. The planner cannot know the size of some values,
    /// such as those of `string_agg`.
    pub fn batch_rows(&self, row_bytes: usize) -> usize {
        let pool = &self.task.context.pool;
        let fitting = pool.batch_rows((row_bytes / WIDTH_TOLERANCE) as u64);
        fitting.min(self.context.session_config().batch_size())
    }

    pub async fn run(self) -> Result<Batches> {
        let mut left = self.template.left().execute(0, self.context.clone())?;
        let memory = self.reserve();
        let right = self.template.right().clone();
        let context = self.context.clone();
        let mut held = Vec::new();
        let mut left_row_bytes = 0;
        let mut right = stream::once(async move { right.execute(0, context) })
            .try_flatten()
            .boxed();
        while let Some(batch) = left.try_next().await? {
            let fits = memory.try_grow(held_bytes(&batch)).is_ok();
            left_row_bytes = left_row_bytes.max(row_bytes(&batch));
            held.push(batch);
            if !fits {
                let left = holding(stream::iter(held).map(Ok).boxed(), memory)
                    .chain(left)
                    .boxed();
                return Ok(spill::run(Arc::new(self), [left, right], 0));
            }
        }
        // With no left rows, the right side may not have to run at all.
        let mut right_row_bytes = 0;
        if !held.is_empty() {
            right = match right.try_next().await? {
                Some(first) => {
                    right_row_bytes = row_bytes(&first);
                    stream::iter([Ok(first)]).chain(right).boxed()
                }
                None => stream::empty().boxed(),
            };
        }
        let batch_rows = self.batch_rows(left_row_bytes + right_row_bytes);
        let mut array_keys = 0;
        if let Some(keys) = KeySet::of(&self.template, &held) {
            let fits = |bytes: Option<usize>| bytes.is_some_and(|it| memory.try_grow(it).is_ok());
            if fits(keys.array_bytes(&self.template)) {
                array_keys = keys.width as usize;
            }
            if fits(keys.bitmap_bytes(&self.template)) {
                right = keys.sift(&self.template, right);
            }
        }
        let sides = [stream::iter(held).map(Ok).boxed(), right];
        let joined = self.in_memory(sides, 0, batch_rows, array_keys)?;
        Ok(holding(joined, memory))
    }

    /// Joins two streams with DataFusion's hash join. That gets an unbounded pool, so the caller
    /// must account for the memory of the build side, and of an array if the build side has no more
    /// than `array_keys` integers from its least key to its greatest.
    pub fn in_memory(
        &self,
        [left, right]: [Batches; 2],
        build_side: usize,
        batch_rows: usize,
        array_keys: usize,
    ) -> Result<Batches> {
        let sides = vec![replay(self.schema(0), left), replay(self.schema(1), right)];
        let join = self
            .template
            .builder()
            .reset_state()
            .with_new_children(sides)?
            .build()?;
        let join: Plan = if build_side == 0 {
            Arc::new(join)
        } else {
            join.swap_inputs(PartitionMode::CollectLeft)?
        };
        let memory_pool = Arc::new(UnboundedMemoryPool::default());
        let resources = RuntimeEnv {
            memory_pool,
            ..RuntimeEnv::clone(&self.context.runtime_env())
        };
        let config = self.context.session_config().clone();
        let mut config = config.with_batch_size(batch_rows);
        let threshold = &mut config
            .options_mut()
            .execution
            .perfect_hash_join_small_build_threshold;
        *threshold = array_keys.max(*threshold);
        // The plan holds its functions already, so the four registries of them stay empty.
        let context = TaskContext::new(
            None,
            String::new(),
            config,
            Default::default(),
            Default::default(),
            Default::default(),
            Default::default(),
            resources.into(),
        );
        Ok(join.execute(0, Arc::new(context))?.boxed())
    }
}
