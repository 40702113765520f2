//! Arranging a filter so that it copies few rows.
//!
//! DataFusion copies the whole batch after each condition that few rows have passed so far, and
//! once more at the end. So plain comparisons are tested together and first, and the last copy
//! leaves out the columns that were only tested.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::logical_expr::Operator::{self, Eq, Gt, GtEq, Lt, LtEq, NotEq};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

use super::part::column_of;
use crate::exec::Plan;

/// The most comparisons that are tested together. Each nests the stage's protobuf message deeper.
const MOST_TOGETHER: usize = 8;

/// Whether it compares columns or constants of a fixed size, which is quick and cannot fail.
fn is_plain(condition: &PhysicalExprRef, schema: &Schema) -> bool {
    let is_simple = |operand: &&PhysicalExprRef| {
        (operand.is::<Column>() || operand.is::<Literal>())
            && operand.data_type(schema).is_ok_and(|it| it.is_primitive())
    };
    condition.downcast_ref::<BinaryExpr>().is_some_and(|it| {
        matches!(it.op(), Eq | NotEq | Lt | LtEq | Gt | GtEq)
            && [it.left(), it.right()].iter().all(is_simple)
    })
}

/// The same conjunction, with its plain comparisons first and grouped as one operand.
pub(super) fn in_cheap_order(predicate: &PhysicalExprRef, schema: &Schema) -> PhysicalExprRef {
    let mut others: Vec<_> = split_conjunction(predicate).into_iter().cloned().collect();
    let plain: Vec<_> = others
        .extract_if(.., |it| is_plain(it, schema))
        .take(MOST_TOGETHER)
        .collect();
    let before =
        |rest, first| Arc::new(BinaryExpr::new(first, Operator::And, rest)) as PhysicalExprRef;
    let together = plain.into_iter().rev().reduce(before);
    conjunction(together.into_iter().chain(others))
}

/// The filter with the projection `exprs` built in. `None` unless `plan` is a filter, and `exprs`
/// only picks some of its columns.
pub(super) fn with_projection(plan: &Plan, exprs: &[ProjectionExpr]) -> Result<Option<Plan>> {
    let schema = plan.schema();
    let picked = |it: &ProjectionExpr| {
        column_of(&it.expr).filter(|&column| *schema.field(column).name() == it.alias)
    };
    let columns = exprs
        .iter()
        .map(picked)
        .collect::<Option<Vec<_>>>()
        .filter(|columns| !columns.is_empty());
    let Some((filter, columns)) = plan.downcast_ref::<FilterExec>().zip(columns) else {
        return Ok(None);
    };
    let projected = FilterExecBuilder::from(filter).apply_projection(Some(columns))?;
    Ok(Some(Arc::new(projected.build()?)))
}
