//! An import from end to end: check the file, create the table if there is none, and load the rows.

use std::path::Path;
use std::sync::Arc;

use tokio::task::spawn_blocking;
use withy_client::{Client, Scan};
use withy_model::{Error, Reason, Result};

use super::check::{Checked, check};
use super::load::{Report, load};
use super::source::Source;
use super::{Event, ImportOptions};
use crate::task::task_failed;

/// Loads `file`, or else standard input, into the table called `table`, which is created if there
/// is none. Returns the number of rows.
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
        found => Some(found?),
    };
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
            let target = client.create_table(checked.table.spec().clone()).await?;
            report(Event::Created(Box::new(target.definition().clone())));
            target
        }
    };
    let outcome = load(source, target, report).await;
    outcome.into_result(checked.rows, checked.is_keyed)
}
