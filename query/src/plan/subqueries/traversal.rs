//! The bottom-up traversal that drives unnesting. It reaches an operator only after its inputs and
//! its subqueries are free of subqueries.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Distinct, Expr, Join, JoinType, LogicalPlan, Union};

use super::build::{self, NameGenerator};
use super::references::{has_lateral, has_subquery, is_in, outer_columns};
use super::{joins, lower, operators};

/// Unnests all subqueries of a plan that is not analyzed yet. The result has no subquery and no
/// outer reference.
pub(crate) fn unnest(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = Unnester::default().unnest(plan)?.data;
    match outer_columns(&plan).first() {
        Some(column) => {
            plan_err!("a subquery names {column}, which must then be in the outer query's GROUP BY")
        }
        None => Ok(plan),
    }
}

#[derive(Default)]
struct Unnester {
    names: NameGenerator,
    /// The schemas of the enclosing queries, the innermost last.
    scopes: Vec<DFSchemaRef>,
}

impl Unnester {
    fn unnest(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let is_lowered = matches!(plan, LogicalPlan::Distinct(Distinct::On(_)));
        let plan = match self.prepare(plan)? {
            // This node only flags a lateral subquery, and the join above it has seen the flag.
            LogicalPlan::Subquery(lateral) => {
                let unnested = self.unnest(Arc::unwrap_or_clone(lateral.subquery))?;
                return Ok(Transformed::yes(unnested.data));
            }
            LogicalPlan::Join(join) => return self.join(join),
            other => other.map_children(|input| self.unnest(input))?,
        };
        let is_changed = plan.transformed || is_lowered;
        let plan = if is_changed {
            with_fresh_schema(plan.data)?
        } else {
            plan.data
        };
        if !holds_subquery(&plan) {
            return Ok(Transformed::new_transformed(plan, is_changed));
        }
        let plan = self.unnest_within_subqueries(plan)?;
        operators::unnest(&self.names, plan).map(Transformed::yes)
    }

    /// Rewrites an operator into an equivalent form that unnesting can handle.
    fn prepare(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let is_affected = holds_subquery(&plan);
        match plan {
            LogicalPlan::Aggregate(aggregate)
                if aggregate.aggr_expr.iter().any(is_outer_aggregate) =>
            {
                plan_err!(
                    "an aggregate in a subquery must name a column of that subquery; \
                     work one of the outer query's columns out in a WITH first"
                )
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                lower::distinct_on(&self.names, &distinct)
            }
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
        let plan = plan
            .map_subqueries(|subquery| subquery.map_children(|rows| self.unnest(rows)))?
            .data;
        self.scopes.pop();
        Ok(plan)
    }

    fn join(&mut self, join: Join) -> Result<Transformed<LogicalPlan>> {
        let is_flagged_lateral = has_lateral(&join.right);
        let left = self.unnest(LogicalPlan::clone(&join.left))?;
        let depth = self.scopes.len();
        if is_flagged_lateral {
            self.scopes.push(join.left.schema().clone());
        }
        let right = self.unnest(LogicalPlan::clone(&join.right))?;
        self.scopes.truncate(depth);

        // DataFusion does not flag a lateral subquery that references the left side only from
        // subqueries of its own.
        let is_further_out = |column: &Column| {
            !is_flagged_lateral && self.scopes.iter().any(|scope| is_in(scope, column))
        };
        let mut lateral = outer_columns(&right.data);
        lateral.retain(|column| is_in(join.left.schema(), column) && !is_further_out(column));
        if !left.transformed
            && !right.transformed
            && lateral.is_empty()
            && !join.filter.iter().any(has_subquery)
        {
            return Ok(Transformed::no(LogicalPlan::Join(join)));
        }
        let plan = LogicalPlan::Join(Join {
            left: Arc::new(left.data),
            right: Arc::new(right.data),
            ..join
        });
        let LogicalPlan::Join(join) = self.unnest_within_subqueries(with_fresh_schema(plan)?)?
        else {
            return internal_err!("a join became another operator");
        };
        joins::unnest(&self.names, join, lateral).map(Transformed::yes)
    }
}

/// Whether the operator's own expressions have a subquery.
fn holds_subquery(plan: &LogicalPlan) -> bool {
    plan.expressions().iter().any(has_subquery)
}

/// Whether an aggregate references only outer columns. SQL assigns it to the outer query, and
/// DataFusion leaves it in the subquery.
fn is_outer_aggregate(call: &Expr) -> bool {
    call.contains_outer() && !call.any_column_refs()
}

/// Recomputes the schema, since a column from a subquery may become nullable once that is a join.
fn with_fresh_schema(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Union(union) => {
            Union::try_new_with_loose_types(union.inputs).map(LogicalPlan::Union)
        }
        other => other.recompute_schema(),
    }
}
