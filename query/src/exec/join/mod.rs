//! The join operator: one node's part of a join, within that node's memory.
//!
//! It wraps one of DataFusion's joins. Side 0 is the left input, and side 1 the right.

mod cancellable;
mod hash;
mod key_set;
mod lookup;
mod nested_loop;
mod replay;
mod spill;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use futures::{StreamExt, TryFutureExt};
use withy_proto::peer::JoinStep;

use self::cancellable::cancellable;
use self::hash::HashJoin;
pub(crate) use self::lookup::can_convert;
use super::stream::{Batches, Plan};
use super::tasks::Task;

pub(super) fn run(
    step: &JoinStep,
    plan: &Plan,
    task: Arc<Task>,
    context: Arc<TaskContext>,
) -> Result<Batches> {
    if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        return nested_loop::run(join, context);
    }
    let Some(join) = plan.downcast_ref::<HashJoinExec>() else {
        return Ok(plan.execute(0, context)?.boxed());
    };
    let filter = cancellable(join.filter(), *join.join_type());
    let join = HashJoin {
        template: join.builder().with_filter(filter).build()?,
        task,
        context,
    };
    Ok(match step.lookup.clone() {
        Some(lookup) => lookup::run(lookup, join)?,
        None => join.run().try_flatten_stream().boxed(),
    })
}
