//! Parses cells by one file's conventions: what stands for NULL, the decimal mark, and the formats
//! of dates.

use std::borrow::Cow;

use withy_model::{Error, Result, Type, Value, excerpt};

use super::number::{Separators, advise_on_non_number, is_non_finite, normalize};
use super::{date_hints, dates};
use crate::formats::{Cell, Syntax, is_missing_marker, is_spreadsheet_error};

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// What a cell holds, without its quotes and escapes.
pub(crate) enum Content<'a> {
    Null,
    Text(Cow<'a, str>),
    /// A JSON number, boolean, array or object, or a `null` that is a value of type `json`.
    Literal(&'a str),
}

/// The conventions by which one file writes its values, as the import's flags state them.
pub(crate) struct Dialect<'a> {
    /// The spellings of NULL, from `--null`.
    pub nulls: &'a [String],
    pub date_formats: &'a [String],
    /// `,` under `--decimal-comma`, or else `.` under `--thousands`. With neither flag, separators
    /// between thousands are not accepted.
    pub decimal_mark: Option<char>,
    /// A buffer for normalized numbers, reused so that a cell costs no allocation.
    pub scratch: String,
}

impl Dialect<'_> {
    /// Decodes `cell` as far as is possible without knowing its type.
    pub fn content<'c>(&self, cell: Cell<'c>) -> Result<Content<'c>> {
        let text = match cell.syntax {
            Syntax::Unquoted if cell.text.is_empty() => return Ok(Content::Null),
            Syntax::Unquoted | Syntax::Quoted => Cow::Borrowed(cell.text),
            Syntax::JsonNull => return Ok(Content::Literal(cell.text)),
            Syntax::Json if cell.text == "null" => return Ok(Content::Null),
            Syntax::Json => match json_string(cell.text)? {
                Some(text) => text,
                None if self.is_null(cell.text) => return Ok(Content::Null),
                None => return Ok(Content::Literal(cell.text)),
            },
        };
        Ok(if self.is_null(&text) {
            Content::Null
        } else {
            Content::Text(text)
        })
    }

    fn is_null(&self, text: &str) -> bool {
        self.nulls
            .iter()
            .any(|null| null == text || null == text.trim())
    }

    /// Whether `cell` is a spreadsheet's error that `--null` does not name. In quotes it is
    /// ordinary text, if a column of type `ty` can hold that.
    pub fn is_error(&self, cell: Cell<'_>, ty: Type) -> bool {
        let holds_text = ty == Type::Text || (ty == Type::Json && cell.syntax == Syntax::Json);
        if !cell.text.contains('#') || (holds_text && cell.syntax != Syntax::Unquoted) {
            return false;
        }
        matches!(self.content(cell), Ok(Content::Text(text)) if is_spreadsheet_error(text.trim()))
    }

    /// Parses `cell` as a value of type `ty`. Among numbers, booleans, dates, times and uuids, a
    /// marker such as `NA` is NULL without any flag.
    pub fn value(&mut self, cell: Cell<'_>, ty: Type) -> Result<Value> {
        if ty == Type::Json
            && cell.syntax == Syntax::Json
            && !matches!(self.content(cell), Ok(Content::Null))
        {
            return Value::from_json(cell.text, ty);
        }
        let text = match self.content(cell)? {
            Content::Null => return Ok(Value::Null),
            Content::Literal("null") if ty == Type::Json => {
                return Ok(Value::Json("null".to_owned()));
            }
            Content::Literal(json) => return Value::from_json(json, ty),
            Content::Text(text) => text,
        };
        let trimmed = text.trim();
        match ty {
            Type::Text => Ok(Value::Text(text.into_owned())),
            // `NULL` is valid base64 too. An export writes that value in quotes.
            Type::Bytes if cell.syntax == Syntax::Unquoted && is_missing_marker(trimmed) => {
                Err(Error::invalid(format!(
                    "{} looks like a missing value: pass --null '{trimmed}' if it is one, or quote \
                     it if it is base64",
                    excerpt(trimmed)
                )))
            }
            Type::Bytes => Value::parse(trimmed, ty),
            Type::Json if trimmed == "null" => Ok(Value::Json(trimmed.to_owned())),
            _ if trimmed.is_empty() || is_missing_marker(trimmed) => Ok(Value::Null),
            Type::Date | Type::Timestamp => self.date_or_timestamp(trimmed, ty),
            _ if ty.is_number() => self.number(trimmed, ty),
            _ => Value::parse(trimmed, ty),
        }
    }

    fn number(&mut self, text: &str, ty: Type) -> Result<Value> {
        let Some(mark) = self.decimal_mark.filter(|_| !is_non_finite(text)) else {
            return parse_number(text, ty);
        };
        if let Some(plain) = normalize(text, mark, &mut self.scratch) {
            return parse_number(plain, ty).map_err(|error| error.context(excerpt(text)));
        }
        let flag = match mark {
            ',' => "--decimal-comma",
            _ => "--thousands",
        };
        let advice = advise_on_non_number(text)
            .unwrap_or_else(|| "its marks are not as the flag says".to_owned());
        Err(Error::invalid(format!(
            "{} is not a number under {flag}; {advice}",
            excerpt(text)
        )))
    }

    /// Tries the formats of `--date-format` first, and then ISO 8601.
    fn date_or_timestamp(&self, text: &str, ty: Type) -> Result<Value> {
        let formats = self.date_formats;
        match (dates::read_any(formats, text)?, ty) {
            (Some(value @ Value::Timestamp(_)), Type::Date) => Value::parse(&value.to_string(), ty),
            (Some(Value::Date(days)), Type::Timestamp) => {
                Ok(Value::Timestamp(i64::from(days) * MICROS_PER_DAY))
            }
            (Some(value), _) => Ok(value),
            (None, _) => {
                Value::parse(text, ty).map_err(|error| date_hints::explain(text, formats, error))
            }
        }
    }
}

/// The text of a JSON string, which is copied only if it has escapes. `None` for any other JSON
/// value.
fn json_string(json: &str) -> Result<Option<Cow<'_, str>>> {
    let Some(inner) = json.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else {
        return Ok(None);
    };
    if !inner.contains('\\') {
        return Ok(Some(Cow::Borrowed(inner)));
    }
    match serde_json::from_str::<String>(json) {
        Ok(text) => Ok(Some(Cow::Owned(text))),
        Err(cause) => Err(Error::invalid(format!(
            "{} is not a valid JSON string: {cause}",
            excerpt(json)
        ))),
    }
}

/// Parses a number with a point and no other separators. The error says what to do.
fn parse_number(text: &str, ty: Type) -> Result<Value> {
    Value::parse(text, ty).map_err(|error| {
        if let Some(separators) = Separators::of(text, &mut String::new()) {
            return Error::invalid(format!("{} {}", excerpt(text), separators.advice()));
        }
        let fallback =
            "mend or round it in the file, or load it into a column of a type that holds it";
        let advice = advise_on_non_number(text).unwrap_or_else(|| fallback.to_owned());
        Error::invalid(format!("{error}; {advice}"))
    })
}
