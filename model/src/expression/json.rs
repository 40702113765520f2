//! The operators that read JSON. Each gives NULL for NULL, and its right operand is a constant.

use std::borrow::Cow;

use super::datum::{Datum, mistyped};
use super::kind::Kind;
use super::unsupported;
use crate::Result;
use crate::json::{self, Tree};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum JsonOperator {
    /// `->`, or with `as_text` `->>`.
    Member {
        as_text: bool,
    },
    /// `#>`, or with `as_text` `#>>`.
    Path {
        as_text: bool,
    },
    Contains,
    HasKey,
}

/// An operator with its right operand.
#[derive(Clone, Debug)]
pub(super) enum Question {
    Field(String),
    Item(i64),
    Path(Vec<Option<String>>),
    Contains(String),
    HasKey(String),
}

impl JsonOperator {
    pub fn from_symbol(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "->" | "->>" => Self::Member {
                as_text: symbol == "->>",
            },
            "#>" | "#>>" => Self::Path {
                as_text: symbol == "#>>",
            },
            "@>" => Self::Contains,
            "?" => Self::HasKey,
            _ => return None,
        })
    }

    /// The type that a literal on its right has.
    pub fn operand(self) -> Kind {
        if self == Self::Contains {
            Kind::Json
        } else {
            Kind::Text
        }
    }

    pub fn result(self) -> Kind {
        match self {
            Self::Member { as_text: true } | Self::Path { as_text: true } => Kind::Text,
            Self::Member { .. } | Self::Path { .. } => Kind::Json,
            Self::Contains | Self::HasKey => Kind::Bool,
        }
    }

    /// `right` is `None` if it is not constant.
    pub fn question(self, right: Option<Datum<'_>>) -> Result<Question> {
        Ok(match (self, right) {
            (Self::Member { .. }, Some(Datum::Text(name))) => Question::Field(name.into()),
            (Self::Member { .. }, Some(Datum::Int(place))) => Question::Item(place),
            (Self::Path { .. }, Some(Datum::Text(path))) => {
                Question::Path(json::parse_path(&path)?)
            }
            (Self::Contains, Some(Datum::Json(part))) => Question::Contains(part.into()),
            (Self::HasKey, Some(Datum::Text(name))) => Question::HasKey(name.into()),
            _ => {
                return Err(unsupported(
                    "a JSON operator with no constant of its type on its right",
                ));
            }
        })
    }
}

impl Question {
    pub fn ask<'a>(&self, subject: Datum<'a>, result: Kind) -> Result<Datum<'a>> {
        match subject {
            Datum::Null => Ok(Datum::Null),
            Datum::Json(Cow::Borrowed(json)) => self.answer(json, result),
            Datum::Json(Cow::Owned(json)) => Ok(self.answer(&json, result)?.into_owned()),
            _ => Err(mistyped()),
        }
    }

    fn answer<'a>(&self, json: &'a str, result: Kind) -> Result<Datum<'a>> {
        let part = match self {
            Self::Field(name) => json::field(json, name),
            Self::Item(place) => json::item(json, *place),
            Self::Path(path) => json::at_path(json, path),
            Self::Contains(part) => {
                return json::contains(json, &Tree::parse(part)?).map(Datum::Bool);
            }
            Self::HasKey(name) => return Ok(Datum::Bool(json::has_key(json, name))),
        };
        Ok(match part {
            None => Datum::Null,
            Some(part) if result == Kind::Text => {
                json::text_of(part)?.map_or(Datum::Null, Datum::Text)
            }
            Some(part) => Datum::Json(part.into()),
        })
    }
}
