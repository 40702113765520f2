//! Values, the order that keys and filters share, and conversion to a column's type.

use std::cmp::Ordering;

use jiff::civil::{Date, DateTime};
use uuid::Uuid;

use super::time::{self, DAY_MICROS, DAYS, MICROS};
use super::{Decimal, Type, json, text};
use crate::{Error, Reason, Result, excerpt, limits};

/// One cell of a row. `==` compares representations, so the decimals 1.0 and 1.00 differ;
/// [`Value::compare`] gives the order that keys and filters use.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(Decimal),
    Text(String),
    Bytes(Vec<u8>),
    /// Days since 1970-01-01.
    Date(i32),
    /// Microseconds since 1970-01-01T00:00:00Z.
    Timestamp(i64),
    Uuid(Uuid),
    /// JSON text. JSON's `null` is a value like any other, and is not [`Value::Null`].
    Json(String),
}

/// The bits of a float, arranged to sort as numbers do. Both zeros are one value, and so is every
/// NaN, the highest.
pub(crate) fn float_rank(number: f64) -> u64 {
    if number.is_nan() {
        return u64::MAX;
    }
    let bits = if number == 0.0 { 0 } else { number.to_bits() };
    if bits >> 63 == 1 {
        !bits
    } else {
        bits | 1 << 63
    }
}

impl Value {
    /// Reads `text` as a `ty`. Space around it is ignored, except in `text` itself. Nothing is
    /// rounded but a float.
    #[inline]
    pub fn parse(text: &str, ty: Type) -> Result<Self> {
        text::parse(text, ty)
    }

    /// Reads one JSON value as a `ty`. A JSON string may spell a value of any type, as in
    /// [`Value::parse`].
    ///
    /// A row in JSON has no other way to say NULL, so here `null` is NULL for a `json` column too.
    #[inline]
    pub fn from_json(json: &str, ty: Type) -> Result<Self> {
        json::parse(json, ty)
    }

    /// The `date` of a calendar day, if it lies in the years 1 to 9999.
    #[doc(hidden)]
    #[inline]
    pub fn from_date(date: Date) -> Option<Self> {
        time::days_of(date).map(Self::Date)
    }

    /// The `timestamp` of a time on a clock that is `offset_seconds` ahead of UTC, if that loses
    /// nothing.
    #[doc(hidden)]
    #[inline]
    pub fn from_datetime(time: DateTime, offset_seconds: i32) -> Option<Self> {
        time::micros_of(time, offset_seconds).map(Self::Timestamp)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Whether it is JSON's `null`, once converted to its column's type. A node of level 1 takes
    /// that for NULL.
    pub fn is_json_null(&self) -> bool {
        matches!(self, Self::Json(text) if text == "null")
    }

    /// The size that counts toward the key and row limits.
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Null => 0,
            Self::Bool(_) => 1,
            Self::Date(_) => 4,
            Self::Int(_) | Self::Float(_) | Self::Timestamp(_) => 8,
            Self::Decimal(_) | Self::Uuid(_) => 16,
            Self::Text(text) | Self::Json(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    /// Orders two values of one column. NULL and values of different types have no order.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b)) | (Self::Timestamp(a), Self::Timestamp(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => float_rank(*a).cmp(&float_rank(*b)),
            (Self::Decimal(a), Self::Decimal(b)) if a.scale == b.scale => a.units.cmp(&b.units),
            (Self::Text(a), Self::Text(b)) | (Self::Json(a), Self::Json(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Date(a), Self::Date(b)) => a.cmp(b),
            (Self::Uuid(a), Self::Uuid(b)) => a.cmp(b),
            _ => return None,
        })
    }

    /// Whether it is a valid value of `ty` with no conversion.
    pub fn suits(&self, ty: Type) -> bool {
        match (self, ty) {
            (Self::Bool(_), Type::Bool)
            | (Self::Int(_), Type::Int)
            | (Self::Float(_), Type::Float)
            | (Self::Text(_), Type::Text)
            | (Self::Bytes(_), Type::Bytes)
            | (Self::Uuid(_), Type::Uuid) => true,
            (Self::Decimal(decimal), Type::Decimal { precision, scale }) => {
                decimal.scale == scale && decimal.has_at_most(precision)
            }
            (Self::Date(days), Type::Date) => DAYS.contains(days),
            (Self::Timestamp(micros), Type::Timestamp) => MICROS.contains(micros),
            _ => false,
        }
    }

