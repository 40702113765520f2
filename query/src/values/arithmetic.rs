//! Arithmetic that DataFusion refuses or gives a wrong type as it reads a statement, before any casts are put in.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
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
        let has_time = |operand: &Expr| match operand.as_literal() {
            Some(ScalarValue::IntervalMonthDayNano(Some(it))) => it.nanoseconds != 0,
            _ => false,
        };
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
            // Whole days keep a date, which a key or an index can still be searched by.
            Plus | Minus if has_time(&raw.right) && type_of(&raw.left) == DataType::Date32 => {
                raw.left = cast(raw.left, DataType::Timestamp(TimeUnit::Microsecond, None));
            }
            Plus if has_time(&raw.left) && type_of(&raw.right) == DataType::Date32 => {
                raw.right = cast(raw.right, DataType::Timestamp(TimeUnit::Microsecond, None));
            }
            _ => {}
        }
        Ok(PlannerResult::Original(raw))
    }
}
