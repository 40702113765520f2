//! Changing the expressions of a logical plan, and not the names of its columns.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// Gives `change` each whole expression of one operator, and the columns that it can name.
pub(super) fn rewrite(
    plan: LogicalPlan,
    change: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let keeping_name = |expr: Expr| {
        let (name, changed) = (names.save(&expr), change(expr, &schema)?);
        Ok(if changed.transformed { changed.update_data(|expr| name.restore(expr)) } else { changed })
    };
    plan.map_expressions(|expr| match expr {
        // Each of its members is a column.
        Expr::GroupingSet(_) => expr.map_children(keeping_name),
        _ => keeping_name(expr),
    })
}
