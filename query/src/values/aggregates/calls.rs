//! Chooses the implementation of an aggregate call, from its arguments, its clauses and its window
//! frame.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::median::median_udaf;
use datafusion::functions_aggregate::min_max::min_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionDefinition};
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable};

use super::super::time::interval_nanos;
use super::udaf::{Aggregate, Method};
use super::{percentiles, sliding};

/// Aggregates whose result does not depend on ORDER BY. DataFusion would take its keys for more
/// arguments.
const UNORDERED: [&str; 8] = [
    "count",
    "min",
    "max",
    "sum",
    "avg",
    "median",
    "approx_median",
    "approx_distinct",
];

/// Coerces a call of an aggregate, with or without OVER.
pub(crate) fn coerce(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match &mut expr {
        Expr::AggregateFunction(call) => coerce_aggregate(call, schema)?,
        Expr::WindowFunction(call) => coerce_window_aggregate(call, schema)?,
        _ => {}
    }
    Ok(expr)
}

fn coerce_aggregate(call: &mut AggregateFunction, schema: &DFSchema) -> Result<()> {
    let params = &mut call.params;
    let name = call.func.name();
    if params.distinct
        && params
            .order_by
            .iter()
            .any(|key| !params.args.contains(&key.expr))
    {
        return plan_err!("with DISTINCT, {name} can be ordered only by its arguments");
    }
    let method = Aggregate::of(&call.func).map(|aggregate| aggregate.method);
    if UNORDERED.contains(&name) || matches!(method, Some(Method::Fold(_))) {
        params.order_by.clear();
    }
    // Without an ORDER BY, the optimizer turns DISTINCT into a GROUP BY of one argument, whose rows
    // come in any order.
    let needs_order =
        matches!(method, Some(Method::Rows(_))) || method.is_some() && params.args.len() > 1;
    if params.distinct
        && needs_order
        && params.order_by.is_empty()
        && let Some(first) = params.args.first()
    {
        params.order_by.push(first.clone().sort(true, false));
    }
    specialize_for_type(
        &mut call.func,
        &mut params.args,
        &mut params.distinct,
        schema,
    )
}

fn coerce_window_aggregate(call: &mut WindowFunction, schema: &DFSchema) -> Result<()> {
    let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun else {
        return Ok(());
    };
    let params = &mut call.params;
    if !params.window_frame.is_ever_expanding() {
        make_retractable(function, params.args.len(), &mut params.distinct)?;
    }
    specialize_for_type(function, &mut params.args, &mut params.distinct, schema)
}

/// Replaces an aggregate that cannot retract a row, as a sliding frame requires. An exact aggregate
/// serves for an approximate one.
fn make_retractable(
    function: &mut Arc<AggregateUDF>,
    argument_count: usize,
    is_distinct: &mut bool,
) -> Result<()> {
    let replacement = match function.name() {
        name @ ("bool_and" | "bool_or" | "bit_and" | "bit_or") => {
            sliding::sliding_replacement(name).map(Arc::new)
        }
        "any_value" => Some(min_udaf()),
        "approx_median" => Some(median_udaf()),
        "approx_distinct" => {
            *is_distinct = true;
            Some(count_udaf())
        }
        "approx_percentile_cont" if argument_count == 2 => {
            Some(Arc::new(percentiles::continuous().function()))
        }
        name @ ("approx_percentile_cont" | "approx_percentile_cont_with_weight") => {
            return plan_err!(
                "the window of this {name} must start at UNBOUNDED PRECEDING; use percentile_cont"
            );
        }
        _ => None,
    };
    if let Some(replacement) = replacement {
        *function = replacement;
    }
    Ok(())
}

/// Replaces an aggregate that DataFusion lacks or gets wrong for the type of its argument.
fn specialize_for_type(
    function: &mut Arc<AggregateUDF>,
    arguments: &mut [Expr],
    is_distinct: &mut bool,
    schema: &DFSchema,
) -> Result<()> {
    let [argument] = arguments else { return Ok(()) };
    let ty = argument.get_type(schema)?;
    let is_interval = matches!(ty, DataType::Interval(_));
    match function.name() {
        "min" if is_interval => *function = Arc::new(sliding::shortest().function()),
        "max" if is_interval => *function = Arc::new(sliding::longest().function()),
        "count" if is_interval && *is_distinct => {
            *argument = interval_nanos().call(vec![std::mem::take(argument)])
        }
        // DataFusion has no estimate for floats.
        "approx_distinct" if ty.is_floating() => {
            *function = count_udaf();
            *is_distinct = true;
        }
        _ => {}
    }
    Ok(())
}
