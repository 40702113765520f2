//! The functions of one argument, the signs and the casts. Each gives NULL for NULL.

use std::borrow::Cow;

use super::arithmetic::overflow;
use super::datum::{Datum, mistyped};
use super::kind::Kind;
use super::unsupported;
use crate::{Error, Reason, Result, case, excerpt, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Plus,
    Minus,
    Abs,
    Length,
    CharLength,
    OctetLength,
    Trim,
    TrimStart,
    TrimEnd,
    Lower,
    Upper,
    JsonType,
    JsonLength,
    /// A cast of text.
    Read(Kind),
    /// The same to `int`, which checks for 32 bits.
    ReadInt32,
}

impl Function {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "abs" => Self::Abs,
            "length" => Self::Length,
            "char_length" | "character_length" => Self::CharLength,
            "octet_length" => Self::OctetLength,
            "trim" | "btrim" => Self::Trim,
            "ltrim" => Self::TrimStart,
            "rtrim" => Self::TrimEnd,
            "lower" => Self::Lower,
            "upper" => Self::Upper,
            "json_typeof" | "jsonb_typeof" => Self::JsonType,
            "json_array_length" | "jsonb_array_length" => Self::JsonLength,
            _ => {
                return Err(Error::invalid(format!(
                    "{}; there are abs, coalesce, nullif, length, char_length, octet_length, trim, \
                     btrim, ltrim, rtrim, lower, upper, starts_with, jsonb_typeof and jsonb_array_length",
                    unsupported(format_args!("the function {}", excerpt(name)))
                )));
            }
        })
    }

    /// The cast to the type whose name starts with this word.
    pub fn cast_to(name: &str) -> Result<Self> {
        Ok(match name {
            "int" | "integer" | "int4" => Self::ReadInt32,
            "bigint" | "int8" => Self::Read(Kind::Int),
            "float" | "float8" | "double" => Self::Read(Kind::Float),
            "bool" | "boolean" => Self::Read(Kind::Bool),
            "uuid" => Self::Read(Kind::Uuid),
            "text" | "varchar" => Self::Read(Kind::Text),
            _ => {
                let error = unsupported(format_args!("a cast to {}", excerpt(name)));
                return Err(Error::invalid(format!(
                    "{error}; text can be cast to int, bigint, float, bool and uuid"
                )));
            }
        })
    }

    /// The type of the result, for an argument of this type.
    pub fn result(self, argument: Kind) -> Result<Kind> {
        let (name, result) = match self {
            Self::Plus | Self::Minus => ("a sign", argument.is_number().then_some(argument)),
            Self::Abs => ("abs", argument.is_number().then_some(argument)),
            Self::Length | Self::OctetLength => (
                "a length",
                matches!(argument, Kind::Text | Kind::Bytes).then_some(Kind::Int),
            ),
            Self::CharLength => ("char_length", (argument == Kind::Text).then_some(Kind::Int)),
            Self::Trim | Self::TrimStart | Self::TrimEnd => {
                ("trim", (argument == Kind::Text).then_some(Kind::Text))
            }
            Self::Lower | Self::Upper => (
                "lower or upper",
                (argument == Kind::Text).then_some(Kind::Text),
            ),
            Self::JsonType => (
                "jsonb_typeof",
                (argument == Kind::Json).then_some(Kind::Text),
            ),
            Self::JsonLength => (
                "jsonb_array_length",
                (argument == Kind::Json).then_some(Kind::Int),
            ),
            Self::Read(kind) => ("a cast", (argument == Kind::Text).then_some(kind)),
            Self::ReadInt32 => ("a cast", (argument == Kind::Text).then_some(Kind::Int)),
        };
        result.ok_or_else(|| unsupported(format_args!("{name} of {argument}")))
    }

    pub fn apply(self, argument: Datum<'_>) -> Result<Datum<'_>> {
        let int = |result: Option<i64>| result.map(Datum::Int).ok_or_else(|| overflow(Kind::Int));
        Ok(match (self, argument) {
            (_, Datum::Null) => Datum::Null,
            (Self::Plus, number) => number,
            (Self::Minus, Datum::Int(number)) => int(number.checked_neg())?,
            (Self::Minus, Datum::Decimal(number)) => Datum::Decimal(number.negated()),
            (Self::Minus, Datum::Float(number)) => Datum::Float(-number),
            (Self::Abs, Datum::Int(number)) => int(number.checked_abs())?,
            (Self::Abs, Datum::Decimal(number)) => Datum::Decimal(number.abs()),
            (Self::Abs, Datum::Float(number)) => Datum::Float(number.abs()),
            (Self::Length | Self::CharLength, Datum::Text(text)) => {
                Datum::Int(text.chars().count() as i64)
            }
            (Self::OctetLength, Datum::Text(text)) => Datum::Int(text.len() as i64),
            (Self::Length | Self::OctetLength, Datum::Bytes(bytes)) => {
                Datum::Int(bytes.len() as i64)
            }
            (Self::Trim, Datum::Text(text)) => part_of(text, |it| it.trim_matches(' ')),
            (Self::TrimStart, Datum::Text(text)) => part_of(text, |it| it.trim_start_matches(' ')),
            (Self::TrimEnd, Datum::Text(text)) => part_of(text, |it| it.trim_end_matches(' ')),
            (Self::Lower, Datum::Text(text)) => Datum::Text(case::to_lower(&text).into()),
            (Self::Upper, Datum::Text(text)) => Datum::Text(case::to_upper(&text).into()),
            (Self::JsonType, Datum::Json(json)) => Datum::Text(json::shape_of(&json).name().into()),
            (Self::JsonLength, Datum::Json(json)) => Datum::Int(json::length(&json)?),
            (Self::Read(kind), Datum::Text(text)) => kind.read(&text)?,
            (Self::ReadInt32, Datum::Text(text)) => match Kind::Int.read(&text)? {
                Datum::Int(number) if i32::try_from(number).is_err() => {
                    return Err(Error::new(
                        Reason::Overflow,
                        format!("{number} is past the 32 bits of a cast to int; cast to bigint"),
                    ));
                }
                number => number,
            },
            _ => return Err(mistyped()),
        })
    }
}

fn part_of(text: Cow<'_, str>, part: fn(&str) -> &str) -> Datum<'_> {
    Datum::Text(match text {
        Cow::Borrowed(text) => part(text).into(),
        Cow::Owned(text) => part(&text).to_owned().into(),
    })
}
