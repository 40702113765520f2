//! A restore from end to end: the check, the tables, their rows, then their indexes.
//!
//! The tables are hidden until all of that is done, and are then published together. Only `kv` cannot be hidden.
//!
//! Every step can be run twice. A row is put only where its key is free, so a piece that is loaded again changes
//! nothing, and no row that someone else wrote is replaced.

use std::sync::Arc;

use futures::{TryStreamExt, stream};
use withy_client::{Client, Condition, IndexStatus, TableClient, Write};
use withy_model::{Error, IndexSpec, Load, Reason, Result, Row, Table, TableId, Value, levels};

use super::journal::Journal;
use super::manifest::Manifest;
use super::piece::Records;
use super::plan::{Plan, Task};
use super::save::still_exists;
use super::{Location, Progress, Report, Summary};

const CHUNK_ROWS: usize = 6_000;
const CHUNK_BYTES: usize = 2 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// The tables to restore, with their indexes. Empty means all.
    pub tables: Vec<String>,
    /// The indexes to leave out.
    pub skip_indexes: Vec<String>,
}

struct Restorer<'a> {
    client: &'a Client,
    location: &'a Location,
    report: Report<'a>,
}

/// Creates the tables of the backup at `location`, loads their rows and builds their indexes. Nobody else can
/// use them until then.
///
/// It writes nothing if the backup is damaged or unfinished, or if one of the tables exists. Called again after it was
/// cut off, it goes on where it was.
pub async fn restore(
    client: &Client,
    location: &Location,
    options: RestoreOptions,
    report: impl Fn(Progress) + Sync,
) -> Result<Summary> {
    let mut manifest = Manifest::read(location).await?;
    if let Some(name) = options.tables.iter().find(|&name| manifest.tables.iter().all(|it| it.name != *name)) {
        return Err(Error::new(Reason::TableNotFound, format!("the backup at {location} has no table {name}")));
    }
    skip_indexes(&mut manifest, &options.skip_indexes)?;
    manifest.tables.retain(|table| options.tables.is_empty() || options.tables.contains(&table.name));
    let restorer = Restorer { client, location, report: &report };
    restorer.check(&Plan::new(client, &manifest).await?).await?;
    // The check can take long, and the cluster may have changed meanwhile.
    let plan = Plan::new(client, &manifest).await?;
    if plan.tasks.iter().any(|task| plan.journal.claim(&task.saved.name).is_some()) {
        report(Progress::Notice("going on with an earlier restore of this backup".to_owned()));
    }
    for task in &plan.tasks {
        let is_kv = task.claim.id == Some(TableId::KV.0);
        if !task.is_hidden && !is_kv && !task.pieces_left().is_empty() {
            let name = &task.saved.name;
            report(Progress::Notice(format!("an older withy began table {name}, so it is not hidden while it loads")));
        }
    }
    let stopped =
        |error: Error| Error::new(error.reason, format!("{error}. The restore stopped; run it again to go on"));
    let indexes = restorer.carry_out(plan).await.map_err(stopped)?;
    Ok(Summary { indexes, ..manifest.summary() })
}

fn skip_indexes(manifest: &mut Manifest, names: &[String]) -> Result<()> {
    for name in names {
        if !manifest.tables.iter().flat_map(|table| &table.indexes).any(|index| index.name == *name) {
            return Err(Error::new(Reason::IndexNotFound, format!("the backup has no index {name}")));
        }
    }
    for table in &mut manifest.tables {
        table.indexes.retain(|index| !names.contains(&index.name));
    }
    Ok(())
}

