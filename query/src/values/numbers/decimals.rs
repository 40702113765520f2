//! The precision and scale of decimal arithmetic.
//!
//! A result type has room for every possible value, up to 38 digits. Where it would need more, the
//! result goes through [`checked_cast`], which checks each value. A decimal's *units* are its
//! unscaled integer value, and its *places* are its scale.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType::{self, Decimal128, Decimal256};
use datafusion::arrow::datatypes::Decimal128Type;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, TypeSignature,
    binary_expr, cast, lit,
};
use withy_model::limits::DECIMAL_DIGITS;
use withy_model::{Decimal, Error, Reason};

use super::super::udf::function;
use super::division::quotient;
use crate::errors::to_datafusion;
use crate::types::{cast_strictly, precision_of, type_name};

const FIT: &str = "fit_number";
/// The minimum scale of a quotient. PostgreSQL gives as many places to one between 1 and 9999.
pub(crate) const QUOTIENT_SCALE: u8 = 16;
/// The type of a `numeric` with no precision, if no operand determines its scale.
pub(crate) const NUMERIC: DataType = Decimal128(DECIMAL_DIGITS, QUOTIENT_SCALE as i8);
/// For each integer digit of a constant divisor beyond these, the quotient gets one more place.
const PLAIN_DIVISOR_DIGITS: u8 = 4;
/// A product that may exceed 38 digits is rounded to this scale, to leave room for integer digits.
const PRODUCT_PLACES: u8 = 20;
/// The smallest unscaled value that no decimal holds.
pub(super) const TOO_MANY_UNITS: u128 = 10u128.pow(DECIMAL_DIGITS as u32);

/// The function behind [`checked_cast`]. It casts its first argument to the type of its second.
pub(super) fn fit_number() -> ScalarUDF {
    function(
        FIT,
        TypeSignature::Any(2),
        |types| Ok(types.last().cloned().unwrap_or(DataType::Null)),
        fit,
    )
}

/// A checked cast of `number` to `ty`: a value that does not fit fails with OVERFLOW.
pub(crate) fn checked_cast(number: Expr, ty: &DataType) -> Result<Expr> {
    Ok(fit_number().call(vec![number, lit(ScalarValue::new_default(ty)?)]))
}

fn fit(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let ty = call.return_type();
    let numbers = cast_strictly(&call.args[0].to_array(1)?, ty).map_err(|_| overflow(ty))?;
    // Arrow's arithmetic caps a type at 38 digits, but its values only at 128 bits. The first test
    // ignores the null mask, and so is fast. The second rules out values in null slots.
    if matches!(ty, Decimal128(DECIMAL_DIGITS, _)) {
        let decimals = numbers.as_primitive::<Decimal128Type>();
        let is_too_long = |units: i128| units.unsigned_abs() >= TOO_MANY_UNITS;
        if decimals.values().iter().copied().any(is_too_long)
            && decimals.iter().flatten().any(is_too_long)
        {
            return Err(overflow(ty));
        }
    }
    Ok(ColumnarValue::Array(numbers))
}

pub(super) fn overflow(ty: &DataType) -> DataFusionError {
    to_datafusion(Error::new(
        Reason::Overflow,
        format!("overflow: a result does not fit in {}", type_name(ty)),
    ))
}

/// How many digits an integer or decimal type has before its point (`whole`), and after it.
#[derive(Clone, Copy)]
pub(crate) struct Digits {
    pub whole: u8,
    pub places: u8,
}

impl Digits {
    pub const MAX_PRECISION: u8 = DECIMAL_DIGITS;

    /// `None` unless `ty` is an integer or a decimal.
    pub fn of(ty: &DataType) -> Option<Self> {
        let (Decimal128(digits, scale) | Decimal256(digits, scale)) = ty else {
            return ty.is_integer().then_some(Self {
                whole: if *ty == DataType::UInt64 { 20 } else { 19 },
                places: 0,
            });
        };
        let places = u8::try_from(*scale).ok()?;
        Some(Self {
            whole: digits.checked_sub(places)?,
            places,
        })
    }

    fn precision(self) -> u8 {
        self.whole + self.places
    }

    pub fn is_too_long(self) -> bool {
        self.precision() > Self::MAX_PRECISION
    }

