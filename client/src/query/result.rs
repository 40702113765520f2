//! The result of a join or of SQL, as it arrives. It is whole only once its stats have come.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;
use tonic::{Status, Streaming};
use withy_model::{Column, Error, Reason, Result, Row, Type};
use withy_proto::{decode_all, error_of, v1};

use crate::retry::{Effect, is_transient};
use crate::transport::describe;

/// The streamed result of a query: its columns, then its rows, then its stats. Dropping it ends the
/// query.
#[derive(Debug)]
pub struct QueryResult {
    /// `None` in a transaction, whose session reads the messages.
    messages: Option<Streaming<v1::QueryResponse>>,
    columns: Vec<Column>,
    names: Arc<[String]>,
    rows: VecDeque<v1::Row>,
    stats: Option<QueryStats>,
    rows_written: Option<u64>,
}

/// What a query did, as measured in the attempt that gave its result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueryStats {
    /// The nodes that ran a part of it or served its rows.
    pub nodes_contacted: u32,
    /// One for each join, innermost first: `colocated`, `repartition`, `broadcast` or `lookup`.
    pub strategies: Vec<String>,
    /// Input rows that went to another node to be joined, and rows that a lookup fetched from one.
    /// Not results.
    pub rows_shuffled: u64,
    /// The bytes of those rows as Arrow columns.
    pub bytes_shuffled: u64,
    /// All rows that crossed between nodes: those, partial aggregates, and results on their way to
    /// the coordinator.
    pub rows_transferred: u64,
    /// The bytes of those rows as Arrow columns.
    pub bytes_transferred: u64,
    /// The rows that scans and lookups read from tables and indexes, before filters.
    pub rows_read: u64,
    /// Those of them that were in memory as columns, or of which only the number was needed.
    pub rows_cached: u64,
    /// What sorts, joins and aggregates wrote to disk for want of memory.
    pub bytes_spilled: u64,
    /// 1, unless the coordinator had to run it again.
    pub attempts: u32,
}

impl QueryResult {
    /// A result to which the messages have yet to be [added](Self::add).
    pub(super) fn empty() -> Self {
        Self {
            messages: None,
            columns: Vec::new(),
            names: Arc::default(),
            rows: VecDeque::new(),
            stats: None,
            rows_written: None,
        }
    }

    /// The whole result of a statement that needed no node.
    pub(super) fn done() -> Self {
        Self {
            stats: Some(QueryStats::default()),
            ..Self::empty()
        }
    }

    /// Receives the part of the result during which the query can still be retried: up to the first
    /// row of a read, and all of a write's.
    pub(super) async fn begin(
        messages: Streaming<v1::QueryResponse>,
        effect: Effect,
    ) -> Result<Self, Status> {
        let mut result = Self {
            messages: Some(messages),
            ..Self::empty()
        };
        while result.stats.is_none() && (result.rows.is_empty() || effect == Effect::Writes) {
            result.receive().await?;
        }
        Ok(result)
    }

    /// The names and types of the result's columns. INSERT, UPDATE and DELETE have those of
    /// RETURNING, or else `count`. Statements that give no rows have none.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The next row, or `None` once the result is whole. A result that is cut short fails with
    /// [`Reason::QueryInterrupted`].
    pub async fn next(&mut self) -> Result<Option<Row>> {
        while self.rows.is_empty() && self.stats.is_none() {
            self.receive()
                .await
                .map_err(|status| interruption(&status))?;
        }
        let Some(row) = self.rows.pop_front() else {
            return Ok(None);
        };
        Row::new(self.names.clone(), decode_all(row.values)?).map(Some)
    }

    /// The query's stats, which have arrived by the time that [`next`](Self::next) returns `None`.
    pub fn stats(&self) -> Option<&QueryStats> {
        self.stats.as_ref()
    }

    /// How many rows an INSERT, UPDATE or DELETE wrote. It is `None` for any other statement.
    pub fn rows_written(&self) -> Option<u64> {
        self.rows_written
    }

    async fn receive(&mut self) -> Result<(), Status> {
        let ended_early = || Status::aborted("the node's reply ended early");
        let messages = self.messages.as_mut().ok_or_else(ended_early)?;
        let message = messages.message().await?.ok_or_else(ended_early)?;
        if message.stats.is_some() {
            // Reading to the end keeps the node from taking the call for cancelled.
            messages.message().await.ok();
        }
        self.add(message);
        Ok(())
    }

    /// Takes in the next message of the result.
    pub(super) fn add(&mut self, message: v1::QueryResponse) {
        if !message.columns.is_empty() {
            self.names = message
                .columns
                .iter()
                .map(|column| column.name.clone())
                .collect();
            // A type that a later release adds is shown as text. Values carry their own types, so
            // it does not spoil the other columns.
            let column = |it: v1::query_response::Column| {
                Column::new(it.name, it.r#type.parse().unwrap_or(Type::Text))
            };
            self.columns = message.columns.into_iter().map(column).collect();
        }
        self.rows.extend(message.rows);
        self.rows_written = message.rows_written;
        self.stats = message.stats.map(stats_from);
    }
}

/// The error for a result that stopped with `status`. A fault of the query itself keeps its reason.
pub(super) fn interruption(status: &Status) -> Error {
    match error_of(status) {
        Some(error) if !is_transient(error.reason) => error,
        _ => {
            let cause = describe(status);
            let message = format!("the query was interrupted, so its result is not whole: {cause}");
            Error::new(Reason::QueryInterrupted, message)
        }
    }
}

fn stats_from(stats: v1::QueryStats) -> QueryStats {
    QueryStats {
        nodes_contacted: stats.nodes_contacted,
        strategies: stats.strategies,
        rows_shuffled: stats.rows_shuffled,
        bytes_shuffled: stats.bytes_shuffled,
        rows_transferred: stats.rows_transferred,
        bytes_transferred: stats.bytes_transferred,
        rows_read: stats.rows_read,
        rows_cached: stats.rows_cached,
        bytes_spilled: stats.bytes_spilled,
        attempts: stats.attempts,
    }
}
