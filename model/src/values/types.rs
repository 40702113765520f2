//! Column types and their names.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, excerpt, limits};

/// The type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    /// A signed 64-bit integer.
    Int,
    /// A 64-bit IEEE 754 number.
    Float,
    /// An exact number of `precision` digits, `scale` of them after the point.
    Decimal {
        precision: u8,
        scale: u8,
    },
    Text,
    Bytes,
    /// A day in the years 1 to 9999.
    Date,
    /// An instant in the years 1 to 9999, in microseconds.
    Timestamp,
    Uuid,
    Json,
}

impl Type {
    /// Whether [a cast](crate::Value::cast) leads from this type to `other`, for some values at least.
    pub fn casts_to(self, other: Self) -> bool {
        super::cast::exists(self, other)
    }

    /// A decimal type. Refuses a precision outside 1 to 38, and a scale above the precision.
    pub fn decimal(precision: u8, scale: u8) -> Result<Self> {
        if !(1..=limits::DECIMAL_DIGITS).contains(&precision) || scale > precision {
            return Err(Error::invalid(format!(
                "decimal({precision},{scale}) needs 1 to {} digits, and no more places than digits",
                limits::DECIMAL_DIGITS
            )));
        }
        Ok(Self::Decimal { precision, scale })
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Decimal { .. })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Float => "float",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Text => "text",
            Self::Bytes => "bytes",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Uuid => "uuid",
            Self::Json => "json",
        })
    }
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text
            .split_whitespace()
            .collect::<String>()
            .to_ascii_lowercase();
        let digits = name
            .strip_prefix("decimal(")
            .and_then(|rest| rest.strip_suffix(')'));
        if let Some(digits) = digits {
            let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
            if let Ok(precision) = precision.parse()
                && let Ok(scale) = scale.parse()
            {
                return Self::decimal(precision, scale);
            }
        }
        Ok(match name.as_str() {
            "bool" => Self::Bool,
            "int" => Self::Int,
            "float" => Self::Float,
            "text" => Self::Text,
            "bytes" => Self::Bytes,
            "date" => Self::Date,
            "timestamp" => Self::Timestamp,
            "uuid" => Self::Uuid,
            "json" => Self::Json,
            _ => {
                return Err(Error::invalid(format!(
                    "{} is not a type; use bool, int, float, decimal(p,s), text, varchar(n), \
                     bytes, date, timestamp, uuid or json",
                    excerpt(text)
                )));
            }
        })
    }
}
