//! Rewrites around aggregates and windows: exact means of decimals, and the marks of uuid and json
//! results.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, Projection, Window,
};
use withy_model::Type;

use super::coercion::Coercion;
use crate::values::{is_json_aggregate, logical_type_of, with_logical_type};

/// The functions that return one of the values of their first argument, and so keep its mark.
const PICKING: [&str; 10] = [
    "min",
    "max",
    "any_value",
    "mode",
    "percentile_disc",
    "first_value",
    "last_value",
    "nth_value",
    "lag",
    "lead",
];

fn name_and_operand(call: &Expr) -> Option<(&str, &Expr)> {
    match call {
        Expr::Alias(alias) => name_and_operand(&alias.expr),
        Expr::AggregateFunction(call) => Some((call.func.name(), call.params.args.first()?)),
        Expr::WindowFunction(call) => Some((call.fun.name(), call.params.args.first()?)),
        _ => None,
    }
}

/// The same call, of another aggregate.
fn with_function(call: &Expr, function: Arc<AggregateUDF>) -> Expr {
    let mut call = call.clone().unalias();
    match &mut call {
        Expr::AggregateFunction(call) => call.func = function,
        Expr::WindowFunction(call) => call.fun = WindowFunctionDefinition::AggregateUDF(function),
        _ => {}
    }
    call
}

/// Completes an aggregate or a window that has its final types. Other operators are returned as
/// they are.
///
/// The mean of decimals becomes a sum divided by a count, since DataFusion would cut it off after
/// four more places. The results of [`PICKING`] get their argument's mark.
pub(super) fn finish(coercion: &Coercion<'_>, plan: LogicalPlan) -> Result<LogicalPlan> {
    let (calls, input) = match &plan {
        LogicalPlan::Aggregate(it) => (&it.aggr_expr, &it.input),
        LogicalPlan::Window(it) => (&it.window_expr, &it.input),
        _ => return Ok(plan),
    };
    let is_mean = |call: &Expr| {
        let is_decimal = |operand: &Expr| {
            operand
                .get_type(input.schema())
                .is_ok_and(|ty| ty.is_decimal())
        };
        name_and_operand(call).is_some_and(|(name, operand)| name == "avg" && is_decimal(operand))
    };
    let mark = |call: &Expr| match name_and_operand(call)? {
        (name, _) if is_json_aggregate(name) => Some(Type::Json),
        (name, operand) => {
            logical_type_of(operand, input.schema()).filter(|_| PICKING.contains(&name))
        }
    };
    if !calls
        .iter()
        .any(|call| is_mean(call) || mark(call).is_some())
    {
        return Ok(plan);
    }
    let names = plan.schema().columns();
    let mut items: Vec<Expr> = names.iter().cloned().map(Expr::Column).collect();
    let outputs = items.split_off(names.len() - calls.len());
    let mut kept: Vec<Expr> = calls
        .iter()
        .filter(|call| !is_mean(call))
        .cloned()
        .collect();
    for (call, output) in calls.iter().zip(outputs) {
        if !is_mean(call) {
            items.push(with_logical_type(output, mark(call), plan.schema()));
            continue;
        }
        let [sum, count] = [sum_udaf(), count_udaf()].map(|function| {
            let name = format!("{} for {}", function.name(), call.schema_name());
            column_of(with_function(call, function), name, &mut kept)
        });
        items.push(sum / count);
    }
    let totals = match &plan {
        LogicalPlan::Aggregate(it) => LogicalPlan::Aggregate(Aggregate::try_new(
            input.clone(),
            it.group_expr.clone(),
            kept,
        )?),
        _ => LogicalPlan::Window(Window::try_new(kept, input.clone())?),
    };
    let items = items
        .into_iter()
        .map(|item| coercion.expr(item, totals.schema()))
        .collect::<Result<_>>()?;
    project(totals, items, names)
}

/// The column that holds the result of `call`. The call is added under `name`, unless it is among
/// `calls` already.
pub(super) fn column_of(call: Expr, name: String, calls: &mut Vec<Expr>) -> Expr {
    let known = calls
        .iter()
        .find(|known| Expr::clone(known).unalias() == call)
        .map(Expr::qualified_name);
    let (table, name) = known.unwrap_or_else(|| {
        calls.push(call.alias(&name));
        (None, name)
    });
    Expr::Column(Column::new(table, name))
}

pub(super) fn project(
    input: LogicalPlan,
    items: Vec<Expr>,
    names: Vec<Column>,
) -> Result<LogicalPlan> {
    let named = |(item, name): (Expr, Column)| {
        if item.try_as_col() == Some(&name) {
            item
        } else {
            item.alias_qualified(name.relation, name.name)
        }
    };
    Projection::try_new(
        items.into_iter().zip(names).map(named).collect(),
        Arc::new(input),
    )
    .map(LogicalPlan::Projection)
}
