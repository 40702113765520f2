//! The nested loop join, for a join without equal columns. It cannot spill, so its left side must
//! fit in memory.
//!
//! DataFusion's operator never yields within a batch of its right side. Those batches are kept
//! short here, so that other queries get the thread.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::cancellable::cancellable;
use super::replay::replay;
use crate::exec::stream::Batches;

const SLICE_ROWS: usize = 128;

pub(super) fn run(join: &NestedLoopJoinExec, context: Arc<TaskContext>) -> Result<Batches> {
    let slices = |batch: RecordBatch| {
        stream::iter((0..batch.num_rows()).step_by(SLICE_ROWS)).then(move |start| {
            let slice = batch.slice(start, SLICE_ROWS.min(batch.num_rows() - start));
            tokio::task::yield_now().map(|()| Ok(slice))
        })
    };
    let right_rows = join.right().execute(0, context.clone())?;
    let right = replay(
        join.right().schema(),
        right_rows.map_ok(slices).try_flatten().boxed(),
    );
    let left_rows = join.left().execute(0, context.clone())?;
    let left = replay(join.left().schema(), left_rows.boxed());
    let filter = cancellable(join.filter(), *join.join_type());
    let join = NestedLoopJoinExec::try_new(left, right, filter, join.join_type(), None)?;
    Ok(join.execute(0, context)?.boxed())
}
