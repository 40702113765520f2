//! Cuts an expression into tokens, at the places where PostgreSQL does.

use std::fmt;

use super::unsupported;
use crate::{Error, Result, excerpt};

const OPERATOR_CHARS: &str = "+-*/<>=~!@#%^&|`?:";
/// An operator may end in a sign only if it has one of these. So `a<-1` is `a < -1`.
const RARE_OPERATOR_CHARS: &str = "~!@#%^&|`?";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword or a name, with its ASCII letters in lower case.
    Word(String),
    QuotedName(String),
    Text(String),
    Number(&'a str),
    /// An operator or a punctuation mark.
    Symbol(&'a str),
}

impl Token<'_> {
    /// The spelling of a keyword or a symbol. Empty for other tokens.
    pub fn spelling(&self) -> &str {
        match self {
            Self::Word(word) => word,
            Self::Symbol(symbol) => symbol,
            _ => "",
        }
    }
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&excerpt(match self {
            Self::Word(text) | Self::QuotedName(text) | Self::Text(text) => text,
            Self::Number(text) | Self::Symbol(text) => text,
        }))
    }
}

pub(super) fn tokenize(mut text: &str) -> Result<Vec<Token<'_>>> {
    if text.contains('\0') {
        return Err(unsupported("a zero byte"));
    }
    std::iter::from_fn(|| next_token(&mut text).transpose()).collect()
}

/// Takes a token off the front of `text`.
pub(super) fn next_token<'a>(text: &mut &'a str) -> Result<Option<Token<'a>>> {
    *text = text.trim_ascii_start();
    Ok(Some(match text.as_bytes() {
        [] => return Ok(None),
        [b'\'', ..] => Token::Text(take_quoted(text, '\'')?),
        [b'"', ..] => Token::QuotedName(take_quoted(text, '"')?),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => take_number(text)?,
        _ if text.starts_with(starts_word) => take_word(text)?,
        _ => take_symbol(text)?,
    }))
}

fn starts_word(c: char) -> bool {
    c.is_ascii_alphabetic() || c == '_' || !c.is_ascii()
}

fn continues_word(c: char) -> bool {
    starts_word(c) || c.is_ascii_digit() || c == '$'
}

fn take<'a>(text: &mut &'a str, bytes: usize) -> &'a str {
    let (taken, rest) = text.split_at(bytes);
    *text = rest;
    taken
}

/// The length in bytes of the run of such characters that `text` starts with.
fn run_of(text: &str, is_such: impl Fn(char) -> bool) -> usize {
    text.find(|c| !is_such(c)).unwrap_or(text.len())
}

/// A quote inside is doubled, and a backslash is an ordinary character.
fn take_quoted(text: &mut &str, quote: char) -> Result<String> {
    let mut content = String::new();
    loop {
        let Some((part, rest)) = text[1..].split_once(quote) else {
            return Err(Error::invalid(format!("a closing {quote} is missing")));
        };
        content.push_str(part);
        *text = rest;
        if !rest.starts_with(quote) {
            return Ok(content);
        }
        content.push(quote);
    }
}

fn take_number<'a>(text: &mut &'a str) -> Result<Token<'a>> {
    let mut end = run_of(text, |c| c.is_ascii_digit() || c == '.');
    if let [b'e' | b'E', b'+' | b'-', ..] = text.as_bytes()[end..] {
        end += 2;
    }
    end += run_of(&text[end..], continues_word);
    let number = take(text, end);
    match number.parse::<f64>() {
        Ok(_) => Ok(Token::Number(number)),
        Err(_) => Err(Error::invalid(format!(
            "{} is not a number",
            excerpt(number)
        ))),
    }
}

fn take_word<'a>(text: &mut &'a str) -> Result<Token<'a>> {
    let word = take(text, run_of(text, continues_word));
    if word.len() == 1 && text.starts_with('\'') {
        return Err(unsupported(format_args!(
            "a literal of the form {word}'..'"
        )));
    }
    Ok(Token::Word(word.to_ascii_lowercase()))
}

fn take_symbol<'a>(text: &mut &'a str) -> Result<Token<'a>> {
    let mut operator = &text[..run_of(text, |c| OPERATOR_CHARS.contains(c))];
    if operator.contains("--") || operator.contains("/*") {
        return Err(unsupported("a comment"));
    }
    if !operator.contains(|c| RARE_OPERATOR_CHARS.contains(c)) {
        operator = operator.trim_end_matches(['+', '-']);
    }
    // Any other symbol is one ASCII character.
    Ok(Token::Symbol(take(text, operator.len().max(1))))
}
