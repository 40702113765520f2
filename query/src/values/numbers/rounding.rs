//! `round`, `trunc`, `ceil`, `floor`, `sign` and `abs`. A decimal stays exact, with the scale that
//! was asked for.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use datafusion::arrow::compute::{binary, try_binary};
use datafusion::arrow::datatypes::DataType::{self, Decimal128, Float64, Int64};
use datafusion::arrow::datatypes::{Decimal128Type, Float64Type, Int64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, TypeSignature, cast,
};

use super::super::udf::function;
use super::QUOTIENT_SCALE;
use super::decimals::{Digits, checked_cast};
use crate::types::{cast_strictly, type_name};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    TowardZero,
    Up,
    Down,
    Sign,
}

pub(super) fn functions() -> [ScalarUDF; 7] {
    let whole = |name, run| function(name, TypeSignature::Any(1), rounded_type, run);
    let with_places = |name, run| {
        function(
            name,
            TypeSignature::OneOf(vec![TypeSignature::Any(1), TypeSignature::Any(2)]),
            rounded_type,
            run,
        )
    };
    [
        with_places("round", |call| round_all(&call, Mode::Nearest)),
        with_places("trunc", |call| round_all(&call, Mode::TowardZero)),
        whole("ceil", |call| round_all(&call, Mode::Up)),
        whole("ceiling", |call| round_all(&call, Mode::Up)),
        whole("floor", |call| round_all(&call, Mode::Down)),
        whole("sign", |call| round_all(&call, Mode::Sign)),
        function("abs", TypeSignature::Any(1), abs_type, abs_all),
    ]
}

fn abs_type(types: &[DataType]) -> Result<DataType> {
    match &types[0] {
        ty if ty.is_integer() => Ok(Int64),
        ty @ Decimal128(..) => Ok(ty.clone()),
        ty if ty.is_floating() || ty.is_string() || ty.is_null() => Ok(Float64),
        other => plan_err!(
            "abs, sign and the functions that round take a number, and not {}",
            type_name(other)
        ),
    }
}

/// The return type of the functions that round. A decimal gets one more digit, for a carry. An
/// integer counts as a float, unless places are given.
fn rounded_type(types: &[DataType]) -> Result<DataType> {
    if let Some(places) = types
        .get(1)
        .filter(|ty| !(ty.is_integer() || ty.is_string() || ty.is_null()))
    {
        return plan_err!(
            "round and trunc take their places as an integer, and not as {}",
            type_name(places)
        );
    }
    let ty = abs_type(types)?;
    let digits = Digits::of(&ty).filter(|_| ty.is_decimal() || types.len() > 1);
    let Some(mut digits) = digits else {
        return Ok(Float64);
    };
    digits.whole += 1;
    Ok(digits.data_type())
}

/// Gives a call that rounds a decimal the scale that it asks for, if that is a constant.
pub(super) fn coerce(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let Expr::ScalarFunction(call) = &mut expr else {
        return Ok(expr);
    };
    if !matches!(
        call.name(),
        "round" | "trunc" | "ceil" | "ceiling" | "floor" | "sign"
    ) {
        return Ok(expr);
    }
    let types = call
        .args
        .iter()
        .map(|argument| argument.get_type(schema))
        .collect::<Result<Vec<_>>>()?;
    let Some(digits) = Digits::of(&call.func.return_type(&types)?) else {
        call.args[0] = cast(std::mem::take(&mut call.args[0]), Float64);
        return Ok(expr);
    };
    let places = match &call.args[1..] {
        [] => 0,
        [Expr::Literal(ScalarValue::Int64(Some(places)), _)] => {
            u8::try_from((*places).max(0)).unwrap_or(u8::MAX)
        }
        _ => digits.places,
    };
    // Places past the operand's are zeros. A few are always given, since a sum's type has no room
    // though its values have. Many would make ordinary numbers overflow.
    let room = Digits::MAX_PRECISION.saturating_sub(digits.whole);
    let places = places.min(room.max(digits.places).max(QUOTIENT_SCALE));
    let whole = Digits::of(&types[0]).map_or(digits.whole, |number| number.whole + 1);
    checked_cast(expr, &Digits { whole, places }.data_type())
}

fn too_large() -> ArrowError {
    ArrowError::ArithmeticOverflow(String::new())
}

fn abs_all(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let numbers = cast_strictly(&call.args[0].to_array(1)?, call.return_type())?;
    let results: ArrayRef = match call.return_type() {
        Int64 => {
            let checked = |int: i64| int.checked_abs().ok_or_else(too_large);
            Arc::new(
                numbers
                    .as_primitive::<Int64Type>()
                    .try_unary::<_, Int64Type, _>(checked)?,
            )
        }
        Float64 => Arc::new(
            numbers
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(f64::abs),
        ),
        ty => {
            let units: Decimal128Array = numbers
                .as_primitive::<Decimal128Type>()
                .unary(i128::wrapping_abs);
            Arc::new(units.with_data_type(ty.clone()))
        }
    };
    Ok(ColumnarValue::Array(results))
}

fn round_all(call: &ScalarFunctionArgs, mode: Mode) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(&call.args)?;
    let numbers = cast_strictly(&arrays[0], call.return_type())?;
    let places = match arrays.get(1) {
        Some(places) => cast_strictly(places, &Int64)?
            .as_primitive::<Int64Type>()
            .clone(),
        None => Int64Array::from_value(0, numbers.len()),
    };
    let rounded: ArrayRef = if let &Decimal128(_, scale) = call.return_type() {
        let round = |units, places| round_units(units, scale, places, mode).ok_or_else(too_large);
        let units: Decimal128Array =
            try_binary(numbers.as_primitive::<Decimal128Type>(), &places, round)?;
        Arc::new(units.with_data_type(call.return_type().clone()))
    } else {
        let round = |float, places| round_float(float, arrays.get(1).map(|_| places), mode);
        let floats: Float64Array = binary(numbers.as_primitive::<Float64Type>(), &places, round)?;
        Arc::new(floats)
    };
    Ok(ColumnarValue::Array(rounded))
}

/// Rounds the unscaled value of a decimal, and keeps its scale. `None` on overflow.
fn round_units(units: i128, scale: i8, places: i64, mode: Mode) -> Option<i128> {
    let dropped = i64::from(scale).saturating_sub(places).clamp(0, 100) as u32;
    let Some(step) = 10_i128.checked_pow(dropped) else {
        return Some(0);
    };
    let rest = units % step;
    let rounds_away = match mode {
        Mode::Nearest => rest.abs() >= (step + 1) / 2,
        Mode::TowardZero => false,
        Mode::Up => rest > 0,
        Mode::Down => rest < 0,
        Mode::Sign => return Some(units.signum() * step),
    };
    let carry = if rounds_away {
        units.signum() * step
    } else {
        0
    };
    (units - rest).checked_add(carry)
}

/// Without `places`, a half rounds to even. With them, a form that PostgreSQL lacks, it rounds away
/// from zero.
fn round_float(float: f64, places: Option<i64>, mode: Mode) -> f64 {
    let factor = 10_f64.powi(places.unwrap_or(0).clamp(-308, 308) as i32);
    let shifted = float * factor;
    let whole = match mode {
        Mode::Sign => return f64::from(i8::from(float > 0.0) - i8::from(float < 0.0)),
        _ if !shifted.is_finite() => return float,
        Mode::Nearest if places.is_none() => shifted.round_ties_even(),
        Mode::Nearest => shifted.round(),
        Mode::TowardZero => shifted.trunc(),
        Mode::Up => shifted.ceil(),
        Mode::Down => shifted.floor(),
    };
    whole / factor
}
