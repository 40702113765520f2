//! Finds subqueries, and their outer references: the columns of enclosing queries that they use.
//!
//! DataFusion records only the name of such a column. It belongs to the nearest enclosing query
//! that has that name.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::utils::find_out_reference_exprs;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// The plan of the subquery that `expr` itself is, or is a test of.
pub(super) fn subquery_of(expr: &Expr) -> Option<&LogicalPlan> {
    let subquery = match expr {
        Expr::ScalarSubquery(subquery) => subquery,
        Expr::Exists(test) => &test.subquery,
        Expr::InSubquery(test) => &test.subquery,
        Expr::SetComparison(test) => &test.subquery,
        _ => return None,
    };
    Some(subquery.subquery.as_ref())
}

pub(super) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(subquery_of(part).is_some()))
        .unwrap_or(true)
}

/// Whether a part of FROM is a lateral subquery, or joins one.
pub(super) fn has_lateral(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Subquery(_) => true,
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Join(_) => {
            plan.inputs().into_iter().any(has_lateral)
        }
        _ => false,
    }
}

/// Whether `schema` has exactly this column. Unlike `DFSchema::has_column`, it does not take `k`
/// for `t.k`.
pub(super) fn is_in(schema: &DFSchema, column: &Column) -> bool {
    schema
        .iter()
        .any(|(table, field)| table == column.relation.as_ref() && *field.name() == column.name)
}

fn referenced(reference: Expr) -> Option<Column> {
    if let Expr::OuterReferenceColumn(_, column) = reference {
        Some(column)
    } else {
        None
    }
}

/// The outer references of `plan`, to enclosing queries at any level. It must hold no subquery.
pub(super) fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let columns: BTreeSet<Column> = plan
        .all_out_ref_exprs()
        .into_iter()
        .filter_map(referenced)
        .collect();
    columns.into_iter().collect()
}

/// Those of [`outer_columns`] that belong to `scope`.
pub(super) fn correlated_columns(plan: &LogicalPlan, scope: &DFSchema) -> Vec<Column> {
    outer_columns(plan)
        .into_iter()
        .filter(|column| is_in(scope, column))
        .collect()
}

pub(super) fn is_correlated(expr: &Expr, scope: &DFSchema) -> bool {
    find_out_reference_exprs(expr)
        .into_iter()
        .filter_map(referenced)
        .any(|column| is_in(scope, &column))
}

/// The columns that the subqueries in `expr` reference in outer queries, or are compared with.
pub(super) fn needed_by_subqueries(expr: &Expr) -> Result<Vec<Column>> {
    let mut columns = BTreeSet::new();
    expr.apply(|part| {
        if let Some(rows) = subquery_of(part) {
            columns.extend(outer_columns(rows));
            columns.extend(part.column_refs().into_iter().cloned());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(columns.into_iter().collect())
}
