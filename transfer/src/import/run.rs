//! An import from end to end: check the file, create the table if there is none, and load the rows.

use std::path::Path;
use std::sync::Arc;

use tokio::task::spawn_blocking;
use withy_client::{Client, Scan, TableClient};
use withy_model::{Error, Load, LoadKind, Reason, Result, levels};

use super::check::{Checked, check};
use super::load::{Report, load_rows};
use super::outcome::Outcome;
use super::source::Source;
use super::{Event, ImportOptions, Stage};
use crate::bulk::SortedRows;
use crate::task::task_failed;

/// Loads `file`, or else standard input, into the table called `table`, which is created if there
/// is none. A new table appears whole or not at all. Returns the number of rows.
pub async fn import(
    client: &Client,
    table: &str,
    file: Option<&Path>,
    options: ImportOptions,
    report: impl Fn(Event) + Send + Sync + 'static,
) -> Result<u64> {
    let report: Report = Arc::new(report);
    let existing = match client.table(table).await {
        Err(error) if error.reason == Reason::TableNotFound => None,
        // The new table takes the place of an earlier import's, which was most likely cut off.
        found => Some(found?).filter(|it| !it.definition().is_being_imported()),
    };
    if let Some(target) = &existing {
        target.definition().check_published()?;
    }
    if let Some(target) = &existing
        && target.definition().is_round_robin()
        && !options.append
        && target.count(Scan::default().limit(1)).await? > 0
    {
        return Err(Error::invalid(format!(
            "table {table} has no key and already holds rows, so the file's could be there twice; \
             pass --append to add them"
        )));
    }

    let hiding = match existing {
        Some(_) => None,
        None => hidden_load(client).await?,
    };
    let (load, hash_partitions) = hiding.unzip();
    let name = table.to_owned();
    let path = file.map(Path::to_owned);
    let reporter = report.clone();
    let definition = existing.as_ref().map(|target| target.definition().clone());
    let checking = spawn_blocking(move || -> Result<(Source, Checked)> {
        let source = Source::open(path.as_deref(), options)?;
        let checked = check(&source, &name, definition, hash_partitions, &*reporter)
            .map_err(|error| error.context("nothing was loaded"))?;
        Ok((source, checked))
    });
    let (source, checked) = checking.await.map_err(task_failed)??;

    let target = match existing {
        Some(target) => target,
        None => {
            let mut spec = checked.table.spec().clone();
            spec.load = load;
            let target = client.create_table(spec).await?;
            report(Event::Created(Box::new(target.definition().clone())));
            target
        }
    };
    let definition = target.definition().clone();
    let outcome = match checked.sorted {
        Some(sorted) => {
            load_blocks(sorted, checked.rows, source.size_bytes(), &target, report).await
        }
        None => load_rows(source, target, report).await,
    };
    if !definition.is_hidden() {
        return outcome.into_result(checked.rows, checked.is_keyed);
    }
    if let Err(error) = outcome.check_whole(checked.rows) {
        // If this fails too, the cluster drops the table by itself.
        client.abandon_table(&definition).await.ok();
        return Err(error);
    }
    let published = client.publish_tables(&[definition.id()]).await;
    published.map_err(|error| error.context("the table is there whole, or not at all"))?;
    Ok(checked.rows)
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
