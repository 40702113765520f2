//! Reads the cluster's catalog for a backup or a restore, while others may be changing it.

use withy_client::{Client, IndexStatus, Snapshot};
use withy_model::{Error, Function, Reason, Result, Table, TableId, View};

use super::format::definition::SavedIndex;

/// How many snapshots are opened before giving up, if definitions change meanwhile each time.
const OPEN_ATTEMPTS: usize = 20;

/// A snapshot of all rows, with the definitions that were in force when it opened.
pub(super) struct CatalogSnapshot {
    pub snapshot: Snapshot,
    pub tables: Vec<Table>,
    pub views: Vec<View>,
    pub functions: Vec<Function>,
    indexes: Vec<IndexStatus>,
}

impl CatalogSnapshot {
    /// A snapshot does not cover the catalog. So the catalog is read before and after the snapshot
    /// is opened, and all is tried again until the two readings agree. It has the tables with these `names`, or
    /// with none all.
    pub async fn open(client: &Client, names: &[String]) -> Result<Self> {
        let versions = |tables: &[Table]| {
            tables
                .iter()
                .map(|it| (it.id(), it.version()))
                .collect::<Vec<_>>()
        };
        let chosen = async || {
            let mut tables = client.tables().await?;
            tables.retain(|it| names.is_empty() || names.iter().any(|name| name == it.name()));
            Ok::<_, Error>(tables)
        };
        for _ in 0..OPEN_ATTEMPTS {
            let tables = chosen().await?;
            let indexes = client.indexes().await?;
            let views = client.views().await?;
            let snapshot = client
                .snapshot(&Vec::from_iter(names.iter().map(String::as_str)))
                .await?;
            let functions = client.functions().await?;
            if versions(&chosen().await?) == versions(&tables) && client.views().await? == views {
                return Ok(Self {
                    snapshot,
                    tables,
                    views,
                    functions,
                    indexes,
                });
            }
            snapshot.close().await.ok();
        }
        Err(Error::new(
            Reason::Contended,
            "tables or indexes changed each time a snapshot was opened; try again",
        ))
    }

    /// The indexes of `table`, except those that are being dropped.
    pub fn indexes_of(&self, table: &Table) -> Vec<SavedIndex> {
        self.indexes
            .iter()
            .filter(|index| index.spec.table == table.name() && index.state != "dropping")
            .map(|index| SavedIndex::new(&index.spec, index.state == "ready"))
            .collect()
    }
}

/// The id that the table called `name` was created with, if there is one. Ids are never reused, so this
/// shows whether a table was dropped or renamed, even if another has taken its name.
pub(super) async fn current_origin(client: &Client, name: &str) -> Result<Option<TableId>> {
    match client.table(name).await {
        Ok(table) => Ok(Some(table.definition().origin())),
        Err(error) if error.reason == Reason::TableNotFound => Ok(None),
        Err(error) => Err(error),
    }
}
