//! A table as a manifest has it: in the text forms of the command line, with no ids, versions or history.
//!
//! A column that was added later is an ordinary one here, since every saved row holds a value for it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use withy_model::{
    IndexKind, IndexSpec, Partitioning, Result, Table, TableId, TableSpec, Value, limits, parse_columns,
};

use super::piece::Piece;

#[derive(Serialize, Deserialize)]
pub(super) struct SavedTable {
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
pub(super) struct SavedIndex {
    pub name: String,
    columns: Vec<String>,
    #[serde(with = "Kind")]
    kind: IndexKind,
    unique: bool,
    include: Vec<String>,
    /// False if it was still being built, so that the rows may not suit it.
    pub ready: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "IndexKind", rename_all = "kebab-case")]
enum Kind {
    Local,
    GlobalHash,
    GlobalRange,
}

impl SavedTable {
    /// `starts` holds the lowest key of each of the table's ranges. It has no pieces yet.
    pub fn new(table: &Table, starts: Vec<Vec<Value>>, indexes: Vec<SavedIndex>) -> Self {
        let spec = table.spec();
        let mut cuts: Vec<Vec<String>> = Vec::new();
        if let Partitioning::Range(points) = &spec.partitioning {
            let all = points.iter().map(|point| vec![point.clone()]).chain(starts);
            cuts.extend(all.map(|cut| cut.iter().map(Value::to_string).collect::<Vec<_>>()));
            let mut seen = HashSet::new();
            cuts.retain(|cut| !cut.is_empty() && seen.insert(cut.clone()));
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
            Partitioning::Range(_) => Partitioning::Range(self.cuts().0),
            other => other,
        };
        let mut spec = TableSpec::new(self.name.as_str(), parse_columns(&self.columns.join(", "))?, &self.key);
        spec.cached = self.cached;
        Table::new(TableId::default(), 1, spec.partitioned(partitioning))
    }

    /// The cuts that a new table can be given, which deals its ranges over the groups, and those that take a split.
    pub fn cuts(&self) -> (Vec<Value>, Vec<Vec<Value>>) {
        let (mut first, mut later) = (Vec::new(), Vec::new());
        for cut in &self.cuts {
            let values: Vec<Value> = cut.iter().cloned().map(Value::Text).collect();
            if values.len() == 1 && first.len() < limits::SPLIT_POINTS {
                first.extend(values);
            } else {
                later.push(values);
            }
        }
        (first, later)
    }
}

impl SavedIndex {
    pub fn new(spec: &IndexSpec, ready: bool) -> Self {
        let IndexSpec { name, columns, kind, unique, include, .. } = spec.clone();
        Self { name, columns, kind, unique, include, ready }
    }

    pub fn spec(&self, table: &str) -> IndexSpec {
        let mut spec = IndexSpec::new(self.name.as_str(), table, &self.columns, self.kind);
        spec.unique = self.unique;
        spec.include.clone_from(&self.include);
        spec
    }
}
