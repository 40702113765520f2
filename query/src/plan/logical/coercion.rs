//! Type coercion: gives every expression of a plan its final type, in place of DataFusion's rule
//! for it.
//!
//! It works bottom-up. Each operation goes to `values::coerce` once its operands have their final
//! types, and DataFusion then adds the casts that are still missing. That may change a column's
//! type, so the operators above it are typed again.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, SortExpr, cast};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::rewrite::rewrite;
use super::simplify::Simplifier;
use super::{totals, unions};
use crate::values;

pub(crate) struct Coercion<'a> {
    simplifier: Simplifier<'a>,
}

impl<'a> Coercion<'a> {
    pub fn new(state: &'a SessionState) -> Self {
        Self {
            simplifier: Simplifier::new(state),
        }
    }

    /// Types a whole plan, which must have no subqueries left.
    pub(super) fn plan(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let plan = match plan {
            LogicalPlan::RecursiveQuery(query) => return unions::recursive(self, query),
            LogicalPlan::Values(rows) => return unions::values(self, rows),
            other => {
                other
                    .map_children(|input| self.plan(input).map(Transformed::yes))?
                    .data
            }
        };
        let columns = merge_schema(&plan.inputs());
        let mut plan = rewrite(plan, |expr, schema| {
            self.expr(expr, schema).map(Transformed::yes)
        })?
        .data;
        match &mut plan {
            LogicalPlan::Filter(filter) => {
                filter.predicate = self.cast(&filter.predicate, DataType::Boolean, &columns)?
            }
            LogicalPlan::Sort(sort) => {
                for SortExpr { expr, .. } in &mut sort.expr {
                    *expr = values::sort_key(std::mem::take(expr), &columns)?;
                }
            }
            LogicalPlan::Limit(limit) => {
                for count in limit.skip.iter_mut().chain(&mut limit.fetch) {
                    **count = self.cast(count, DataType::Int64, &columns)?;
                }
            }
            LogicalPlan::Union(union) => {
                return unions::union(self, std::mem::take(&mut union.inputs));
            }
            LogicalPlan::Join(join) => unions::join(self, join)?,
            _ => {}
        }
        let plan = TypeCoercionRewriter::new(&columns)
            .coerce_plan(plan)?
            .recompute_schema()?;
        totals::finish(self, plan)
    }

    /// Types and simplifies one expression.
    pub fn expr(&self, expr: Expr, schema: &DFSchema) -> Result<Expr> {
        let mut rewriter = TypeCoercionRewriter::new(schema);
        let typed = expr.transform_up(|part| {
            let part = rewriter
                .f_up(values::coerce(unions::without_wrapper(part), schema)?)?
                .data;
            // A constant is folded at once, since the types around it may depend on its value.
            let is_constant = !part.exists(|it| Ok(Simplifier::varies(it)))?;
            if !is_constant {
                return Ok(Transformed::yes(part));
            }
            // These match floats by their bits, so -0 must be dealt with before they are folded.
            let part = match part {
                Expr::InList(_) | Expr::Case(_) => values::compare_floats(part, schema)?,
                other => other,
            };
            self.simplifier.simplify(part, schema).map(Transformed::yes)
        })?;
        self.simplify(values::compare_floats(typed.data, schema)?, schema)
    }

    /// The value of an expression that names no column.
    pub fn evaluate(&self, expr: Expr) -> Result<ScalarValue> {
        self.simplifier
            .evaluate(&self.expr(expr, &DFSchema::empty())?)
    }

    /// Simplifies an expression whose casts are all in place.
    pub(super) fn simplify(&self, expr: Expr, schema: &DFSchema) -> Result<Expr> {
        self.simplifier.simplify(expr, schema)
    }

    fn cast(&self, expr: &Expr, to: DataType, schema: &DFSchema) -> Result<Expr> {
        let is_done = expr.get_type(schema)? == to;
        if is_done {
            Ok(expr.clone())
        } else {
            self.simplify(cast(expr.clone(), to), schema)
        }
    }

    /// The rows of `input`, with `items` in place of its columns and under their names.
    pub(super) fn project(&self, input: LogicalPlan, items: Vec<Expr>) -> Result<LogicalPlan> {
        let mut named = Vec::new();
        let mut is_changed = false;
        for (item, column) in items.into_iter().zip(input.schema().columns()) {
            let item = self.simplify(item, input.schema())?;
            let is_same = item.try_as_col() == Some(&column);
            is_changed |= !is_same;
            named.push(if is_same {
                item
            } else {
                item.alias_qualified(column.relation, column.name)
            });
        }
        if is_changed {
            Projection::try_new(named, Arc::new(input)).map(LogicalPlan::Projection)
        } else {
            Ok(input)
        }
    }
}
