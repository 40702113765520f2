//! This node's identity, settings and lifetime.
//!
//! A node's background tasks are spawned through its [`Context`], so stopping the node cancels
//! them. The exceptions run to their end: the server, the launcher of replicas, and the install of
//! a Raft snapshot. After a local fault, such as a failed sync, the node stops at once and
//! acknowledges nothing more.

pub(crate) mod atomic_file;
mod certs;
mod clock;
pub(crate) mod config;
pub(crate) mod cpu;
pub(crate) mod folder;
pub(crate) mod refounding;
mod stalls;
pub(crate) mod watches;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;
use withy_client::Tls;
use withy_model::{ClusterId, Error, GroupId, NodeId};
use withy_store::faults;

pub(crate) use self::certs::{Certs, POSTGRES_ALPN};
pub(crate) use self::clock::{now_micros, read_clock_fault};
pub use self::config::Config;
use self::folder::local_fault;
use self::stalls::StallDetector;
use self::watches::OpenWatches;

/// What a node runs with: its [`Config`], completed by what its folder remembers and by defaults.
#[derive(Default)]
pub(crate) struct Settings {
    /// Where clients reach this node.
    pub address: String,
    /// Where other nodes reach this one, if not at `address`.
    pub peer_address: Option<String>,
    pub certs: Option<Certs>,
    /// Whether `--http` is on loopback.
    pub http_is_local: bool,
    /// The `--join` addresses.
    pub seeds: Vec<String>,
    pub repair_after: Duration,
    pub range_bytes: u64,
}

impl Settings {
    pub fn tls(&self) -> Option<&Tls> {
        self.certs.as_ref().map(|certs| &certs.tls)
    }
}

pub(crate) struct Context {
    pub cluster: ClusterId,
    pub id: NodeId,
    pub settings: Settings,
    pub folder: PathBuf,
    pub stalls: StallDetector,
    pub watches: Arc<OpenWatches>,
    /// Cancelled when the node stops, on request or after a fault.
    pub stop: CancellationToken,
    /// The tasks that must end before the folder is closed.
    pub tasks: TaskTracker,
    /// The runtime that started the node. Its tasks run there, whichever runtime spawns them.
    pub runtime: Handle,
    /// How many times longer than their processor time its queries' work has lately taken, or 0.
    pub slowdown: Mutex<f32>,
    /// Set by a mounted service: empties its cache of columns, files too.
    pub columns: OnceLock<Box<dyn Fn() + Send + Sync>>,
    is_leaving: AtomicBool,
    first_failure: watch::Sender<Option<Error>>,
}

impl Context {
    pub fn new(cluster: ClusterId, id: NodeId, settings: Settings, folder: PathBuf) -> Self {
        Self {
            cluster,
            id,
            settings,
            folder,
            stalls: StallDetector::default(),
            watches: Arc::default(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
            runtime: Handle::current(),
            slowdown: Mutex::default(),
            columns: OnceLock::new(),
            is_leaving: AtomicBool::new(false),
            first_failure: watch::Sender::default(),
        }
    }

    /// Runs a task until it ends or the node stops. In the second case it gives `None`.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.tasks.spawn_on(task, &self.runtime)
    }

    /// Marks the start of an orderly stop, during which the node must not become a leader.
    pub fn begin_leaving(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Relaxed)
    }

    /// Empties the cache of columns. With no service for queries, an earlier run may have left its files.
    pub fn forget_columns(&self) {
        match self.columns.get() {
            Some(forget) => forget(),
            None => drop(std::fs::remove_dir_all(self.folder.join("columns"))),
        }
    }

    /// Whether it has stopped because it was removed, and the cluster has all that it held.
    pub fn is_superseded(&self) -> bool {
        let failure = self.first_failure.borrow();
        failure.as_ref().is_some_and(|it| {
            it.reason == withy_model::Reason::NodeRemoved
                && it.field(withy_model::Field::Cause).is_none()
        })
    }

    /// Stops the node because of a fault. Only the first fault is kept.
    pub fn fail(&self, error: Error) {
        self.first_failure.send_modify(|first| {
            first.get_or_insert(error);
        });
        self.stop.cancel();
    }

    pub fn fail_on_disk(&self, cause: io::Error) {
        self.fail(local_fault(&self.folder, cause));
    }

    /// Waits until the node has failed, and returns why.
    pub async fn failure(&self) -> Error {
        let mut failure = self.first_failure.subscribe();
        let first = failure.wait_for(Option::is_some).await;
        let first = first.ok().and_then(|first| first.clone());
        first.unwrap_or_else(|| Error::internal("the node has stopped"))
    }

    /// Whether a fault test holds this node at a named point of its work. Never in a release build.
    pub fn is_paused_for_test(&self, point: &str, group: GroupId) -> bool {
        faults::is_enabled() && faults::holds(&self.folder, point, group)
    }

    pub async fn pause_for_test(&self, point: &str, group: GroupId) {
        while self.is_paused_for_test(point, group) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

pub(crate) fn random_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}

/// Runs work that uses the disk, or takes long, off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_fault_ends_every_task_and_the_first_is_reported() {
        let context = Context::new(
            ClusterId::default(),
            NodeId(1),
            Settings::default(),
            PathBuf::new(),
        );
        let task = context.spawn(std::future::pending::<()>());
        context.fail(Error::internal("first"));
        context.fail(Error::internal("second"));
        assert_eq!(task.await.unwrap(), None);
        assert_eq!(context.failure().await.message, "first");
    }
}
