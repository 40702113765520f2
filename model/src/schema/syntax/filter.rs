//! Filters as people type them: a small part of SQL's WHERE.
//!
//! A filter chooses the rows that `delete` removes, so a misreading loses data. Whatever could be
//! meant as syntax is therefore understood or refused. Only plain words may stand for a value
//! without quotes.

use std::str::FromStr;

use serde::de::IgnoredAny;

use super::cursor::{Cursor, FOREIGN_QUOTES};
use super::names::column_type;
use crate::{Comparison, Error, Filter, Result, Table, Type, Value, excerpt};

/// They are tried in order, so an operator comes before any that is a prefix of it.
const OPERATORS: [(&str, Comparison); 8] = [
    ("==", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("!=", Comparison::NotEqual),
    ("<=", Comparison::LessOrEqual),
    (">=", Comparison::GreaterOrEqual),
    ("=", Comparison::Equal),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

/// Words that show a value of several words to be a piece of SQL. Alone, each is a value, as `IN`
/// is for Indiana.
const KEYWORDS: &str = "all and any between case collate escape except fetch from glob group \
    having ilike in intersect interval is isnull like limit not notnull null offset or order \
    regexp returning select similar union where xor";

/// See [`Filter::parse_all`].
pub fn parse_filters(text: &str, tables: &[&Table]) -> Result<Vec<Filter>> {
    let mut parser = Parser {
        cursor: Cursor(text),
        tables,
    };
    parser
        .conjunction()
        .map_err(|error| error.context(format_args!("the filter {}", excerpt(text))))
}

/// Reads one filter. With no table to look at, a word on the right is always text; see
/// [`Filter::parse_all`].
impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let several = |_| {
            Error::invalid(format!(
                "{} is several filters; use Filter::parse_all",
                excerpt(text)
            ))
        };
        let [filter] = <[Self; 1]>::try_from(Self::parse_all(text, &[])?).map_err(several)?;
        Ok(filter)
    }
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    tables: &'a [&'a Table],
}

