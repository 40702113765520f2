//! Views: stored queries, with what the names in them stand for.
//!
//! A query is kept as it was written. Its *sources* tie each name in it to a table or a column, so a
//! rename only edits those, and a column that is added later stays out of its `*`.
//!
//! An external table is stored as a view too, since it is a name for rows that no group holds.

use super::{Column, FileSet, Table, TableSpec, check};
use crate::{Error, Result, TableId, limits};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub name: String,
    /// For an external table, the statement that made it.
    pub query: String,
    /// The names and types of its result.
    pub columns: Vec<Column>,
    pub sources: Vec<ViewSource>,
    /// The names of the users' functions that its query calls.
    pub functions: Vec<String>,
    /// Set for an external table.
    pub files: Option<FileSet>,
}

/// A table or a view that a view reads.
#[derive(Clone, Debug, PartialEq)]
pub struct ViewSource {
    /// Its name in the query, in lower case.
    pub alias: String,
    /// Its name now.
    pub name: String,
    /// Those of its columns that the query uses, in order.
    pub fields: Vec<ViewField>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ViewField {
    /// Its name in the query, in lower case.
    pub alias: String,
    /// Its name now.
    pub column: String,
}

impl View {
    /// A table with its name and columns, against which names and filters can be read.
    pub fn as_table(&self) -> Result<Table> {
        let spec = TableSpec::new(self.name.as_str(), self.columns.clone(), &[] as &[&str]);
        Table::new(TableId::default(), 1, spec)
    }

    /// What to call it in a message.
    pub fn kind(&self) -> &'static str {
        match self.files {
            Some(_) => "external table",
            None => "view",
        }
    }

    /// Checks all that takes no SQL and no catalog.
    pub fn check(&self) -> Result<()> {
        check::name(self.kind(), &self.name)?;
        if self.query.len() > limits::VIEW_BYTES {
            return Err(Error::limit("a view's query is over the limit of 64 KiB"));
        }
        if !(1..=limits::COLUMNS).contains(&self.columns.len()) {
            let most = limits::COLUMNS;
            return Err(Error::limit(format!(
                "{} {} needs 1 to {most} columns",
                self.kind(),
                self.name
            )));
        }
        for column in &self.columns {
            check::name("column", &column.name)?;
        }
        check::positions_by_name(&self.columns).map(drop)
    }
}
