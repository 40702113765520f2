//! Untyped literals. In PostgreSQL a literal in quotes has the type `unknown`, and takes the type
//! that its context calls for. DataFusion takes it for text.

use datafusion::arrow::datatypes::DataType::{self, Decimal128, Float64, Int64, Null};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator::{
    self, Divide, Minus, Modulo, Multiply, Plus,
};
use withy_model::Decimal;

use super::numbers::{decimal_literal, long_product};

/// Whether `ty` is a type that DataFusion gives to an untyped literal or to NULL.
pub(super) fn is_untyped(ty: &DataType) -> bool {
    ty.is_null() || ty.is_string()
}

/// The text of `expr`, if it is an untyped literal. One that was cast to `uuid` or `json` has
/// metadata, and is typed.
pub(super) fn untyped(expr: &Expr) -> Option<&str> {
    if let Expr::Literal(ScalarValue::Utf8(Some(text)), None) = expr {
        Some(text)
    } else {
        None
    }
}

/// Reads the untyped literal `text` as a value that goes with a `ty`. A decimal keeps all of its
/// digits.
pub(super) fn read_as(text: &Expr, ty: &DataType) -> Expr {
    let exact = untyped(text)
        .filter(|_| ty.is_decimal())
        .and_then(|text| Decimal::parse(text.trim()));
    let ty = if ty.is_integer() { Int64 } else { ty.clone() };
    exact
        .and_then(decimal_literal)
        .unwrap_or_else(|| cast(text.clone(), ty))
}

/// The untyped literal `text` as a decimal, if the other operand is a float so far. A mean of
/// integers is one until coercion makes it a decimal, and a true float converts the literal anyway.
fn exact_beside_float(text: &Expr, ty: &DataType) -> Option<Expr> {
    let text = untyped(text).filter(|_| *ty == Float64)?.trim();
    // A decimal has no -0.
    let number = Decimal::parse(text).filter(|it| it.units != 0 || !text.starts_with('-'))?;
    decimal_literal(number)
}

/// Types the untyped literals that DataFusion's planner would refuse beside an operator. It also
/// hides a product of decimals whose scale that planner would refuse.
#[derive(Debug)]
pub(super) struct LiteralPlanner;

impl ExprPlanner for LiteralPlanner {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_arithmetic = matches!(raw.op, Plus | Minus | Multiply | Divide | Modulo);
        let type_of = |operand: &Expr| operand.get_type(schema).unwrap_or(Null);
        let give_type = |literal: &mut Expr, other: &Expr| {
            let ty = untyped(literal).map_or(Null, |_| type_of(other));
            let is_bool_or_interval = matches!(ty, DataType::Boolean | DataType::Interval(_));
            let is_concat = raw.op == BinaryOperator::StringConcat;
            if (is_bool_or_interval && !is_concat) || (is_arithmetic && ty.is_numeric()) {
                *literal =
                    exact_beside_float(literal, &ty).unwrap_or_else(|| read_as(literal, &ty));
            }
        };
        give_type(&mut raw.left, &raw.right);
        give_type(&mut raw.right, &raw.left);
        if raw.op == Multiply
            && let Decimal128(_, left_scale) = type_of(&raw.left)
            && let Decimal128(_, right_scale) = type_of(&raw.right)
            && left_scale + right_scale > 38
        {
            return Ok(PlannerResult::Planned(
                long_product().call(vec![raw.left, raw.right]),
            ));
        }
        Ok(PlannerResult::Original(raw))
    }
}
