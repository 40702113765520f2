//! The window operator: one node's window functions, within that node's memory.
//!
//! It takes the place of DataFusion's, which hold whole partitions, or their whole input, outside
//! any budget. The functions and the search for frames are still DataFusion's.
//!
//! The input is sorted by the keys of PARTITION BY, and then of ORDER BY. Each [`Call`] reads it at
//! its own pace, as far ahead as its next results need, and keeps only its own arguments. The rows
//! between the slowest and the fastest reader wait in the [`Backlog`], which spills.

mod backlog;
mod buffered;
mod call;
mod function;
mod numbering;
mod partition;
mod results;
mod rows;
mod running;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowExpr};
use futures::{StreamExt, stream};

use self::backlog::{Backlog, Reader};
use self::call::Call;
use self::function::Function;
pub(crate) use self::function::aggregate_of;
use super::stream::{Batches, Plan};
use super::tasks::Task;
use crate::values::WindowClause;

/// The calls of `plan`, if it is one of DataFusion's window operators. All have the same keys.
pub(crate) fn window_calls(plan: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    let streaming = plan.downcast_ref::<BoundedWindowAggExec>();
    let blocking = plan.downcast_ref::<WindowAggExec>();
    let calls = streaming.map(BoundedWindowAggExec::window_expr);
    calls.or(blocking.map(WindowAggExec::window_expr))
}

pub(super) fn run(plan: &Plan, task: Arc<Task>, context: Arc<TaskContext>) -> Result<Batches> {
    let unfit = || internal_datafusion_err!("{} is no window operator", plan.name());
    let exprs = window_calls(plan).ok_or_else(unfit)?;
    let first = exprs.first().ok_or_else(unfit)?;
    let input = *plan.children().first().ok_or_else(unfit)?;
    let batch_bytes = task.context.pool.batch_bytes();
    let rows = numbering::numbered(input.execute(0, context.clone())?, first.as_ref());
    let mut backlog = Backlog::new(rows, task, &context);

    let mut calls = Vec::new();
    let mut clauses = Vec::new();
    for expr in exprs {
        if let Some(clause) = WindowClause::carried_by(expr.as_ref()) {
            clauses.push(clause);
            calls.push(None);
            continue;
        }
        let function = Function::new(expr, std::mem::take(&mut clauses), &input.schema())?;
        let reader = backlog.add_reader();
        calls.push(Some(Call::new(function, reader, batch_bytes, &context)));
    }
    let window = Window {
        schema: plan.schema(),
        reader: backlog.add_reader(),
        backlog,
        calls,
        unsent: None,
    };
    let batches = stream::try_unfold(window, async |mut window| {
        Ok(window.next().await?.map(|batch| (batch, window)))
    });
    Ok(batches.boxed())
}

struct Window {
    schema: SchemaRef,
    backlog: Backlog,
    /// Reads the rows that the results are put beside.
    reader: Reader,
    /// One for each new column. `None` if that only carries a [`WindowClause`].
    calls: Vec<Option<Call>>,
    /// The rest of an input batch, if its results were too large for one batch.
    unsent: Option<RecordBatch>,
}

impl Window {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if self.unsent.is_none() {
            self.unsent = self.backlog.next(self.reader).await?;
        }
        let Some(input) = self.unsent.take() else {
            return Ok(None);
        };
        let mut rows = input.num_rows();
        for call in self.calls.iter_mut().flatten() {
            rows = call.prepare(&mut self.backlog, rows).await?;
        }
        let rest = input.num_rows() - rows;
        self.unsent = (rest > 0).then(|| input.slice(rows, rest));

        let mut columns = numbering::own_columns(&input.slice(0, rows)).to_vec();
        for call in &mut self.calls {
            columns.push(match call {
                Some(call) => call.take(rows),
                None => Arc::new(Int64Array::from_value(0, rows)) as ArrayRef,
            });
        }
        Ok(Some(RecordBatch::try_new(self.schema.clone(), columns)?))
    }
}
