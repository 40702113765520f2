//! Aggregates that DataFusion would get wrong: sums that wrap around, and floats with NaN.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::Float64;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Projection, Window};

use super::rewrite::rewrite;
use crate::values;

/// Computes each such aggregate in a type that gets it right, and converts the result back. The
/// plan must be optimized.
pub(super) fn widen_sums(plan: LogicalPlan) -> Result<LogicalPlan> {
    let widened = plan.transform_up(|plan| {
        let (wide, total_count) = match &plan {
            LogicalPlan::Aggregate(Aggregate {
                input,
                group_expr,
                aggr_expr,
                ..
            }) => {
                let totals = widen(aggr_expr, input.schema())?;
                let wide = Aggregate::try_new(input.clone(), group_expr.clone(), totals)?;
                (LogicalPlan::Aggregate(wide), aggr_expr.len())
            }
            LogicalPlan::Window(Window {
                input, window_expr, ..
            }) => {
                let wide = Window::try_new(widen(window_expr, input.schema())?, input.clone())?;
                (LogicalPlan::Window(wide), window_expr.len())
            }
            _ => return Ok(Transformed::no(plan)),
        };
        let first_total = plan.schema().fields().len() - total_count;
        let has_float = plan
            .schema()
            .fields()
            .iter()
            .skip(first_total)
            .any(|field| *field.data_type() == Float64);
        if !has_float
            && wide
                .schema()
                .logically_equivalent_names_and_types(plan.schema())
        {
            return Ok(Transformed::no(plan));
        }
        let mut columns = Vec::new();
        for ((table, field), column) in plan.schema().iter().zip(wide.schema().columns()) {
            let column = Expr::Column(column);
            let is_total = columns.len() >= first_total;
            let restored = match field.data_type() {
                Float64 if is_total => values::restore_float(column, wide.schema()),
                ty if column.get_type(wide.schema())? == *ty => column,
                ty => values::checked_cast(column, ty)?,
            };
            columns.push(restored.alias_qualified(table.cloned(), field.name()));
        }
        Ok(Transformed::yes(LogicalPlan::Projection(
            Projection::try_new(columns, Arc::new(wide))?,
        )))
    });
    Ok(widened?.data)
}

/// Has aggregates and projections use withy's own decimal arithmetic. The plan must be optimized,
/// since the optimizer's rules know only the operators.
pub(super) fn speed_up_decimals(plan: LogicalPlan) -> Result<LogicalPlan> {
    let lowered = plan.transform_up(|plan| match plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Projection(_) => rewrite(plan, |expr, schema| {
            expr.transform_up(|part| values::lower_decimal_operator(part, schema))
        }),
        other => Ok(Transformed::no(other)),
    });
    Ok(lowered?.data)
}

fn is_sum(function: &WindowFunctionDefinition) -> bool {
    matches!(function, WindowFunctionDefinition::AggregateUDF(it) if it.name() == "sum")
}

fn widen(totals: &[Expr], schema: &DFSchema) -> Result<Vec<Expr>> {
    let widen = |mut expr: Expr| {
        let arguments = match &mut expr {
            Expr::AggregateFunction(it) if it.func.name() == "sum" => &mut it.params.args[..],
            Expr::WindowFunction(it) if is_sum(&it.fun) => &mut it.params.args[..],
            _ => &mut [],
        };
        let Some(wide) = arguments
            .first()
            .and_then(|it| values::widened_addend(it, &it.get_type(schema).ok()?))
        else {
            return Ok(values::rewrite_float_aggregate(expr, schema));
        };
        arguments[0] = wide;
        // Over a sliding window, DataFusion sums distinct values only as 64-bit integers that wrap.
        if let Expr::WindowFunction(it) = &expr
            && it.params.distinct
            && !it.params.window_frame.is_ever_expanding()
        {
            return plan_err!(
                "the window of a sum(DISTINCT ...) must start at UNBOUNDED PRECEDING"
            );
        }
        Ok(Transformed::yes(expr))
    };
    totals
        .iter()
        .map(|total| Ok(total.clone().transform_up(widen)?.data))
        .collect()
}
