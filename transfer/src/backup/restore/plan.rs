//! Works out what a restore has left to do, and refuses one that would overwrite anything. Nothing
//! here writes.

use withy_client::{Client, IndexStatus, Scan};
use withy_model::{Error, Function, Load, LoadKind, Reason, Result, Table, TableId, View};

use super::journal::{self, Checkpoint, Journal};
use super::retention::Settings;
use crate::backup::format::definition::SavedTable;
use crate::backup::format::manifest::Manifest;
use crate::backup::format::piece::Piece;

pub(super) struct Plan<'a> {
    pub journal: Journal,
    /// The mark on the tables that this restore creates, which hides them until they are published.
    pub load: Load,
    pub tasks: Vec<Task<'a>>,
    /// Those that the cluster lacks.
    pub views: Vec<View>,
    /// The same.
    pub functions: Vec<Function>,
}

/// One table to restore.
pub(super) struct Task<'a> {
    pub saved: &'a SavedTable,
    pub definition: Table,
    /// It has an id exactly if the table exists.
    pub checkpoint: Checkpoint,
    /// False for `kv`, for a table that is published already, and for one that an older release
    /// began to restore.
    pub is_hidden: bool,
}

impl<'a> Plan<'a> {
    /// Refuses if a table, an index or a view of the backup has the name of one in the cluster that is not
    /// this restore's own.
    pub async fn new(client: &Client, manifest: &'a Manifest) -> Result<Self> {
        let journal = Journal::read(client, &manifest.id).await?;
        let tables = client.tables().await?;
        let indexes = client.indexes().await?;
        let load = Load {
            kind: LoadKind::Restore,
            id: manifest.id.clone(),
        };
        let mut tasks = Vec::new();
        for saved in &manifest.tables {
            let definition = saved.definition()?;
            let existing = tables
                .iter()
                .find(|table| table.name().to_lowercase() == saved.name.to_lowercase());
            let checkpoint = match existing {
                None => Checkpoint::default(),
                Some(found) if is_idle_kv(&journal, found, saved, &definition) => continue,
                Some(found) => adopt(client, &journal, &load, found, &definition).await?,
            };
            check_index_names(saved, &indexes)?;
            tasks.push(Task {
                saved,
                definition,
                checkpoint,
                is_hidden: existing.is_none_or(Table::is_hidden),
            });
        }
        Ok(Self {
            journal,
            load,
            tasks,
            views: missing_views(client, manifest, &tables).await?,
            functions: missing_functions(client, manifest).await?,
        })
    }

    pub fn rows_left(&self) -> u64 {
        self.tasks
            .iter()
            .flat_map(|task| task.pieces_left())
            .map(|piece| u64::from(piece.rows))
            .sum()
    }
}

impl<'a> Task<'a> {
    pub fn pieces_left(&self) -> &'a [Piece] {
        let saved: &'a SavedTable = self.saved;
        saved
            .pieces
            .get(self.checkpoint.pieces..)
            .unwrap_or_default()
    }
}

/// Refuses a name that one of `tables` or a view has, unless that is the same view.
async fn missing_views(
    client: &Client,
    manifest: &Manifest,
    tables: &[Table],
) -> Result<Vec<View>> {
    let existing = client.views().await?;
    let taken = |kind: &str, name: &str| {
        let message = format!(
            "{kind} {name} already exists, and a restore overwrites nothing; drop it, or choose \
             tables with --table"
        );
        Err(Error::new(Reason::AlreadyExists, message))
    };
    let is_same = |one: &str, other: &str| one.to_lowercase() == other.to_lowercase();
    let has_view = |name: &str| existing.iter().any(|it| is_same(&it.name, name));
    if let Some(table) = manifest.tables.iter().find(|it| has_view(&it.name)) {
        return taken("view", &table.name);
    }
    let mut missing = Vec::new();
    for saved in &manifest.views {
        let view = saved.definition()?;
        if tables.iter().any(|it| is_same(it.name(), &view.name)) {
            return taken("table", &view.name);
        } else if !has_view(&view.name) {
            missing.push(view);
        } else if !existing.contains(&view) {
            return taken("view", &view.name);
        }
    }
    Ok(missing)
}

/// Refuses a name that another function has.
async fn missing_functions(client: &Client, manifest: &Manifest) -> Result<Vec<Function>> {
    let existing = client.functions().await?;
    let mut missing = Vec::new();
    for saved in &manifest.functions {
        let function = saved.definition()?;
        match existing.iter().find(|it| it.name == function.name) {
            None => missing.push(function),
            Some(same) if *same == function => {}
            Some(Function { name, .. }) => {
                let message = format!(
                    "function {name} already exists, and a restore overwrites nothing; drop it"
                );
                return Err(Error::new(Reason::AlreadyExists, message));
            }
        }
    }
    Ok(missing)
}

/// Whether `found` is `kv`, the backup has neither rows nor settings to give it, and no earlier
/// attempt left a checkpoint for it to release.
fn is_idle_kv(journal: &Journal, found: &Table, saved: &SavedTable, wanted: &Table) -> bool {
    found.id() == TableId::KV
        && journal.checkpoint(&saved.name).is_none()
        && saved.pieces.is_empty()
        && Settings::new(found, wanted).is_empty()
}

/// Refuses an index of `saved` whose name is taken by an index with another definition.
fn check_index_names(saved: &SavedTable, existing: &[IndexStatus]) -> Result<()> {
    for index in &saved.indexes {
        let spec = index.spec(&saved.name);
        let clash = existing
            .iter()
            .find(|it| it.spec.name == spec.name && it.spec != spec);
        if let Some(other) = clash {
            let name = &spec.name;
            let table = &other.spec.table;
            let message =
                format!("there is already an index {name}, on table {table}; drop it first");
            return Err(Error::new(Reason::AlreadyExists, message));
        }
    }
    Ok(())
}

/// The checkpoint from which to load into `found`, an existing table with the name of `wanted`. It
/// is refused unless it is this restore's own, or an empty `kv`.
async fn adopt(
    client: &Client,
    journal: &Journal,
    load: &Load,
    found: &Table,
    wanted: &Table,
) -> Result<Checkpoint> {
    let name = found.name();
    let id = Some(found.id().0);
    let is_kv = found.id() == TableId::KV;
    let may_adopt = match journal.checkpoint(name) {
        Some(checkpoint) if checkpoint.id == id => return Ok(checkpoint),
        // The restore was cut off between creating the table and noting its id, or its record was
        // deleted.
        _ if found.spec().load.as_ref() == Some(load) => return Ok(Checkpoint { id, pieces: 0 }),
        // The same happened under an older release, which left no mark on its tables. An empty
        // table with the same definition is as good as the one that it created.
        Some(Checkpoint { id: None, .. }) => found.version() == 1 && found.spec() == wanted.spec(),
        _ => is_kv,
    };
    if may_adopt {
        let table = client.table(name).await?;
        // The journals of this restore and of abandoned ones do not count as rows of `kv`.
        let records = if is_kv {
            table.count(Scan::default().prefix(journal::PREFIX)).await?
        } else {
            0
        };
        if table.count(Scan::default().limit(records + 1)).await? <= records {
            return Ok(Checkpoint { id, pieces: 0 });
        }
    }
    found.check_published()?;
    let (obstacle, cure) = if is_kv {
        ("already holds rows", "empty")
    } else {
        ("already exists", "drop")
    };
    let message = format!(
        "table {name} {obstacle}, and a restore overwrites nothing; {cure} it, choose others \
         with --table, or give it another name with --as"
    );
    Err(Error::new(Reason::AlreadyExists, message))
}
