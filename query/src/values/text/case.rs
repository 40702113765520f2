//! `upper`, `lower` and `initcap`, by the case mapping that stored expressions have too.

use std::sync::LazyLock;

use datafusion::error::Result;
use regex::Regex;
pub(super) use withy_model::case::{lower, upper};
use withy_model::case::{to_lower, to_upper};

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

fn upper_text<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    Ok(Value::Text(to_upper(row.text(0)).into()))
}

fn lower_text<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    Ok(Value::Text(to_lower(row.text(0)).into()))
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
