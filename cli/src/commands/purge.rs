//! `withy purge`: erases deleted data from the files of all nodes, and says what that waits for.

use std::collections::HashSet;

use serde_json::json;

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::progress;

pub async fn run(context: &Context) -> Result<(), Failure> {
    let client = context.connect().await?;
    let bar = progress::spinner("purging");
    let mut told = HashSet::new();
    let mut latest = Vec::new();
    let purging = client.purge(|holders| {
        for holder in holders.iter().filter(|&it| told.insert(it.clone())) {
            bar.suspend(|| progress::notice(format_args!("waiting for {holder}")));
        }
        latest = holders.to_vec();
    });
    let outcome =
        tokio::time::timeout(context.timeout.unwrap_or(std::time::Duration::MAX), purging).await;
    bar.finish_and_clear();
    let Ok(outcome) = outcome else {
        let message = format!(
            "the purge is not done: it waits for {}",
            latest.join("; and for ")
        );
        return Err(Failure::Unfinished {
            reason: "WAIT_TIMED_OUT",
            message,
        });
    };
    outcome?;
    let sentence =
        "purged: no node has a trace of what was deleted, overwritten, expired or dropped before";
    Ok(context.output.report(&json!({"purged": true}), sentence)?)
}
