//! Mathematical functions: powers, logarithms, trigonometry, `gcd`, `lcm` and `factorial`.
//!
//! As in PostgreSQL, an argument outside a function's domain is an error, and not a NaN.

use std::f64::consts::{LN_2, PI};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Decimal128Array, Int64Array};
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::DataType::{Decimal128, Float64, Int64};
use datafusion::arrow::datatypes::{Float64Type, Int64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, TypeSignature};

use super::super::udf::function;
use super::checked::{FloatResult, check_range, divide, multiply, pairwise};
use crate::types::cast_strictly;

const DEGREE: f64 = PI / 180.0;
/// Above this, `x * x` may overflow, and adding 1 to it changes nothing.
const HUGE: f64 = 1e150;

pub(super) fn functions() -> Vec<ScalarUDF> {
    let floats = |count: usize| TypeSignature::Exact(vec![Float64; count]);
    let unary = |name, run| function(name, floats(1), |_| Ok(Float64), run);
    let binary = |name, run| function(name, floats(2), |_| Ok(Float64), run);
    let of_integers = |name, run| {
        function(
            name,
            TypeSignature::Exact(vec![Int64; 2]),
            |_| Ok(Int64),
            run,
        )
    };
    vec![
        unary("sqrt", |call| {
            map_floats(&call, |x| {
                check_domain(x < 0.0, "sqrt of a negative number", x.sqrt())
            })
        }),
        unary("exp", |call| {
            map_floats(&call, |x| {
                check_range(x.exp(), x.is_infinite(), x.is_infinite())
            })
        }),
        unary("ln", |call| map_floats(&call, |x| logarithm(x, f64::ln))),
        unary("log2", |call| {
            map_floats(&call, |x| logarithm(x, f64::log2))
        }),
        unary("log10", |call| {
            map_floats(&call, |x| logarithm(x, f64::log10))
        }),
        unary("degrees", |call| map_floats(&call, |x| divide(x, DEGREE))),
        unary("radians", |call| map_floats(&call, |x| multiply(x, DEGREE))),
        unary("sin", |call| map_floats(&call, |x| of_angle(x, x.sin()))),
        unary("cos", |call| map_floats(&call, |x| of_angle(x, x.cos()))),
        unary("tan", |call| map_floats(&call, |x| of_angle(x, x.tan()))),
        unary("cot", |call| {
            map_floats(&call, |x| of_angle(x, 1.0 / x.tan()))
        }),
        unary("asin", |call| {
            map_floats(&call, |x| {
                check_domain(x.abs() > 1.0, "asin of a number outside -1 to 1", x.asin())
            })
        }),
        unary("acos", |call| {
            map_floats(&call, |x| {
                check_domain(x.abs() > 1.0, "acos of a number outside -1 to 1", x.acos())
            })
        }),
        unary("atanh", |call| {
            map_floats(&call, |x| {
                check_domain(
                    x.abs() > 1.0,
                    "atanh of a number outside -1 to 1",
                    x.atanh(),
                )
            })
        }),
        unary("asinh", |call| {
            map_floats(&call, |x| Ok(inverse_hyperbolic(x, f64::asinh)))
        }),
        unary("acosh", |call| {
            map_floats(&call, |x| {
                check_domain(
                    x < 1.0,
                    "acosh of a number below 1",
                    inverse_hyperbolic(x, f64::acosh),
                )
            })
        }),
        binary("power", |call| pairwise(&call, power)),
        binary("pow", |call| pairwise(&call, power)),
        function(
            "log",
            TypeSignature::OneOf(vec![floats(1), floats(2)]),
            |_| Ok(Float64),
            log,
        ),
        of_integers("gcd", |call| {
            integer_pairs(&call, |one, other| Some(gcd(one, other)))
        }),
        of_integers("lcm", |call| integer_pairs(&call, lcm)),
        function(
            "factorial",
            TypeSignature::Exact(vec![Int64]),
            |_| Ok(Decimal128(38, 0)),
            factorial,
        ),
    ]
}

