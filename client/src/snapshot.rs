//! Snapshots, whose leases are renewed for as long as they are held.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::sleep;
use withy_model::{Reason, Result};
use withy_proto::v1::{self, kv_client::KvClient};

use crate::retry::{Aim, Effect, method};
use crate::{Client, TableClient};

/// How soon a renewal that failed is tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// One cut of the cluster, which [`Scan::at`](crate::Scan::at) reads. Clones share it.
///
/// Nodes keep old versions of rows while it is open. Dropping the last clone closes it in the background, so a program
/// that is about to exit should [`close`](Self::close) it.
#[derive(Clone)]
pub struct Snapshot(Arc<Lease>);

struct Lease {
    client: Client,
    message: v1::Snapshot,
    renewal: AbortHandle,
    is_closed: AtomicBool,
}

impl Client {
    /// Opens a snapshot of these tables, or of all if none is named, with the indexes that are ready.
    ///
    /// It has each transaction whole or not at all, and every write that was acknowledged before the call.
    pub async fn snapshot(&self, tables: &[&str]) -> Result<Snapshot> {
        let tables: Vec<String> = tables.iter().map(|&name| name.to_owned()).collect();
        let request = v1::OpenSnapshotRequest { tables, lease_seconds: 0 };
        let message = self.call(Aim::Any, Effect::Reads, request, method!(KvClient::open_snapshot)).await?;
        let renewal = self.shared.runtime.spawn(renew(self.clone(), message.clone())).abort_handle();
        Ok(Snapshot(Arc::new(Lease { client: self.clone(), message, renewal, is_closed: AtomicBool::new(false) })))
    }
}

impl TableClient {
    /// Opens a snapshot of this table alone.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.client.snapshot(&[self.table.name()]).await
    }
}

impl Snapshot {
    /// Good on any node.
    pub fn id(&self) -> &str {
        &self.0.message.id
    }

    /// Ends it for every clone. If that fails, it ends with its lease.
    pub async fn close(self) -> Result<()> {
        self.0.renewal.abort();
        let outcome = release(self.0.client.clone(), self.0.message.clone()).await;
        self.0.is_closed.store(true, Ordering::Relaxed);
        outcome
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot").field(&self.id()).finish()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewal.abort();
        if !*self.is_closed.get_mut() {
            self.client.shared.runtime.spawn(release(self.client.clone(), self.message.clone()));
        }
    }
}

async fn renew(client: Client, message: v1::Snapshot) {
    let period = Duration::from_secs(u64::from(message.lease_seconds.max(1))) / 3;
    let mut pause = period;
    loop {
        sleep(pause).await;
        pause = match client.call(Aim::Any, Effect::Reads, message.clone(), method!(KvClient::renew_snapshot)).await {
            Ok(_) => period,
            Err(error) if error.reason == Reason::SnapshotExpired => return,
            Err(_) => RETRY_PAUSE.min(period),
        };
    }
}

async fn release(client: Client, message: v1::Snapshot) -> Result<()> {
    client.call(Aim::Any, Effect::Reads, message, method!(KvClient::close_snapshot)).await.map(drop)
}
