//! An import from end to end: check the file, create the table if there is none, and load the rows.

use std::path::Path;
use std::sync::Arc;

use tokio::task::spawn_blocking;
use withy_client::sort::Sorter;
use withy_client::{Client, Scan, TableClient};
use withy_model::{Error, Load, LoadKind, Reason, Result, Table, TableId, levels};

use super::check::{Checked, check, definition_for};
use super::compare::{Changes, Comparison};
use super::load::{Report, load_rows};
use super::outcome::Outcome;
use super::rejects::Rejects;
use super::source::Source;
use super::{Event, ImportOptions, OnDuplicate, Stage, reload};
use crate::bulk::SortedRows;
use crate::formats::CAUSE_FIELD;
use crate::task::task_failed;

/// What an import did, or with `dry_run` would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// The file's rows that the table now has.
    pub rows: u64,
    pub rejected: u64,
    /// As they were when the file was compared with the table, if it was.
    pub changes: Option<Changes>,
}

/// A file that has passed its check.
struct Prepared {
    source: Source,
    checked: Checked,
    rejects: Rejects,
    changes: Option<Changes>,
    /// The keys of the rows to delete.
    missing: Sorter,
}

/// Loads `file`, or else standard input, into the table called `table`, which is created if there
/// is none. A new table appears whole or not at all, and so do the rows that replace a table's.
pub async fn import(
    client: &Client,
    table: &str,
    file: Option<&Path>,
    options: ImportOptions,
    report: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Imported> {
    let report: Report = Arc::new(report);
    check_rejects_path(file, &options)?;
    let existing = find_table(client, table, &options).await?;
    let hiding = match existing {
        Some(_) if !options.replace_table => None,
        _ => hidden_load(client).await?,
    };
    let (load, hash_partitions) = hiding.unzip();
    let hash_partitions = hash_partitions.filter(|_| !options.dry_run);
    let preparing = prepare(
        table,
        file,
        options,
        existing.as_ref(),
        hash_partitions,
        &report,
    );
    let Prepared {
        source,
        checked,
        mut rejects,
        changes,
        missing,
    } = preparing.await?;
    let source = Arc::new(source);
    let options = &source.options;
    let unchanged = changes.map_or(0, |it| it.unchanged);
    let rejected_early = rejects.count;
    let written = match existing {
        Some(_) if options.replace_table && rejects.count > 0 => Err(Error::invalid(format!(
            "nothing was loaded: --replace-table needs the whole file, and {} of its lines were rejected",
            rejects.count
        ))),
        _ if options.dry_run => Ok(checked.rows - unchanged),
        Some(target) if !options.replace_table => {
            let deleting = reload::delete(&target, missing).await;
            deleting.map_err(|error| {
                error.context("the import stopped while it deleted rows; run it again")
            })?;
            let outcome = load_rows(source.clone(), target, &mut rejects, report).await;
            outcome.into_result(checked.rows - unchanged, checked.is_keyed)
        }
        old => {
            fill_new_table(
                client,
                old.as_ref(),
                load,
                &source,
                checked,
                &mut rejects,
                report,
            )
            .await
        }
    };
    let rejected = rejects.count;
    // The comparison took the lines that the cluster has refused since for good ones.
    let changes = changes.map(|it| Changes {
        added: it
            .added
            .saturating_sub(rejected - rejected_early - rejects.of_changes),
        changed: it.changed.saturating_sub(rejects.of_changes),
        ..it
    });
    if let Some(path) = options.rejects.clone() {
        let source = source.clone();
        spawn_blocking(move || rejects.write(&source, &path))
            .await
            .map_err(task_failed)??;
    }
    Ok(Imported {
        rows: written? + unchanged,
        rejected,
        changes,
    })
}

fn check_rejects_path(file: Option<&Path>, options: &ImportOptions) -> Result<()> {
    let Some(rejects) = &options.rejects else {
        return Ok(());
    };
    let real = |path: &Path| path.canonicalize().ok();
    if real(rejects).is_some() && real(rejects) == file.and_then(real) {
        return Err(Error::invalid(
            "--rejects names the file that is imported; name another",
        ));
    }
    let folder = std::path::absolute(rejects)
        .ok()
        .and_then(|it| Some(it.parent()?.is_dir()));
    if rejects.is_dir() || folder != Some(true) {
        return Err(Error::invalid(format!(
            "--rejects needs a file in a folder that exists, not {}",
            rejects.display()
        )));
    }
    Ok(())
}

async fn find_table(
    client: &Client,
    name: &str,
    options: &ImportOptions,
) -> Result<Option<TableClient>> {
    let target = match client.fetch_table(name).await {
        Err(error) if error.reason == Reason::TableNotFound => return Ok(None),
        found => found?,
    };
    // The new table takes the place of an earlier import's, which was most likely cut off.
    if target.definition().is_being_imported() {
        return Ok(None);
    }
    target.definition().check_published()?;
    if target.definition().is_round_robin()
        && !(options.append || options.replace_table)
        && target.count(Scan::default().limit(1)).await? > 0
    {
        return Err(Error::invalid(format!(
            "table {name} has no key and already holds rows, so the file's could be there twice; \
             pass --append to add them"
        )));
    }
    Ok(Some(target))
}

/// The definition that the rows which replace those of `table` are checked and encoded under.
fn replacement_of(table: &Table) -> Result<Table> {
    let mut spec = table.stand_in();
    table.name().clone_into(&mut spec.name);
    let indexes = table
        .indexes()
        .iter()
        .map(|it| (it.id(), it.spec().clone()));
    Table::new(TableId::default(), 1, spec)?.restore(indexes.collect(), None)
}

/// Does all that writes nothing.
async fn prepare(
    name: &str,
    file: Option<&Path>,
    options: ImportOptions,
    existing: Option<&TableClient>,
    hash_partitions: Option<u32>,
    report: &Report,
) -> Result<Prepared> {
    let unloaded = |error: Error| error.context("nothing was loaded");
    let definition = existing.map(TableClient::definition);
    let definition = definition
        .map(|it| {
            if options.replace_table {
                replacement_of(it)
            } else {
                Ok(it.clone())
            }
        })
        .transpose()?;
    let compares = options.dry_run || options.on_duplicate != OnDuplicate::Fail;
    let mut comparison = existing.filter(|_| compares).map(|_| Comparison::default());
    let name = name.to_owned();
    let path = file.map(Path::to_owned);
    let reporter = report.clone();
    let checking = spawn_blocking(move || -> Result<_> {
        let mut source = Source::open(path.as_deref(), options)?;
        source.ignores_causes = definition
            .as_ref()
            .is_some_and(|it| it.position(CAUSE_FIELD).is_err());
        let table = definition_for(&source, &name, definition, &*reporter).map_err(unloaded)?;
        let mut rejects = Rejects::default();
        if let Some(path) = &source.options.rejects {
            source.check_rejects_name(path).map_err(unloaded)?;
            rejects = Rejects::screen(&source, &table).map_err(unloaded)?;
            source.skipped = rejects.lines.clone();
        }
        let checked = check(
            &source,
            table,
            hash_partitions,
            comparison.as_mut(),
            &*reporter,
        )
        .map_err(unloaded)?;
        Ok((
            Prepared {
                source,
                checked,
                rejects,
                changes: None,
                missing: Sorter::default(),
            },
            comparison,
        ))
    });
    let (mut prepared, comparison) = checking.await.map_err(task_failed)??;
    let options = &mut prepared.source.options;
    let Some((target, mut comparison)) = existing.zip(comparison) else {
        let added = Changes {
            added: prepared.checked.rows,
            ..Changes::default()
        };
        prepared.changes = options.dry_run.then_some(added);
        return Ok(prepared);
    };
    if options.delete_missing && prepared.rejects.count > 0 {
        options.delete_missing = false;
        report(Event::Notice(
            "no row is deleted, since a rejected line may have its key".to_owned(),
        ));
    }
    let wants_all = options.removing_flag().is_some();
    report(prepared.source.progress(Stage::Comparing));
    comparison
        .fetch(target, &prepared.checked.table, wants_all)
        .await
        .map_err(unloaded)?;
    let planning = spawn_blocking(move || {
        let Prepared {
            source,
            checked,
            rejects,
            ..
        } = &mut prepared;
        let earlier = rejects.count;
        let plan = reload::plan(
            comparison,
            &checked.table,
            &source.options,
            &mut source.skipped,
            rejects,
        )?;
        checked.rows -= rejects.count - earlier;
        Ok(Prepared {
            changes: Some(plan.changes),
            missing: plan.missing,
            ..prepared
        })
    });
    planning.await.map_err(task_failed)?.map_err(unloaded)
}

/// Creates a table, or a stand-in for `old`, loads it, and makes it visible. Returns the number of its rows.
async fn fill_new_table(
    client: &Client,
    old: Option<&TableClient>,
    load: Option<Load>,
    source: &Arc<Source>,
    checked: Checked,
    rejects: &mut Rejects,
    report: Report,
) -> Result<u64> {
    let old = old.map(TableClient::definition);
    let target = match old {
        Some(old) => {
            client
                .create_stand_in(old, load.map(|it| it.id).unwrap_or_default())
                .await?
        }
        None => {
            let mut spec = checked.table.spec().clone();
            spec.load = load;
            client.create_table(spec).await?
        }
    };
    let definition = target.definition().clone();
    report(Event::Created(Box::new(definition.clone())));
    let outcome = match checked.sorted {
        Some(sorted) => {
            load_blocks(
                sorted,
                checked.rows,
                source.size_bytes(),
                &target,
                report.clone(),
            )
            .await
        }
        None => load_rows(source.clone(), target, rejects, report.clone()).await,
    };
    if !definition.is_hidden() {
        return outcome.into_result(checked.rows, checked.is_keyed);
    }
    let stored = outcome.stored;
    let finishing = async {
        outcome.check_whole(checked.rows)?;
        let Some(old) = old else {
            let published = client.publish_tables(&[definition.id()]).await;
            return published
                .map_err(|error| error.context("the table is there whole, or not at all"));
        };
        if stored < checked.rows {
            return Err(Error::invalid(
                "nothing was loaded: --replace-table needs the whole file, and some of its lines were rejected",
            ));
        }
        report(source.progress(Stage::Indexing));
        replace(client, old, &definition).await
    };
    if let Err(error) = finishing.await {
        // If this fails too, the cluster drops the table by itself.
        client.abandon_table(&definition).await.ok();
        return Err(error);
    }
    Ok(stored)
}

/// Builds the indexes of `old` on its stand-in, and swaps the two.
async fn replace(client: &Client, old: &Table, stand_in: &Table) -> Result<()> {
    for index in old.indexes() {
        let spec = index.spec().for_stand_in(stand_in, index.id());
        let building = async {
            client.create_index_at(spec.clone(), 0).await?;
            client.wait_for_index(&spec.name).await
        };
        building.await.map_err(|error| {
            let cause = error.message.replace(&spec.name, &index.spec().name);
            Error::new(error.reason, cause).context("nothing was loaded")
        })?;
    }
    let swapped = client.swap_table(old, stand_in.id()).await;
    swapped.map_err(|error| error.context("the table has all of its old rows, or all of the new"))
}

/// The load that hides a new table, and the cluster's number of hash partitions. `None` while the
/// cluster is still being upgraded to a release that has hidden tables.
async fn hidden_load(client: &Client) -> Result<Option<(Load, u32)>> {
    let status = client.status().await?;
    let load = Load {
        kind: LoadKind::Import,
        id: format!("{:032x}", rand::random::<u128>()),
    };
    let can_hide = status.level >= levels::HIDDEN_TABLES.level;
    Ok(can_hide.then_some((load, status.hash_partitions)))
}

/// Sends the `rows` of a file. They go in another order than the file's, so progress is the same
/// part of its size.
async fn load_blocks(
    sorted: SortedRows,
    rows: u64,
    file_bytes: u64,
    target: &TableClient,
    report: Report,
) -> Outcome {
    let mut outcome = Outcome::default();
    let sent = sorted.send(target, |block_rows| {
        outcome.stored += block_rows;
        report(Event::Progress {
            stage: Stage::Loading,
            done_bytes: (outcome.stored as f64 / rows as f64 * file_bytes as f64) as u64,
            total_bytes: file_bytes,
        });
    });
    if let Err(error) = sent.await {
        outcome.fail(None, error);
    }
    outcome
}
