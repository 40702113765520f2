//! Arithmetic that DataFusion would refuse while it reads a statement, before the operands have their final types.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator::{Minus, Multiply, Plus};
use withy_model::limits::DECIMAL_DIGITS;

use crate::plan::coerce_expr;

#[derive(Debug)]
pub(crate) struct Arithmetic;

impl ExprPlanner for Arithmetic {
    fn plan_binary_op(&self, mut raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_time =
            |operand: &Expr| matches!(operand, Expr::Cast(it) if matches!(it.field.data_type(), DataType::Time64(_)));
        let type_of = |operand: &Expr| operand.get_type(schema).unwrap_or(DataType::Null);
        match raw.op {
            // DataFusion takes `coalesce(a_float, 0.0)` for a decimal of 15 places, so a product would have too many.
            Multiply => {
                if let (DataType::Decimal128(_, one), DataType::Decimal128(_, other)) =
                    (type_of(&raw.left), type_of(&raw.right))
                    && one + other > DECIMAL_DIGITS as i8
                {
                    raw.left = coerce_expr(raw.left, schema, &[])?.data;
                    raw.right = coerce_expr(raw.right, schema, &[])?.data;
                }
            }
            Plus | Minus if is_time(&raw.right) && matches!(type_of(&raw.left), DataType::Timestamp(..)) => {
                let micros = cast(raw.right, DataType::Int64) / lit(1_000_i64);
                raw.right = cast(micros, DataType::Duration(TimeUnit::Microsecond));
            }
            _ => {}
        }
        Ok(PlannerResult::Original(raw))
    }
}
