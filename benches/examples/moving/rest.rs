//! Waiting for a cluster to come to rest, so that the compaction after a load is not put down to a move.

use std::time::Duration;

use tokio::time::sleep;
use withy_client::Client;

use crate::cluster::{Result, Withy, wait_for};

const WINDOW: Duration = Duration::from_secs(1);
/// What all nodes together may use in a window.
const RESTING_CPU: Duration = Duration::from_millis(200);

/// Ends once the cluster is healthy, with every node in it, and next to idle.
pub async fn wait(withy: &mut Withy, client: &Client) -> Result<()> {
    wait_for("withy to be healthy and idle", async || {
        for node in &mut withy.nodes {
            node.process.has_ended()?;
        }
        let before = cpu_time(withy)?;
        sleep(WINDOW).await;
        let is_idle = cpu_time(withy)? - before <= RESTING_CPU;
        let Ok(status) = client.status().await else { return Ok(None) };
        Ok((is_idle && status.healthy && status.nodes.len() == withy.nodes.len()).then_some(()))
    })
    .await
}

fn cpu_time(withy: &Withy) -> Result<Duration> {
    withy.nodes.iter().map(|node| node.process.cpu_time()).sum()
}
