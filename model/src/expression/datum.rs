//! The value of an expression, its conversions and its order. Text and bytes are borrowed from the
//! row where they can be.

use std::borrow::Cow;
use std::cmp::Ordering;

use uuid::Uuid;

use super::exact::Exact;
use super::kind::Kind;
use crate::values::{DAY_MICROS, float_rank};
use crate::{Error, Result, Type, Value};

#[derive(Clone, Debug)]
pub(super) enum Datum<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Decimal(Exact),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// A timestamp, or the midnight of a date, in microseconds since 1970.
    Time(i64),
    Uuid(Uuid),
    Json(Cow<'a, str>),
}

/// The error for a row whose values do not have the types of their columns.
pub(super) fn mistyped() -> Error {
    Error::invalid("a value does not have the type of its column")
}

impl<'a> From<&'a Value> for Datum<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Int(int) => Self::Int(*int),
            Value::Float(float) => Self::Float(*float),
            Value::Decimal(decimal) => Self::Decimal((*decimal).into()),
            Value::Text(text) => Self::Text(text.into()),
            Value::Bytes(bytes) => Self::Bytes(bytes.into()),
            Value::Date(days) => Self::Time(i64::from(*days).saturating_mul(DAY_MICROS)),
            Value::Timestamp(micros) => Self::Time(*micros),
            Value::Uuid(uuid) => Self::Uuid(*uuid),
            Value::Json(json) => Self::Json(json.into()),
        }
    }
}

impl From<Option<bool>> for Datum<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::Bool)
    }
}

impl Datum<'_> {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Null => Datum::Null,
            Self::Bool(flag) => Datum::Bool(flag),
            Self::Int(int) => Datum::Int(int),
            Self::Decimal(exact) => Datum::Decimal(exact),
            Self::Float(float) => Datum::Float(float),
            Self::Text(text) => Datum::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Datum::Bytes(bytes.into_owned().into()),
            Self::Time(micros) => Datum::Time(micros),
            Self::Uuid(uuid) => Datum::Uuid(uuid),
            Self::Json(json) => Datum::Json(json.into_owned().into()),
        }
    }

    /// A copy that shares its text or bytes.
    pub fn borrowed(&self) -> Datum<'_> {
        match self {
            Self::Text(text) => Datum::Text(Cow::Borrowed(text)),
            Self::Bytes(bytes) => Datum::Bytes(Cow::Borrowed(bytes)),
            Self::Json(json) => Datum::Json(Cow::Borrowed(json)),
            other => other.clone(),
        }
    }

    /// As a value of `ty`, which is [that of its kind](Kind::stored).
    pub fn into_value(self, ty: Type) -> Result<Value> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(flag),
            Self::Int(int) => Value::Int(int),
            Self::Float(float) => Value::Float(float),
            Self::Text(text) => Value::Text(text.into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into()),
            Self::Time(micros) if ty == Type::Date => Value::Date((micros / DAY_MICROS) as i32),
            Self::Time(micros) => Value::Timestamp(micros),
            Self::Uuid(uuid) => Value::Uuid(uuid),
            Self::Decimal(_) | Self::Json(_) => return Err(mistyped()),
        })
    }

    /// Converts to a type that is [common](Kind::common) to its own and another.
    pub fn widen(self, kind: Kind) -> Result<Self> {
        Ok(match (self, kind) {
            (Self::Int(int), Kind::Decimal) => Self::Decimal(int.into()),
            (number @ (Self::Int(_) | Self::Decimal(_)), Kind::Float) => {
                Self::Float(number.to_float()?)
            }
            (same, _) => same,
        })
    }

    fn to_float(&self) -> Result<f64> {
        match self {
            Self::Int(int) => Ok(*int as f64),
            Self::Decimal(exact) => exact.to_float(),
            Self::Float(float) => Ok(*float),
            _ => Err(mistyped()),
        }
    }

    /// `None` if either is NULL. Numbers are compared in their common type, where NaN equals itself
    /// and is the highest. Text is in the order of its bytes.
    pub fn compare(&self, other: &Datum<'_>) -> Result<Option<Ordering>> {
        Ok(Some(match (self, other) {
            (Self::Null, _) | (_, Datum::Null) => return Ok(None),
            (Self::Bool(a), Datum::Bool(b)) => a.cmp(b),
            (Self::Int(a), Datum::Int(b)) | (Self::Time(a), Datum::Time(b)) => a.cmp(b),
            (Self::Decimal(a), Datum::Decimal(b)) => a.compare(b),
            (Self::Decimal(a), Datum::Int(b)) => a.compare(&Exact::from(*b)),
            (Self::Int(a), Datum::Decimal(b)) => Exact::from(*a).compare(b),
            (Self::Text(a), Datum::Text(b)) => a.cmp(b),
            (Self::Bytes(a), Datum::Bytes(b)) => a.cmp(b),
            (Self::Uuid(a), Datum::Uuid(b)) => a.cmp(b),
            _ => float_rank(self.to_float()?).cmp(&float_rank(other.to_float()?)),
        }))
    }

    /// Whether `=` is true of the two.
    pub fn equals(&self, other: &Datum<'_>) -> Result<bool> {
        Ok(self.compare(other)? == Some(Ordering::Equal))
    }
}
