//! Unnests the subqueries in the expressions of an operator that has one input.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan, Sort};

use super::build::{self, NameGenerator, columns, exprs, map_preserving_names, project};
use super::outer::OuterQuery;
use super::references::{has_subquery, is_in, needed_by_subqueries};

/// Unnests one operator. Its input and its subqueries must hold no subquery themselves.
pub(super) fn unnest(names: &NameGenerator, plan: LogicalPlan) -> Result<LogicalPlan> {
    let outer = |input: Arc<LogicalPlan>| OuterQuery::new(names, Arc::unwrap_or_clone(input));
    match plan {
        LogicalPlan::Filter(it) => filter(
            names,
            Arc::unwrap_or_clone(it.input),
            split_conjunction_owned(it.predicate),
        ),
        LogicalPlan::Sort(it) => sort(names, it),
        LogicalPlan::Projection(projection) => {
            let mut outer = outer(projection.input);
            let items = map_preserving_names(&projection.expr, |item| outer.replace(item))?;
            project(outer.rows, items)
        }
        LogicalPlan::Aggregate(aggregate) => {
            let mut outer = outer(aggregate.input);
            let groups = map_preserving_names(&aggregate.group_expr, |group| outer.replace(group))?;
            let calls = map_preserving_names(&aggregate.aggr_expr, |call| outer.replace(call))?;
            build::aggregate(outer.rows, groups, calls)
        }
        LogicalPlan::Window(window) => {
            let mut outer = outer(window.input);
            let calls = map_preserving_names(&window.window_expr, |call| outer.replace(call))?;
            // The calls of one operator must share their sort columns, but each subquery has become
            // a column of its own. So each call gets an operator.
            let mut rows = outer.rows;
            for call in calls {
                rows = build::window(rows, vec![call])?;
            }
            project(rows, exprs(&columns(&window.schema)))
        }
        _ => plan_err!("LIMIT and OFFSET take no subquery; filter by row_number() instead"),
    }
}

/// Filters `input` by `conditions`, and unnests the subqueries in them.
pub(super) fn filter(
    names: &NameGenerator,
    input: LogicalPlan,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let schema = input.schema().clone();
    let (tests, mut plain): (Vec<_>, Vec<_>) = conditions.into_iter().partition(has_subquery);
    let mut outer = OuterQuery::new(names, input);
    let deterministic = plain.iter().filter(|condition| !condition.is_volatile());
    outer.narrow(deterministic.cloned().collect())?;
    for test in tests {
        plain.extend(outer.restrict(test)?);
    }
    let rows = build::filter(outer.rows, plain)?;
    if rows.schema().fields().len() == schema.fields().len() {
        Ok(rows)
    } else {
        project(rows, exprs(&columns(&schema)))
    }
}

fn sort(names: &NameGenerator, sort: Sort) -> Result<LogicalPlan> {
    let output = columns(sort.input.schema());
    let mut input = Arc::unwrap_or_clone(sort.input);
    // A subquery in ORDER BY may name a column that the select list leaves out.
    for key in &sort.expr {
        for column in needed_by_subqueries(&key.expr)? {
            if let LogicalPlan::Projection(select) = &input
                && !is_in(&select.schema, &column)
                && is_in(select.input.schema(), &column)
            {
                let items = select
                    .expr
                    .iter()
                    .cloned()
                    .chain([Expr::Column(column)])
                    .collect();
                input = project(LogicalPlan::clone(&select.input), items)?;
            }
        }
    }
    let mut outer = OuterQuery::new(names, input);
    let mut order = Vec::new();
    for key in &sort.expr {
        order.push(key.with_expr(outer.replace(key.expr.clone())?));
    }
    let sorted = LogicalPlan::Sort(Sort {
        expr: order,
        input: Arc::new(outer.rows),
        fetch: sort.fetch,
    });
    project(sorted, exprs(&output))
}
