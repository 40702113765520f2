//! Paths into JSON, which PostgreSQL takes as arrays of text.

use super::scan::{Shape, field, item, items, shape_of};
use super::tree::text_of;
use crate::{Error, Result, excerpt};

/// Each step is a field's name or a place in an array. `None` is NULL.
pub type Path = [Option<String>];

/// Reads PostgreSQL's `{a,"b c",0}`, or a JSON array, which is how withy has a list.
pub fn parse_path(text: &str) -> Result<Vec<Option<String>>> {
    let malformed = || {
        Error::invalid(format!(
            "{} is not a valid array of text, such as '{{a,b}}'",
            excerpt(text)
        ))
    };
    if shape_of(text) == Shape::Array {
        serde_json::from_str::<serde::de::IgnoredAny>(text).map_err(|_| malformed())?;
        return items(text)
            .map(|it| Ok(text_of(it)?.map(String::from)))
            .collect();
    }
    let inner = text
        .trim_ascii()
        .strip_prefix('{')
        .and_then(|it| it.strip_suffix('}'));
    let mut rest = inner.ok_or_else(malformed)?.trim_ascii_start();
    let mut path = Vec::new();
    while !rest.is_empty() {
        path.push(take_step(&mut rest).ok_or_else(malformed)?);
        if !rest.is_empty() {
            let after = rest.strip_prefix(',').map(str::trim_ascii_start);
            rest = after.filter(|it| !it.is_empty()).ok_or_else(malformed)?;
        }
    }
    Ok(path)
}

/// Takes one element, and the space after it.
fn take_step(text: &mut &str) -> Option<Option<String>> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (word, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
        *text = rest;
        let word = word.trim_ascii_end();
        let is_plain = !word.is_empty() && !word.contains(['{', '}', '"', '\\']);
        return is_plain.then(|| (!word.eq_ignore_ascii_case("null")).then(|| word.to_owned()));
    };
    let mut characters = quoted.chars();
    let mut step = String::new();
    loop {
        match characters.next()? {
            '"' => break,
            '\\' => step.push(characters.next()?),
            other => step.push(other),
        }
    }
    *text = characters.as_str().trim_ascii_start();
    Some(Some(step))
}

/// The place in an array that a step names.
pub(super) fn place_of(step: &str) -> Option<i64> {
    step.trim_ascii_start().parse::<i32>().ok().map(i64::from)
}

/// `json #> path`
pub fn at_path<'a>(json: &'a str, path: &Path) -> Option<&'a str> {
    path.iter().try_fold(json, |json, step| {
        match (shape_of(json), step.as_deref()?) {
            (Shape::Array, step) => item(json, place_of(step)?),
            (_, name) => field(json, name),
        }
    })
}
