//! Placing the aggregates that keep all rows of a group, such as `string_agg` and the percentiles.
//!
//! Their partial states are as large as their rows, so nothing is gained by two phases. And in a
//! hash table all groups would be in memory, or in one batch of a spill file, at once. So the rows
//! are sorted by group, which can spill, and the aggregate holds one group at a time.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::layout::Layout;
use super::moves::colocate;
use super::part::{Part, column_of};
use crate::exec::{Plan, aggregate_of, window_calls};
use crate::values::buffers_rows;

pub(super) fn collects(aggregate: &AggregateExec) -> bool {
    let functions = aggregate.aggr_expr();
    functions.iter().any(|it| buffers_rows(it.fun()))
}

/// Whether a value in the rows of `plan` may hold a whole group or frame, and so be of any size.
pub(super) fn has_collected_values(plan: &Plan) -> Result<bool> {
    plan.exists(|plan| {
        let calls = window_calls(plan).unwrap_or_default().iter();
        let mut in_windows = calls.filter_map(|call| aggregate_of(call.as_ref()));
        Ok(in_windows.any(|it| buffers_rows(it.fun()))
            || plan.downcast_ref::<AggregateExec>().is_some_and(collects))
    })
}

/// Whether [`aggregate_sorted`] can run it. A program's own function may need another order.
pub(super) fn can_sort_by_group(aggregate: &AggregateExec) -> bool {
    let groups = aggregate.group_expr();
    let mut functions = aggregate.aggr_expr().iter();
    groups.is_single()
        && !groups.expr().is_empty()
        && !functions.any(|it| it.order_sensitivity().hard_requires())
}

/// An aggregate with the groups and functions of `like`, over the rows of `part` in order of group.
pub(super) fn aggregate_sorted(
    layout: &Layout<'_>,
    like: &AggregateExec,
    mut part: Part,
) -> Result<Part> {
    let column = |name: &str, index| Arc::new(Column::new(name, index)) as PhysicalExprRef;
    let mut items = Vec::new();
    for (index, field) in part.plan.schema().fields().iter().enumerate() {
        items.push((column(field.name(), index), field.name().clone()));
    }
    // Rows can be moved only by columns, so each key that is an expression becomes one.
    let mut groups = Vec::new();
    for (key, name) in like.group_expr().expr() {
        let index = column_of(key).unwrap_or_else(|| {
            items.push((key.clone(), format!("group key {}", items.len())));
            items.len() - 1
        });
        groups.push((column(&items[index].1, index), name.clone()));
    }
    if items.len() > part.plan.schema().fields().len() {
        part.plan = Arc::new(ProjectionExec::try_new(items, part.plan)?);
    }
    let keys: Vec<_> = groups.iter().map(|(key, _)| column_of(key)).collect();
    part = colocate(layout, part, &keys)?;

    let ascending = |(key, _): &(PhysicalExprRef, _)| PhysicalSortExpr::new_default(key.clone());
    if let Some(order) = LexOrdering::new(groups.iter().map(ascending)) {
        part.plan = Arc::new(SortExec::new(order, part.plan));
    }
    let schema = part.plan.schema();
    part.plan = Arc::new(AggregateExec::try_new(
        AggregateMode::Single,
        PhysicalGroupBy::new_single(groups),
        like.aggr_expr().to_vec(),
        like.filter_expr().to_vec(),
        part.plan,
        schema,
    )?);
    part.distribution = part.distribution.projected(&keys);
    Ok(part)
}
