//! An import from end to end: check the file, create the table if there is none, and load the rows.

use std::path::Path;
use std::sync::Arc;

use tokio::task::spawn_blocking;
use withy_client::{Client, Scan};
use withy_model::{Error, Load, LoadKind, Reason, Result, Table, levels};

use super::check::{Checked, check};
use super::load::{Report, load};
use super::source::Source;
use super::{Event, ImportOptions};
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
        found => Some(found?).filter(|it| !is_being_imported(it.definition())),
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

    let name = table.to_owned();
    let path = file.map(Path::to_owned);
    let reporter = report.clone();
    let definition = existing.as_ref().map(|target| target.definition().clone());
    let checking = spawn_blocking(move || -> Result<(Source, Checked)> {
        let source = Source::open(path.as_deref(), options)?;
        let checked = check(&source, &name, definition, &*reporter)
            .map_err(|error| error.context("nothing was loaded"))?;
        Ok((source, checked))
    });
    let (source, checked) = checking.await.map_err(task_failed)??;

    let target = match existing {
        Some(target) => target,
        None => {
            let mut spec = checked.table.spec().clone();
            spec.load = hidden_load(client).await?;
            let target = client.create_table(spec).await?;
            report(Event::Created(Box::new(target.definition().clone())));
            target
        }
    };
    let definition = target.definition().clone();
    let outcome = load(source, target, report).await;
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

/// Such a table counts as missing. Creating it again takes the place of the earlier import, which
/// was most likely cut off.
fn is_being_imported(table: &Table) -> bool {
    let load = table.spec().load.as_ref();
    load.is_some_and(|load| load.kind == LoadKind::Import)
}

/// The load that hides a new table, unless the cluster is still being upgraded to a release that
/// can.
async fn hidden_load(client: &Client) -> Result<Option<Load>> {
    let can_hide = client.status().await?.level >= levels::HIDDEN_TABLES.level;
    Ok(can_hide.then(|| Load {
        kind: LoadKind::Import,
        id: format!("{:032x}", rand::random::<u128>()),
    }))
}
