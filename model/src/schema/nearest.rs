//! Comparisons with a number or a time that the column cannot hold, as in `price < 1.005` on
//! `decimal(10,2)`.
//!
//! Such an operand lies between two neighbouring values of the column's type, or past the last. So
//! a comparison with its neighbour picks exactly the same rows, here `price <= 1.00`, and nothing
//! is rounded.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use super::Comparison;
use crate::values::{DAY_MICROS, DAYS, MICROS};
use crate::{Decimal, Type, Value};

/// A neighbour of an operand among the values of some type: no other such value lies between the
/// two.
pub(super) struct Nearest<T> {
    pub value: T,
    /// How the operand compares with `value`.
    pub side: Ordering,
}

impl<T> Nearest<T> {
    fn map<U>(self, convert: impl FnOnce(T) -> U) -> Nearest<U> {
        Nearest {
            value: convert(self.value),
            side: self.side,
        }
    }
}

impl Nearest<i128> {
    /// The neighbour among the values in `range`.
    fn within(self, range: RangeInclusive<i128>) -> Self {
        let value = self.value.clamp(*range.start(), *range.end());
        Self {
            value,
            side: self.value.cmp(&value).then(self.side),
        }
    }
}

impl Nearest<Value> {
    /// The neighbour of an operand that does not convert to `ty`. `None` if the operand has no
    /// place in that type's order either.
    pub fn find(operand: &Value, ty: Type) -> Option<Self> {
        Some(match ty {
            Type::Int => {
                let whole = truncate(&digits(operand)?, 0)?
                    .within(i128::from(i64::MIN)..=i128::from(i64::MAX));
                whole.map(|units| Value::Int(units as i64))
            }
            Type::Decimal { precision, scale } => {
                let most = most_units(precision);
                let units = truncate(&digits(operand)?, scale)?.within(-most..=most);
                units.map(|units| Value::Decimal(Decimal { units, scale }))
            }
            Type::Float => float(operand)?.map(Value::Float),
            Type::Timestamp => {
                let micros = instant(operand)?
                    .within(i128::from(*MICROS.start())..=i128::from(*MICROS.end()));
                micros.map(|micros| Value::Timestamp(micros as i64))
            }
            Type::Date => {
                let micros = instant(operand)?;
                let side = micros
                    .value
                    .rem_euclid(DAY_MICROS.into())
                    .cmp(&0)
                    .then(micros.side);
                let days = Nearest {
                    value: micros.value.div_euclid(DAY_MICROS.into()),
                    side,
                };
                days.within(i128::from(*DAYS.start())..=i128::from(*DAYS.end()))
                    .map(|days| Value::Date(days as i32))
            }
            Type::Bool | Type::Text | Type::Bytes | Type::Uuid | Type::Json => return None,
        })
    }

    /// The comparison and the value that pick the same cells of type `ty` as `comparison` with the
    /// operand does.
    pub fn rewrite(self, comparison: Comparison, ty: Type) -> (Comparison, Value) {
        use Comparison::*;
        match (comparison, self.side) {
            (IsNull | IsNotNull, _) | (_, Ordering::Equal) => (comparison, self.value),
            // No cell equals the operand. So `=` becomes a test that no cell passes, and `!=` one
            // that all but NULL pass.
            (Equal, _) => (Less, lowest(ty)),
            (NotEqual, _) => (GreaterOrEqual, lowest(ty)),
            (Less | LessOrEqual, Ordering::Greater) => (LessOrEqual, self.value),
            (Less | LessOrEqual, Ordering::Less) => (Less, self.value),
            (Greater | GreaterOrEqual, Ordering::Greater) => (Greater, self.value),
            (Greater | GreaterOrEqual, Ordering::Less) => (GreaterOrEqual, self.value),
        }
    }
}

/// The units of the largest decimal of this precision.
fn most_units(precision: u8) -> i128 {
    10i128.saturating_pow(precision.into()) - 1
}

