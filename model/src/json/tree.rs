//! A JSON value as a tree, and its text.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::number::Number;
use super::scan::{Shape, fields, items, shape_of, unquote};
use crate::{Error, Result, limits};

#[derive(Clone, Debug)]
pub enum Tree<'a> {
    /// As it was written.
    Scalar(&'a str),
    Array(Vec<Self>),
    /// In [`name_order`], with distinct names.
    Object(Vec<(Cow<'a, str>, Self)>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// With no space, as withy stores it.
    Compact,
    /// As PostgreSQL prints `jsonb`.
    Spaced,
    /// `jsonb_pretty`
    Indented,
}

/// `jsonb` keeps shorter names first.
pub(super) fn name_order(one: &str, other: &str) -> Ordering {
    (one.len(), one).cmp(&(other.len(), other))
}

/// Puts fields in [`name_order`]. Of two with one name, the later is kept.
pub fn distinct<T>(mut fields: Vec<(Cow<'_, str>, T)>) -> Vec<(Cow<'_, str>, T)> {
    fields.reverse();
    fields.sort_by(|one, other| name_order(&one.0, &other.0));
    fields.dedup_by(|one, other| one.0 == other.0);
    fields
}

/// Appends `text` as a JSON string.
pub fn push_string(text: &str, out: &mut String) {
    out.push_str(&serde_json::Value::from(text).to_string());
}

/// What `->>` makes of a value: a string without its quotes, and `None` for JSON's null.
pub fn text_of(json: &str) -> Result<Option<Cow<'_, str>>> {
    let json = json.trim_ascii();
    Ok(Some(match shape_of(json) {
        Shape::Null => return Ok(None),
        Shape::String => unquote(json),
        Shape::Boolean => json.into(),
        Shape::Number if !json.starts_with("-0") && !json.contains(['e', 'E']) => json.into(),
        _ => Tree::parse(json)?.text(Style::Spaced)?.into(),
    }))
}

fn check_depth(depth: usize) -> Result<()> {
    if depth < limits::JSON_DEPTH {
        return Ok(());
    }
    Err(Error::limit(format!(
        "JSON is nested deeper than the limit of {depth} levels"
    )))
}

impl<'a> Tree<'a> {
    pub fn parse(json: &'a str) -> Result<Self> {
        Self::parse_at(json.trim_ascii(), 0)
    }

    fn parse_at(json: &'a str, depth: usize) -> Result<Self> {
        let inner = |json| check_depth(depth).and_then(|()| Self::parse_at(json, depth + 1));
        Ok(match shape_of(json) {
            Shape::Array => Self::Array(items(json).map(inner).collect::<Result<_>>()?),
            Shape::Object => {
                let fields = fields(json).map(|(name, value)| Ok((name, inner(value)?)));
                Self::Object(distinct(fields.collect::<Result<_>>()?))
            }
            _ => Self::Scalar(json),
        })
    }

    pub fn text(&self, style: Style) -> Result<String> {
        let mut text = String::new();
        self.write(style, 0, &mut text)?;
        Ok(text)
    }

    fn write(&self, style: Style, depth: usize, out: &mut String) -> Result<()> {
        let (brackets, members): (_, Vec<_>) = match self {
            Self::Scalar(json) => {
                match shape_of(json) {
                    Shape::Number if style != Style::Compact => Number::new(json).push_plain(out),
                    Shape::String if json.contains('\\') => push_string(&unquote(json), out),
                    _ => out.push_str(json),
                }
                return Ok(());
            }
            Self::Array(items) => (['[', ']'], items.iter().map(|it| (None, it)).collect()),
            Self::Object(fields) => (
                ['{', '}'],
                fields.iter().map(|it| (Some(&it.0), &it.1)).collect(),
            ),
        };
        check_depth(depth)?;
        let new_line = |depth: usize, out: &mut String| {
            if style == Style::Indented {
                out.push('\n');
                out.extend(std::iter::repeat_n("    ", depth));
            }
        };
        out.push(brackets[0]);
        for (place, (name, value)) in members.into_iter().enumerate() {
            if place > 0 {
                out.push_str(if style == Style::Spaced { ", " } else { "," });
            }
            new_line(depth + 1, out);
            if let Some(name) = name {
                push_string(name, out);
                out.push_str(if style == Style::Compact { ":" } else { ": " });
            }
            value.write(style, depth + 1, out)?;
            if out.len() > limits::REQUEST_BYTES {
                return Err(Error::limit("a JSON result is over the limit of 16 MiB"));
            }
        }
        new_line(depth, out);
        out.push(brackets[1]);
        Ok(())
    }
}
