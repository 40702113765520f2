//! Carrying out a client's request from any node: finding the groups, calling their leaders, and trying again.

mod attempts;
mod find;
mod get;
mod leaders;
mod operation;
mod page;
mod scan;
mod snapshots;
mod txn;
mod walk;
mod write;

use std::sync::Arc;

use withy_model::{Error, Result, Table, TableId};

pub(crate) use attempts::Attempts;
pub(crate) use get::Source;
pub(crate) use operation::{Key, Writes};
pub(crate) use page::{found, named_row, open_token, seal_token};
pub(crate) use snapshots::{new_snapshot_id, snapshot_id};
pub(crate) use walk::{Obstacle, Order, Walk};

use crate::host::Host;

pub(crate) fn mismatched() -> Error {
    Error::internal("a leader's reply does not match its request")
}

impl Host {
    /// Finds a table that clients may use, and builds something on it.
    pub async fn with_table<T>(
        &self,
        name: &str,
        attempts: &mut Attempts,
        build: impl Fn(&Table) -> Result<T>,
        is_sound: impl Fn(&T) -> bool,
    ) -> Result<(Arc<Table>, T)> {
        let checked = move |table: &Table| table.check_published().and_then(|()| build(table));
        self.with_any_table(name, attempts, checked, is_sound).await
    }

    /// Finds a table, hidden or not, and builds something on it.
    ///
    /// This node's catalog may be behind, so a refusal stands only once the latest definition gives it too.
    async fn with_any_table<T>(
        &self,
        name: &str,
        attempts: &mut Attempts,
        build: impl Fn(&Table) -> Result<T>,
        is_sound: impl Fn(&T) -> bool,
    ) -> Result<(Arc<Table>, T)> {
        let mut tried = None;
        if !std::mem::take(&mut attempts.doubts_catalog)
            && let Ok(table) = self.view().table(name)
        {
            let built = build(&table);
            if built.as_ref().is_ok_and(&is_sound) || table.id() == TableId::KV {
                return built.map(|built| (table, built));
            }
            tried = Some((table, built));
        }
        let table = Box::pin(self.fresh_view(attempts)).await?.table(name)?;
        let built = tried.filter(|(old, _)| Arc::ptr_eq(old, &table)).map_or_else(|| build(&table), |(_, built)| built);
        built.map(|built| (table, built))
    }
}
