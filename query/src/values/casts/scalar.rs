//! Casts of a single value, with PostgreSQL's input formats, rounding and range checks.

use datafusion::arrow::datatypes::DataType::{
    self, Binary, Boolean, Decimal128, Float32, Float64, Utf8,
};
use withy_model::cast::{nearest_float, rounded, rounded_units, text_of};
use withy_model::{Decimal, Error, Reason, Result, Value};

use super::super::text::parse_bytea;
use crate::types::type_name;

/// The most characters of a value that an error message quotes.
const EXCERPT_CHARS: usize = 40;

pub(super) fn cast_scalar(value: Value, to: &DataType) -> Result<Value> {
    let too_large = || {
        Error::new(
            Reason::Overflow,
            format!(
                "overflow: {} does not fit in {}",
                excerpt(&value),
                type_name(to)
            ),
        )
    };
    let unreadable = || {
        Error::invalid(format!(
            "'{}' cannot be read as {}",
            excerpt(&value),
            type_name(to)
        ))
    };
    let integer = |int: i128| {
        let bits = 8 * to.primitive_width().unwrap_or(8) - 1;
        (-(1 << bits)..1 << bits)
            .contains(&int)
            .then_some(Value::Int(int as i64))
            .ok_or_else(too_large)
    };
    let float = |float: f64| {
        let narrow = if *to == Float32 {
            f64::from(float as f32)
        } else {
            float
        };
        let is_in_range =
            narrow.is_finite() == float.is_finite() && (narrow == 0.0) == (float == 0.0);
        is_in_range
            .then_some(Value::Float(narrow))
            .ok_or_else(too_large)
    };
    let decimal = |text: &str, digits: u8, scale: i8| {
        let units = rounded_units(text, scale).ok_or_else(unreadable)?;
        let units = units
            .filter(|units| units.unsigned_abs() < 10_u128.pow(digits.into()))
            .ok_or_else(too_large)?;
        Ok(Value::Decimal(Decimal {
            units,
            scale: scale as u8,
        }))
    };
    match (&value, to) {
        (Value::Null, _) => Ok(Value::Null),
        (Value::Text(text), Boolean) => read_bool(text.trim_ascii())
            .map(Value::Bool)
            .ok_or_else(unreadable),
        (Value::Text(text), Binary) => read_bytes(text),
        (Value::Text(text), &Decimal128(digits, scale)) => {
            decimal(text.trim_ascii(), digits, scale)
        }
        (Value::Text(text), Float32 | Float64) => {
            let number: f64 = text.trim_ascii().parse().map_err(|_| unreadable())?;
            let has_digits = text
                .split(['e', 'E'])
                .next()
                .is_some_and(|digits| digits.contains(|it| ('1'..='9').contains(&it)));
            if has_digits && (number == 0.0 || number.is_infinite()) {
                Err(too_large())
            } else {
                float(number)
            }
        }
        (Value::Text(text), _) => integer(text.trim_ascii().parse().map_err(|_| unreadable())?),
        (Value::Bytes(_), _) | (Value::Float(_), Utf8) => Ok(Value::Text(text_of(&value))),
        (&Value::Float(number), Float32) => float(number),
        (&Value::Float(number), _) if !number.is_finite() => Err(too_large()),
        // Only 15 significant digits of a float are reliable.
        (&Value::Float(number), &Decimal128(digits, scale)) => {
            decimal(&format!("{number:.14e}"), digits, scale)
        }
        (&Value::Float(number), _) => integer(number.round_ties_even() as i128),
        (&Value::Decimal(number), Float32) => float(nearest_float(number)),
        (&Value::Decimal(number), _) => integer(rounded(number)),
        (&Value::Int(int), _) => integer(int.into()),
        _ => Err(unreadable()),
    }
}

fn excerpt(value: &Value) -> String {
    value.to_string().chars().take(EXCERPT_CHARS).collect()
}

/// Parses PostgreSQL's `bytea` input: `\x` and hex digits, or else plain text with `\\` and octal
/// escapes.
pub(super) fn read_bytes(text: &str) -> Result<Value> {
    let hint = r"a backslash in bytes starts \x and hex digits, three octal digits, or \\";
    parse_bytea(text)
        .map(Value::Bytes)
        .ok_or_else(|| Error::invalid(hint))
}

/// Parses a bool. As in PostgreSQL, any unambiguous prefix of a word will do.
fn read_bool(text: &str) -> Option<bool> {
    let text = text.to_ascii_lowercase();
    let starts = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    let is_true = starts(["true", "yes", "on", "1"]);
    (is_true != starts(["false", "no", "off", "0"])).then_some(is_true)
}
