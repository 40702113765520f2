//! SQL statements, and running one as a transaction of its own.

use std::time::Duration;

use withy_model::{Result, Value};
use withy_proto::v1::{self, query_client::QueryClient};

use super::kind::Kind;
use super::start::start;
use super::{QueryResult, Strategy};
use crate::admin::status::require_level;
use crate::connection::{Connection, check_size, method, new_request_id};
use crate::retry::Effect;

/// One statement, with the values of its parameters.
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

    /// Has the statement end with [`QueryCancelled`](withy_model::Reason::QueryCancelled) once it has run for so long.
    /// Zero means never.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = Some(timeout)
            .filter(|it| !it.is_zero())
            .map(withy_proto::encode_duration);
        self
    }

    /// Gives it a session's timeout, unless it has its own.
    pub(super) fn or_timeout(self, timeout: Duration) -> Self {
        if self.0.timeout.is_some() {
            self
        } else {
            self.timeout(timeout)
        }
    }

    /// A node of level 1 would ignore a timeout.
    pub(super) async fn check_level(&self, connection: &Connection) -> Result<()> {
        if self.0.timeout.is_none() {
            return Ok(());
        }
        require_level(connection, withy_model::levels::RUNNING_QUERIES).await
    }

    pub(super) fn text(&self) -> &str {
        &self.0.sql
    }

    pub(super) fn into_request(self) -> v1::SqlRequest {
        self.0
    }
}

pub(crate) async fn run_sql(connection: &Connection, sql: Sql) -> Result<QueryResult> {
    sql.check_level(connection).await?;
    let request = v1::SqlRequest {
        request_id: new_request_id(),
        ..sql.0
    };
    check_size(&request)?;
    let effect = if Kind::of(&request.sql) == Kind::Write {
        Effect::Writes
    } else {
        Effect::Reads
    };
    start(connection, effect, request, method!(QueryClient::sql)).await
}

pub(crate) async fn execute(connection: &Connection, sql: Sql) -> Result<u64> {
    let is_write = Kind::of(sql.text()) == Kind::Write;
    let mut result = run_sql(connection, sql).await?;
    if let Some(rows) = result.rows_written() {
        return Ok(rows);
    }
    // A node of the first release gives only the column `count`.
    let mut rows = 0;
    while let Some(row) = result.next().await? {
        if is_write && let [Value::Int(count)] = row.values() {
            rows = count.unsigned_abs();
        }
    }
    Ok(rows)
}