impl Restorer<'_> {
    fn show(&self, stage: &str, done: u64, total: u64) {
        (self.report)(Progress::Rows { stage: stage.to_owned(), done, total: Some(total) });
    }

    /// Makes sure that the cluster can hide tables, and reads every row that is to be loaded.
    async fn check(&self, plan: &Plan<'_>) -> Result<()> {
        if plan.tasks.iter().any(|task| task.is_hidden) {
            self.client.require_level(levels::HIDDEN_TABLES).await?;
        }
        let (mut done, total) = (0, plan.rows_left());
        for task in &plan.tasks {
            for piece in task.pieces_left() {
                let records = piece.read(self.location).await?;
                let decoded: Result<()> = records.rows(&task.definition).try_for_each(|row| row.map(drop));
                decoded.map_err(|error| self.location.damaged(error))?;
                done += u64::from(piece.rows);
                self.show("checking", done, total);
            }
        }
        Ok(())
    }

    /// Returns the number of indexes that were built.
    async fn carry_out(&self, plan: Plan<'_>) -> Result<u64> {
        let (mut done, total) = (0, plan.rows_left());
        let Plan { mut journal, load, mut tasks } = plan;
        // All come first, so that a name that cannot be had stops the restore early.
        for task in &mut tasks {
            self.create(task, &load, &mut journal).await?;
        }
        for task in &mut tasks {
            let name = task.saved.name.clone();
            let target = self.client.table(&name).await?;
            for piece in task.pieces_left() {
                let records = piece.read(self.location).await?;
                self.check_own(task).await?;
                let outcome = load_piece(&target, &task.definition, &records).await;
                outcome.map_err(|error| error.context(format_args!("table {name}")))?;
                task.claim.pieces += 1;
                journal.note(&name, task.claim).await?;
                done += u64::from(piece.rows);
                self.show("loading", done, total);
            }
        }
        let mut built = 0;
        for task in &tasks {
            self.check_own(task).await?;
            built += self.build_indexes(task).await?;
        }
        let hidden: Vec<TableId> =
            tasks.iter().filter(|task| task.is_hidden).filter_map(|task| task.claim.id).map(TableId).collect();
        // Before the record goes, so that a restore that is cut off here still knows the tables for its own.
        if !hidden.is_empty() {
            self.client.publish_tables(&hidden).await?;
        }
        let names: Vec<&str> = tasks.iter().map(|task| task.saved.name.as_str()).collect();
        journal.release(&names).await?;
        Ok(built)
    }

    async fn create(&self, task: &mut Task<'_>, load: &Load, journal: &mut Journal) -> Result<()> {
        let saved = task.saved;
        if task.claim.id.is_none() {
            let mut spec = task.definition.spec().clone();
            spec.load = Some(load.clone());
            let created = self.client.create_table(spec).await?;
            task.claim.id = Some(created.definition().id().0);
        }
        journal.note(&saved.name, task.claim).await?;
        if task.claim.pieces == 0 {
            let target = self.client.table(&saved.name).await?;
            for cut in saved.cuts().1 {
                target.split(cut).await?;
            }
        }
        Ok(())
    }

    /// Indexes go by name, as do writes to a table that is not hidden. They must stop if the name passes to
    /// another table.
    async fn check_own(&self, task: &Task<'_>) -> Result<()> {
        let name = &task.saved.name;
        if still_exists(self.client, name, task.claim.id.unwrap_or_default()).await? {
            return Ok(());
        }
        Err(Error::new(Reason::TableNotFound, format!("table {name} was dropped meanwhile")))
    }

    async fn build_indexes(&self, task: &Task<'_>) -> Result<u64> {
        let mut built = 0;
        for index in &task.saved.indexes {
            let name = &index.name;
            match self.build_index(index.spec(&task.saved.name)).await {
                Ok(()) => built += 1,
                Err(error) if matches!(error.reason, Reason::UniqueViolation | Reason::LimitExceeded) => {
                    if index.ready {
                        // Another try would fail in the same way, and leave the rows out of reach.
                        let way_out = format!("to restore the rows without it, add --skip-index {name}");
                        return Err(Error::new(error.reason, format!("{error}; {way_out}")));
                    }
                    let notice = format!("index {name} is left out: the backup caught it being built, and {error}");
                    (self.report)(Progress::Notice(notice));
                }
                Err(error) => return Err(error.context(format_args!("index {name}"))),
            }
        }
        Ok(built)
    }

    async fn build_index(&self, spec: IndexSpec) -> Result<()> {
        let (name, stage) = (spec.name.clone(), format!("indexing {}", spec.name));
        if !self.client.indexes().await?.iter().any(|index| index.spec == spec) {
            self.client.create_index(spec).await?;
        }
        let show = |status: &IndexStatus| self.show(&stage, status.rows_done, status.rows_total.max(status.rows_done));
        self.client.watch_index(&name, show).await.map(drop)
    }
}

async fn load_piece(target: &TableClient, table: &Table, records: &Records) -> Result<()> {
    let names: Arc<[String]> = table.columns().iter().map(|column| column.name.clone()).collect();
    let mut rows = records.rows(table);
    let chunks = std::iter::from_fn(|| next_chunk(&mut rows, &names).transpose());
    stream::iter(chunks).try_for_each_concurrent(CHUNKS_IN_FLIGHT, |writes| send(target, writes)).await
}

fn next_chunk(
    rows: &mut impl Iterator<Item = Result<Vec<Value>>>,
    names: &Arc<[String]>,
) -> Result<Option<Vec<Write>>> {
    let (mut writes, mut size_bytes) = (Vec::new(), 0);
    while writes.len() < CHUNK_ROWS && size_bytes < CHUNK_BYTES {
        let Some(values) = rows.next().transpose()? else { break };
        size_bytes += values.iter().map(|value| size_of::<Value>() + value.size_bytes()).sum::<usize>();
        writes.push(Write::Put(Row::new(names.clone(), values)?, Condition::absent()));
    }
    Ok((!writes.is_empty()).then_some(writes))
}

async fn send(target: &TableClient, writes: Vec<Write>) -> Result<()> {
    let mut errors = target.load(writes).await.into_iter().filter_map(Result::err);
    errors.find(|error| error.reason != Reason::ConditionFailed).map_or(Ok(()), Err)
}