/// The least value of `ty`.
fn lowest(ty: Type) -> Value {
    match ty {
        Type::Int => Value::Int(i64::MIN),
        Type::Decimal { precision, scale } => Value::Decimal(Decimal {
            units: -most_units(precision),
            scale,
        }),
        Type::Float => Value::Float(f64::NEG_INFINITY),
        Type::Date => Value::Date(*DAYS.start()),
        Type::Timestamp => Value::Timestamp(*MICROS.start()),
        // Nothing lies between the values of these, so no comparison with them is rewritten.
        Type::Bool | Type::Text | Type::Bytes | Type::Uuid | Type::Json => Value::Null,
    }
}

/// A number as text. A float means what it does in [`Value::coerce`]: 0.1 is one tenth, and a whole
/// one is itself.
fn digits(number: &Value) -> Option<String> {
    match number {
        Value::Float(float) if float.fract() == 0.0 => Some(format!("{float:.0}")),
        Value::Int(_) | Value::Float(_) | Value::Decimal(_) => Some(number.to_string()),
        Value::Text(text) => Some(text.trim().to_owned()),
        _ => None,
    }
}

/// A number of any length in units of 10^-`scale`, cut toward zero. One that is too large
/// saturates.
fn truncate(text: &str, scale: u8) -> Option<Nearest<i128>> {
    // The standard parser checks the syntax. NaN is no bound: it mostly stands for a value that is
    // missing.
    let number = text.parse::<f64>().ok().filter(|number| !number.is_nan())?;
    let sign: i128 = if number.is_sign_negative() { -1 } else { 1 };
    let unsigned = text.trim_start_matches(['+', '-']);
    let is_infinite = unsigned.starts_with(char::is_alphabetic);
    if is_infinite {
        return Some(Nearest {
            value: sign * i128::MAX,
            side: sign.cmp(&0),
        });
    }
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let point = whole.len() as i64 + i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale);
    let (kept, dropped) = all.split_at(point.clamp(0, all.len() as i64) as usize);
    let zeros = (point - all.len() as i64).clamp(0, u32::MAX.into()) as u32;
    let units = kept.bytes().fold(0i128, |sum, digit| {
        sum.saturating_mul(10).saturating_add((digit - b'0').into())
    });
    Some(Nearest {
        value: sign * units.saturating_mul(10i128.saturating_pow(zeros)),
        side: if dropped.bytes().all(|digit| digit == b'0') {
            Ordering::Equal
        } else {
            sign.cmp(&0)
        },
    })
}

/// The float that the operand rounds to, and on which side of it the operand lies.
fn float(operand: &Value) -> Option<Nearest<f64>> {
    let text = digits(operand)?;
    let value: f64 = text.parse().ok()?;
    if value.is_infinite() {
        return Some(Nearest {
            value,
            side: 0f64.total_cmp(&value),
        });
    }
    let exact = Decimal::parse(&text)?;
    let rounded = truncate(&digits(&Value::Float(value))?, exact.scale)?;
    Some(Nearest {
        value,
        side: exact.units.cmp(&rounded.value).then(rounded.side.reverse()),
    })
}

/// The operand rounded down to whole microseconds since 1970. A date is its midnight in UTC.
fn instant(operand: &Value) -> Option<Nearest<i128>> {
    let exact = |value: i128| {
        Some(Nearest {
            value,
            side: Ordering::Equal,
        })
    };
    match operand {
        Value::Timestamp(micros) => exact(i128::from(*micros)),
        Value::Date(days) => exact(i128::from(*days) * i128::from(DAY_MICROS)),
        Value::Text(text) => {
            let (whole_micros, finer) = split_finer(text);
            let floor = instant(&Value::parse(&whole_micros, Type::Timestamp).ok()?)?;
            let side = if finer.bytes().all(|digit| digit == b'0') {
                Ordering::Equal
            } else {
                Ordering::Greater
            };
            Some(Nearest {
                value: floor.value,
                side,
            })
        }
        _ => None,
    }
}

/// A time without the digits past the sixth place of its seconds, and those digits.
fn split_finer(time: &str) -> (String, &str) {
    let Some((seconds, rest)) = time.split_once('.') else {
        return (time.to_owned(), "");
    };
    let fraction_end = rest
        .find(|c: char| !c.is_ascii_digit())
        .unwrap_or(rest.len());
    let (fraction, offset) = rest.split_at(fraction_end);
    let (micros, finer) = fraction.split_at(fraction.len().min(6));
    (format!("{seconds}.{micros}{offset}"), finer)
}
