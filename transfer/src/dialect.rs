//! How one file spells its values: what is NULL, which mark is the decimal one, and the order of a date.

use std::borrow::Cow;

use withy_model::{Error, Result, Type, Value, excerpt};

use crate::number::{Marks, affix, is_non_finite, respell};
use crate::record::{Cell, Syntax};
use crate::{ImportOptions, dates};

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

/// Whether `text` is what a spreadsheet shows for a formula that failed, in English, German, French or Spanish.
pub(crate) fn is_error_word(text: &str) -> bool {
    const ERRORS: &str = "N/A DIV/0! VALUE! REF! NAME? NUM! NULL! SPILL! CALC! ERROR! NV WERT! BEZUG! ZAHL! VALEUR! \
        NOM? NOMBRE! N/D ¡DIV/0! ¡VALOR! ¡REF! ¿NOMBRE? ¡NUM!";
    text.strip_prefix('#').is_some_and(|name| ERRORS.split(' ').any(|error| error.eq_ignore_ascii_case(name)))
}

/// What to do about a cell among numbers, if more than its digits or marks keeps it from being one.
pub(crate) fn advise_on_stray(text: &str) -> Option<String> {
    if is_error_word(text) {
        Some(format!("that is a spreadsheet's error: mend the formula, or pass --null '{text}' to load NULL"))
    } else if let Some(affix) = affix(text) {
        Some(format!("that has the sign or unit {}, which must be removed for it to be a number", excerpt(affix)))
    } else if text.contains(|c: char| c.is_ascii_digit()) {
        None
    } else {
        Some("if that stands for a missing value, name it with --null".to_owned())
    }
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
            Syntax::JsonNull => return Ok(Content::Literal(cell.text)),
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
        self.options.nulls.iter().any(|null| null == text || null == text.trim())
    }

    /// The decimal mark and the flag that names it, if one does. Marks between thousands are read only then.
    pub fn decimal_mark(&self) -> Option<(char, &'static str)> {
        if self.options.decimal_comma {
            Some((',', "--decimal-comma"))
        } else {
            self.options.thousands.then_some(('.', "--thousands"))
        }
    }

    /// Whether `cell` is a spreadsheet's error that `--null` does not name. In quotes it is text, where it can be.
    pub fn is_error(&self, cell: Cell<'_>, ty: Type) -> bool {
        let holds_text = ty == Type::Text || (ty == Type::Json && cell.syntax == Syntax::Json);
        cell.text.contains('#')
            && (cell.syntax == Syntax::Bare || !holds_text)
            && matches!(self.content(cell), Ok(Content::Text(text)) if is_error_word(text.trim()))
    }

    pub fn value(&mut self, cell: Cell<'_>, ty: Type) -> Result<Value> {
        if ty == Type::Json && cell.syntax == Syntax::Json && !matches!(self.content(cell), Ok(Content::Null)) {
            return Value::from_json(cell.text, ty);
        }
        let text = match self.content(cell)? {
            Content::Null => return Ok(Value::Null),
            Content::Literal("null") if ty == Type::Json => return Ok(Value::Json("null".to_owned())),
            Content::Literal(json) => return Value::from_json(json, ty),
            Content::Text(text) => text,
        };
        let trimmed = text.trim();
        match ty {
            Type::Text => Ok(Value::Text(text.into_owned())),
            // `NULL` is base64 too. An export puts it in quotes.
            Type::Bytes if cell.syntax == Syntax::Bare && is_missing_word(trimmed) => Err(Error::invalid(format!(
                "{} looks like a missing value: pass --null '{trimmed}' if it is one, or quote it if it is base64",
                excerpt(trimmed)
            ))),
            Type::Bytes => Value::parse(trimmed, ty),
            Type::Json if trimmed == "null" => Ok(Value::Json(trimmed.to_owned())),
            _ if trimmed.is_empty() || is_missing_word(trimmed) => Ok(Value::Null),
            Type::Date | Type::Timestamp => self.moment(trimmed, ty),
            _ if ty.is_number() => self.number(trimmed, ty),
            _ => Value::parse(trimmed, ty),
        }
    }

    fn number(&mut self, text: &str, ty: Type) -> Result<Value> {
        let Some((mark, flag)) = self.decimal_mark().filter(|_| !is_non_finite(text)) else {
            return parse_number(text, ty);
        };
        if let Some(plain) = respell(text, mark, &mut self.scratch) {
            return parse_number(plain, ty).map_err(|error| error.context(excerpt(text)));
        }
        let advice = advise_on_stray(text).unwrap_or_else(|| "its marks are not as the flag says".to_owned());
        Err(Error::invalid(format!("{} is not a number under {flag}; {advice}", excerpt(text))))
    }

    fn moment(&self, text: &str, ty: Type) -> Result<Value> {
        let formats = &self.options.date_formats;
        match (dates::read_any(formats, text)?, ty) {
            (Some(value @ Value::Timestamp(_)), Type::Date) => Value::parse(&value.to_string(), ty),
            (Some(Value::Date(days)), Type::Timestamp) => Ok(Value::Timestamp(i64::from(days) * 86_400_000_000)),
            (Some(value), _) => Ok(value),
            (None, _) => Value::parse(text, ty).map_err(|error| dates::explain(text, formats, error)),
        }
    }
}

fn parse_number(text: &str, ty: Type) -> Result<Value> {
    Value::parse(text, ty).map_err(|error| {
        if let Some(marks) = Marks::of(text, &mut String::new()) {
            return Error::invalid(format!("{} {}", excerpt(text), marks.advice()));
        }
        let mend = || "mend or round it in the file, or load it into a column of a type that holds it".to_owned();
        Error::invalid(format!("{error}; {}", advise_on_stray(text).unwrap_or_else(mend)))
    })
}
