//! Levels: the versions of what nodes log and send, by which a running cluster is upgraded.
//!
//! A binary speaks its own level and the one before. The cluster rises to a level once every member's binary has it,
//! and until then nothing of that level is logged. Each feature that needs a level is named here.

use crate::{Column, ColumnDefault, Error, Reason, TableSpec, Value};

/// That of the first release.
pub const FIRST: u32 = 1;
/// The lowest and the highest that this binary speaks.
pub const OLDEST: u32 = 1;
pub const OWN: u32 = 2;

/// Something that a cluster can do only from some level on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    pub level: u32,
    /// What a refusal calls it.
    name: &'static str,
}

pub const REQUEST_DIGESTS: Feature = Feature { level: 2, name: "telling two requests under one id apart" };
pub const MAX_CHARS: Feature = Feature { level: 2, name: "varchar(n)" };
pub const HIDDEN_TABLES: Feature = Feature { level: 2, name: "hiding a table while it is loaded" };
/// A replica of level 1 reads it as NULL there.
pub const JSON_NULL: Feature = Feature { level: 2, name: "JSON's null in an update, a condition or a default" };
pub const INDEX_PARTITIONS: Feature = Feature { level: 2, name: "naming the partitions of an index" };
/// Before, a query runs on its coordinator alone, since a node of level 1 lacks functions that its plan may call.
pub const SQL_FUNCTIONS: Feature = Feature { level: 2, name: "running a query on several nodes" };

impl Feature {
    /// The refusal while the cluster is below its level. `behind` names the nodes that hold it back.
    pub fn not_reached(self, behind: &[&str]) -> Error {
        let remedy = match behind {
            [] => "every node has it, so try again in a moment".to_owned(),
            names => format!("upgrade {} first", names.join(", ")),
        };
        Error::new(Reason::Refused, format!("{} needs the cluster at level {}; {remedy}", self.name, self.level))
    }
}

impl Column {
    /// The feature of the highest level that it uses, if that is above the first.
    pub fn newest_feature(&self) -> Option<Feature> {
        let is_json_null = |value: &Value| self.coerce(value.clone()).is_ok_and(|it| it.is_json_null());
        let has_json_null = matches!(&self.default, Some(ColumnDefault::Constant(value)) if is_json_null(value));
        self.max_chars.map(|_| MAX_CHARS).or(has_json_null.then_some(JSON_NULL))
    }
}

impl TableSpec {
    /// The feature of the highest level that it uses, if that is above the first.
    pub fn newest_feature(&self) -> Option<Feature> {
        let own = self.load.is_some().then_some(HIDDEN_TABLES);
        self.columns.iter().filter_map(Column::newest_feature).chain(own).max_by_key(|feature| feature.level)
    }
}
