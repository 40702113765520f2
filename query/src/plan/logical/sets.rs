//! INTERSECT ALL and EXCEPT ALL. DataFusion plans them as semi and anti joins, which overlook how
//! many copies a row has.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder};

/// Numbers the copies of each row on both sides, and joins on that number too. The plan must not be
/// optimized yet.
pub(super) fn count_copies(plan: LogicalPlan) -> Result<LogicalPlan> {
    let counted = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::Join(join) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let is_set = join.null_equality == NullEquality::NullEqualsNull
            && matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti);
        if !is_set || matches!(*join.left, LogicalPlan::Distinct(_)) {
            return Ok(Transformed::no(plan));
        }
        let (left, left_keys) = numbered(&join.left, "left copy")?;
        let (right, right_keys) = numbered(&join.right, "right copy")?;
        let joined = left.join_detailed(
            right.build()?,
            join.join_type,
            (left_keys, right_keys),
            None,
            join.null_equality,
        )?;
        joined
            .project(plan.schema().columns().into_iter().map(Expr::Column))?
            .build()
            .map(Transformed::yes)
    });
    Ok(counted?.data)
}

/// The side with a column `name` that numbers the copies of each row, and all of its columns.
fn numbered(side: &Arc<LogicalPlan>, name: &str) -> Result<(LogicalPlanBuilder, Vec<Column>)> {
    let mut columns = side.schema().columns();
    let number = row_number()
        .partition_by(columns.iter().cloned().map(Expr::Column).collect())
        .build()?;
    columns.push(Column::from_name(name));
    Ok((
        LogicalPlanBuilder::from(side.clone()).window([number.alias(name)])?,
        columns,
    ))
}
