//! `upper`, `lower` and `initcap`, by Unicode's simple case mapping: each character maps to exactly
//! one, whatever its context. So `ß` has no capital.

use std::sync::LazyLock;

use datafusion::error::Result;
use regex::Regex;

use super::overloads::SqlType::Text;
use super::overloads::{Overload, TextFunction};
use super::rows::{Row, Value};

pub(super) fn definitions() -> [TextFunction; 3] {
    [
        TextFunction::new("upper", &[Overload::new(&[Text], Text, upper_text)]),
        TextFunction::new("lower", &[Overload::new(&[Text], Text, lower_text)]),
        TextFunction::new("initcap", &[Overload::new(&[Text], Text, initcap)]),
    ]
}

pub(super) fn upper(character: char) -> char {
    // For a Greek letter with an iota subscript, Rust's full mapping gives two capitals, though a
    // single one exists too.
    let shifted = |distance: u32| char::from_u32(u32::from(character) + distance);
    let capital = match character {
        '\u{1f80}'..='\u{1f87}' | '\u{1f90}'..='\u{1f97}' | '\u{1fa0}'..='\u{1fa7}' => shifted(8),
        '\u{1fb3}' | '\u{1fc3}' | '\u{1ff3}' => shifted(9),
        _ => {
            let mut capitals = character.to_uppercase();
            if capitals.len() == 1 {
                capitals.next()
            } else {
                None
            }
        }
    };
    capital.unwrap_or(character)
}

pub(super) fn lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

fn upper_text<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = row.text(0);
    let mapped: String = if text.is_ascii() {
        text.to_ascii_uppercase()
    } else {
        text.chars().map(upper).collect()
    };
    Ok(Value::Text(mapped.into()))
}

fn lower_text<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = row.text(0);
    let mapped: String = if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.chars().map(lower).collect()
    };
    Ok(Value::Text(mapped.into()))
}

fn initcap<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let mut mapped = String::new();
    let mut is_in_word = false;
    for character in row.text(0).chars() {
        mapped.push(if is_in_word {
            lower(character)
        } else {
            upper(character)
        });
        is_in_word = character.is_alphabetic() || is_digit(character);
    }
    Ok(Value::Text(mapped.into()))
}

/// Whether `character` is a decimal digit of any script. Rust's `is_numeric` takes `½` and `²` too.
fn is_digit(character: char) -> bool {
    static DIGIT: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\p{Nd}").ok());
    character.is_numeric()
        && DIGIT
            .as_ref()
            .is_some_and(|digit| digit.is_match(character.encode_utf8(&mut [0; 4])))
}
