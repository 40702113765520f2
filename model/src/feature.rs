//! The parts of a definition that need more than the first level of the protocol.
//!
//! A node of a lower level would ignore them, so clients and nodes check the cluster's level before they pass one on.

use crate::{Column, TableSpec};

/// Something that a cluster can do only from some level on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    pub level: u32,
    /// What a refusal calls it.
    pub name: &'static str,
}

impl Feature {
    pub const MAX_CHARS: Self = Self { level: 2, name: "varchar(n)" };
    pub const HIDDEN_TABLES: Self = Self { level: 2, name: "hiding a table while it is loaded" };
}

impl Column {
    /// The feature of the highest level that it uses, if that is above the first.
    pub fn newest_feature(&self) -> Option<Feature> {
        self.max_chars.is_some().then_some(Feature::MAX_CHARS)
    }
}

impl TableSpec {
    /// The feature of the highest level that it uses, if that is above the first.
    pub fn newest_feature(&self) -> Option<Feature> {
        let own = self.load.is_some().then_some(Feature::HIDDEN_TABLES);
        self.columns.iter().filter_map(Column::newest_feature).chain(own).max_by_key(|feature| feature.level)
    }
}