fn map_floats(call: &ScalarFunctionArgs, work: fn(f64) -> FloatResult) -> Result<ColumnarValue> {
    let floats = cast_strictly(&call.args[0].to_array(1)?, &Float64)?;
    Ok(ColumnarValue::Array(Arc::new(
        floats
            .as_primitive::<Float64Type>()
            .try_unary::<_, Float64Type, _>(work)?,
    )))
}

fn undefined(what: &str) -> ArrowError {
    ArrowError::ComputeError(format!("there is no {what}"))
}

/// Returns `result`, or an error that names `what` if the argument is outside the domain.
fn check_domain(is_outside: bool, what: &str, result: f64) -> FloatResult {
    if is_outside {
        Err(undefined(what))
    } else {
        Ok(result)
    }
}

fn too_large() -> ArrowError {
    ArrowError::ArithmeticOverflow(String::new())
}

fn logarithm(number: f64, work: fn(f64) -> f64) -> FloatResult {
    check_domain(
        number <= 0.0,
        "logarithm of zero or a negative number",
        work(number),
    )
}

fn of_angle(angle: f64, result: f64) -> FloatResult {
    check_domain(
        angle.is_infinite(),
        "sine, cosine or tangent of an infinity",
        result,
    )
}

/// `asinh` or `acosh`. For a huge `x` both equal `ln(2x)`, which is computed without overflow.
fn inverse_hyperbolic(number: f64, work: fn(f64) -> f64) -> f64 {
    if number.abs() > HUGE {
        (number.abs().ln() + LN_2).copysign(number)
    } else {
        work(number)
    }
}

/// `log(x)` to the base 10, or `log(base, x)`.
fn log(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if call.args.len() == 1 {
        return map_floats(&call, |number| logarithm(number, f64::log10));
    }
    pairwise(&call, |base, number| match base {
        10.0 => logarithm(number, f64::log10),
        2.0 => logarithm(number, f64::log2),
        _ => divide(logarithm(number, f64::ln)?, logarithm(base, f64::ln)?),
    })
}

fn power(base: f64, exponent: f64) -> FloatResult {
    let result = base.powf(exponent);
    if base.is_nan() || exponent.is_nan() {
        return Ok(result);
    }
    check_domain(
        base == 0.0 && exponent < 0.0,
        "negative power of zero",
        result,
    )?;
    check_domain(
        base < 0.0 && exponent.floor() != exponent,
        "fractional power of a negative number",
        result,
    )?;
    let has_infinity = base.is_infinite() || exponent.is_infinite();
    check_range(result, has_infinity, has_infinity || base == 0.0)
}

fn integer_pairs(
    call: &ScalarFunctionArgs,
    work: fn(u64, u64) -> Option<u64>,
) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(&call.args)?;
    let left = arrays[0].as_primitive::<Int64Type>();
    let right = arrays[1].as_primitive::<Int64Type>();
    let checked = |one: i64, other: i64| {
        work(one.unsigned_abs(), other.unsigned_abs())?
            .try_into()
            .ok()
    };
    let results: Int64Array = try_binary(left, right, |one, other| {
        checked(one, other).ok_or_else(too_large)
    })?;
    Ok(ColumnarValue::Array(Arc::new(results)))
}

fn gcd(one: u64, other: u64) -> u64 {
    if other == 0 {
        one
    } else {
        gcd(other, one % other)
    }
}

fn lcm(one: u64, other: u64) -> Option<u64> {
    (one / gcd(one, other).max(1)).checked_mul(other)
}

fn factorial(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let product = |count: i64| match count {
        ..0 => Err(undefined("factorial of a negative number")),
        _ => (1..=i128::from(count))
            .try_fold(1, i128::checked_mul)
            .ok_or_else(too_large),
    };
    let products: Decimal128Array = call.args[0]
        .to_array(1)?
        .as_primitive::<Int64Type>()
        .try_unary(product)?;
    Ok(ColumnarValue::Array(Arc::new(
        products.with_data_type(call.return_type().clone()),
    )))
}
