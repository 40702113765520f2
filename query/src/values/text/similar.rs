//! SIMILAR TO, by translating its pattern into a regular expression. DataFusion would take the
//! pattern for one as it is.

use std::iter::Peekable;
use std::str::Chars;

use datafusion::arrow::datatypes::DataType::Utf8;
use datafusion::common::{DFSchema, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, Like, lit};

use super::like::escape_character;
use super::overloads::SqlType::Text;
use super::overloads::{Overload, TextFunction};
use super::regexp::regexp_like;
use super::rows::{Row, Value};

pub(super) const SIMILAR_REGEX: &str = "similar_regex";

/// Rewrites SIMILAR TO as a call of `regexp_like`.
pub(crate) fn similar_to(test: &Like, schema: &DFSchema) -> Result<Expr> {
    let text = Expr::clone(&test.expr).cast_to(&Utf8, schema)?;
    let pattern = Expr::clone(&test.pattern).cast_to(&Utf8, schema)?;
    let escape = lit(test.escape_char.unwrap_or('\\').to_string());
    let is_match = regexp_like().call(vec![text, similar_regex().call(vec![pattern, escape])]);
    Ok(if test.negated {
        Expr::Not(Box::new(is_match))
    } else {
        is_match
    })
}

/// The function that translates a pattern, given with its escape character.
pub(super) fn similar_regex() -> TextFunction {
    TextFunction::new(
        SIMILAR_REGEX,
        &[Overload::new(&[Text, Text], Text, translate_row)],
    )
}

fn translate_row<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let escape = escape_character(row.text(1))?;
    let regex = translate(row.text(0), escape)?;
    Ok(Value::Text(regex.into()))
}

fn translate(pattern: &str, escape: Option<char>) -> Result<String> {
    let mut regex = String::new();
    let mut rest = pattern.chars().peekable();
    while let Some(next) = rest.next() {
        match next {
            _ if Some(next) == escape => regex.push_str(&escaped(rest.next())?),
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '(' => regex.push_str("(?:"),
            '[' => regex.push_str(&class(&mut rest, escape)?),
            '.' | '^' | '$' | '\\' => regex.push_str(&code_point(next)),
            _ => regex.push(next),
        }
    }
    // The pattern must match all of the text.
    Ok(format!("^(?:{regex})$"))
}

/// Translates a bracket expression such as `[a-z]`, from after its opening bracket.
fn class(rest: &mut Peekable<Chars<'_>>, escape: Option<char>) -> Result<String> {
    let mut class = String::from("[");
    class.extend(rest.next_if_eq(&'^'));
    class.extend(rest.next_if_eq(&']').map(code_point));
    while let Some(next) = rest.next() {
        match next {
            _ if Some(next) == escape => class.push_str(&escaped(rest.next())?),
            ']' => return Ok(format!("{class}]")),
            '[' if rest.peek() == Some(&':') => {
                let name: String = rest.by_ref().take_while(|&it| it != ']').collect();
                class.push_str(&format!("[{name}]"));
            }
            '[' | '\\' => class.push_str(&code_point(next)),
            _ => class.push(next),
        }
    }
    exec_err!("a pattern of SIMILAR TO has a [ that is not closed")
}

fn escaped(character: Option<char>) -> Result<String> {
    match character {
        Some('"') => exec_err!("SIMILAR TO does not support \" after its escape character"),
        Some(letter) if letter.is_ascii_alphanumeric() => Ok(format!("\\{letter}")),
        Some(other) => Ok(code_point(other)),
        None => Ok(String::new()),
    }
}

/// An escape that matches only `character`, within a bracket expression or outside one.
fn code_point(character: char) -> String {
    format!("\\x{{{:x}}}", u32::from(character))
}
