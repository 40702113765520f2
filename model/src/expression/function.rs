//! The functions of one argument, and the signs. Each gives NULL for NULL.

use std::borrow::Cow;

use super::arithmetic::overflow;
use super::datum::{Datum, mistyped};
use super::kind::Kind;
use super::unsupported;
use crate::{Error, Result, excerpt};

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
            _ => {
                return Err(Error::invalid(format!(
                    "{}; there are abs, coalesce, nullif, length, char_length, octet_length, trim, \
                     btrim, ltrim, rtrim and starts_with",
                    unsupported(format_args!("the function {}", excerpt(name)))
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
