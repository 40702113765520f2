//! Tables and indexes as a manifest stores them: in the text forms of the command line, with no
//! ids, versions or history.
//!
//! A column that was added later is an ordinary one here, since every saved row holds a value for
//! it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use withy_model::{
    IndexKind, IndexSpec, Partitioning, Result, Table, TableId, TableSpec, Value, limits,
    parse_columns,
};

use super::piece::Piece;

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTable {
    pub name: String,
    columns: Vec<String>,
    key: Vec<String>,
    partitioning: String,
    /// The boundaries of a range table, each as values of the key's leading columns.
    cuts: Vec<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cached: bool,
    pub indexes: Vec<SavedIndex>,
    pub pieces: Vec<Piece>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedIndex {
    pub name: String,
    columns: Vec<String>,
    #[serde(with = "Kind")]
    kind: IndexKind,
    unique: bool,
    include: Vec<String>,
    /// False if the index was still being built, in which case the rows may violate it.
    pub ready: bool,
}

/// The stored names of [`IndexKind`]'s variants.
#[derive(Serialize, Deserialize)]
#[serde(remote = "IndexKind", rename_all = "kebab-case")]
enum Kind {
    Local,
    GlobalHash,
    GlobalRange,
}

/// The boundaries of a range table, by how a restore makes them.
pub(crate) struct Boundaries {
    /// Those that the table is created with, which spreads its ranges over the groups.
    initial: Vec<Value>,
    /// Those that take a split afterwards, because they have several columns or are past the limit
    /// for a new table.
    pub splits: Vec<Vec<Value>>,
}

impl SavedTable {
    /// A table with no pieces yet. `starts` holds the lowest key of each of its ranges.
    pub fn new(table: &Table, starts: Vec<Vec<Value>>, indexes: Vec<SavedIndex>) -> Self {
        let spec = table.spec();
        let mut cuts: Vec<Vec<String>> = Vec::new();
        if let Partitioning::Range(points) = &spec.partitioning {
            let declared = points.iter().map(|point| vec![point.clone()]);
            let mut seen = HashSet::new();
            for values in declared.chain(starts) {
                let cut: Vec<String> = values.iter().map(Value::to_string).collect();
                if !cut.is_empty() && seen.insert(cut.clone()) {
                    cuts.push(cut);
                }
            }
        }
        Self {
            name: spec.name.clone(),
            columns: spec.columns.iter().map(ToString::to_string).collect(),
            key: spec.key.clone(),
            partitioning: spec.partitioning.to_string(),
            cuts,
            cached: spec.cached,
            indexes,
            pieces: Vec::new(),
        }
    }

    /// The definition that the pieces are encoded with, and that a restore creates.
    pub fn definition(&self) -> Result<Table> {
        let partitioning = match self.partitioning.parse::<Partitioning>()? {
            Partitioning::Range(_) => Partitioning::Range(self.boundaries().initial),
            other => other,
        };
        let columns = parse_columns(&self.columns.join(", "))?;
        let mut spec = TableSpec::new(self.name.as_str(), columns, &self.key);
        spec.cached = self.cached;
        Table::new(TableId::default(), 1, spec.partitioned(partitioning))
    }

    pub fn boundaries(&self) -> Boundaries {
        let mut initial = Vec::new();
        let mut splits = Vec::new();
        for cut in &self.cuts {
            let values: Vec<Value> = cut.iter().cloned().map(Value::Text).collect();
            if values.len() == 1 && initial.len() < limits::SPLIT_POINTS {
                initial.extend(values);
            } else {
                splits.push(values);
            }
        }
        Boundaries { initial, splits }
    }
}

impl SavedIndex {
    pub fn new(spec: &IndexSpec, ready: bool) -> Self {
        Self {
            name: spec.name.clone(),
            columns: spec.columns.clone(),
            kind: spec.kind,
            unique: spec.unique,
            include: spec.include.clone(),
            ready,
        }
    }

    pub fn spec(&self, table: &str) -> IndexSpec {
        let mut spec = IndexSpec::new(self.name.as_str(), table, &self.columns, self.kind);
        spec.unique = self.unique;
        spec.include.clone_from(&self.include);
        spec
    }
}
