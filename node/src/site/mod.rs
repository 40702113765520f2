//! What a node offers to the services that are mounted on it. It is no part of the public API.

mod chart;
mod editions;
mod read;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use withy_model::{Error, NodeId, Reason, Result, limits};
use withy_proto::v1::{self, catalog_server::Catalog};
pub use withy_store::Edition;

pub use self::chart::{Chart, Size};
pub use self::read::{Cursor, Rows};
use crate::api::Api;
use crate::gateway::Attempts;
use crate::host::Host;

/// A node from the inside. It keeps the node's folder open, so it must be dropped once the node stops.
#[derive(Clone)]
pub struct Site(pub(crate) Arc<Host>);

/// A snapshot that is kept open until this is dropped.
pub struct Lease {
    _open: tokio_util::sync::DropGuard,
}

/// How long the snapshots of a node that died stay open.
const LEASE_SECONDS: u32 = 30;

impl Site {
    pub fn id(&self) -> NodeId {
        self.0.id
    }

    pub fn name_of(&self, node: NodeId) -> String {
        self.0.view().name(node)
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// What the disk can still take.
    pub fn spare_bytes(&self) -> u64 {
        self.0.store.disk.spare_bytes()
    }

    /// Has the node's metrics show what `activity` says.
    pub fn report_activity(&self, activity: impl Fn() -> v1::Activity + Send + Sync + 'static) {
        self.0.activity.get_or_init(|| Box::new(activity));
    }

    /// A new token that is cancelled when the node stops.
    pub fn until_stop(&self) -> CancellationToken {
        self.0.stop.child_token()
    }

    /// The caller keeps its parts to a sensible number.
    pub async fn transact(&self, request: v1::TxnRequest) -> Result<v1::TxnResponse> {
        self.0.transact(request, &mut Attempts::new(limits::CALL_TIME)).await
    }

    pub fn catalog(&self) -> impl Catalog {
        Api(self.0.clone())
    }

    /// A connection to another node for streams of rows, and the headers that each call on it needs.
    pub fn channel(&self, node: NodeId) -> Result<(Channel, HeaderMap)> {
        Ok((self.0.bulk_channel(node)?, self.0.introduce(node, ()).into_parts().0.into_headers()))
    }

    /// Opens a snapshot of the tables under an id that the caller drew at random.
    pub async fn open_snapshot(&self, id: u64, tables: Vec<String>) -> Result<Lease> {
        let (host, until_drop) = (self.0.clone(), CancellationToken::new());
        let lease = Lease { _open: until_drop.clone().drop_guard() };
        let (opened, opening) = tokio::sync::oneshot::channel();
        // In a task of its own, so that a caller who goes away leaves no pin behind.
        self.0.spawn(async move {
            let request = v1::OpenSnapshotRequest { tables, lease_seconds: LEASE_SECONDS };
            let snapshot = host.open_snapshot(id, &request, &mut Attempts::default()).await;
            opened.send(snapshot.clone().map(drop)).ok();
            let Ok(snapshot) = snapshot else { return };
            let renewing = async {
                loop {
                    tokio::time::sleep(Duration::from_secs(u64::from(LEASE_SECONDS) / 6)).await;
                    host.renew_snapshot(&snapshot, &mut Attempts::default()).await.ok();
                }
            };
            until_drop.run_until_cancelled(renewing).await;
            host.close_snapshot(&snapshot, &mut Attempts::default()).await.ok();
        });
        let stopping = || Error::new(Reason::Unreachable, "the node is stopping");
        opening.await.map_err(|_| stopping())?.map(|()| lease)
    }
}
