//! Assignments as people type them: `COLUMN=VALUE`.
//!
//! The value is free text, so it needs no quotes. Quotes around it are taken off, as in a filter. A
//! value that reads as a piece of SQL's SET is refused, since storing it would overwrite what the
//! row held.

use super::cursor::{Cursor, FOREIGN_QUOTES};
use super::names::column_type;
use crate::{Error, Result, Table, Type, excerpt};

/// See [`Table::parse_assignment`].
pub fn parse_assignment(table: &Table, text: &str) -> Result<(String, String)> {
    assignment(table, text)
        .map_err(|error| error.context(format_args!("the assignment {}", excerpt(text))))
}

fn assignment(table: &Table, text: &str) -> Result<(String, String)> {
    let mut cursor = Cursor(text);
    let column = cursor.name(|c| c == '=' || c == ',')?;
    let before_sign = &text[..text.len() - cursor.0.trim_start().len()];
    let is_spaced = before_sign.ends_with(char::is_whitespace);
    if !cursor.eat("=") {
        return Err(Error::invalid(
            "write one column, =, and its value, as in size=10",
        ));
    }
    // In `note = wet` the space belongs to the sign, and in `note= wet` to the value.
    let rest = if is_spaced {
        cursor.0.trim_start()
    } else {
        cursor.0
    };
    let value = match cursor.quoted('\'')? {
        Some(quoted) => alone(quoted, cursor)?,
        // JSON has its own quotes and its own null.
        None if column_type(&[table], &column) == Some(Type::Json) => rest.to_owned(),
        None => match cursor.quoted('"')? {
            Some(quoted) => alone(quoted, cursor).and_then(|value| unless_column(table, value))?,
            None => unquoted(table, rest)?,
        },
    };
    Ok((column, value))
}

/// A quoted value, if nothing follows it.
fn alone(value: String, mut after: Cursor<'_>) -> Result<String> {
    after.eat(";");
    if after.is_done() {
        return Ok(value);
    }
    Err(ambiguous(&format!(
        "{}, since an assignment sets one column",
        after.expected("the end")
    )))
}

/// Refuses a value that is a column's name, as in SQL's `SET a = b`. One that starts with a digit
/// is always a value.
fn unless_column(table: &Table, value: String) -> Result<String> {
    let word = value.trim();
    if word.starts_with(|c: char| c.is_ascii_digit()) || column_type(&[table], word).is_none() {
        return Ok(value);
    }
    Err(ambiguous(&format!(
        "{word} is a column, and one column cannot be set from another"
    )))
}

/// Accepts a value with no quotes, unless it may have been meant as syntax.
fn unquoted(table: &Table, value: &str) -> Result<String> {
    let text = value.trim();
    let is_column = |name: &str| column_type(&[table], name.trim()).is_some();
    let is_unopened =
        |quote: char| text.ends_with(quote) && !text[..text.len() - 1].contains(quote);
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let is_call =
        text.ends_with(')') && text.split_once('(').is_some_and(|(name, _)| is_name(name));
    let is_formula = ["||", "+"].iter().any(|sign| {
        text.split_once(sign)
            .is_some_and(|(left, _)| is_column(left))
    });
    let sets_another = text.match_indices('=').any(|(place, _)| {
        text[..place]
            .trim_end()
            .rsplit_once([' ', ',', ';'])
            .is_some_and(|(_, name)| is_column(name))
    });
    let cause = if text.eq_ignore_ascii_case("null") {
        "NULL is set with --unset"
    } else if text.starts_with(FOREIGN_QUOTES) {
        "only straight quotes quote"
    } else if is_unopened('\'') || is_unopened('"') {
        "the quote at its end was never opened"
    } else if sets_another {
        "an assignment sets one column, so repeat the flag for the next"
    } else if is_call || is_formula || text.starts_with('=') || text.ends_with(';') {
        "the value reads as SQL, which is not worked out here"
    } else {
        return unless_column(table, value.to_owned());
    };
    Err(ambiguous(cause))
}

fn ambiguous(cause: &str) -> Error {
    Error::invalid(format!(
        "{cause}; to store this very text, put it in single quotes and double any inside it"
    ))
}
