//! Which tables a caller may use.
//!
//! A right is to a table's origin, so it follows the table through renames and new shapes, and ends
//! with it. Whoever has rights to only some tables gets one answer for every other name, taken or not.

use std::sync::Arc;

use withy_model::{Error, Reason, Result, Table, TableId, excerpt};

use super::View;

/// The default allows all tables. It is in a request's extensions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableRights(Option<Arc<[TableId]>>);

impl TableRights {
    /// With no `origins`, to all tables.
    pub(crate) fn to(origins: &[u32]) -> Self {
        let origins = origins.iter().copied().map(TableId);
        Self(Some(origins.collect::<Arc<[_]>>()).filter(|it| !it.is_empty()))
    }

    pub fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    pub fn allows(&self, table: &Table) -> bool {
        self.0
            .as_ref()
            .is_none_or(|it| it.contains(&table.origin()))
    }

    /// What such a caller is told in place of `error`, which says that nothing has this name.
    pub fn missing(&self, name: &str, error: Error) -> Error {
        if self.is_limited() {
            denied(name)
        } else {
            error
        }
    }

    /// As [`View::table`], without building a [limited view](View::limited_to).
    pub(crate) fn table(&self, view: &View, name: &str) -> Result<Arc<Table>> {
        match view.table(name) {
            Ok(table) if self.allows(&table) => Ok(table),
            Ok(_) => Err(denied(name)),
            Err(error) if view.renamed_from(name).is_some_and(|it| self.allows(it)) => Err(error),
            Err(error) => Err(self.missing(name, error)),
        }
    }
}

pub(super) fn denied(name: &str) -> Error {
    let name = excerpt(if name.is_empty() { "kv" } else { name });
    let message = format!("the token is for some tables only, and has no right to {name}");
    Error::new(Reason::PermissionDenied, message)
}
