//! Division of decimals, rounded to the scale of the result type. Arrow's truncates, at four places
//! more than the dividend has.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, Decimal128Array};
use datafusion::arrow::datatypes::{Decimal128Type, i256};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{exec_err, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, TypeSignature};

use super::super::udf::function;
use super::decimals::{Digits, TOO_MANY_UNITS, overflow};

/// The division function. Its third argument is a sample value of the result type.
pub(super) fn quotient() -> ScalarUDF {
    function(
        "decimal_divide",
        TypeSignature::Any(3),
        |types| Ok(types[2].clone()),
        divide_all,
    )
}

fn divide_all(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let ty = call.return_type();
    let arrays = ColumnarValue::values_to_arrays(&call.args[..2])?;
    let [Some(dividend), Some(divisor), Some(result)] =
        [arrays[0].data_type(), arrays[1].data_type(), ty].map(Digits::of)
    else {
        return internal_err!("a quotient has an operand that is no decimal");
    };
    let factor =
        i256::from(10).checked_pow((result.places + divisor.places - dividend.places).into());
    let divide = |(one, other): (i128, i128)| {
        if other == 0 {
            return Err(ArrowError::DivideByZero.into());
        }
        let scaled = factor.and_then(|factor| factor.checked_mul(i256::from_i128(one)));
        let units = scaled.and_then(|scaled| divide_rounding(scaled, other));
        match units.filter(|units| units.unsigned_abs() < TOO_MANY_UNITS) {
            None => Err(overflow(ty)),
            Some(0) if one != 0 => {
                exec_err!(
                    "a quotient is too small for {} places; cast a side to float",
                    result.places
                )
            }
            Some(units) => Ok(units),
        }
    };
    let pairs = arrays[0]
        .as_primitive::<Decimal128Type>()
        .iter()
        .zip(arrays[1].as_primitive::<Decimal128Type>());
    let quotients: Decimal128Array = pairs
        .map(|(one, other)| one.zip(other).map(divide).transpose())
        .collect::<Result<_>>()?;
    Ok(ColumnarValue::Array(Arc::new(
        quotients.with_data_type(ty.clone()),
    )))
}

/// Divides, and rounds a half away from zero. `None` on overflow.
fn divide_rounding(dividend: i256, divisor: i128) -> Option<i128> {
    let half = i256::from_i128(divisor.checked_abs()? / 2);
    let biased = if dividend.is_negative() {
        dividend.checked_sub(half)
    } else {
        dividend.checked_add(half)
    };
    biased?.checked_div(i256::from_i128(divisor))?.to_i128()
}
