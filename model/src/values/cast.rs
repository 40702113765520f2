//! Casts between column types, with PostgreSQL's rounding and its forms as text.
//!
//! Unlike a [coercion](Value::coerce), a cast may lose digits. SQL casts a value that is assigned to a
//! column, and a change of a column's type casts all that it holds.

use super::{DAY_MICROS, Decimal, Type, Value};
use crate::{Error, Reason, Result};

/// See [`Type::casts_to`].
pub(super) fn exists(from: Type, to: Type) -> bool {
    let is_time = |ty| matches!(ty, Type::Date | Type::Timestamp);
    match (from, to) {
        (_, Type::Text) => true,
        // Text spells bytes in one way for a put, and in another for SQL.
        (Type::Text, _) => to != Type::Bytes,
        _ => from == to || (from.is_number() && to.is_number()) || (is_time(from) && is_time(to)),
    }
}

/// See [`Value::cast`].
pub(super) fn cast(value: Value, to: Type) -> Result<Value> {
    let overflow = |value: &Value| {
        let shown: String = value.to_string().chars().take(40).collect();
        let message = format!("overflow: {shown} does not fit in {to}");
        Error::new(Reason::Overflow, message)
    };
    let int = |whole: i128| {
        i64::try_from(whole)
            .map(Value::Int)
            .map_err(|_| overflow(&value))
    };
    let decimal = |text: &str, precision, scale: u8| match rounded_units(text, scale as i8) {
        Some(units) => units
            .and_then(|units| Decimal { units, scale }.fit(precision, scale))
            .map(Value::Decimal)
            .ok_or_else(|| overflow(&value)),
        None => value.clone().coerce(to),
    };
    match (&value, to) {
        _ if value.is_null() || value.suits(to) => Ok(value),
        (_, Type::Text) => Ok(Value::Text(text_of(&value))),
        (&Value::Int(whole), Type::Float) => Ok(Value::Float(whole as f64)),
        (&Value::Decimal(number), Type::Float) => Ok(Value::Float(nearest_float(number))),
        (Value::Float(number), Type::Int | Type::Decimal { .. }) if !number.is_finite() => {
            Err(overflow(&value))
        }
        (Value::Float(number), Type::Int) => int(number.round_ties_even() as i128),
        (&Value::Decimal(number), Type::Int) => int(rounded(number)),
        // Only 15 significant digits of a float are reliable.
        (Value::Float(number), Type::Decimal { precision, scale }) => {
            decimal(&format!("{number:.14e}"), precision, scale)
        }
        (
            Value::Int(_) | Value::Decimal(_) | Value::Text(_),
            Type::Decimal { precision, scale },
        ) => decimal(value.to_string().trim_ascii(), precision, scale),
        (Value::Timestamp(micros), Type::Date) => {
            Ok(Value::Date(micros.div_euclid(DAY_MICROS) as i32))
        }
        _ => value.coerce(to),
    }
}

/// A value as PostgreSQL prints it.
pub fn text_of(value: &Value) -> String {
    match value {
        Value::Float(number) => format_float(*number),
        Value::Bytes(bytes) => format_bytea(bytes),
        Value::Timestamp(_) => value.to_string().replace('T', " ").replace('Z', "+00"),
        _ => value.to_string(),
    }
}

/// The nearest whole number, and of two the one that is further from zero.
pub fn rounded(Decimal { units, scale }: Decimal) -> i128 {
    let one = 10_i128.pow(scale.into());
    let rounds_away = (units % one).abs() >= (one + 1) / 2;
    units / one + if rounds_away { units.signum() } else { 0 }
}

/// The float that is nearest to a decimal. Arrow's cast rounds twice, and may give its neighbour.
#[inline]
pub fn nearest_float(Decimal { units, scale }: Decimal) -> f64 {
    // Both operands are then exact as floats, so only the division rounds.
    if units.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && scale <= 18 {
        return units as i64 as f64 / 10_i64.pow(scale.into()) as f64;
    }
    format!("{units}e-{scale}").parse().unwrap_or(f64::NAN)
}

/// PostgreSQL's hex output format for `bytea`.
fn format_bytea(bytes: &[u8]) -> String {
    let mut text = r"\x".to_owned();
    for byte in bytes {
        text.push_str(&format!("{byte:02x}"));
    }
    text
}

/// Parses a number as a count of units of 10^-`scale`, and rounds a half away from zero. Returns
/// `None` if the text is no number, and `Some(None)` if the count overflows.
pub fn rounded_units(text: &str, scale: i8) -> Option<Option<i128>> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits: Vec<u32> = whole
        .chars()
        .chain(fraction.chars())
        .map(|it| it.to_digit(10))
        .collect::<Option<_>>()?;
    let kept_digits =
        whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + i64::from(scale);
    let digit = |index: i64| {
        usize::try_from(index)
            .ok()
            .and_then(|it| digits.get(it))
            .map_or(0, |&it| i128::from(it))
    };
    let units = (0..kept_digits).try_fold(0_i128, |units, index| {
        units.checked_mul(10)?.checked_add(digit(index))
    });
    let rounded = units.and_then(|units| units.checked_add(i128::from(digit(kept_digits) >= 5)));
    let sign = if mantissa.starts_with('-') { -1 } else { 1 };
    (!digits.is_empty()).then_some(rounded.map(|units| sign * units))
}

/// Formats a float as PostgreSQL does, with the shortest digits that round-trip.
fn format_float(float: f64) -> String {
    let scientific = format!("{float:e}");
    match scientific
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((_, -4..15)) => float.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => Value::Float(float).to_string(),
    }
}
