//! Values as text.

use std::borrow::Cow;

use withy_model::cast::text_of;
use withy_model::{Decimal, Type, Value, excerpt, limits};
use withy_query::sessions::Datum;

use super::{Base, Ty, array};
use crate::failure::{Failure, INVALID_TEXT, OUT_OF_RANGE, Outcome};

pub(crate) fn utf8(bytes: &[u8]) -> Outcome<&str> {
    let text = std::str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    text.ok_or_else(|| Failure::new("22021", "text must be UTF-8, with no zero byte"))
}

/// `datum` is not NULL.
pub(crate) fn format(datum: &Datum, ty: Ty) -> Cow<'_, str> {
    let value = match datum {
        Datum::Value(value) => value,
        Datum::Duration { text, .. } => return text.into(),
        Datum::List(items) => return array::format(items, ty).into(),
    };
    match (value, ty.base) {
        (Value::Text(text) | Value::Json(text), _) => text.into(),
        (Value::Bool(flag), _) => if *flag { "t" } else { "f" }.into(),
        (Value::Float(float), _) if float.is_infinite() => if *float > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        }
        .into(),
        (Value::Float(float), Base::Float4) => {
            let shortest = (*float as f32).to_string().parse().unwrap_or(*float);
            text_of(&Value::Float(shortest)).into()
        }
        (Value::Timestamp(_), Base::Timestamp) => text_of(value).replace("+00", "").into(),
        _ => text_of(value).into(),
    }
}

pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "t" | "true" | "y" | "yes" | "on" | "1" => Some(true),
        "f" | "false" | "n" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

pub(crate) fn fitting(int: i64, base: Base) -> Outcome<i64> {
    let fits = match base {
        Base::Int2 => i16::try_from(int).is_ok(),
        Base::Int4 => i32::try_from(int).is_ok(),
        Base::Oid => u32::try_from(int).is_ok(),
        _ => true,
    };
    let message = || format!("{int} is out of range for {}", base.facts().sql_name);
    fits.then_some(int)
        .ok_or_else(|| Failure::new(OUT_OF_RANGE, message()))
}

pub(super) fn parse_decimal(text: &str) -> Outcome<Value> {
    let is_number = text.parse::<f64>().is_ok();
    let decimal = Decimal::parse(text).filter(|it| it.scale <= limits::DECIMAL_DIGITS);
    match decimal.and_then(|it| it.fit(limits::DECIMAL_DIGITS, it.scale)) {
        Some(decimal) => Ok(Value::Decimal(decimal)),
        None if is_number => Err(Failure::new(
            OUT_OF_RANGE,
            format!(
                "a numeric is finite and has at most 38 digits, unlike {}",
                excerpt(text)
            ),
        )),
        None => Err(invalid(text, Base::Numeric.into())),
    }
}

pub(super) fn invalid(text: &str, ty: Ty) -> Failure {
    let message = format!(
        "invalid input syntax for type {}: {}",
        ty.sql_name(-1),
        excerpt(text)
    );
    Failure::new(INVALID_TEXT, message)
}

/// In the hex format, or in the older one with escapes.
fn parse_bytea(text: &str) -> Option<Vec<u8>> {
    let number = |digits: &[u8], radix| {
        let digit = |sum: u32, &it: &u8| Some(sum * radix + char::from(it).to_digit(radix)?);
        u8::try_from(digits.iter().try_fold(0, digit)?).ok()
    };
    if let Some(digits) = text.strip_prefix(r"\x") {
        let pairs = digits.as_bytes().chunks(2);
        return pairs
            .map(|pair| number(pair, 16).filter(|_| pair.len() == 2))
            .collect();
    }
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        let (byte, used) = match rest {
            [] => return Some(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', ..] => (number(rest.get(1..4)?, 8)?, 4),
            [plain, ..] => (*plain, 1),
        };
        bytes.push(byte);
        rest = &rest[used..];
    }
}

fn as_real(float: f64) -> Outcome<f64> {
    let real = float as f32;
    if real.is_finite() != float.is_finite() || (real == 0.0) != (float == 0.0) {
        return Err(Failure::new(
            OUT_OF_RANGE,
            format!("{float:e} is out of range for real"),
        ));
    }
    Ok(real.into())
}

fn is_clock(text: &str) -> bool {
    text.chars()
        .all(|it| it.is_ascii_digit() || ":.+- Z".contains(it))
}

/// Drivers send a time or a zone after a date, which PostgreSQL ignores.
fn without_time(text: &str) -> &str {
    let parts = text.split_once([' ', 'T']);
    parts
        .filter(|(_, rest)| is_clock(rest))
        .map_or(text, |(date, _)| date)
}

/// Likewise it ignores an offset in a `timestamp`.
fn without_zone(text: &str) -> &str {
    let date = without_time(text).len();
    match text[date..].find(['+', '-', 'Z']) {
        Some(place) => text[..date + place].trim_end(),
        None => text,
    }
}

pub(crate) fn parse(text: &str, ty: Ty) -> Outcome<Datum> {
    if ty.is_array {
        let items = array::split(text)
            .ok_or_else(|| invalid(text, ty))?
            .into_iter();
        let item = |it: Option<String>| {
            it.map_or(Ok(Datum::Value(Value::Null)), |it| {
                parse(&it, ty.base.into())
            })
        };
        return items.map(item).collect::<Outcome<_>>().map(Datum::List);
    }
    let plain = text.trim();
    Ok(Datum::Value(match ty.base {
        Base::Bool => Value::Bool(parse_bool(text).ok_or_else(|| invalid(text, ty))?),
        Base::Int2 | Base::Int4 | Base::Int8 | Base::Oid => match plain.parse::<i128>() {
            Ok(int) => {
                let too_large =
                    |_| Failure::new(OUT_OF_RANGE, format!("{int} is out of range for bigint"));
                Value::Int(fitting(int.try_into().map_err(too_large)?, ty.base)?)
            }
            Err(_) => return Err(invalid(text, ty)),
        },
        Base::Float4 | Base::Float8 => match Value::parse(plain, Type::Float)? {
            Value::Float(float) if ty.base == Base::Float4 => Value::Float(as_real(float)?),
            float => float,
        },
        Base::Numeric => parse_decimal(plain)?,
        Base::Bytea => Value::Bytes(parse_bytea(text).ok_or_else(|| invalid(text, ty))?),
        Base::Date => Value::parse(without_time(plain), Type::Date)?,
        Base::Timestamp => Value::parse(without_zone(plain), Type::Timestamp)?,
        Base::Timestamptz => Value::parse(plain, Type::Timestamp)?,
        Base::Uuid => Value::parse(plain, Type::Uuid)?,
        Base::Json | Base::Jsonb => {
            Value::parse(text, Type::Json).map_err(|_| invalid(text, ty))?
        }
        _ => Value::from(text),
    }))
}
