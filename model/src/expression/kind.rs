//! The types of expressions, how they mix, and how a literal is read as each.

use std::fmt;

use super::datum::Datum;
use super::exact::Exact;
use crate::{Error, Result, Type, Value, excerpt};

/// The type of an expression. Unlike a column's, a decimal has no precision or scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Bool,
    Int,
    Decimal,
    Float,
    Text,
    Bytes,
    Date,
    /// That of `TIMESTAMP '..'`. PostgreSQL ignores an offset in a literal of this type.
    LocalTimestamp,
    Timestamp,
    Uuid,
    Json,
}

/// In each of these, a type converts by itself to those after it.
const NUMBERS: [Kind; 3] = [Kind::Int, Kind::Decimal, Kind::Float];
const TIMES: [Kind; 3] = [Kind::Date, Kind::LocalTimestamp, Kind::Timestamp];

impl From<Type> for Kind {
    fn from(ty: Type) -> Self {
        match ty {
            Type::Bool => Self::Bool,
            Type::Int => Self::Int,
            Type::Float => Self::Float,
            Type::Decimal { .. } => Self::Decimal,
            Type::Text => Self::Text,
            Type::Bytes => Self::Bytes,
            Type::Date => Self::Date,
            Type::Timestamp => Self::Timestamp,
            Type::Uuid => Self::Uuid,
            Type::Json => Self::Json,
        }
    }
}

impl Kind {
    pub fn is_number(self) -> bool {
        NUMBERS.contains(&self)
    }

    /// The type in which an index stores it.
    pub fn stored(self) -> Result<Type> {
        Ok(match self {
            Self::Bool => Type::Bool,
            Self::Int => Type::Int,
            Self::Float => Type::Float,
            Self::Text => Type::Text,
            Self::Bytes => Type::Bytes,
            Self::Date => Type::Date,
            Self::LocalTimestamp | Self::Timestamp => Type::Timestamp,
            Self::Uuid => Type::Uuid,
            Self::Json => {
                return Err(Error::invalid(
                    "json cannot be indexed; take a part as text, with ->> or #>>",
                ));
            }
            Self::Decimal => {
                return Err(Error::invalid(
                    "a computed decimal cannot be indexed, since it has no fixed places",
                ));
            }
        })
    }

    /// The type that both convert to, if there is one.
    pub fn common(self, other: Self) -> Option<Self> {
        if self == other {
            return Some(self);
        }
        let has_both = |family: &[Self; 3]| family.contains(&self) && family.contains(&other);
        let family = [NUMBERS, TIMES].into_iter().find(has_both)?;
        let mut widest_first = family.into_iter().rev();
        widest_first.find(|&kind| kind == self || kind == other)
    }

    /// Reads a literal in single quotes.
    pub fn read(self, text: &str) -> Result<Datum<'static>> {
        let ty = match self {
            Self::Int => return read_int(text),
            Self::Decimal => return Exact::parse(text.trim_ascii()).map(Datum::Decimal),
            Self::Bytes => return read_bytes(text),
            Self::Json => Type::Json,
            Self::Bool => Type::Bool,
            Self::Float => Type::Float,
            Self::Text => Type::Text,
            Self::Uuid => Type::Uuid,
            Self::Date => Type::Date,
            Self::LocalTimestamp | Self::Timestamp => Type::Timestamp,
        };
        let value = Value::parse(text, ty)?;
        if TIMES.contains(&self) {
            self.check_time(text.trim())?;
        }
        Ok(Datum::from(&value).into_owned())
    }

    /// Refuses the forms of ISO 8601 that PostgreSQL reads otherwise.
    fn check_time(self, text: &str) -> Result<()> {
        let is_plain = text.find('-') == Some(4) && !text.contains(['[', ',']);
        let Some(clock) = text.get(10..).filter(|_| is_plain) else {
            return Err(Error::invalid(format!(
                "write {} in the form 2024-01-31 09:30:00",
                excerpt(text)
            )));
        };
        if self == Self::LocalTimestamp && clock.contains(['+', '-']) {
            return Err(Error::invalid(format!(
                "TIMESTAMP would ignore the offset in {}; write TIMESTAMPTZ",
                excerpt(text)
            )));
        }
        Ok(())
    }
}

fn read_int(text: &str) -> Result<Datum<'static>> {
    let int = text.trim_ascii().parse().map(Datum::Int);
    int.map_err(|_| Error::invalid(format!("{} is not a valid int", excerpt(text))))
}

/// PostgreSQL's `\x00ff`, or text with no backslash, which stands for its own bytes.
fn read_bytes(text: &str) -> Result<Datum<'static>> {
    if !text.contains('\\') {
        return Ok(Datum::Bytes(text.as_bytes().to_vec().into()));
    }
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair.first()?)? * 16 + digit(pair.get(1)?)?) as u8);
    let digits = text.strip_prefix("\\x").map(str::as_bytes);
    let bytes: Option<Vec<u8>> = digits.and_then(|it| it.chunks(2).map(byte).collect());
    let bytes = bytes.ok_or_else(|| {
        Error::invalid(format!(
            "{} is not valid as bytes; write \\x and pairs of hexadecimal digits",
            excerpt(text)
        ))
    })?;
    Ok(Datum::Bytes(bytes.into()))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Decimal => "decimal",
            Self::Float => "float",
            Self::Text => "text",
            Self::Bytes => "bytes",
            Self::Date => "date",
            Self::LocalTimestamp | Self::Timestamp => "timestamp",
            Self::Uuid => "uuid",
            Self::Json => "json",
        })
    }
}
