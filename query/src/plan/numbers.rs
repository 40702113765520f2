//! The types that PostgreSQL gives to operands and results, where DataFusion would choose others.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Values};

use super::overflow::check_constant;
use crate::values;

/// Takes one operation, whose operands have their final types.
pub(super) fn align(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    values::align_compared(&mut expr, schema)?;
    values::align_epoch(&mut expr, schema)?;
    let expr = values::align_rounding(expr, schema)?;
    let expr = values::align_arithmetic(expr, schema)?;
    Ok(check_constant(expr, schema).data)
}

/// Takes one operator, whose inputs and expressions have their final types.
pub(super) fn align_operator(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    match &mut plan {
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                values::align_operands(vec![(left, &**join.left.schema()), (right, &**join.right.schema())])?;
            }
        }
        LogicalPlan::Values(rows) if !has_its_types(rows) => {
            let cells = |row: &Vec<Expr>| row.iter().cloned().map(Expr::unalias).collect::<Vec<Expr>>();
            return LogicalPlanBuilder::values(rows.values.iter().map(cells).collect())?.build();
        }
        _ => {}
    }
    Ok(plan)
}

/// Whether each cell still has the type that its column was given.
fn has_its_types(rows: &Values) -> bool {
    let no_columns = DFSchema::empty();
    let has_type = |cell: &Expr, ty: &DataType| cell.get_type(&no_columns).is_ok_and(|it| it == *ty);
    let fields = rows.schema.fields();
    rows.values.iter().all(|row| row.iter().zip(fields.iter()).all(|(cell, it)| has_type(cell, it.data_type())))
}
