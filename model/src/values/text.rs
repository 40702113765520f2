//! Values as text, the form of command-line arguments and CSV cells. What `Display` writes, `parse`
//! reads back.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::time::{self, DAYS, MICROS};
use super::{Decimal, Type, Value, json};
use crate::{Error, Result, excerpt, limits};

/// A value, or the words that tell the user why the text is none.
pub(super) type Parsed = Result<Value, &'static str>;

/// See [`Value::parse`].
pub(super) fn parse(text: &str, ty: Type) -> Result<Value> {
    let trimmed = text.trim();
    let parsed: Parsed = match ty {
        Type::Text => return Ok(Value::Text(text.to_owned())),
        Type::Json => return json::normalize(trimmed),
        Type::Bool => parse_bool(trimmed)
            .map(Value::Bool)
            .ok_or("expected true or false"),
        Type::Int => parse_int(trimmed)
            .map(Value::Int)
            .ok_or("expected a whole number that fits 64 bits"),
        Type::Float => parse_float(trimmed),
        Type::Decimal { precision, scale } => parse_decimal(trimmed, precision, scale),
        Type::Bytes => BASE64_STANDARD
            .decode(trimmed)
            .ok()
            .map(Value::Bytes)
            .ok_or("expected base64"),
        Type::Date => time::parse_date(trimmed),
        Type::Timestamp => time::parse_timestamp(trimmed),
        Type::Uuid => trimmed
            .parse()
            .ok()
            .map(Value::Uuid)
            .ok_or("expected 32 hexadecimal digits"),
    };
    parsed
        .map_err(|cause| Error::invalid(format!("{} is not a valid {ty}: {cause}", excerpt(text))))
}

/// Reads text that [`Value::parse`] refuses but a node of level 1 accepts: a float that underflows
/// to zero, or a timestamp under looser rules.
///
/// Such a node logs a condition's values as the client spelled them, and every replica must apply
/// the entry alike.
pub(crate) fn parse_as_level_1(value: &Value, ty: Type) -> Option<Value> {
    let Value::Text(text) = value else {
        return None;
    };
    match ty {
        Type::Float => {
            let number: f64 = text.trim().parse().ok()?;
            (number == 0.0).then_some(Value::Float(number))
        }
        Type::Timestamp => time::parse_timestamp_as_level_1(text.trim()),
        _ => None,
    }
}

fn parse_bool(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let yes = is_any(["true", "t", "yes", "1"]);
    (yes || is_any(["false", "f", "no", "0"])).then_some(yes)
}

/// Also accepts a whole number that is written as a decimal, such as `5.0` or `1e3`.
fn parse_int(text: &str) -> Option<i64> {
    text.parse()
        .ok()
        .or_else(|| Decimal::parse(text)?.fit(19, 0)?.units.try_into().ok())
}

fn parse_float(text: &str) -> Parsed {
    let number: f64 = text
        .parse()
        .map_err(|_| "expected a number such as 1.5 or 2e-3")?;
    // The standard parser turns 1e999 into infinity, and 1e-999 into zero.
    if number.is_infinite() && text.contains(|c: char| c.is_ascii_digit()) {
        return Err("it is too large for a float");
    }
    let mut mantissa = text
        .bytes()
        .take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    if number == 0.0 && mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
        return Err("it is too close to zero for a float, which would hold 0");
    }
    Ok(Value::Float(number))
}

fn parse_decimal(text: &str, precision: u8, scale: u8) -> Parsed {
    let Some(number) = Decimal::parse(text) else {
        let is_number = text.parse::<f64>().is_ok() && text.contains(|c: char| c.is_ascii_digit());
        return Err(if is_number {
            "it has more digits than any decimal"
        } else {
            "expected a number such as 12.50"
        });
    };
    match number.fit(precision, scale) {
        Some(fitted) => Ok(Value::Decimal(fitted)),
        None if number.scale > scale && number.fit(limits::DECIMAL_DIGITS, scale).is_none() => {
            Err("it has more places after the point than that, and nothing is rounded")
        }
        None => Err("it has more digits before the point than that allows"),
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(int) => write!(f, "{int}"),
            Self::Float(f64::INFINITY) => f.write_str("Infinity"),
            Self::Float(f64::NEG_INFINITY) => f.write_str("-Infinity"),
            Self::Float(float) => write!(f, "{float:?}"),
            Self::Decimal(decimal) => write!(f, "{decimal}"),
            Self::Text(text) | Self::Json(text) => f.write_str(text),
            Self::Bytes(bytes) => f.write_str(&BASE64_STANDARD.encode(bytes)),
            // Outside the years 1 to 9999 the raw number is shown, since a clamped date would be
            // mistaken for the value.
            Self::Date(days) if !DAYS.contains(days) => write!(f, "{days} days from 1970"),
            Self::Date(days) => write!(f, "{}", time::date_at(*days)),
            Self::Timestamp(micros) if !MICROS.contains(micros) => {
                write!(f, "{micros} microseconds from 1970")
            }
            Self::Timestamp(micros) => write!(f, "{}Z", time::datetime_at(*micros)),
            Self::Uuid(uuid) => write!(f, "{uuid}"),
        }
    }
}
