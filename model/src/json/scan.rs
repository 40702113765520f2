//! Finding the parts of a JSON value in its text, with no copy.

use std::borrow::Cow;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Null,
    String,
    Number,
    Boolean,
    Array,
    Object,
}

impl Shape {
    /// As `jsonb_typeof` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::String => "string",
            Self::Number => "number",
            Self::Boolean => "boolean",
            Self::Array => "array",
            Self::Object => "object",
        }
    }

    /// Fails unless `json` has this shape. `action` needs that, and is such as `expand`.
    pub fn require(self, json: &str, action: &str) -> Result<()> {
        match shape_of(json) {
            found if found == self => Ok(()),
            found => Err(Error::invalid(format!(
                "cannot {action} a JSON {} as an {}",
                found.name(),
                self.name()
            ))),
        }
    }
}

pub fn shape_of(json: &str) -> Shape {
    match json.trim_ascii_start().as_bytes().first() {
        Some(b'{') => Shape::Object,
        Some(b'[') => Shape::Array,
        Some(b'"') => Shape::String,
        Some(b't' | b'f') => Shape::Boolean,
        Some(b'n') | None => Shape::Null,
        Some(_) => Shape::Number,
    }
}

/// The end of the string whose opening quote is at `start`.
fn string_end(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    bytes.len()
}

/// The values between the brackets of an array or an object. In an object, names and values take turns.
struct Parts<'a>(&'a str);

impl<'a> Parts<'a> {
    fn of(json: &'a str, bracket: char) -> Self {
        Self(
            json.trim_ascii_start()
                .strip_prefix(bracket)
                .unwrap_or_default(),
        )
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let bytes = self.0.as_bytes();
        let mut depth = 0_usize;
        let mut at = 0;
        loop {
            match bytes.get(at)? {
                b'"' => {
                    at = string_end(bytes, at);
                    continue;
                }
                b',' | b':' | b']' | b'}' if depth == 0 => break,
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth -= 1,
                _ => {}
            }
            at += 1;
        }
        let part = self.0[..at].trim_ascii();
        self.0 = &self.0[at + 1..];
        (!part.is_empty()).then_some(part)
    }
}

/// A string without its quotes and escapes. One with half of a surrogate pair keeps its escapes.
pub(super) fn unquote(string: &str) -> Cow<'_, str> {
    let inner = string
        .get(1..string.len().saturating_sub(1))
        .unwrap_or_default();
    if !inner.as_bytes().contains(&b'\\') {
        return inner.into();
    }
    serde_json::from_str::<String>(string).map_or(inner.into(), Cow::Owned)
}

/// The items of an array. Any other value has none.
pub fn items(json: &str) -> impl Iterator<Item = &str> {
    Parts::of(json, '[')
}

/// The fields of an object as they are written. Any other value has none.
pub fn fields(json: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let mut parts = Parts::of(json, '{');
    std::iter::from_fn(move || Some((unquote(parts.next()?), parts.next()?)))
}

/// The items of an array, or else the one value if that is no object. `jsonb` takes a scalar for such an array.
pub fn elements(json: &str) -> impl Iterator<Item = &str> {
    let is_scalar = !matches!(shape_of(json), Shape::Array | Shape::Object);
    items(json).chain(is_scalar.then(|| json.trim_ascii()))
}

/// `json -> 'name'`
pub fn field<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    fields(json).filter(|it| it.0 == name).last().map(|it| it.1)
}

/// `json -> place`. A negative place counts from the end.
pub fn item(json: &str, place: i64) -> Option<&str> {
    let first = if place < 0 {
        elements(json).count() as i64
    } else {
        0
    };
    elements(json).nth(usize::try_from(first + place).ok()?)
}

/// `jsonb_array_length`
pub fn length(json: &str) -> Result<i64> {
    Shape::Array.require(json, "measure")?;
    Ok(items(json).count() as i64)
}
