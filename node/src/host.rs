//! What all tasks of a running node share.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;
use withy_client::Tls;
use withy_model::{ClusterId, Error, GroupId, NodeId};
use withy_proto::v1::Activity;
use withy_store::{Group, Store};

use crate::access::Certs;
use crate::folder::local_fault;
use crate::peer::Peers;
use crate::replica::{PeerRoom, Replica};
use crate::stalls::Stalls;
use crate::view::View;
use crate::web::Requests;

/// What a start of the node decides.
pub(crate) struct Tuning {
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

impl Tuning {
    pub fn tls(&self) -> Option<&Tls> {
        self.certs.as_ref().map(|certs| &certs.tls)
    }
}

pub(crate) struct Host {
    pub cluster: ClusterId,
    pub id: NodeId,
    pub tuning: Tuning,
    pub folder: PathBuf,
    pub store: Arc<Store>,
    pub meta: Arc<Group>,
    pub peers: Peers,
    pub requests: Requests,
    /// Says how busy queries keep the node, if it runs any.
    pub activity: OnceLock<Box<dyn Fn() -> Activity + Send + Sync>>,
    /// The replicas that run.
    pub replicas: watch::Sender<HashMap<GroupId, Arc<Replica>>>,
    /// For each group, the node that last led it or that is to be tried next.
    pub hints: RwLock<HashMap<GroupId, NodeId>>,
    /// Held while a snapshot is checked against the other groups and installed, and while a replica is stopped.
    pub installing: tokio::sync::Mutex<()>,
    /// Held while this node changes the meta group, so that its own changes do not undo each other's work.
    pub changing_meta: tokio::sync::Mutex<()>,
    /// Set once the node hands over its leaderships in order to stop.
    pub leaving: AtomicBool,
    pub peer_room: PeerRoom,
    pub stalls: Arc<Stalls>,
    /// The rows in the snapshots of partitions that were installed.
    pub received_bytes: AtomicU64,
    /// Held while this node runs a recovery.
    pub recovering: tokio::sync::Mutex<()>,
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
    /// The first fault that the node cannot go on after.
    pub failure: watch::Sender<Option<Error>>,
    /// The runtime that started the node. Its tasks run there, whichever runtime asks for them.
    pub runtime: Handle,
    view: RwLock<Arc<View>>,
}

pub(crate) fn random_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}

/// By how many microseconds a test has set the wall clock wrong.
#[cfg(feature = "faults")]
pub(crate) static CLOCK_ERROR: std::sync::atomic::AtomicI64 = std::sync::atomic::AtomicI64::new(0);

pub(crate) fn now_micros() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64);
    #[cfg(feature = "faults")]
    let now = now.saturating_add_signed(CLOCK_ERROR.load(Ordering::Relaxed));
    now
}

/// Runs work that reads or writes the disk, or takes long.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl Host {
    pub fn new(
        cluster: ClusterId,
        id: NodeId,
        tuning: Tuning,
        folder: PathBuf,
        store: Arc<Store>,
        meta: Arc<Group>,
    ) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            id,
            tuning,
            folder,
            store,
            meta,
            peers: Peers::default(),
            requests: Requests::default(),
            activity: OnceLock::new(),
            replicas: watch::Sender::default(),
            hints: RwLock::default(),
            installing: tokio::sync::Mutex::default(),
            changing_meta: tokio::sync::Mutex::default(),
            leaving: AtomicBool::new(false),
            peer_room: PeerRoom::default(),
            stalls: Arc::default(),
            received_bytes: AtomicU64::new(0),
            recovering: tokio::sync::Mutex::default(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
            failure: watch::Sender::default(),
            runtime: Handle::current(),
            view: RwLock::default(),
        })
    }

    /// The cluster's state as this node last heard it. It never goes back, even while a snapshot is installed.
    pub fn view(&self) -> Arc<View> {
        let view = self.view.read().clone();
        let Some(state) = self.meta.shape().cluster.clone().filter(|state| state.version > view.state.version) else {
            return view;
        };
        let mut current = self.view.write();
        if state.version > current.state.version {
            *current = Arc::new(View::new(state, &view));
        }
        current.clone()
    }

    pub fn replica(&self, group: GroupId) -> Option<Arc<Replica>> {
        self.replicas.borrow().get(&group).cloned()
    }

    pub fn running(&self) -> Vec<Arc<Replica>> {
        self.replicas.borrow().values().cloned().collect()
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::Relaxed)
    }

    /// Whether a test holds this node at a step of its work.
    #[cfg(feature = "faults")]
    pub fn is_held(&self, point: &str, group: GroupId) -> bool {
        withy_store::faults::holds(&self.folder, point, group)
    }

    #[cfg(not(feature = "faults"))]
    pub fn is_held(&self, _point: &str, _group: GroupId) -> bool {
        false
    }

    pub async fn wait_while_held(&self, point: &str, group: GroupId) {
        while self.is_held(point, group) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Runs a task until the node stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(self.stop.clone().run_until_cancelled_owned(task), &self.runtime);
    }

    /// Ends all work, so that nothing more is acknowledged.
    pub fn fail(&self, error: Error) {
        self.failure.send_if_modified(|first| first.is_none() && first.replace(error).is_none());
        self.stop.cancel();
    }

    pub fn fail_on_disk(&self, cause: io::Error) {
        self.fail(local_fault(&self.folder, cause));
    }
}
