//! What a table keeps of its earlier shapes.
//!
//! A column's position is its id. It never changes while the table keeps its own id, so a rename or a
//! drop rewrites no row: a dropped column stays as a nameless place that always reads NULL. A change
//! that copies the rows makes a new table, which the *origin* ties to the old one.

use super::{Added, Column};
use crate::{Error, Reason, TableId, Type, Value};

/// Only the cluster sets it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage {
    /// The id that the table was created with, if it has had another.
    pub origin: Option<TableId>,
    /// How often the key has got other columns. Requests give a key's values by position, so they
    /// mean another row afterwards.
    pub key_version: u32,
    /// The id under which the rows were last copied. No row of a table with a lower id decodes here.
    pub copied_as: Option<TableId>,
    /// The number of the catalog change that put this copy in the table's place.
    pub copied_at: u64,
    /// The number of the last catalog change that renamed or dropped something, or put a copy in the
    /// table's place. A reader that began before it must not go on with this definition.
    pub changed_at: u64,
    /// In order of position.
    pub dropped: Vec<DroppedColumn>,
    pub stage: Stage,
    /// The last few names that columns gave up, each with the new one unless the column was dropped.
    /// Like `former_name`, they only let an error say what has happened.
    pub former_columns: Vec<(String, Option<String>)>,
    pub former_name: Option<String>,
}

const FORMER_COLUMNS: usize = 16;

impl Lineage {
    pub(super) fn note_former_column(&mut self, name: String, renamed_to: Option<String>) {
        let former = &mut self.former_columns;
        former.push((name, renamed_to));
        former.drain(..former.len().saturating_sub(FORMER_COLUMNS));
    }

    /// What became of the column that had this name, such as `dropped`.
    pub(super) fn fate_of(&self, name: &str) -> Option<String> {
        let lower = name.to_lowercase();
        let mut former = self.former_columns.iter();
        Some(match &former.rfind(|it| it.0.to_lowercase() == lower)?.1 {
            Some(new) => format!("renamed to {new}"),
            None => "dropped".to_owned(),
        })
    }
}

/// A column that stored rows may still have a value of.
#[derive(Clone, Debug, PartialEq)]
pub struct DroppedColumn {
    /// Among [`Table::columns`](crate::Table::columns).
    pub position: usize,
    pub ty: Type,
    /// The version of the definition that added it. `None` if it was there from the start.
    pub added_version: Option<u32>,
}

/// A table's part in a job that changes its shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Live,
    /// The job reads it, and its changes are kept until the job has replayed them.
    Followed,
    /// As `Followed`, and writes wait while the job replays the last changes.
    Frozen,
    /// Its copy has taken its name. It stays a while, for the readers and the retries that began on it.
    Retired,
    /// The copy, while it is filled. It has the name of its source, and only the job finds it.
    Shadow,
}

impl Stage {
    /// Whether a table's name stands for a table in this stage.
    pub fn has_name(self) -> bool {
        !matches!(self, Self::Retired | Self::Shadow)
    }

    pub fn takes_writes(self) -> bool {
        !matches!(self, Self::Frozen | Self::Retired)
    }
}

impl DroppedColumn {
    pub(super) fn column(&self) -> Column {
        // No user's name has a control character.
        let mut column = Column::new(format!("\u{1}{}", self.position), self.ty);
        column.is_dropped = true;
        column.added = self.added_version.map(|version| Added {
            version,
            fill: Value::Null,
            catalog_number: 0,
        });
        column
    }
}

/// The error for a reader or a request that holds an earlier shape of the table `name`. `what`
/// completes "table T ..".
pub fn table_changed(name: &str, what: &str) -> Error {
    Error::new(Reason::TableChanged, format!("table {name} {what}"))
}