    /// Converts to `ty` when nothing is lost: text is parsed, and a number changes kind if it stays
    /// the same number. As a timestamp, a date is its midnight in UTC.
    pub fn coerce(self, ty: Type) -> Result<Self> {
        match (self, ty) {
            (value, _) if value.is_null() || value.suits(ty) => Ok(value),
            (Self::Date(_), Type::Date) | (Self::Timestamp(_), Type::Timestamp) => Err(
                Error::invalid(format!("a {ty} must lie in the years 1 to 9999")),
            ),
            (Self::Date(days), Type::Timestamp) if DAYS.contains(&days) => {
                Ok(Self::Timestamp(i64::from(days) * DAY_MICROS))
            }
            (Self::Text(text), _) | (Self::Json(text), Type::Json) => Self::parse(&text, ty),
            (Self::Int(int), Type::Float) if (int as f64) as i128 != i128::from(int) => Err(
                Error::invalid(format!("{int} has more digits than a float keeps")),
            ),
            // The shortest text of a large float ends in zeros that the number does not have.
            (Self::Float(float), _) if ty.is_number() && float.fract() == 0.0 => {
                Self::parse(&format!("{float:.0}"), ty)
            }
            (Self::Decimal(decimal), Type::Float) => {
                let float = Self::parse(&decimal.to_string(), ty)?;
                let same = Type::Decimal {
                    precision: limits::DECIMAL_DIGITS,
                    scale: decimal.scale,
                };
                let survives_round_trip = float.clone().coerce(same) == Ok(Self::Decimal(decimal));
                if !survives_round_trip {
                    let message = format!("{decimal} has more digits than a float keeps");
                    return Err(Error::invalid(message));
                }
                Ok(float)
            }
            (value @ (Self::Int(_) | Self::Float(_) | Self::Decimal(_)), _) if ty.is_number() => {
                Self::parse(&value.to_string(), ty)
            }
            (value, _) => Err(Error::invalid(format!(
                "expected {ty}, got the {} {}",
                value.kind(),
                excerpt(&value.to_string())
            ))),
        }
    }

    /// Converts to `ty` as an assignment does in PostgreSQL, so a number is rounded. Text is read as
    /// in [`Self::parse`].
    pub fn cast(self, ty: Type) -> Result<Self> {
        super::cast::cast(self, ty)
    }

    /// Adds `delta`, which has type `ty` too. NULL counts as zero.
    pub fn add(&self, delta: &Self, ty: Type) -> Result<Self> {
        let sum = match (self, delta, ty) {
            (Self::Null, _, _) => Some(delta.clone()),
            (Self::Int(a), Self::Int(b), _) => a.checked_add(*b).map(Self::Int),
            (Self::Float(a), Self::Float(b), _) => {
                ((a + b).is_finite() || !a.is_finite()).then(|| Self::Float(a + b))
            }
            (Self::Decimal(a), Self::Decimal(b), Type::Decimal { precision, scale }) => a
                .units
                .checked_add(b.units)
                .and_then(|units| Decimal { units, scale }.fit(precision, scale))
                .map(Self::Decimal),
            _ => {
                return Err(Error::invalid(format!(
                    "cannot add a {} to a {}",
                    delta.kind(),
                    self.kind()
                )));
            }
        };
        sum.ok_or_else(|| Error::new(Reason::Overflow, format!("{self} + {delta} overflows {ty}")))
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float",
            Self::Decimal(_) => "decimal",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Date(_) => "date",
            Self::Timestamp(_) => "timestamp",
            Self::Uuid(_) => "uuid",
            Self::Json(_) => "json",
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )*};
}

value_from!(bool => Bool, i64 => Int, i32 => Int, f64 => Float, Decimal => Decimal);
value_from!(String => Text, &str => Text, Vec<u8> => Bytes, &[u8] => Bytes, Uuid => Uuid);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(source: Option<T>) -> Self {
        source.map_or(Self::Null, Into::into)
    }
}
