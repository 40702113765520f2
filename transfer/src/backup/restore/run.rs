//! A restore from end to end: check the backup, create the tables, load their rows, build their
//! indexes, and publish them.

use withy_client::{Client, IndexStatus};
use withy_model::{Error, IndexSpec, Load, Reason, Result, TableId, levels};

use super::journal::Journal;
use super::load::load_piece;
use super::plan::{Plan, Task};
use super::retention;
use super::select::{RestoreOptions, select};
use crate::backup::catalog::current_origin;
use crate::backup::check::check_piece;
use crate::backup::format::manifest::Manifest;
use crate::backup::progress::{Progress, Report, Summary};
use crate::backup::storage::Location;

/// What every step of one restore needs.
struct Restorer<'a> {
    client: &'a Client,
    location: &'a Location,
    report: Report<'a>,
}

/// Creates the tables of the backup at `location`, loads their rows, builds their indexes and stores the views.
/// Nobody else can use them until then.
///
/// It writes nothing if the backup is damaged or unfinished, or if one of the tables exists. Called
/// again after it was cut off, it goes on where it was.
pub async fn restore(
    client: &Client,
    location: &Location,
    options: RestoreOptions,
    report: impl Fn(Progress) + Sync,
) -> Result<Summary> {
    let mut manifest = Manifest::read(location).await?;
    select(&mut manifest, &options, location)?;
    let restorer = Restorer {
        client,
        location,
        report: &report,
    };
    restorer.check(&Plan::new(client, &manifest).await?).await?;
    // The check can take long, and the cluster may have changed meanwhile.
    let plan = Plan::new(client, &manifest).await?;
    restorer.announce_resume(&plan);
    let stopped = |error: Error| {
        Error::new(
            error.reason,
            format!("{error}. The restore stopped; run it again to go on"),
        )
    };
    let indexes = restorer.execute(plan).await.map_err(stopped)?;
    Ok(Summary {
        indexes,
        ..manifest.summary()
    })
}

