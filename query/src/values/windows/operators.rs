//! Rearranges the window operators of a plan, so that each holds only calls that it evaluates
//! correctly together.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Window};

use super::clauses::with_carriers;

/// Rewrites the window operators of an optimized plan.
///
/// An operator sorts once for all of its calls, but a key may have been widened for one call's
/// frame and not for another's. So each run of calls with the same keys gets an operator of its
/// own.
pub(crate) fn arrange_windows(plan: LogicalPlan) -> Result<LogicalPlan> {
    let arranged = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::Window(window) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let mut chain = LogicalPlan::clone(&window.input);
        for calls in window.window_expr.chunk_by(sort_alike) {
            chain = operator(calls, chain)?;
        }
        Ok(Transformed::yes(chain))
    });
    Ok(arranged?.data)
}

fn window_of(call: &Expr) -> Option<&WindowFunctionParams> {
    match call {
        Expr::Alias(alias) => window_of(&alias.expr),
        Expr::WindowFunction(call) => Some(&call.params),
        _ => None,
    }
}

fn sort_alike(one: &Expr, other: &Expr) -> bool {
    let both = window_of(one).zip(window_of(other));
    both.is_some_and(|(one, other)| {
        one.partition_by == other.partition_by && one.order_by == other.order_by
    })
}

fn operator(calls: &[Expr], input: LogicalPlan) -> Result<LogicalPlan> {
    let input = Arc::new(input);
    let plain = Window::try_new(calls.to_vec(), input.clone())?;
    let with_carriers = with_carriers(calls)?;
    if with_carriers.len() == calls.len() {
        return Ok(LogicalPlan::Window(plain));
    }
    // The projection drops the columns of the carriers.
    let window = LogicalPlan::Window(Window::try_new(with_carriers, input)?);
    let columns = plain.schema.columns().into_iter().map(Expr::Column);
    Projection::try_new(columns.collect(), Arc::new(window)).map(LogicalPlan::Projection)
}
