//! A table's definition as a user gives it, before it is checked.

use std::time::Duration;

use super::{Check, Column, ExpiryColumn, History, Lineage, Load};
use crate::{Feature, Value, levels};

/// How a table's rows are divided among partitions.
#[derive(Clone, Debug, PartialEq)]
pub enum Partitioning {
    /// By the hash of these leading columns of the key; none means the whole key.
    Hash(Vec<String>),
    /// By ranges of the key, at first cut at these values of its first column.
    Range(Vec<Value>),
    /// Over the hash partitions in turn, for a table with no key.
    RoundRobin,
    /// Not at all: every node has the whole table.
    Replicated,
}

/// What a user asks for. [`Table::new`](crate::Table::new) checks it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TableSpec {
    pub name: String,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    pub partitioning: Partitioning,
    /// Whether nodes keep the columns that queries have read in memory, ahead of those of other
    /// tables.
    pub cached: bool,
    /// The job that is still filling the table, which is hidden until the job publishes it.
    pub load: Option<Load>,
    /// The time to live of each row that is put without one.
    pub ttl: Option<Duration>,
    /// Set once rows may expire. The column is not among `columns`.
    pub expiry_column: Option<ExpiryColumn>,
    pub history: History,
    /// The CHECK constraints, which every row must pass.
    pub checks: Vec<Check>,
    /// The columns that it lists as dropped are not among `columns`.
    pub lineage: Lineage,
}

impl TableSpec {
    /// A table hashed on its whole key, or round-robin if `key` is empty.
    pub fn new(name: impl Into<String>, columns: Vec<Column>, key: &[impl AsRef<str>]) -> Self {
        let partitioning = if key.is_empty() {
            Partitioning::RoundRobin
        } else {
            Partitioning::Hash(Vec::new())
        };
        Self {
            name: name.into(),
            columns,
            key: key.iter().map(|name| name.as_ref().to_owned()).collect(),
            partitioning,
            cached: false,
            load: None,
            ttl: None,
            expiry_column: None,
            history: History::Auto,
            checks: Vec::new(),
            lineage: Lineage::default(),
        }
    }

    pub fn partitioned(self, partitioning: Partitioning) -> Self {
        Self {
            partitioning,
            ..self
        }
    }

    /// Gives the table the column `_expires` from the start, as a `ttl` does.
    pub fn expiring(mut self) -> Self {
        self.expiry_column = Some(ExpiryColumn {
            position: self.columns.len(),
            added_version: None,
        });
        self
    }

    /// Of the features that the table uses, the one of the highest level. `None` if level 1 has
    /// them all.
    pub fn newest_feature(&self) -> Option<Feature> {
        let own = self.load.is_some().then_some(levels::HIDDEN_TABLES);
        let expires = self.ttl.is_some() || self.expiry_column.is_some();
        self.columns
            .iter()
            .filter_map(Column::newest_feature)
            .chain(own)
            .chain(expires.then_some(levels::EXPIRY))
            .chain((self.history != History::Auto).then_some(levels::HISTORY))
            .chain((!self.checks.is_empty()).then_some(levels::CHECKS))
            .max_by_key(|feature| feature.level)
    }
}
