//! Turning every subquery into joins, before DataFusion's optimizer sees the plan.
//!
//! The method is that of Neumann and Kemper, "Unnesting Arbitrary Queries". A correlated subquery is worked out for all
//! distinct values of the outer columns that it names at once (`domain`), and joined back on those values (`outer`).
//! A few common shapes need no such values (`simple`).
//!
//! The innermost subqueries go first. So the one at hand holds no other, and a column that it names of a query further
//! out is, for now, a constant.

mod build;
mod domain;
mod functions;
mod joins;
mod lower;
mod operators;
mod outer;
mod references;
mod repeatable;
mod simple;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Distinct, Expr, Join, JoinType, LogicalPlan, Union};

use self::build::Names;
pub(super) use self::functions::functions;
use self::references::{has_lateral, has_subquery, is_in, outer_columns};

/// The plan must not be analyzed yet. The result has no subquery and no outer reference.
pub(super) fn unnest(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = Unnester::default().unnest(plan)?.data;
    match outer_columns(&plan).first() {
        Some(column) => plan_err!("a subquery names {column}, which must then be in the outer query's GROUP BY"),
        None => Ok(plan),
    }
}

#[derive(Default)]
struct Unnester {
    names: Names,
    /// The columns of the queries around the one at hand.
    scopes: Vec<DFSchemaRef>,
}

impl Unnester {
    fn unnest(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let plan = match self.prepare(plan)? {
            // This only marks a lateral subquery. The join above it has seen the mark.
            LogicalPlan::Subquery(lateral) => {
                return Ok(Transformed::yes(self.unnest(Arc::unwrap_or_clone(lateral.subquery))?.data));
            }
            LogicalPlan::Join(join) => return self.join(join),
            other => other.map_children(|input| self.unnest(input))?,
        };
        let is_changed = plan.transformed;
        let plan = if is_changed { with_fresh_schema(plan.data)? } else { plan.data };
        if !holds_subquery(&plan) {
            return Ok(Transformed::new_transformed(plan, is_changed));
        }
        let plan = self.unnest_within_subqueries(plan)?;
        operators::unnest(&self.names, plan).map(Transformed::yes)
    }

    /// The same rows, in a form that the rest can take.
    fn prepare(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let is_affected = holds_subquery(&plan);
        match plan {
            LogicalPlan::Aggregate(aggregate) if aggregate.aggr_expr.iter().any(is_outer_aggregate) => plan_err!(
                "an aggregate in a subquery must name a column of that subquery; \
                 work one of the outer query's columns out in a WITH first"
            ),
            LogicalPlan::Distinct(Distinct::On(distinct)) if is_affected => lower::distinct_on(&self.names, &distinct),
            LogicalPlan::Values(values) if is_affected => lower::values(&values),
            LogicalPlan::Join(mut join) if is_affected && join.join_type == JoinType::Inner => {
                let condition = join.filter.take();
                build::filter(LogicalPlan::Join(join), condition)
            }
            LogicalPlan::Filter(filter) => joins::filter_before_lateral(filter),
            other => Ok(other),
        }
    }

    fn unnest_within_subqueries(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.scopes.push(Arc::new(merge_schema(&plan.inputs())));
        let plan = plan.map_subqueries(|subquery| subquery.map_children(|rows| self.unnest(rows)))?.data;
        self.scopes.pop();
        Ok(plan)
    }

    fn join(&mut self, join: Join) -> Result<Transformed<LogicalPlan>> {
        let is_marked = has_lateral(&join.right);
        let left = self.unnest(LogicalPlan::clone(&join.left))?;
        let depth = self.scopes.len();
        if is_marked {
            self.scopes.push(join.left.schema().clone());
        }
        let right = self.unnest(LogicalPlan::clone(&join.right))?;
        self.scopes.truncate(depth);

        // DataFusion does not mark a lateral subquery that names the left side only in subqueries of its own.
        let is_further_out = |column: &Column| !is_marked && self.scopes.iter().any(|scope| is_in(scope, column));
        let mut lateral = outer_columns(&right.data);
        lateral.retain(|column| is_in(join.left.schema(), column) && !is_further_out(column));
        if !left.transformed && !right.transformed && lateral.is_empty() && !join.filter.iter().any(has_subquery) {
            return Ok(Transformed::no(LogicalPlan::Join(join)));
        }
        let plan = LogicalPlan::Join(Join { left: Arc::new(left.data), right: Arc::new(right.data), ..join });
        let LogicalPlan::Join(join) = self.unnest_within_subqueries(with_fresh_schema(plan)?)? else {
            return internal_err!("a join became another operator");
        };
        joins::unnest(&self.names, join, lateral).map(Transformed::yes)
    }
}

/// Whether the operator's own expressions have one.
fn holds_subquery(plan: &LogicalPlan) -> bool {
    plan.expressions().iter().any(has_subquery)
}

/// SQL gives such an aggregate to the outer query, and DataFusion leaves it in the subquery.
fn is_outer_aggregate(call: &Expr) -> bool {
    call.contains_outer() && !call.any_column_refs()
}

/// A column that a subquery gave may turn out to be nullable once it is a join.
fn with_fresh_schema(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Union(union) => Union::try_new_with_loose_types(union.inputs).map(LogicalPlan::Union),
        other => other.recompute_schema(),
    }
}