impl Restorer<'_> {
    fn notice(&self, text: String) {
        (self.report)(Progress::Notice(text));
    }

    /// Tells the operator if this resumes an earlier restore, and which of its tables are visible
    /// while they load.
    fn announce_resume(&self, plan: &Plan<'_>) {
        let mut names = plan.tasks.iter().map(|task| &task.saved.name);
        if names.any(|name| plan.journal.checkpoint(name).is_some()) {
            self.notice("going on with an earlier restore of this backup".to_owned());
        }
        for task in &plan.tasks {
            let is_kv = task.checkpoint.id == Some(TableId::KV.0);
            if !task.is_hidden && !is_kv && !task.pieces_left().is_empty() {
                let name = &task.saved.name;
                self.notice(format!(
                    "an older withy began table {name}, so it is not hidden while it loads"
                ));
            }
        }
    }

    /// Reports that `done` of `total` rows have passed through `stage`.
    fn show(&self, stage: &str, done: u64, total: u64) {
        (self.report)(Progress::Rows {
            stage: stage.to_owned(),
            done,
            total: Some(total),
        });
    }

    /// Makes sure that the cluster has the features that the tables need, and that every row to be
    /// loaded can be decoded.
    async fn check(&self, plan: &Plan<'_>) -> Result<()> {
        if plan.tasks.iter().any(|task| task.is_hidden) {
            self.client.require_level(levels::HIDDEN_TABLES).await?;
        }
        if !plan.views.is_empty() || !plan.functions.is_empty() {
            self.client.require_level(levels::VIEWS).await?;
        }
        let mut done = 0;
        let total = plan.rows_left();
        for task in &plan.tasks {
            if let Some(feature) = task.definition.spec().newest_feature() {
                self.client.require_level(feature).await?;
            }
            for piece in task.pieces_left() {
                check_piece(piece, &task.definition, self.location).await?;
                done += u64::from(piece.rows);
                self.show("checking", done, total);
            }
        }
        Ok(())
    }

    /// Does all that `plan` has left, and returns the number of indexes that were built.
    async fn execute(&self, plan: Plan<'_>) -> Result<u64> {
        let mut done = 0;
        let total = plan.rows_left();
        let Plan {
            mut journal,
            load,
            mut tasks,
            views,
            functions,
        } = plan;
        // All tables are created before any is loaded, so that a name that is taken stops the
        // restore early.
        for task in &mut tasks {
            self.create(task, &load, &mut journal).await?;
        }
        let hash_partitions = self.client.status().await?.hash_partitions;
        for task in &mut tasks {
            let name = task.saved.name.clone();
            if task.checkpoint.id == Some(TableId::KV.0) {
                retention::apply(self.client, &task.definition).await?;
            }
            let target = self.client.table(&name).await?;
            for piece in task.pieces_left() {
                let records = piece.read(self.location).await?;
                self.check_not_dropped(task).await?;
                let outcome =
                    load_piece(&target, &task.definition, &records, hash_partitions).await;
                outcome.map_err(|error| error.context(format_args!("table {name}")))?;
                task.checkpoint.pieces += 1;
                journal.save(&name, task.checkpoint).await?;
                done += u64::from(piece.rows);
                self.show("loading", done, total);
            }
        }
        let mut built = 0;
        for task in &tasks {
            self.check_not_dropped(task).await?;
            built += self.build_indexes(task).await?;
        }
        let hidden: Vec<TableId> = tasks
            .iter()
            .filter(|task| task.is_hidden)
            .filter_map(|task| task.checkpoint.id)
            .map(TableId)
            .collect();
        // The tables are published before their checkpoints are removed, so that a restore that is
        // cut off between the two still recognizes them as its own.
        if !hidden.is_empty() {
            self.client.publish_tables(&hidden).await?;
        }
        for function in functions {
            self.client.create_function(function).await?;
        }
        for view in views {
            self.client.restore_view(view).await?;
        }
        let names: Vec<&str> = tasks.iter().map(|task| task.saved.name.as_str()).collect();
        journal.release(&names).await?;
        Ok(built)
    }

    /// Creates the task's table, hidden, unless it exists. Before the first piece is loaded, it
    /// also makes the range boundaries that need a split.
    async fn create(&self, task: &mut Task<'_>, load: &Load, journal: &mut Journal) -> Result<()> {
        let saved = task.saved;
        if task.checkpoint.id.is_none() {
            let mut spec = task.definition.spec().clone();
            spec.load = Some(load.clone());
            let created = self.client.create_table(spec).await?;
            task.checkpoint.id = Some(created.definition().id().0);
        }
        journal.save(&saved.name, task.checkpoint).await?;
        if task.checkpoint.pieces == 0 {
            let target = self.client.table(&saved.name).await?;
            for boundary in saved.boundaries().splits {
                target.split(boundary).await?;
            }
        }
        Ok(())
    }

    /// Index builds find their table by name, as do writes to a table that is not hidden. So the
    /// restore must stop if its table was dropped, since the name may have passed to another.
    async fn check_not_dropped(&self, task: &Task<'_>) -> Result<()> {
        let name = &task.saved.name;
        let current = current_origin(self.client, name).await?;
        if current.is_some_and(|id| Some(id.0) == task.checkpoint.id) {
            return Ok(());
        }
        Err(Error::new(
            Reason::TableNotFound,
            format!("table {name} was dropped meanwhile"),
        ))
    }

    /// Returns the number of indexes that were built. One that the rows violate is left out if the
    /// backup caught it unfinished, and is otherwise an error.
    async fn build_indexes(&self, task: &Task<'_>) -> Result<u64> {
        let mut built = 0;
        for index in &task.saved.indexes {
            let name = &index.name;
            let Err(error) = self.build_index(index.spec(&task.saved.name)).await else {
                built += 1;
                continue;
            };
            if !error.is_index_refusal() {
                return Err(error.context(format_args!("index {name}")));
            }
            if index.ready {
                // Another try would fail in the same way, and the table would stay hidden.
                let way_out = format!("to restore the rows without it, add --skip-index {name}");
                return Err(Error::new(error.reason, format!("{error}; {way_out}")));
            }
            self.notice(format!(
                "index {name} is left out: the backup caught it being built, and {error}"
            ));
        }
        Ok(built)
    }

    /// Starts the build unless an earlier attempt did, and waits for its end.
    async fn build_index(&self, spec: IndexSpec) -> Result<()> {
        let name = spec.name.clone();
        let stage = format!("indexing {}", spec.name);
        let existing = self.client.indexes().await?;
        if !existing.iter().any(|index| index.spec == spec) {
            self.client.create_index(spec).await?;
        }
        let show = |status: &IndexStatus| {
            let total = status.rows_total.max(status.rows_done);
            self.show(&stage, status.rows_done, total);
        };
        self.client.watch_index(&name, show).await?;
        Ok(())
    }
}
