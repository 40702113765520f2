//! What a restore has left to do, and whether it may. Nothing here writes.

use withy_client::{Client, Scan};
use withy_model::{Error, Load, LoadKind, Reason, Result, Table, TableId};

use super::definition::SavedTable;
use super::journal::{self, Claim, Journal};
use super::manifest::Manifest;
use super::piece::Piece;

pub(super) struct Plan<'a> {
    pub journal: Journal,
    /// What marks the tables that this restore creates.
    pub load: Load,
    pub tasks: Vec<Task<'a>>,
}

/// One table to restore.
pub(super) struct Task<'a> {
    pub saved: &'a SavedTable,
    pub definition: Table,
    /// It has an id exactly if the table exists.
    pub claim: Claim,
    /// False for `kv`, for a table that is published already, and for one that an older release began to restore.
    pub is_hidden: bool,
}

impl<'a> Plan<'a> {
    /// Refuses if a table or an index of the backup has a namesake in the cluster that is not this restore's own.
    pub async fn new(client: &Client, manifest: &'a Manifest) -> Result<Self> {
        let journal = Journal::read(client, &manifest.id).await?;
        let (tables, indexes) = (client.tables().await?, client.indexes().await?);
        let load = Load { kind: LoadKind::Restore, id: manifest.id.clone() };
        let mut tasks = Vec::new();
        for saved in &manifest.tables {
            let definition = saved.definition()?;
            let namesake = tables.iter().find(|table| table.name().to_lowercase() == saved.name.to_lowercase());
            let claim = match namesake {
                None => Claim::default(),
                Some(found) if found.id() == TableId::KV && saved.pieces.is_empty() => continue,
                Some(found) => claim_on(client, &journal, &load, found, &definition).await?,
            };
            for index in &saved.indexes {
                let spec = index.spec(&saved.name);
                if let Some(other) = indexes.iter().find(|it| it.spec.name == spec.name && it.spec != spec) {
                    let (name, table) = (&spec.name, &other.spec.table);
                    let message = format!("there is already an index {name}, on table {table}; drop it first");
                    return Err(Error::new(Reason::AlreadyExists, message));
                }
            }
            tasks.push(Task { saved, definition, claim, is_hidden: namesake.is_none_or(Table::is_hidden) });
        }
        Ok(Self { journal, load, tasks })
    }

    pub fn rows_left(&self) -> u64 {
        self.tasks.iter().flat_map(|task| task.pieces_left()).map(|piece| u64::from(piece.rows)).sum()
    }
}

impl<'a> Task<'a> {
    pub fn pieces_left(&self) -> &'a [Piece] {
        let saved: &'a SavedTable = self.saved;
        saved.pieces.get(self.claim.pieces..).unwrap_or_default()
    }
}

async fn claim_on(client: &Client, journal: &Journal, load: &Load, found: &Table, wanted: &Table) -> Result<Claim> {
    let (name, id, is_kv) = (found.name(), Some(found.id().0), found.id() == TableId::KV);
    let may_take = match journal.claim(name) {
        Some(claim) if claim.id == id => return Ok(claim),
        // The restore was cut off between creating the table and noting its id, or its record was deleted.
        _ if found.spec().load.as_ref() == Some(load) => return Ok(Claim { id, pieces: 0 }),
        // The same in an older release, which left no mark on its tables. An empty twin is as good as that one.
        Some(Claim { id: None, .. }) => found.version() == 1 && found.spec() == wanted.spec(),
        _ => is_kv,
    };
    if may_take {
        let table = client.table(name).await?;
        // The records of restores, this one's or abandoned ones', are nobody's rows.
        let records = if is_kv { table.count(Scan::default().prefix(journal::PREFIX)).await? } else { 0 };
        if table.count(Scan::default().limit(records + 1)).await? <= records {
            return Ok(Claim { id, pieces: 0 });
        }
    }
    found.check_published()?;
    let (obstacle, cure) = if is_kv { ("already holds rows", "empty") } else { ("already exists", "drop") };
    let message =
        format!("table {name} {obstacle}, and a restore overwrites nothing; {cure} it, or choose others with --table");
    Err(Error::new(Reason::AlreadyExists, message))
}