    /// The digits of the smallest type that holds the values of both.
    pub fn covering(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            places: self.places.max(other.places),
        }
    }

    pub fn holds(self, other: Self) -> bool {
        self.whole >= other.whole && self.places >= other.places
    }

    /// The decimal type of 128 bits. Past 38 digits it gives up integer digits, and keeps the
    /// scale.
    pub fn data_type(self) -> DataType {
        Decimal128(
            self.precision().clamp(1, Self::MAX_PRECISION),
            self.places as i8,
        )
    }

    /// The decimal type of 256 bits with the same scale.
    pub fn wide_type(self) -> DataType {
        Decimal256(2 * Self::MAX_PRECISION, self.places as i8)
    }
}

/// A literal with just the precision that `decimal` needs. `None` if that is over 38 digits.
pub(crate) fn decimal_literal(decimal: Decimal) -> Option<Expr> {
    let digits = precision_of(decimal);
    (digits <= DECIMAL_DIGITS).then(|| {
        lit(ScalarValue::Decimal128(
            Some(decimal.units),
            digits,
            decimal.scale as i8,
        ))
    })
}

/// Turns an integer or decimal literal into a decimal of the least precision, so that fewer result
/// types reach the limit. Any other expression stays.
pub(crate) fn narrow_literal(expr: Expr) -> Expr {
    let decimal = match expr.as_literal() {
        Some(&ScalarValue::Int64(Some(int))) => Some(Decimal {
            units: int.into(),
            scale: 0,
        }),
        Some(&ScalarValue::Decimal128(Some(units), _, scale @ 0..)) => Some(Decimal {
            units,
            scale: scale as u8,
        }),
        _ => None,
    };
    decimal.and_then(decimal_literal).unwrap_or(expr)
}

/// Converts an operand of arithmetic to a decimal, and returns its digits too.
fn decimal_operand(operand: Expr, schema: &DFSchema) -> Result<(Expr, Digits)> {
    let mut operand = narrow_literal(operand);
    let ty = operand.get_type(schema)?;
    // Drop the operand's own overflow check: only the final result of a chain must fit.
    if let Expr::ScalarFunction(call) = &mut operand
        && call.name() == FIT
        && matches!(call.args[0], Expr::BinaryExpr(_))
        && call.args[0].get_type(schema)? == ty
    {
        operand = call.args.swap_remove(0);
    }
    let digits = Digits::of(&ty).unwrap_or(Digits {
        whole: 1,
        places: 0,
    });
    if !ty.is_decimal() {
        operand = cast(operand, digits.data_type());
    }
    Ok((operand, digits))
}

/// Builds `left op right`. At least one operand must be a decimal, and neither a float.
pub(super) fn arithmetic(left: Expr, op: Operator, right: Expr, schema: &DFSchema) -> Result<Expr> {
    let (left, one) = decimal_operand(left, schema)?;
    let (right, other) = decimal_operand(right, schema)?;
    let widely = |left, right| {
        binary_expr(
            cast(left, one.wide_type()),
            op,
            cast(right, other.wide_type()),
        )
    };
    match op {
        Operator::Divide => {
            // Dividing by a large constant moves the significant digits to the right.
            let shift = if right.as_literal().is_some() {
                other.whole.saturating_sub(PLAIN_DIVISOR_DIGITS)
            } else {
                0
            };
            let whole = (one.whole + other.places).saturating_sub(shift);
            let places = one.places.max(QUOTIENT_SCALE + shift).min(DECIMAL_DIGITS);
            let ty = Digits { whole, places }.data_type();
            let sample = lit(ScalarValue::new_default(&ty)?);
            Ok(quotient().call(vec![left, right, sample]))
        }
        Operator::Multiply
            if one.precision() + other.precision() > DECIMAL_DIGITS
                && one.places + other.places > PRODUCT_PLACES =>
        {
            let product = Digits {
                whole: one.whole + other.whole + 1,
                places: one.places.max(other.places).max(PRODUCT_PLACES),
            };
            checked_cast(widely(left, right), &product.data_type())
        }
        Operator::Modulo => {
            let remainder = Digits {
                whole: one.whole.min(other.whole),
                places: one.places.max(other.places),
            };
            let result = if one.covering(other).is_too_long() {
                widely(left, right)
            } else {
                left % right
            };
            checked_cast(result, &remainder.data_type())
        }
        _ => {
            let result = binary_expr(left, op, right);
            match result.get_type(schema)? {
                ty @ Decimal128(DECIMAL_DIGITS, _) => checked_cast(result, &ty),
                _ => Ok(result),
            }
        }
    }
}
