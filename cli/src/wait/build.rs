//! Waiting until an index is built, with its progress on stderr.

use std::time::Duration;

use tokio::time::timeout;
use withy_client::{Client, IndexStatus};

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
    let watching = client.watch_index(name, |status| {
        // Rows that are written meanwhile can take the count past the total that was known at the
        // start.
        bar.set_length(status.rows_total.max(status.rows_done));
        bar.set_position(status.rows_done);
    });
    let outcome = timeout(context.timeout.unwrap_or(Duration::MAX), watching).await;
    bar.finish_and_clear();
    let Ok(built) = outcome else {
        let message = format!(
            "--timeout ended the wait, but not the build of {name}; `withy index list` shows it"
        );
        return Err(Failure::Unfinished {
            reason: "WAIT_TIMED_OUT",
            message,
        });
    };
    Ok(built?)
}
