//! Eager aggregation: rows are first added up by plain keys, where their groups are costly to find.
//!
//! Grouping sets look each row up once for every set, and a key such as `date_trunc('month', day)`
//! is worked out for every row although there are few days. Over subtotals both cost little.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, GroupingSet, LogicalPlan, cast, lit, when,
};

use super::totals::project;

/// Run it once sums are widened, so that no subtotal can overflow.
pub(super) fn add_subtotals(plan: LogicalPlan) -> Result<LogicalPlan> {
    let staged = plan.transform_up(|plan| {
        let LogicalPlan::Aggregate(totals) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let schema = totals.input.schema();
        let is_stable = !totals.group_expr.iter().any(Expr::is_volatile);
        let can_merge = totals.aggr_expr.iter().all(|it| is_mergeable(it, schema));
        match plain_keys(totals).filter(|_| is_stable && can_merge) {
            Some(keys) => in_two_steps(totals, keys).map(Transformed::yes),
            None => Ok(Transformed::no(plan)),
        }
    });
    Ok(staged?.data)
}

/// Whether the call's result follows exactly from its results for parts of a group.
fn is_mergeable(call: &Expr, schema: &DFSchema) -> bool {
    let Expr::AggregateFunction(inner) = call.clone().unalias() else {
        return false;
    };
    let is_exact = |ty: DataType| ty.is_integer() || ty.is_decimal();
    matches!(inner.func.name(), "count" | "sum" | "min" | "max")
        && !inner.params.distinct
        && inner.params.order_by.is_empty()
        && call.get_type(schema).is_ok_and(is_exact)
}

/// The columns to group by first, if that pays.
fn plain_keys(totals: &Aggregate) -> Option<Vec<Column>> {
    let schema = totals.input.schema();
    if let [Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets))] = &totals.group_expr[..] {
        let keys = all.distinct_expr();
        // Then the subtotals are no more than the groups of the result.
        let has_finest = sets.iter().any(|set| set.len() == keys.len());
        let columns = keys.iter().map(|key| key.try_as_col().cloned());
        let columns: Vec<_> = columns.collect::<Option<_>>()?;
        return (has_finest && sets.len() > 1 && !columns.is_empty()).then_some(columns);
    }
    let is_computed = |key: &Expr| {
        !matches!(
            key.clone().unalias(),
            Expr::Column(_) | Expr::GroupingSet(_)
        )
    };
    let columns: HashSet<_> = totals
        .group_expr
        .iter()
        .flat_map(Expr::column_refs)
        .collect();
    let [column] = Vec::from_iter(columns)[..] else {
        return None;
    };
    let is_date = Expr::Column(column.clone()).get_type(schema).ok()? == DataType::Date32;
    (is_date && totals.group_expr.iter().all(is_computed)).then(|| vec![column.clone()])
}

fn in_two_steps(totals: &Aggregate, keys: Vec<Column>) -> Result<LogicalPlan> {
    let mut parts = Vec::new();
    let mut merges = Vec::new();
    let mut items: Vec<_> = totals
        .schema
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    let first_total = items.len() - totals.aggr_expr.len();
    for (number, call) in totals.aggr_expr.iter().enumerate() {
        let call = call.clone().unalias();
        let part_name = format!("subtotal {number}");
        let total_name = format!("total {number}");
        let part = Expr::Column(Column::from_name(&part_name));
        let mut total = Expr::Column(Column::from_name(&total_name));
        let merge = match &call {
            Expr::AggregateFunction(it) if it.func.name() == "count" => {
                // The empty grouping set has a row even if there are no subtotals.
                total = when(total.clone().is_null(), lit(0_i64)).otherwise(total)?;
                sum(part)
            }
            Expr::AggregateFunction(it) => it.func.call(vec![part]),
            _ => part,
        };
        let ty = totals.schema.field(first_total + number).data_type();
        items[first_total + number] = cast(total, ty.clone());
        parts.push(call.alias(part_name));
        merges.push(merge.alias(total_name));
    }
    let keys = keys.into_iter().map(Expr::Column).collect();
    let subtotals = LogicalPlan::Aggregate(Aggregate::try_new(totals.input.clone(), keys, parts)?);
    let merged = Aggregate::try_new(Arc::new(subtotals), totals.group_expr.clone(), merges)?;
    project(
        LogicalPlan::Aggregate(merged),
        items,
        totals.schema.columns(),
    )
}
