//! Snapshots: consistent views of the cluster at one instant, for reads that span requests.
//!
//! Nodes keep a snapshot under a lease, so that a client that dies does not pin old rows for ever.
//! A background task renews the lease for as long as a handle is held.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::sleep;
use withy_model::{Reason, Result};
use withy_proto::v1::{self, kv_client::KvClient};

use crate::connection::{Connection, method};

/// How soon a renewal that failed is tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A consistent view of the cluster at one instant, which [`Scan::at`](crate::Scan::at) reads.
/// Clones share it.
///
/// Nodes keep old versions of rows while it is open. Dropping the last clone closes it in the
/// background, so a program that is about to exit should [`close`](Self::close) it.
#[derive(Clone)]
pub struct Snapshot(Arc<Lease>);

struct Lease {
    connection: Connection,
    message: v1::Snapshot,
    /// The task that runs [`renew`].
    renewal: AbortHandle,
    is_closed: AtomicBool,
}

impl Snapshot {
    /// No tables means all.
    pub(crate) async fn open(connection: &Connection, tables: &[&str]) -> Result<Self> {
        let tables: Vec<String> = tables.iter().map(|&name| name.to_owned()).collect();
        let request = v1::OpenSnapshotRequest {
            tables,
            // The node's default.
            lease_seconds: 0,
        };
        let message = connection
            .read(request, method!(KvClient::open_snapshot))
            .await?;
        let renewal = renew(connection.clone(), message.clone());
        let renewal = connection.runtime().spawn(renewal).abort_handle();
        Ok(Self(Arc::new(Lease {
            connection: connection.clone(),
            message,
            renewal,
            is_closed: AtomicBool::new(false),
        })))
    }

    /// The snapshot's id, which any node accepts.
    pub fn id(&self) -> &str {
        &self.0.message.id
    }

    /// Closes the snapshot for every clone. If that fails, it ends when its lease runs out.
    pub async fn close(self) -> Result<()> {
        self.0.renewal.abort();
        let outcome = release(self.0.connection.clone(), self.0.message.clone()).await;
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
            let closing = release(self.connection.clone(), self.message.clone());
            self.connection.runtime().spawn(closing);
        }
    }
}

/// Renews the lease three times in each of its terms, until the task is aborted or the snapshot has
/// expired.
async fn renew(connection: Connection, message: v1::Snapshot) {
    let period = Duration::from_secs(u64::from(message.lease_seconds.max(1))) / 3;
    let mut pause = period;
    loop {
        sleep(pause).await;
        let renewed = connection
            .read(message.clone(), method!(KvClient::renew_snapshot))
            .await;
        pause = match renewed {
            Ok(_) => period,
            Err(error) if error.reason == Reason::SnapshotExpired => return,
            Err(_) => RETRY_PAUSE.min(period),
        };
    }
}

async fn release(connection: Connection, message: v1::Snapshot) -> Result<()> {
    connection
        .read(message, method!(KvClient::close_snapshot))
        .await?;
    Ok(())
}
