//! The task of every replica that removes the old versions of rows which its snapshots no longer
//! read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use withy_store::{Group, Store};

use crate::context::blocking;

const LEAST_PAUSE: Duration = Duration::from_millis(50);
/// It pauses this many times as long as it works, since each sweep passes what the pins still keep.
const PAUSE_FACTOR: u32 = 4;

pub(super) async fn run(store: Arc<Store>, group: Arc<Group>) {
    let mut changes = group.watch_meta();
    loop {
        if !group.has_stale_versions() {
            changes.changed().await.ok();
            continue;
        }
        let began = Instant::now();
        let sweep = {
            let store = store.clone();
            let group = group.clone();
            move || store.sweep_old_versions(&group)
        };
        if let Err(cause) = blocking(sweep).await {
            tracing::error!("cannot remove old versions of rows: {cause}");
        }
        sleep(LEAST_PAUSE.max(began.elapsed() * PAUSE_FACTOR)).await;
    }
}
