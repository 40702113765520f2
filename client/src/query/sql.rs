//! SQL statements.
//!
//! The client does not parse SQL. It reads only the first word, to know whether a lost reply leaves
//! the outcome unknown.

use withy_model::{Result, Value};
use withy_proto::v1::{self, query_client::QueryClient};

use super::start::start;
use super::{QueryResult, Strategy};
use crate::connection::{Connection, check_size, method, new_request_id};
use crate::retry::Effect;

/// One statement: SELECT, EXPLAIN, SHOW TABLES, SHOW COLUMNS, DESCRIBE, CREATE TABLE, DROP TABLE or
/// INSERT.
#[derive(Clone, Debug)]
pub struct Sql(v1::SqlRequest);

impl Sql {
    pub fn new(statement: impl Into<String>) -> Self {
        let format = v1::ResultFormat::CompactRows.into();
        Self(v1::SqlRequest {
            sql: statement.into(),
            format,
            ..Default::default()
        })
    }

    /// Gives the value of the next of `$1`, `$2` and so on, or of the next `?`.
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        let value: Value = value.into();
        self.0.parameters.push(value.into());
        self
    }

    /// Forces a strategy for every join on equal columns in the statement.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.0.strategy = strategy.number();
        self
    }
}

pub(crate) async fn run_sql(connection: &Connection, sql: Sql) -> Result<QueryResult> {
    let request = v1::SqlRequest {
        request_id: new_request_id(),
        ..sql.0
    };
    check_size(&request)?;
    let effect = if writes(&request.sql) {
        Effect::Writes
    } else {
        Effect::Reads
    };
    start(connection, effect, request, method!(QueryClient::sql)).await
}

fn writes(statement: &str) -> bool {
    let word = first_word(statement);
    ["create", "drop", "insert"]
        .iter()
        .any(|verb| word.eq_ignore_ascii_case(verb))
}

/// The first word outside comments, which nest.
fn first_word(mut text: &str) -> &str {
    let mut depth = 0usize;
    loop {
        if let Some(rest) = text.strip_prefix("/*") {
            text = rest;
            depth += 1;
        } else if depth > 0 && text.starts_with("*/") {
            text = &text[2..];
            depth -= 1;
        } else if depth == 0 && text.starts_with("--") {
            text = text.split_once('\n').map_or("", |(_, rest)| rest);
        } else if let Some(rest) = text.strip_prefix(|c: char| depth > 0 || !c.is_alphabetic()) {
            text = rest;
        } else {
            return text
                .split(|c: char| !c.is_alphabetic())
                .next()
                .unwrap_or_default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_known_by_its_first_word_outside_comments() {
        for statement in [
            "INSERT into t values (1)",
            " -- select\n drop table t",
            "/* a /* b */ é */create table t",
        ] {
            assert!(writes(statement), "{statement}");
        }
        for statement in [
            "select 'insert'",
            "/* drop */ (select 1)",
            "-- insert",
            "/* insert",
            "",
        ] {
            assert!(!writes(statement), "{statement}");
        }
    }
}
