//! LIKE and ILIKE, for the cases in which Arrow's kernel differs from PostgreSQL: a custom escape
//! character, a pattern that ends in its escape character, letter case, and bytes.

use datafusion::common::exec_err;
use datafusion::error::Result;

use super::case::lower;
use super::overloads::SqlType::{Bool, Bytes, Text};
use super::overloads::{Overload, TextFunction};
use super::rows::{Row, Value};

pub(super) const LIKE_MATCH: &str = "like_match";
pub(super) const ILIKE_MATCH: &str = "ilike_match";

#[derive(PartialEq)]
enum Token {
    AnyRun,
    AnyOne,
    Exactly(char),
    /// An escape character with nothing after it.
    Dangling,
}

/// LIKE as a function of the text, the pattern and the escape character.
pub(super) fn like_match() -> TextFunction {
    let overloads = [
        Overload::new(&[Text, Text, Text], Bool, like),
        Overload::new(&[Bytes, Bytes, Text], Bool, like_bytes),
    ];
    TextFunction::new(LIKE_MATCH, &overloads).with_like(|constants| match *constants {
        [pattern, "\\"] if has_no_dangling_escape(pattern) => Some(pattern.to_owned()),
        _ => None,
    })
}

pub(super) fn ilike_match() -> TextFunction {
    TextFunction::new(
        ILIKE_MATCH,
        &[Overload::new(&[Text, Text, Text], Bool, ilike)],
    )
}

/// Whether each backslash of the pattern has a character to escape.
pub(super) fn has_no_dangling_escape(pattern: &str) -> bool {
    (pattern.len() - pattern.trim_end_matches('\\').len()).is_multiple_of(2)
}

/// The character of an ESCAPE clause. The empty text turns escaping off.
pub(super) fn escape_character(text: &str) -> Result<Option<char>> {
    if text.chars().nth(1).is_some() {
        return exec_err!("ESCAPE takes one character, or the empty text");
    }
    Ok(text.chars().next())
}

fn like<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let escape = escape_character(row.text(2))?;
    is_match(row.text(0).chars(), row.text(1).chars(), escape, |it| it).map(Value::Bool)
}

fn ilike<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let escape = escape_character(row.text(2))?;
    is_match(row.text(0).chars(), row.text(1).chars(), escape, lower).map(Value::Bool)
}

fn like_bytes<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let escape = escape_character(row.text(2))?;
    let units = |index: usize| row.bytes(index).iter().copied().map(char::from);
    is_match(units(0), units(1), escape, |it| it).map(Value::Bool)
}

fn next_token(pattern: &mut impl Iterator<Item = char>, escape: Option<char>) -> Option<Token> {
    Some(match pattern.next()? {
        next if Some(next) == escape => pattern.next().map_or(Token::Dangling, Token::Exactly),
        '%' => Token::AnyRun,
        '_' => Token::AnyOne,
        next => Token::Exactly(next),
    })
}

/// Wildcard matching with backtracking: on a mismatch, the latest `%` takes one more character. A
/// dangling escape is an error only if matching reaches it.
fn is_match<I>(
    mut text: I,
    mut pattern: I,
    escape: Option<char>,
    fold: impl Fn(char) -> char,
) -> Result<bool>
where
    I: Iterator<Item = char> + Clone,
{
    let mut backtrack: Option<(I, I)> = None;
    loop {
        let before = text.clone();
        let Some(found) = text.next() else {
            let mut rest = std::iter::from_fn(|| next_token(&mut pattern, escape));
            return Ok(rest.all(|token| token == Token::AnyRun));
        };
        match next_token(&mut pattern, escape) {
            Some(Token::AnyRun) => {
                backtrack = Some((text, pattern.clone()));
                text = before;
            }
            Some(Token::AnyOne) => {}
            Some(Token::Exactly(wanted)) if fold(wanted) == fold(found) => {}
            Some(Token::Dangling) => {
                return exec_err!("a pattern of LIKE must not end with its escape character");
            }
            _ => {
                let Some((later_text, later_pattern)) = &mut backtrack else {
                    return Ok(false);
                };
                text.clone_from(later_text);
                pattern.clone_from(later_pattern);
                later_text.next();
            }
        }
    }
}
