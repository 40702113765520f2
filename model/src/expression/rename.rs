//! Renaming a column in the text of an expression, and leaving the rest as it was written.

use super::parser::parse;
use super::tokens::{Token, next_token};
use crate::Result;

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// `text`, with `new` wherever it names the column `old` in any letter case.
pub(crate) fn rename_column(text: &str, old: &str, new: &str) -> Result<String> {
    let old = old.to_lowercase();
    let mut done = String::new();
    let mut rest = text;
    loop {
        let start = rest.trim_ascii_start();
        done.push_str(&rest[..rest.len() - start.len()]);
        rest = start;
        let Some(token) = next_token(&mut rest)? else {
            return Ok(done);
        };
        let spelled = &start[..start.len() - rest.len()];
        let tree_with = |name: &str| parse(&format!("{done}{name}{rest}")).ok();
        // A word may also be a function or a keyword. It is a column if quotes change nothing.
        let is_column = matches!(&token, Token::Word(name) | Token::QuotedName(name)
            if name.to_lowercase() == old && tree_with(&quoted(name)) == tree_with(spelled));
        let replacement = match is_column {
            true if tree_with(new) == tree_with(&quoted(new)) => new.to_owned(),
            true => quoted(new),
            false => spelled.to_owned(),
        };
        done.push_str(&replacement);
    }
}
