//! Finding the parts of a JSON value in its text, with no copy.

use std::borrow::Cow;

use memchr::{memchr, memrchr_iter};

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
    search_field(json, name).unwrap_or_else(|| walk_to_field(json, name))
}

fn walk_to_field<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    fields(json).filter(|it| it.0 == name).last().map(|it| it.1)
}

/// Searches for the last `"name":`, which is several times as quick as walking. `None` if that does not settle it.
fn search_field<'a>(json: &'a str, name: &str) -> Option<Option<&'a str>> {
    let bytes = json.as_bytes();
    let first = *name.as_bytes().first()?;
    // With no escapes a name has one spelling, and each quote opens or closes a string.
    if memchr(b'\\', bytes).is_some() || name.bytes().any(|it| it == b'"') {
        return None;
    }
    let as_name = |start: usize| {
        let quote = start.checked_sub(1).filter(|&it| bytes[it] == b'"')?;
        let after = json.get(start..)?.strip_prefix(name)?.strip_prefix('"')?;
        Some((quote, after.trim_ascii_start().strip_prefix(':')?))
    };
    let Some((quote, rest)) = memrchr_iter(first, bytes).find_map(as_name) else {
        return Some(None);
    };
    let is_outermost = if quote < rest.len() {
        depth_change(&bytes[..quote]) == Some(1)
    } else {
        depth_change(rest.as_bytes()) == Some(-1)
    };
    is_outermost.then(|| Parts(rest).next())
}

/// The brackets that text with no escapes opens, less those that it closes. `None` if it has an odd number of quotes.
fn depth_change(bytes: &[u8]) -> Option<isize> {
    let (mut depth, mut is_quoted) = (0, false);
    for &byte in bytes {
        is_quoted ^= byte == b'"';
        let change =
            isize::from(matches!(byte, b'[' | b'{')) - isize::from(matches!(byte, b']' | b'}'));
        depth += if is_quoted { 0 } else { change };
    }
    (!is_quoted).then_some(depth)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_what_a_walk_does_whatever_the_names_and_strings_look_like() {
        let names = ["a", "aa", "é", ",", ":", "", "{", "]", ": ", "a\":1,\"a"];
        let values = [
            "1",
            r#""a""#,
            r#"":""#,
            r#""}""#,
            r#"{"a":2}"#,
            r#"[{"a":[3]},"a",":"]"#,
            r#""\u0061""#,
        ];
        let fields = Vec::from_iter(
            names[..9]
                .iter()
                .flat_map(|name| values.map(|value| format!(r#""{name}":{value}"#))),
        );
        let mut settled = 0;
        for (one, other) in fields
            .iter()
            .flat_map(|one| fields.iter().map(move |other| (one, other)))
        {
            for json in [
                format!("{{{one},{other}}}"),
                format!(" {{ {one} , \"a\" : 0, {other}, \"long enough\": 12345 }}"),
                format!("[{{{one}}},{{{other}}}]"),
            ] {
                for name in names {
                    assert_eq!(
                        field(&json, name),
                        walk_to_field(&json, name),
                        "{name} in {json}"
                    );
                    settled += usize::from(matches!(search_field(&json, name), Some(Some(_))));
                }
            }
        }
        assert!(settled > 1_000, "{settled}");
    }
}
