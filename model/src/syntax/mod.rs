//! The text forms of columns, name lists, partitionings, filters and assignments.
//!
//! A name goes in double quotes, and a constant in single quotes, when it holds more than a word; a quote inside is
//! doubled. What `Display` writes here parses back to the same thing.

mod assignment;
mod filter;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use crate::error::excerpt;
use crate::{Column, ColumnDefault, Error, Partitioning, Result, Table, Type, Value};

/// What word processors and other languages quote with. Taken as part of a value, these would change it unseen.
const FOREIGN_QUOTES: [char; 10] = ['‘', '’', '‚', '“', '”', '„', '«', '»', '`', '´'];

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn is_done(&self) -> bool {
        self.0.trim_start().is_empty()
    }

    /// Takes `token`, in any letter case, unless it is only the start of a word.
    fn eat(&mut self, token: &str) -> bool {
        let Some((head, rest)) = self.0.trim_start().split_at_checked(token.len()) else { return false };
        let found = head.eq_ignore_ascii_case(token)
            && !(token.ends_with(char::is_alphabetic) && rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'));
        if found {
            self.0 = rest;
        }
        found
    }

    fn eat_any(&mut self, tokens: &[&str]) -> bool {
        tokens.iter().any(|token| self.eat(token))
    }

    fn until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let (head, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
        self.0 = rest;
        head.trim_end()
    }

    fn quoted(&mut self, quote: char) -> Result<Option<String>> {
        let Some(mut rest) = self.0.trim_start().strip_prefix(quote) else { return Ok(None) };
        let mut text = String::new();
        loop {
            let (run, after) = rest.split_once(quote).ok_or_else(|| self.expected(&format!("a closing {quote}")))?;
            text.push_str(run);
            let Some(more) = after.strip_prefix(quote) else {
                self.0 = after;
                return Ok(Some(text));
            };
            text.push(quote);
            rest = more;
        }
    }

    fn name(&mut self, ends: impl Fn(char) -> bool) -> Result<String> {
        let name = self.quoted('"')?.unwrap_or_else(|| self.until(ends).to_owned());
        if name.is_empty() { Err(self.expected("a column's name")) } else { Ok(name) }
    }

    fn expected(&self, what: &str) -> Error {
        let place = if self.is_done() { "the end".to_owned() } else { excerpt(self.0.trim_start()) };
        Error::invalid(format!("expected {what} at {place}"))
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") && !self.is_done() {
            items.push(item(self)?);
        }
        if self.is_done() { Ok(items) } else { Err(self.expected("a comma")) }
    }

    fn column(&mut self) -> Result<Column> {
        let name = self.name(ends_word)?;
        let mut type_name = self.until(|c| ends_word(c) || c == '(').to_owned();
        if type_name.is_empty() {
            return Err(Error::invalid(format!("column {} needs a type, as in 'town text'", excerpt(&name))));
        }
        if self.eat("(") {
            type_name = format!("{type_name}({})", self.until(|c| c == ')'));
            if !self.eat(")") {
                return Err(self.expected("a closing )"));
            }
        }
        let blame = |error: Error| error.context(format_args!("column {}", excerpt(&name)));
        let mut column = Column::declare(name.as_str(), &type_name).map_err(blame)?;
        while !self.is_done() && !self.0.trim_start().starts_with(',') {
            if self.eat("not") {
                column.not_null =
                    self.eat("null").then_some(true).ok_or_else(|| column.blame(self.expected("`null`")))?;
            } else if self.eat("default") {
                column.default = Some(self.default(column.ty).map_err(|error| column.blame(error))?);
            } else {
                return Err(column.blame(self.expected("`not null`, `default` or a comma")));
            }
        }
        Ok(column)
    }

    fn default(&mut self, ty: Type) -> Result<ColumnDefault> {
        if let Some(text) = self.quoted('\'')? {
            return Value::parse(&text, ty).map(ColumnDefault::Constant);
        }
        let word = self.until(ends_word);
        Ok(match word.to_ascii_lowercase().as_str() {
            "now()" => ColumnDefault::Now,
            "uuid()" => ColumnDefault::Uuid,
            "null" => ColumnDefault::Constant(Value::Null),
            odd if odd.is_empty() || odd.contains(['(', '"', '\'', ';']) || odd.contains(FOREIGN_QUOTES) => {
                return Err(Error::invalid("a default is now(), uuid(), a word or number, or text in single quotes"));
            }
            _ => ColumnDefault::Constant(Value::parse(word, ty)?),
        })
    }
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || c == ','
}

/// The type of the column that `name` names in one of `tables`, alone or after its table or its side of a join.
fn column_type(tables: &[&Table], name: &str) -> Option<Type> {
    tables.iter().find_map(|table| {
        let is_table = |prefix: &str| [table.name(), "left", "right"].iter().any(|it| it.eq_ignore_ascii_case(prefix));
        let qualified = name.split_once('.').filter(|(prefix, _)| is_table(prefix));
        let position = table.position(name).ok().or_else(|| table.position(qualified?.1).ok())?;
        Some(table.columns()[position].ty)
    })
}

/// Reads `id uuid default uuid(), town text not null`.
pub fn parse_columns(text: &str) -> Result<Vec<Column>> {
    Cursor(text).list(Cursor::column)
}

/// Reads `town, name`. Only a name that holds a comma needs quotes here.
pub fn parse_names(text: &str) -> Result<Vec<String>> {
    Cursor(text).list(|cursor| cursor.name(|c| c == ','))
}

/// A name as every parser here reads it.
pub fn quote_name(name: &str) -> Cow<'_, str> {
    if name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return name.into();
    }
    format!("\"{}\"", name.replace('"', "\"\"")).into()
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", quote_name(&self.name), self.type_name(), if self.not_null { " not null" } else { "" })?;
        self.default.iter().try_for_each(|default| write!(f, " default {default}"))
    }
}

impl fmt::Display for ColumnDefault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Now => f.write_str("now()"),
            Self::Uuid => f.write_str("uuid()"),
            Self::Constant(
                plain @ (Value::Null | Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::Decimal(_)),
            ) => plain.fmt(f),
            Self::Constant(value) => write!(f, "'{}'", value.to_string().replace('\'', "''")),
        }
    }
}

/// Reads `hash`, `hash:A,B`, `range`, `round-robin` or `replicated`.
impl FromStr for Partitioning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut cursor = Cursor(text);
        if cursor.eat("hash:") {
            return parse_names(cursor.0).map(Self::Hash);
        }
        [Self::Hash(Vec::new()), Self::Range(Vec::new()), Self::RoundRobin, Self::Replicated]
            .into_iter()
            .find(|known| known.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| cursor.expected("hash, hash:COLUMNS, range, round-robin or replicated"))
    }
}

/// Leaves out the boundaries of a range table.
impl fmt::Display for Partitioning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hash(names) if names.is_empty() => f.write_str("hash"),
            Self::Hash(names) => {
                write!(f, "hash:{}", names.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(","))
            }
            Self::Range(_) => f.write_str("range"),
            Self::RoundRobin => f.write_str("round-robin"),
            Self::Replicated => f.write_str("replicated"),
        }
    }
}
