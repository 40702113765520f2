//! How one file spells its values: what is NULL, which mark is the decimal one, and the order of a date.

use std::borrow::Cow;

use jiff::civil::Time;
use jiff::fmt::strtime;
use withy_model::{Error, Result, Type, Value, excerpt};

use crate::ImportOptions;
use crate::number::{is_non_finite, respell};
use crate::record::{Cell, Syntax};

/// What a cell holds, once its syntax is off.
pub(crate) enum Content<'a> {
    Null,
    Text(Cow<'a, str>),
    /// A JSON number, boolean, array or object.
    Literal(&'a str),
}

/// Whether `text` is a usual way to say that a value is missing.
pub(crate) fn is_missing_word(text: &str) -> bool {
    (2..=4).contains(&text.len())
        && !text.as_bytes()[0].is_ascii_digit()
        && ["NA", "N/A", "#N/A", "NULL", "None", "nil", "\\N"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

pub(crate) struct Dialect<'a> {
    pub options: &'a ImportOptions,
    /// Where numbers are respelled.
    pub scratch: String,
}

impl<'a> Dialect<'a> {
    pub fn new(options: &'a ImportOptions) -> Self {
        Self { options, scratch: String::new() }
    }

    pub fn content<'c>(&self, cell: Cell<'c>) -> Result<Content<'c>> {
        let text = match cell.syntax {
            Syntax::Bare if cell.text.is_empty() => return Ok(Content::Null),
            Syntax::Bare | Syntax::Quoted => Cow::Borrowed(cell.text),
            Syntax::Json if cell.text == "null" => return Ok(Content::Null),
            Syntax::Json => match cell.text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
                None if self.is_null(cell.text) => return Ok(Content::Null),
                None => return Ok(Content::Literal(cell.text)),
                Some(plain) if !plain.contains('\\') => Cow::Borrowed(plain),
                Some(_) => Cow::Owned(serde_json::from_str::<String>(cell.text).map_err(|cause| {
                    Error::invalid(format!("{} is not a valid JSON string: {cause}", excerpt(cell.text)))
                })?),
            },
        };
        Ok(if self.is_null(&text) { Content::Null } else { Content::Text(text) })
    }

    fn is_null(&self, text: &str) -> bool {
        self.options.nulls.iter().any(|null| null == text.trim())
    }

    pub fn value(&mut self, cell: Cell<'_>, ty: Type) -> Result<Value> {
        if ty == Type::Json && cell.syntax == Syntax::Json && !matches!(self.content(cell), Ok(Content::Null)) {
            return Value::from_json(cell.text, ty);
        }
        let text = match self.content(cell)? {
            Content::Null => return Ok(Value::Null),
            Content::Literal(json) => return Value::from_json(json, ty),
            Content::Text(text) => text,
        };
        let trimmed = text.trim();
        match ty {
            Type::Text => Ok(Value::Text(text.into_owned())),
            // `NULL` is base64 too.
            Type::Bytes => Value::parse(trimmed, ty),
            _ if trimmed.is_empty() || is_missing_word(trimmed) => Ok(Value::Null),
            Type::Date | Type::Timestamp => self.moment(trimmed, ty),
            _ if ty.is_number() => self.number(trimmed, ty),
            _ => Value::parse(trimmed, ty),
        }
    }

    fn number(&mut self, text: &str, ty: Type) -> Result<Value> {
        let unknown = "if it stands for a missing value, name it with --null";
        if self.options.decimal_comma && !is_non_finite(text) {
            let Some(plain) = respell(text, ',', &mut self.scratch) else {
                let value = excerpt(text);
                return Err(Error::invalid(format!("{value} is not a number under --decimal-comma; {unknown}")));
            };
            return Value::parse(plain, ty).map_err(|error| error.context(excerpt(text)));
        }
        Value::parse(text, ty).map_err(|error| {
            let comma = "pass --decimal-comma if the comma is the decimal mark, or remove commas between thousands";
            Error::invalid(format!("{error}; {}", if text.contains(',') { comma } else { unknown }))
        })
    }

    fn moment(&self, text: &str, ty: Type) -> Result<Value> {
        let value = match (self.formatted(text), ty) {
            (Some(Value::Timestamp(micros)), Type::Date) => Value::parse(&Value::Timestamp(micros).to_string(), ty),
            (Some(Value::Date(days)), Type::Timestamp) => Ok(Value::Timestamp(i64::from(days) * 86_400_000_000)),
            (Some(value), _) => Ok(value),
            (None, _) => Value::parse(text, ty),
        };
        value.map_err(|error| {
            Error::invalid(match &self.options.date_format {
                Some(format) => format!("{error}, or one that suits --date-format '{format}'"),
                None => format!("{error}; describe another form with --date-format, as in '%d/%m/%Y'"),
            })
        })
    }

    /// Reads by `--date-format`: a timestamp if that has a time of day, or else a date.
    pub fn formatted(&self, text: &str) -> Option<Value> {
        let parsed = strtime::parse(self.options.date_format.as_deref()?, text).ok()?;
        // %Y would take the 21 of 03/04/21 for the year 21.
        let date = parsed.to_date().ok().filter(|date| date.year() >= 100)?;
        if parsed.offset().is_none() && parsed.iana_time_zone().is_some() {
            return None;
        }
        if parsed.hour().is_none() {
            return Value::from_date(date);
        }
        let time: Time = parsed.to_time().ok()?;
        Value::from_datetime(date.to_datetime(time), parsed.offset().map_or(0, |offset| offset.seconds()))
    }
}
