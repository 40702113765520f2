//! Ensures that two copies of a plan give the same rows.
//!
//! The domain of a correlated subquery comes from a copy of the outer rows. An outer row that the
//! copy lacked would find no match, and so get the answer of an empty subquery.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, Limit, LogicalPlan, Sort, SortExpr};

use super::build::{NameGenerator, columns, exprs, map_preserving_names, project, window};
use super::functions::is_opaque;
use super::lower::{self, is_sorted};

/// The window functions whose result depends on the order of peer rows, whatever their frame.
const POSITIONAL: [&str; 4] = ["row_number", "ntile", "lag", "lead"];

pub(super) fn is_volatile(plan: &LogicalPlan) -> Result<bool> {
    let varies = |expr: &Expr| {
        expr.exists(|part| Ok(part.is_volatile_node() && !is_opaque(part)))
            .unwrap_or(true)
    };
    plan.exists(|operator| Ok(operator.expressions().iter().any(varies)))
}

/// Refuses a plan whose `wanted` columns cannot be made deterministic.
pub(super) fn check(plan: &LogicalPlan, wanted: &[Column]) -> Result<()> {
    if is_volatile(plan)? {
        return plan_err!(
            "this correlated subquery reads the outer rows twice, so they cannot come from a \
             volatile function such as random() or uuid(); INSERT them into a table first"
        );
    }
    match wanted
        .iter()
        .find(|column| is_float_aggregate(plan, column))
    {
        Some(column) => plan_err!(
            "this correlated subquery cannot name {column}, a total of floats whose last digits \
             depend on the order of the rows; CAST the floats to decimal before they are added up"
        ),
        None => Ok(()),
    }
}

/// Whether `column` comes from an aggregate that adds floats, whose rounding depends on the order
/// of the rows.
fn is_float_aggregate(plan: &LogicalPlan, column: &Column) -> bool {
    let Some(index) = plan.schema().maybe_index_of_column(column) else {
        return false;
    };
    match plan {
        LogicalPlan::Projection(projection) => projection.expr[index]
            .column_refs()
            .into_iter()
            .any(|source| is_float_aggregate(&projection.input, source)),
        LogicalPlan::Aggregate(aggregate) => {
            let groups = aggregate.schema.fields().len() - aggregate.aggr_expr.len();
            match index.checked_sub(groups) {
                Some(call) => adds_floats(&aggregate.aggr_expr[call], &aggregate.input),
                None => is_float_aggregate(&aggregate.input, column),
            }
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => plan
            .inputs()
            .into_iter()
            .any(|input| is_float_aggregate(input, &input.schema().columns()[index])),
        _ => plan
            .inputs()
            .into_iter()
            .any(|input| is_float_aggregate(input, column)),
    }
}

fn adds_floats(call: &Expr, input: &LogicalPlan) -> bool {
    let is_float = |argument: &Expr| {
        argument
            .get_type(input.schema())
            .is_ok_and(|ty| ty.is_floating())
    };
    match call {
        Expr::Alias(alias) => adds_floats(&alias.expr, input),
        Expr::AggregateFunction(call) => {
            let picks_one = matches!(
                call.func.name(),
                "count" | "min" | "max" | "first_value" | "last_value"
            );
            !picks_one && call.params.args.iter().any(is_float)
        }
        _ => false,
    }
}

/// Makes `plan` deterministic where SQL lets it choose among rows that tie, by ordering those by
/// all of their columns.
pub(super) fn break_ties(names: &NameGenerator, plan: LogicalPlan) -> Result<LogicalPlan> {
    let decide = |plan: LogicalPlan| -> Result<Transformed<LogicalPlan>> {
        let decided = match plan {
            LogicalPlan::Limit(limit) => {
                let input = Arc::new(totally_ordered(names, &limit.input)?);
                LogicalPlan::Limit(Limit { input, ..limit })
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => lower::distinct_on(names, &distinct)?,
            LogicalPlan::Window(numbering) if numbering.window_expr.iter().all(is_positional) => {
                let calls = map_preserving_names(&numbering.window_expr, |call| {
                    let mut call = call.unalias();
                    if let Expr::WindowFunction(function) = &mut call {
                        add_tie_breakers(&mut function.params.order_by, &numbering.input);
                    }
                    Ok(call)
                })?;
                window(Arc::unwrap_or_clone(numbering.input), calls)?
            }
            other => return Ok(Transformed::no(other)),
        };
        Ok(Transformed::yes(decided))
    };
    Ok(plan.transform_down(decide)?.data)
}

fn is_positional(call: &Expr) -> bool {
    match call {
        Expr::Alias(alias) => is_positional(&alias.expr),
        Expr::WindowFunction(call) => POSITIONAL.contains(&call.fun.name()),
        _ => false,
    }
}

/// Appends each column of `input` that `order` lacks.
fn add_tie_breakers(order: &mut Vec<SortExpr>, input: &LogicalPlan) {
    for column in exprs(&columns(input.schema())) {
        if order.iter().all(|key| key.expr != column) {
            order.push(column.sort(true, false));
        }
    }
}

fn totally_ordered(names: &NameGenerator, plan: &LogicalPlan) -> Result<LogicalPlan> {
    let (input, mut order) = match plan {
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            return totally_ordered(names, &lower::distinct_on(names, distinct)?);
        }
        LogicalPlan::Projection(projection) if is_sorted(plan) => {
            return project(
                totally_ordered(names, &projection.input)?,
                projection.expr.clone(),
            );
        }
        LogicalPlan::Sort(sort) => (sort.input.as_ref(), sort.expr.clone()),
        unsorted => (unsorted, Vec::new()),
    };
    add_tie_breakers(&mut order, input);
    if order.is_empty() {
        return Ok(plan.clone());
    }
    Ok(LogicalPlan::Sort(Sort {
        expr: order,
        input: Arc::new(input.clone()),
        fetch: None,
    }))
}