impl Parser<'_> {
    /// With `and` as the only connective, brackets change nothing and need only to be balanced.
    fn conjunction(&mut self) -> Result<Vec<Filter>> {
        let mut filters = Vec::new();
        let mut depth = 0usize;
        loop {
            while self.cursor.eat("(") {
                depth += 1;
            }
            filters.push(self.filter()?);
            while depth > 0 && self.cursor.eat(")") {
                depth -= 1;
            }
            if !self.cursor.eat_any(&["and", "&&"]) {
                break;
            }
        }
        if self.cursor.eat_any(&["or", "||"]) {
            return Err(Error::invalid(
                "filters have no `or`: run the command once for each alternative, or read with \
                 `withy sql`; a value that holds the word goes in single quotes",
            ));
        }
        if depth > 0 {
            return Err(self.cursor.expected("`and` or a closing )"));
        }
        self.cursor.eat(";");
        if !self.cursor.is_done() {
            return Err(needs_quotes(
                &self.cursor.expected("`and` or the end").message,
            ));
        }
        Ok(filters)
    }

    fn filter(&mut self) -> Result<Filter> {
        let column = self
            .cursor
            .name(|c| c.is_whitespace() || "=!<>()".contains(c))?;
        for (operator, comparison) in OPERATORS {
            if self.cursor.eat(operator) {
                let value = self.value(&column)?;
                return Ok(Filter::new(column, comparison, value));
            }
        }
        if self.cursor.eat("is") {
            let comparison = if self.cursor.eat("not") {
                Comparison::IsNotNull
            } else {
                Comparison::IsNull
            };
            if !self.cursor.eat("null") {
                return Err(self.cursor.expected("`null`"));
            }
            return Ok(Filter::new(column, comparison, Value::Null));
        }
        Err(Error::invalid(self.advice()))
    }

    /// What to write in place of an operator that filters lack.
    fn advice(&mut self) -> &'static str {
        let is_negated = self.cursor.eat("not");
        if self.cursor.eat("in") {
            if is_negated {
                return "filters have no `not in`: write COLUMN != A and COLUMN != B";
            }
            return "filters have no `in`: run the command once for each value, or read with \
                    `withy sql`";
        }
        if self.cursor.eat_any(&["like", "ilike"]) {
            return "filters have no `like`: use --prefix for the start of a key, or read with \
                    `withy sql`";
        }
        if !is_negated && self.cursor.eat("between") {
            return "filters have no `between`: write COLUMN >= LOW and COLUMN <= HIGH";
        }
        "write COLUMN OP VALUE with = != < <= > >=, or COLUMN is [not] null; a name with a space \
         goes in double quotes, and a value that holds `and` in single quotes"
    }

    fn value(&mut self, column: &str) -> Result<String> {
        if let Some(text) = self.cursor.quoted('\'')? {
            return Ok(text);
        }
        if column_type(self.tables, column) == Some(Type::Json)
            && let Some(json) = self.json()
        {
            return Ok(json);
        }
        let text = match self.cursor.quoted('"')? {
            Some(text) => text,
            None => self.words()?,
        };
        // A table may have a column called 2024, and `year = 2024` still means the number.
        if !text.starts_with(|c: char| c.is_ascii_digit())
            && column_type(self.tables, &text).is_some()
        {
            return Err(Error::invalid(format!(
                "{text} is a column, and only `withy sql` compares two columns; for the text, \
                 write '{text}'"
            )));
        }
        Ok(text)
    }

    /// A JSON object, array or string, whose own syntax says where it ends.
    fn json(&mut self) -> Option<String> {
        let text = self.cursor.0.trim_start();
        if !text.starts_with(['{', '[', '"']) {
            return None;
        }
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (json, rest) = text.split_at_checked(values.byte_offset())?;
        self.cursor.0 = rest;
        Some(json.to_owned())
    }

    /// A value with no quotes, which runs up to `and`, `or` or a sign that ends a filter.
    fn words(&mut self) -> Result<String> {
        let ends_word = |c: char| c.is_whitespace() || "();&|".contains(c);
        let start = self.cursor.0.trim_start();
        if self.cursor.until(ends_word).is_empty() {
            return Err(needs_quotes(&self.cursor.expected("a value").message));
        }
        loop {
            let mut ahead = Cursor(self.cursor.0);
            let word = ahead.until(ends_word);
            if word.is_empty()
                || word.eq_ignore_ascii_case("and")
                || word.eq_ignore_ascii_case("or")
            {
                break;
            }
            self.cursor = ahead;
        }
        let text = &start[..start.len() - self.cursor.0.len()];
        if text.eq_ignore_ascii_case("null") {
            return Err(Error::invalid(
                "no comparison with null holds: write `is null` or `is not null`, or 'null' for \
                 the word itself",
            ));
        }
        if text.contains(FOREIGN_QUOTES) {
            return Err(Error::invalid("only straight quotes quote, as in 'paid'"));
        }
        if !is_plain(text) {
            return Err(needs_quotes(&format!(
                "{} is not a plain value",
                excerpt(text)
            )));
        }
        Ok(text.to_owned())
    }
}

/// Whether nobody would read `text` as anything but a value: no wildcard, placeholder, cast, list
/// or expression.
fn is_plain(text: &str) -> bool {
    let is_word = |word: &str| {
        let has_plain_signs = word
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.:/+@#".contains(c));
        has_plain_signs && !word.is_empty() && !word.starts_with(':') && !word.contains("::")
    };
    if !text.contains(char::is_whitespace) {
        let is_function = ["current_date", "current_timestamp"]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(text));
        // Base64 is padded with `=`.
        return is_word(text.trim_end_matches('=')) && !is_function;
    }
    let is_keyword = |word: &str| {
        KEYWORDS
            .split_whitespace()
            .any(|keyword| keyword.eq_ignore_ascii_case(word))
    };
    text.split_whitespace()
        .all(|word| is_word(word) && word.starts_with(char::is_alphanumeric) && !is_keyword(word))
}

fn needs_quotes(cause: &str) -> Error {
    Error::invalid(format!(
        "{cause}; a value of more than plain words goes in single quotes, as in 'it''s (new)' or ''"
    ))
}
