//! Hidden tables: ones that a load is still filling.
//!
//! A table is hidden from its creation until its load publishes it, and never again. Meanwhile it
//! holds its name and is listed, but only the load may touch its rows. Publishing makes a new
//! version of the definition, and a group serves only requests that were checked against its own
//! version, so no node with an older catalog can get round this.

use crate::{Error, Reason, excerpt};

/// The job that fills a hidden table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    pub kind: LoadKind,
    /// How the job recognizes its own tables: the backup's id for a restore, and a random one for
    /// an import.
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadKind {
    /// It can be resumed, so its tables stay until it is finished or they are dropped.
    Restore,
    /// It cannot be resumed, so the cluster drops a table that has stopped growing.
    Import,
}

impl Load {
    /// The state in which listings show the table.
    pub(super) fn table_state(&self) -> &'static str {
        match self.kind {
            LoadKind::Restore => "restoring",
            LoadKind::Import => "importing",
        }
    }

    /// The error for any other use of the table `name`.
    pub(super) fn refusal(&self, name: &str) -> Error {
        let message = match self.kind {
            LoadKind::Restore => format!(
                "table {name} is being restored from the backup {}, and cannot be used until it \
                 is whole; if the restore was cut off, run `withy restore` again to finish it, or \
                 give it up with `withy table drop`",
                excerpt(&self.id)
            ),
            LoadKind::Import => format!(
                "table {name} is being imported, and cannot be used until it is whole; if the \
                 import was cut off, the table goes away by itself"
            ),
        };
        Error::new(Reason::Refused, message)
    }
}
