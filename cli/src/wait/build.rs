//! Waiting until an index is built or a table is changed, with the progress on stderr.

use std::time::Duration;

use indicatif::ProgressBar;
use tokio::time::timeout;
use withy_client::{Client, IndexStatus, TableJob};
use withy_model::Error;

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::progress;

/// Waits for the build that was `started`, and fails as it does.
pub async fn wait(
    client: &Client,
    started: &IndexStatus,
    context: &Context,
) -> Result<IndexStatus, Failure> {
    let name = &started.spec.name;
    let bar = progress::rows("indexing", Some(started.rows_total));
    let watching = client.watch_index(name, |it| show(&bar, it.rows_done, it.rows_total));
    let going_on = format!("the build of {name}; `withy index list`");
    within_time(watching, &bar, &going_on, context).await
}

/// Waits for the job that was `started`, and fails as it does.
pub async fn wait_for_table(
    client: &Client,
    started: &TableJob,
    context: &Context,
) -> Result<TableJob, Failure> {
    let bar = progress::rows(&started.step, Some(started.rows_total));
    let watching = client.watch_table_job(started.id, |job| {
        let label = if job.state == "paused" {
            &job.state
        } else {
            &job.step
        };
        bar.set_prefix(label.clone());
        show(&bar, job.rows_done, job.rows_total);
    });
    let going_on = format!("the job on table {}; `withy table job`", started.table);
    within_time(watching, &bar, &going_on, context).await
}

/// Rows that are written meanwhile can take the count past the total that was known at the start.
fn show(bar: &ProgressBar, done: u64, total: u64) {
    bar.set_length(total.max(done));
    bar.set_position(done);
}

async fn within_time<T>(
    watching: impl Future<Output = Result<T, Error>>,
    bar: &ProgressBar,
    going_on: &str,
    context: &Context,
) -> Result<T, Failure> {
    let outcome = timeout(context.timeout.unwrap_or(Duration::MAX), watching).await;
    bar.finish_and_clear();
    let timed_out = |_| Failure::Unfinished {
        reason: "WAIT_TIMED_OUT",
        message: format!("--timeout ended the wait, but not {going_on} shows it"),
    };
    Ok(outcome.map_err(timed_out)??)
}
