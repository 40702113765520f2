//! Waiting for a cluster to go idle, so that the compaction after a load is not counted in the next
//! measurement.

use std::time::Duration;

use tokio::time::sleep;

use super::{Result, Withy, wait_for};

const WINDOW: Duration = Duration::from_secs(1);
/// The CPU time that an idle node may use in one window.
const RESTING_CPU: Duration = Duration::from_millis(80);

/// Ends once the cluster is healthy, with every node in it, and next to idle.
pub async fn wait(withy: &mut Withy) -> Result<()> {
    let client = withy.client().await?;
    wait_for("withy to be healthy and idle", async || {
        for node in &mut withy.nodes {
            node.process.has_ended()?;
        }
        let before = withy.cpu_times()?;
        sleep(WINDOW).await;
        let is_idle = withy
            .cpu_times()?
            .into_iter()
            .zip(before)
            .all(|(now, before)| now - before <= RESTING_CPU);
        let Ok(status) = client.status().await else {
            return Ok(None);
        };
        let is_complete = status.nodes.len() == withy.nodes.len();
        Ok((is_idle && status.healthy && is_complete).then_some(()))
    })
    .await
}
