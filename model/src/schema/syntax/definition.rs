//! Columns, checks and partitionings as people type them, and as withy prints them.

use std::fmt;
use std::str::FromStr;

use super::cursor::{Cursor, FOREIGN_QUOTES};
use super::names::{parse_names, quote_name};
use crate::{Check, Column, ColumnDefault, Error, Partitioning, Result, Type, Value, excerpt};

/// Reads `id uuid default uuid(), town text not null`.
pub fn parse_columns(text: &str) -> Result<Vec<Column>> {
    Cursor(text).list(take_column)
}

fn take_column(cursor: &mut Cursor<'_>) -> Result<Column> {
    let name = cursor.name(ends_word)?;
    let mut type_name = cursor.until(|c| ends_word(c) || c == '(').to_owned();
    if type_name.is_empty() {
        return Err(Error::invalid(format!(
            "column {} needs a type, as in 'town text'",
            excerpt(&name)
        )));
    }
    if cursor.eat("(") {
        type_name = format!("{type_name}({})", cursor.until(|c| c == ')'));
        if !cursor.eat(")") {
            return Err(cursor.expected("a closing )"));
        }
    }
    let blame = |error: Error| error.context(format_args!("column {}", excerpt(&name)));
    let mut column = Column::declare(name.as_str(), &type_name).map_err(blame)?;
    while !cursor.is_done() && !cursor.0.trim_start().starts_with(',') {
        if cursor.eat("not") {
            if !cursor.eat("null") {
                return Err(column.blame(cursor.expected("`null`")));
            }
            column.not_null = true;
        } else if cursor.eat("default") {
            let default = take_default(cursor, column.ty).map_err(|error| column.blame(error))?;
            column.default = Some(default);
        } else {
            return Err(column.blame(cursor.expected("`not null`, `default` or a comma")));
        }
    }
    Ok(column)
}

fn take_default(cursor: &mut Cursor<'_>, ty: Type) -> Result<ColumnDefault> {
    if let Some(text) = cursor.quoted('\'')? {
        return Value::parse(&text, ty).map(ColumnDefault::Constant);
    }
    let word = cursor.until(ends_word);
    let is_plain =
        !word.is_empty() && !word.contains(['(', '"', '\'', ';']) && !word.contains(FOREIGN_QUOTES);
    match word.to_ascii_lowercase().as_str() {
        "now()" => Ok(ColumnDefault::Now),
        "uuid()" => Ok(ColumnDefault::Uuid),
        "serial()" => Ok(ColumnDefault::Serial),
        "identity()" => Ok(ColumnDefault::Identity),
        "null" => Ok(ColumnDefault::Constant(Value::Null)),
        _ if is_plain => Value::parse(word, ty).map(ColumnDefault::Constant),
        _ => Err(Error::invalid(
            "a default is now(), uuid(), serial(), identity(), a word or number, or text in \
             single quotes",
        )),
    }
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || c == ','
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}{}",
            quote_name(&self.name),
            self.type_name(),
            if self.not_null { " not null" } else { "" }
        )?;
        if let Some(default) = &self.default {
            write!(f, " default {default}")?;
        }
        Ok(())
    }
}

impl fmt::Display for ColumnDefault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Now => f.write_str("now()"),
            Self::Uuid => f.write_str("uuid()"),
            Self::Serial => f.write_str("serial()"),
            Self::Identity => f.write_str("identity()"),
            Self::Constant(
                plain @ (Value::Null
                | Value::Bool(_)
                | Value::Int(_)
                | Value::Float(_)
                | Value::Decimal(_)),
            ) => plain.fmt(f),
            Self::Constant(value) => write!(f, "'{}'", value.to_string().replace('\'', "''")),
        }
    }
}

/// Reads `price > 0` or `positive: price > 0`. [`Table::new`](crate::Table::new) checks the
/// expression.
impl From<&str> for Check {
    fn from(text: &str) -> Self {
        let mut cursor = Cursor(text);
        let name = cursor.name(|c| !c.is_alphanumeric() && c != '_').ok();
        let rest = cursor.0.trim_start().strip_prefix(':');
        let named = name.zip(rest.filter(|rest| !rest.starts_with(':')));
        let (name, expression) = named.unwrap_or((String::new(), text));
        Self {
            name,
            expression: expression.trim_ascii().to_owned(),
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.name.is_empty() {
            write!(f, "{}: ", quote_name(&self.name))?;
        }
        f.write_str(&self.expression)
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
        [
            Self::Hash(Vec::new()),
            Self::Range(Vec::new()),
            Self::RoundRobin,
            Self::Replicated,
        ]
        .into_iter()
        .find(|known| known.to_string().eq_ignore_ascii_case(text.trim()))
        .ok_or_else(|| cursor.expected("hash, hash:COLUMNS, range, round-robin or replicated"))
    }
}

/// Leaves out the split points of a range table.
impl fmt::Display for Partitioning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hash(names) if names.is_empty() => f.write_str("hash"),
            Self::Hash(names) => {
                let quoted: Vec<_> = names.iter().map(|name| quote_name(name)).collect();
                write!(f, "hash:{}", quoted.join(","))
            }
            Self::Range(_) => f.write_str("range"),
            Self::RoundRobin => f.write_str("round-robin"),
            Self::Replicated => f.write_str("replicated"),
        }
    }
}
