//! The scanner that all parsers here share. Each step skips the white space in front of it.

use crate::{Error, Result, excerpt};

/// What word processors and other languages quote with. Taken as part of a value, these would
/// change it unseen.
pub(super) const FOREIGN_QUOTES: [char; 10] = ['‘', '’', '‚', '“', '”', '„', '«', '»', '`', '´'];

/// The text that is still to be read.
pub(super) struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    pub fn is_done(&self) -> bool {
        self.0.trim_start().is_empty()
    }

    /// Takes `token`, in any letter case, unless it is only the start of a word.
    pub fn eat(&mut self, token: &str) -> bool {
        let Some((head, rest)) = self.0.trim_start().split_at_checked(token.len()) else {
            return false;
        };
        let splits_word = token.ends_with(char::is_alphabetic)
            && rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        let found = head.eq_ignore_ascii_case(token) && !splits_word;
        if found {
            self.0 = rest;
        }
        found
    }

    pub fn eat_any(&mut self, tokens: &[&str]) -> bool {
        tokens.iter().any(|token| self.eat(token))
    }

    /// Takes the text before the first character for which `ends` holds, and trims it.
    pub fn until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let (head, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
        self.0 = rest;
        head.trim_end()
    }

    /// Takes a text in `quote`s, in which a doubled quote stands for one. `None` if the next
    /// character is no such quote.
    pub fn quoted(&mut self, quote: char) -> Result<Option<String>> {
        let Some(mut rest) = self.0.trim_start().strip_prefix(quote) else {
            return Ok(None);
        };
        let mut text = String::new();
        loop {
            let (run, after) = rest
                .split_once(quote)
                .ok_or_else(|| self.expected(&format!("a closing {quote}")))?;
            text.push_str(run);
            let Some(more) = after.strip_prefix(quote) else {
                self.0 = after;
                return Ok(Some(text));
            };
            text.push(quote);
            rest = more;
        }
    }

    /// Takes a name in double quotes, or else a bare one that runs up to `ends`.
    pub fn name(&mut self, ends: impl Fn(char) -> bool) -> Result<String> {
        let name = self
            .quoted('"')?
            .unwrap_or_else(|| self.until(ends).to_owned());
        if name.is_empty() {
            Err(self.expected("a column's name"))
        } else {
            Ok(name)
        }
    }

    /// The error for finding something other than `what` at this place.
    pub fn expected(&self, what: &str) -> Error {
        let place = if self.is_done() {
            "the end".to_owned()
        } else {
            excerpt(self.0.trim_start())
        };
        Error::invalid(format!("expected {what} at {place}"))
    }

    /// Reads all the remaining text as one or more items with commas between them. A trailing comma
    /// is allowed.
    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") && !self.is_done() {
            items.push(item(self)?);
        }
        if self.is_done() {
            Ok(items)
        } else {
            Err(self.expected("a comma"))
        }
    }
}
