//! Names of columns as people type them: lists, quoting, and telling a column's name from a value.

use std::borrow::Cow;

use super::cursor::Cursor;
use crate::{Result, Table, Type};

/// Reads `town, name`. Only a name that holds a comma needs quotes here.
pub fn parse_names(text: &str) -> Result<Vec<String>> {
    Cursor(text).list(|cursor| cursor.name(|c| c == ','))
}

/// Reads what an index is on: as [`parse_names`], but an item may be an expression, with commas in its parentheses
/// and literals.
pub fn parse_terms(text: &str) -> Result<Vec<String>> {
    let mut items = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    let mut quote = None;
    for (at, character) in text.char_indices() {
        match (character, quote) {
            (_, Some(open)) => quote = Some(open).filter(|&it| it != character),
            // A name may have an apostrophe.
            ('\'', _) if text[..at].ends_with(char::is_alphanumeric) => {}
            ('\'' | '"', _) => quote = Some(character),
            ('(', _) => depth += 1,
            (')', _) => depth -= 1,
            (',', _) if depth == 0 => items.push(&text[std::mem::replace(&mut start, at + 1)..at]),
            _ => {}
        }
    }
    items.extend(Some(&text[start..]).filter(|it| !it.trim().is_empty()));
    if depth != 0 || quote.is_some() || items.is_empty() {
        return parse_names(text);
    }
    let term = |item: &str| match parse_names(item).as_deref() {
        Ok([name]) => name.clone(),
        _ => item.trim().to_owned(),
    };
    Ok(items.into_iter().map(term).collect())
}

/// Spells a name so that every parser of this crate reads it back: in double quotes unless it is
/// one plain word.
pub fn quote_name(name: &str) -> Cow<'_, str> {
    if name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return name.into();
    }
    format!("\"{}\"", name.replace('"', "\"\"")).into()
}

/// The type of the column that `name` names in one of `tables`. The name may be qualified by its
/// table, or by `left` or `right` for a side of a join.
pub(super) fn column_type(tables: &[&Table], name: &str) -> Option<Type> {
    tables.iter().find_map(|table| {
        let position = match table.position(name) {
            Ok(position) => position,
            Err(_) => table.position(unqualified(table, name)?).ok()?,
        };
        Some(table.columns()[position].ty)
    })
}

/// What follows the dot in `name`, if what precedes it may stand for `table`.
fn unqualified<'a>(table: &Table, name: &'a str) -> Option<&'a str> {
    let (qualifier, column) = name.split_once('.')?;
    let is_table = [table.name(), "left", "right"]
        .iter()
        .any(|known| known.eq_ignore_ascii_case(qualifier));
    is_table.then_some(column)
}
