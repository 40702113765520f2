//! Rewrites the keys of groups and of windows into forms that DataFusion's operators get right.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, GroupingSet, LogicalPlan, Projection, Window,
};

use super::rewrite::rewrite;
use super::totals::{column_of, project};
use crate::values::interval_sort_key;

fn is_interval(expr: &Expr, schema: &DFSchema) -> bool {
    matches!(expr.get_type(schema), Ok(DataType::Interval(_)))
}

/// Groups intervals by their length, and shows one interval of each group. The plan must be
/// optimized, so that DISTINCT has become an aggregate.
pub(super) fn group_intervals(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan
        .transform_up(|plan| group_by_sort_keys(plan, is_interval, interval_sort_key))?
        .data)
}

/// If `plan` groups by keys that are `such`, it is made to group by their `sort_key`, and to show one of each group.
pub(super) fn group_by_sort_keys(
    plan: LogicalPlan,
    is_such: fn(&Expr, &DFSchema) -> bool,
    sort_key: fn(Expr) -> Expr,
) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(Aggregate {
        input,
        group_expr,
        aggr_expr,
        ..
    }) = &plan
    else {
        return Ok(Transformed::no(plan));
    };
    let is_such = |key: &Expr| is_such(key, input.schema());
    if !grouping_set_to_exprlist(group_expr)?
        .into_iter()
        .any(is_such)
    {
        return Ok(Transformed::no(plan));
    }
    if matches!(group_expr[..], [Expr::GroupingSet(_)]) {
        return plan_err!(
            "an interval cannot be a key of grouping sets; group by extract(epoch from ..) of it"
        );
    }
    let names = plan.schema().columns();
    let mut items: Vec<Expr> = names.iter().cloned().map(Expr::Column).collect();
    let mut keys = group_expr.clone();
    let mut calls = aggr_expr.clone();
    for (place, key) in keys.iter_mut().enumerate().filter(|(_, key)| is_such(key)) {
        let value = std::mem::take(key).unalias();
        *key = sort_key(value.clone()).alias(format!("sort key {place}"));
        items[place] = column_of(
            first_value(value, Vec::new()),
            format!("key {place}"),
            &mut calls,
        );
    }
    let groups = LogicalPlan::Aggregate(Aggregate::try_new(input.clone(), keys, calls)?);
    project(groups, items, names).map(Transformed::yes)
}

/// Lists the keys of each grouping set once, and in one order. DataFusion sizes the grouping id by
/// how often a set is repeated, and its planner would miss a repeat that is spelled differently.
pub(super) fn sort_grouping_sets(plan: LogicalPlan) -> Result<LogicalPlan> {
    let sorted = plan.transform_up(|plan| {
        let LogicalPlan::Aggregate(totals) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let [Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets))] = &totals.group_expr[..]
        else {
            return Ok(Transformed::no(plan));
        };
        let keys = all.distinct_expr();
        let in_order = |set: &Vec<Expr>| {
            let members = keys.iter().filter(|key| set.contains(key));
            members.map(|&key| key.clone()).collect()
        };
        let sets = GroupingSet::GroupingSets(sets.iter().map(in_order).collect());
        let groups = vec![Expr::GroupingSet(sets)];
        let totals = Aggregate::try_new(totals.input.clone(), groups, totals.aggr_expr.clone())?;
        Ok(Transformed::yes(LogicalPlan::Aggregate(totals)))
    });
    Ok(sorted?.data)
}

/// Removes repeated keys from a call's ORDER BY or PARTITION BY, since DataFusion's operators count
/// them wrongly. The plan must be optimized, since that can make two keys the same.
pub(super) fn drop_repeated_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    fn keep_first<T>(keys: &mut Vec<T>, expr: fn(&T) -> &Expr) -> bool {
        let mut seen = HashSet::new();
        let count = keys.len();
        keys.retain(|key| seen.insert(expr(key).clone().unalias()));
        keys.len() < count
    }
    let shorten = |mut call: Expr| {
        let is_changed = match &mut call {
            Expr::AggregateFunction(it) => keep_first(&mut it.params.order_by, |key| &key.expr),
            Expr::WindowFunction(it) => keep_first(&mut it.params.partition_by, |key| key),
            _ => false,
        };
        Ok(Transformed::new_transformed(call, is_changed))
    };
    let shortened = plan.transform_up(|plan| match plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) => {
            rewrite(plan, |call, _| call.transform_up(shorten))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(shortened?.data)
}

/// Computes the keys of PARTITION BY in a projection below their window. DataFusion loses track of
/// an order by expressions, and rows can be repartitioned only by columns.
pub(super) fn partition_by_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    let partitioned = plan.transform_up(|plan| {
        let LogicalPlan::Window(window) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let mut items: Vec<Expr> = window
            .input
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect();
        let width = items.len();
        let mut name_keys = |mut call: Expr| {
            if let Expr::WindowFunction(it) = &mut call {
                for key in it
                    .params
                    .partition_by
                    .iter_mut()
                    .filter(|key| key.try_as_col().is_none())
                {
                    *key = column_of(
                        std::mem::take(key).unalias(),
                        format!("partition key {}", items.len()),
                        &mut items,
                    );
                }
            }
            Ok(Transformed::yes(call))
        };
        let mut calls = Vec::new();
        for call in &window.window_expr {
            let name = NamePreserver::new_for_projection().save(call);
            calls.push(name.restore(call.clone().transform_up(&mut name_keys)?.data));
        }
        if items.len() == width {
            return Ok(Transformed::no(plan));
        }
        let keyed = LogicalPlan::Projection(Projection::try_new(items, window.input.clone())?);
        let names = window.schema.columns();
        let windowed = LogicalPlan::Window(Window::try_new(calls, Arc::new(keyed))?);
        project(
            windowed,
            names.iter().cloned().map(Expr::Column).collect(),
            names,
        )
        .map(Transformed::yes)
    });
    Ok(partitioned?.data)
}
