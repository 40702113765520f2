//! Rearranges the window operators of a plan, so that each holds only calls that it evaluates
//! correctly together.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::functions_window::cume_dist::cume_dist_udwf;
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Projection, Window, WindowFrameBound, WindowFrameUnits,
};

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

/// Whether streaming would give a wrong result. DataFusion takes a RANGE frame that ends before its
/// row to be complete. But if the row's key is NULL, the frame holds all rows with a NULL key, and
/// some may be in the next batch.
fn needs_whole_partition(window: &WindowFunctionParams, schema: &DFSchema) -> bool {
    window.window_frame.units == WindowFrameUnits::Range
        && matches!(
            window.window_frame.end_bound,
            WindowFrameBound::Preceding(_)
        )
        && window
            .order_by
            .iter()
            .any(|key| key.expr.nullable(schema).unwrap_or(true))
}

fn operator(calls: &[Expr], input: LogicalPlan) -> Result<LogicalPlan> {
    let input = Arc::new(input);
    let plain = Window::try_new(calls.to_vec(), input.clone())?;
    let Some(window) = calls
        .iter()
        .filter_map(window_of)
        .find(|it| needs_whole_partition(it, input.schema()))
    else {
        return Ok(LogicalPlan::Window(plain));
    };
    // One call that cannot stream makes the operator wait for the whole partition. The projection
    // drops its result again.
    let mut blocking = WindowFunction::new(cume_dist_udwf(), Vec::new());
    blocking.params.partition_by = window.partition_by.clone();
    blocking.params.order_by = window.order_by.clone();
    let mut calls = calls.to_vec();
    calls.push(Expr::from(blocking).alias("__whole_partition"));
    let whole = LogicalPlan::Window(Window::try_new(calls, input)?);
    let columns = plain
        .schema
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    Projection::try_new(columns, Arc::new(whole)).map(LogicalPlan::Projection)
}
