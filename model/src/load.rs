//! Hidden tables: ones that a load is still filling.
//!
//! A table is hidden from its creation until its load publishes it, and never again. Meanwhile it holds its name and is
//! listed, but only the load may touch its rows. Publishing makes a new version of the definition, and a group serves
//! only requests that were checked against its own version, so no node with an older catalog can get round this.

use crate::{Error, Reason, Result, Table, excerpt};

/// The job that fills a hidden table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    pub kind: LoadKind,
    /// How the job knows its own tables when it is run again. For a restore it is the backup's id.
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadKind {
    Restore,
}

impl Table {
    /// Whether a load is still filling it.
    pub fn is_hidden(&self) -> bool {
        self.spec().load.is_some()
    }

    /// `ready` or `restoring`, as listings show it.
    pub fn state(&self) -> &'static str {
        match self.spec().load.as_ref().map(|load| load.kind) {
            None => "ready",
            Some(LoadKind::Restore) => "restoring",
        }
    }

    /// Refuses a hidden table, and says how to finish or drop it.
    pub fn check_published(&self) -> Result<()> {
        let Some(load) = &self.spec().load else { return Ok(()) };
        let name = self.name();
        let message = match load.kind {
            LoadKind::Restore => format!(
                "table {name} is being restored from the backup {}, and cannot be used until it is whole; if the \
                 restore was cut off, run `withy restore` again to finish it, or give it up with `withy table drop`",
                excerpt(&load.id)
            ),
        };
        Err(Error::new(Reason::Refused, message))
    }
}
