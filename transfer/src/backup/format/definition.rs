//! Tables and indexes as a manifest stores them: in the text forms of the command line, with no
//! ids, versions or earlier definitions.
//!
//! A column that was added later is an ordinary one here, since every saved row holds a value for
//! it. For the same reason `_expires` is the last column, wherever the source table has it.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use withy_model::{
    Check, History, IndexKind, IndexSpec, Partitioning, Result, Table, TableId, TableSpec, Value,
    limits, parse_columns,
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
    /// Whether each row ends with `_expires`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    expiring: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ttl: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    history: Option<ChosenHistory>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    checks: Vec<String>,
    pub indexes: Vec<SavedIndex>,
    pub pieces: Vec<Piece>,
}

/// A [`History`] that an operator set. One that a watch turned on is not saved.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum ChosenHistory {
    Kept(Duration),
    Off,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedIndex {
    pub name: String,
    columns: Vec<String>,
    #[serde(with = "Kind")]
    kind: IndexKind,
    unique: bool,
    include: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    condition: Option<String>,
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
            expiring: spec.expiry_column.is_some(),
            ttl: spec.ttl,
            history: match spec.history {
                History::Auto | History::Watched => None,
                History::Kept(keep) => Some(ChosenHistory::Kept(keep)),
                History::Off => Some(ChosenHistory::Off),
            },
            checks: spec.checks.iter().map(ToString::to_string).collect(),
            indexes,
            pieces: Vec::new(),
        }
    }

    /// Whether it has expiries, a time to live, a history, checks or a serial column, none of which
    /// format 1 can hold.
    pub fn needs_format_2(&self) -> bool {
        let has_retention = self.expiring || self.ttl.is_some() || self.history.is_some();
        let columns = parse_columns(&self.columns.join(", ")).unwrap_or_default();
        let is_computed = |index: &SavedIndex| {
            self.definition()
                .is_ok_and(|table| index.spec(&self.name).newest_feature(&table).is_some())
        };
        has_retention
            || self.indexes.iter().any(is_computed)
            || !self.checks.is_empty()
            || columns.iter().any(|it| it.is_serial())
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
        spec.ttl = self.ttl;
        spec.checks = self
            .checks
            .iter()
            .map(|it| Check::from(it.as_str()))
            .collect();
        spec.history = match self.history {
            None => History::Auto,
            Some(ChosenHistory::Kept(keep)) => History::Kept(keep),
            Some(ChosenHistory::Off) => History::Off,
        };
        if self.expiring {
            spec = spec.expiring();
        }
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
            condition: spec.condition.clone(),
            ready,
        }
    }

    pub fn spec(&self, table: &str) -> IndexSpec {
        let mut spec = IndexSpec::new(self.name.as_str(), table, &self.columns, self.kind);
        spec.unique = self.unique;
        spec.include.clone_from(&self.include);
        spec.condition.clone_from(&self.condition);
        spec
    }
}

#[cfg(test)]
mod tests {
    use withy_model::{Column, Type};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3_600);

    fn saved(table: &Table) -> SavedTable {
        SavedTable::new(table, Vec::new(), Vec::new())
    }

    fn restored(table: &Table) -> Table {
        let text = serde_json::to_string(&saved(table)).unwrap();
        let read: SavedTable = serde_json::from_str(&text).unwrap();
        read.definition().unwrap()
    }

    #[test]
    fn an_expiry_in_the_middle_is_saved_last() {
        let table = Table::kv().with_expiry().unwrap();
        let table = table.with_column(Column::new("n", Type::Int), 0).unwrap();
        assert_eq!(table.expiry_position(), Some(2));
        assert_eq!(restored(&table).expiry_position(), Some(3));
        assert!(saved(&table).needs_format_2());
    }

    #[test]
    fn a_time_to_live_and_a_chosen_history_are_kept() {
        for history in [History::Kept(HOUR), History::Off] {
            let table = restored(&Table::kv().with_retention(Some(HOUR), history).unwrap());
            assert_eq!(table.spec().ttl, Some(HOUR));
            assert_eq!(table.spec().history, history);
        }
    }

    #[test]
    fn checks_and_serial_columns_are_kept_in_format_2() {
        for (columns, check) in [
            ("id int default serial()", None),
            ("id int default identity()", None),
            ("id int", Some(r#""a: ""b""": id > 0"#)),
        ] {
            let mut spec = TableSpec::new("t", parse_columns(columns).unwrap(), &["id"]);
            spec.checks.extend(check.map(Check::from));
            let table = Table::new(TableId::default(), 1, spec).unwrap();
            assert_eq!(restored(&table), table);
            assert!(saved(&table).needs_format_2());
        }
    }

    #[test]
    fn a_table_that_was_only_watched_suits_format_1() {
        let table = Table::kv().with_retention(None, History::Watched).unwrap();
        assert!(!saved(&table).needs_format_2());
        assert_eq!(restored(&table).spec().history, History::Auto);
    }
}
