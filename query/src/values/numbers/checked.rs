//! Checked arithmetic on integers and floats. It fails where Arrow's would wrap around, overflow to
//! infinity or underflow to zero.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Datum, Float64Array};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::DataType::{self, Float32, Float64, Int64};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, TypeSignature, binary_expr, cast,
};
use datafusion::physical_expr_common::datum::apply;

use super::super::floats::canonical_nan;
use super::super::udf::function;

/// The prefix of the name of each function here.
const PREFIX: &str = "checked_";

const OPERATORS: [Operator; 5] = [
    Operator::Plus,
    Operator::Minus,
    Operator::Multiply,
    Operator::Divide,
    Operator::Modulo,
];

pub(super) type FloatResult = Result<f64, ArrowError>;

/// Whether `name` is one of these functions. A NaN that they return is canonical.
pub(crate) fn is_checked(name: &str) -> bool {
    name.starts_with(PREFIX)
}

pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    OPERATORS.into_iter().filter_map(function_of)
}

fn function_of(op: Operator) -> Option<ScalarUDF> {
    let make = |name, run| {
        function(
            name,
            TypeSignature::Any(2),
            |types| Ok(types[0].clone()),
            run,
        )
    };
    Some(match op {
        Operator::Plus => make("checked_add", |call| run(&call, numeric::add, add)),
        Operator::Minus => make("checked_subtract", |call| {
            run(&call, numeric::sub, |one, other| add(one, -other))
        }),
        Operator::Multiply => make("checked_multiply", |call| {
            run(&call, numeric::mul, multiply)
        }),
        Operator::Divide => make("checked_divide", |call| run(&call, numeric::div, divide)),
        Operator::Modulo => make("checked_modulo", |call| run(&call, numeric::rem, remainder)),
        _ => return None,
    })
}

/// Builds `left op right`, where `ty` is the common type of the operands. Integers of any size are
/// computed in 64 bits.
pub(super) fn arithmetic(left: Expr, op: Operator, right: Expr, ty: &DataType) -> Expr {
    let Some(function) = function_of(op) else {
        return binary_expr(left, op, right);
    };
    let wide = if ty.is_floating() { Float64 } else { Int64 };
    let result = function.call(vec![cast(left, wide.clone()), cast(right, wide)]);
    if *ty == Float32 {
        cast(result, Float32)
    } else {
        result
    }
}

fn run(
    call: &ScalarFunctionArgs,
    of_integers: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>,
    of_floats: impl Fn(f64, f64) -> FloatResult,
) -> Result<ColumnarValue> {
    if *call.return_type() == Float64 {
        pairwise(call, of_floats)
    } else {
        apply(&call.args[0], &call.args[1], of_integers)
    }
}

/// Applies a function of two floats to each row.
pub(super) fn pairwise(
    call: &ScalarFunctionArgs,
    work: impl Fn(f64, f64) -> FloatResult,
) -> Result<ColumnarValue> {
    let floats = [
        call.args[0].cast_to(&Float64, None)?,
        call.args[1].cast_to(&Float64, None)?,
    ];
    let arrays = ColumnarValue::values_to_arrays(&floats)?;
    let left = arrays[0].as_primitive::<Float64Type>();
    let right = arrays[1].as_primitive::<Float64Type>();
    let results: Float64Array = try_binary(left, right, |one, other| {
        work(one, other).map(canonical_nan)
    })?;
    Ok(ColumnarValue::Array(Arc::new(results)))
}

/// Reports overflow or underflow: an infinity or a zero that the operands do not account for.
pub(super) fn check_range(result: f64, may_be_infinite: bool, may_be_zero: bool) -> FloatResult {
    if (result.is_infinite() && !may_be_infinite) || (result == 0.0 && !may_be_zero) {
        return Err(ArrowError::ArithmeticOverflow(String::new()));
    }
    Ok(result)
}

fn add(one: f64, other: f64) -> FloatResult {
    check_range(one + other, one.is_infinite() || other.is_infinite(), true)
}

pub(super) fn multiply(one: f64, other: f64) -> FloatResult {
    check_range(
        one * other,
        one.is_infinite() || other.is_infinite(),
        one == 0.0 || other == 0.0,
    )
}

pub(super) fn divide(one: f64, other: f64) -> FloatResult {
    if other == 0.0 && !one.is_nan() {
        return Err(ArrowError::DivideByZero);
    }
    check_range(
        one / other,
        one.is_infinite(),
        one == 0.0 || other.is_infinite(),
    )
}

fn remainder(one: f64, other: f64) -> FloatResult {
    if other == 0.0 {
        Err(ArrowError::DivideByZero)
    } else {
        Ok(one % other)
    }
}
