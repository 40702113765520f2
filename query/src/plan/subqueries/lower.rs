//! Lowers DISTINCT ON and VALUES to operators that unnesting can handle.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::{
    DistinctOn, Expr, LogicalPlan, LogicalPlanBuilder, Sort, Union, Values, lit,
};

use super::build::{NameGenerator, exprs, filter, named, project};

/// Lowers DISTINCT ON to a filter on `row_number()`, which keeps the first row of each group. Only
/// the lowest operator of the result holds the expressions of `distinct`.
pub(super) fn distinct_on(names: &NameGenerator, distinct: &DistinctOn) -> Result<LogicalPlan> {
    let mut items = Vec::new();
    let mut add = |expr: &Expr| names.add(&mut items, "column", expr.clone());
    let selected: Vec<Column> = distinct.select_expr.iter().map(&mut add).collect();
    let groups: Vec<Column> = distinct.on_expr.iter().map(&mut add).collect();
    let mut order = Vec::new();
    for (index, key) in distinct.sort_expr.iter().flatten().enumerate() {
        // ORDER BY starts with the expressions of ON.
        let column = groups.get(index).cloned().unwrap_or_else(|| add(&key.expr));
        order.push(key.with_expr(Expr::Column(column)));
    }
    let rows = project(LogicalPlan::clone(&distinct.input), items)?;
    let within_group = order.iter().skip(groups.len()).cloned().collect();
    let (rows, number) = names.number_rows(rows, &groups, within_group)?;
    let mut rows = filter(rows, [number.eq(lit(1_u64))])?;
    if !order.is_empty() {
        rows = LogicalPlan::Sort(Sort {
            expr: order,
            input: Arc::new(rows),
            fetch: None,
        });
    }
    project(rows, renamed(exprs(&selected), &distinct.schema.columns()))
}

/// Lowers VALUES to a union of one SELECT for each row.
pub(super) fn values(values: &Values) -> Result<LogicalPlan> {
    let names = values.schema.columns();
    let select = |row: &Vec<Expr>| {
        project(
            LogicalPlanBuilder::empty(true).build()?,
            renamed(row.clone(), &names),
        )
    };
    if let [only] = &values.values[..] {
        return select(only);
    }
    let rows = values
        .values
        .iter()
        .map(|row| select(row).map(Arc::new))
        .collect::<Result<_>>()?;
    Union::try_new_with_loose_types(rows).map(LogicalPlan::Union)
}

pub(super) fn renamed(items: Vec<Expr>, names: &[Column]) -> Vec<Expr> {
    items
        .into_iter()
        .zip(names)
        .map(|(item, name)| named(item, name))
        .collect()
}

/// Whether `plan` is a sort, below any projections.
pub(super) fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => is_sorted(&projection.input),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}
