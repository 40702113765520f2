//! Arithmetic operators and numeric functions. Overflow is always an error, and arithmetic on
//! decimals never goes through floats.

mod addends;
mod checked;
mod decimals;
mod division;
mod math;
mod rounding;
mod short_decimals;

use datafusion::arrow::datatypes::DataType::Decimal128;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Operator, ScalarUDF, TypeSignature, cast, lit,
};

pub(crate) use self::addends::widened_addend;
pub(super) use self::checked::is_checked;
pub(super) use self::decimals::{Digits, NUMERIC, decimal_literal, narrow_literal};
pub(crate) use self::decimals::{QUOTIENT_SCALE, checked_cast};
pub(crate) use self::short_decimals::lower_decimal_operator;
use super::operands::{Purpose, common_type, copy};
use super::udf::placeholder;

const LONG_PRODUCT: &str = "long_product";

pub(super) fn functions() -> Vec<ScalarUDF> {
    let remainder = placeholder("mod", TypeSignature::Any(2), |types| {
        Ok(common_type(types, Purpose::Choosing).unwrap_or(NUMERIC))
    });
    let quotient = placeholder("div", TypeSignature::Any(2), |_| Ok(Decimal128(38, 0)));
    let mut functions = vec![
        addends::addend(),
        decimals::fit_number(),
        division::quotient(),
        remainder,
        quotient,
    ];
    functions.extend(checked::functions());
    functions.extend(math::functions());
    functions.extend(rounding::functions());
    functions.extend(short_decimals::functions());
    functions
}

/// The placeholder for a product of decimals whose scale DataFusion's planner would refuse.
pub(super) fn long_product() -> ScalarUDF {
    placeholder(LONG_PRODUCT, TypeSignature::Any(2), |_| Ok(NUMERIC))
}

/// Replaces an arithmetic operator or a numeric function by its checked form.
pub(super) fn coerce(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match expr {
        // A literal that does not fit a signed integer becomes a decimal, as one over 64 bits is
        // already.
        Expr::Literal(ScalarValue::UInt64(Some(int)), _) => Ok(match i64::try_from(int) {
            Ok(signed) => lit(signed),
            Err(_) => lit(ScalarValue::Decimal128(Some(int.into()), 20, 0)),
        }),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_numerical_operators() => {
            arithmetic(*left, op, *right, schema)
        }
        Expr::Negative(operand) if operand.get_type(schema)?.is_integer() => {
            arithmetic(lit(0_i64), Operator::Minus, *operand, schema)
        }
        Expr::ScalarFunction(ref mut call) => match (call.func.name(), &mut call.args[..]) {
            (name @ (LONG_PRODUCT | "mod"), [left, right]) => {
                let op = if name == "mod" {
                    Operator::Modulo
                } else {
                    Operator::Multiply
                };
                arithmetic(std::mem::take(left), op, std::mem::take(right), schema)
            }
            ("div", [left, right]) => {
                let remainder = arithmetic(copy(left)?, Operator::Modulo, copy(right)?, schema)?;
                let multiple =
                    arithmetic(std::mem::take(left), Operator::Minus, remainder, schema)?;
                let quotient =
                    arithmetic(multiple, Operator::Divide, std::mem::take(right), schema)?;
                checked_cast(quotient, &Decimal128(38, 0))
            }
            _ => rounding::coerce(expr, schema),
        },
        Expr::AggregateFunction(ref mut it) if it.func.name() == "avg" => {
            average_exactly(&mut it.params.args, schema)?;
            Ok(expr)
        }
        Expr::WindowFunction(ref mut it) if it.fun.name() == "avg" => {
            average_exactly(&mut it.params.args, schema)?;
            Ok(expr)
        }
        other => Ok(other),
    }
}

fn arithmetic(left: Expr, op: Operator, right: Expr, schema: &DFSchema) -> Result<Expr> {
    let types = [left.get_type(schema)?, right.get_type(schema)?];
    match common_type(&types, Purpose::Choosing) {
        Some(Decimal128(..)) => decimals::arithmetic(left, op, right, schema),
        Some(ty) if ty.is_numeric() || ty.is_null() => {
            Ok(checked::arithmetic(left, op, right, &ty))
        }
        _ => Ok(Expr::BinaryExpr(BinaryExpr::new(
            Box::new(left),
            op,
            Box::new(right),
        ))),
    }
}

/// Casts the integer argument of `avg` to a decimal. DataFusion would average it as a float.
fn average_exactly(arguments: &mut [Expr], schema: &DFSchema) -> Result<()> {
    if let [number] = arguments
        && number.get_type(schema)?.is_integer()
    {
        *number = cast(std::mem::take(number), Decimal128(19, 0));
    }
    Ok(())
}
