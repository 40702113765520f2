//! A snapshot that stays open for as long as a mounted service holds it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use withy_model::{Error, GroupId, Reason, Result, limits};
use withy_model::{Index, Table, TableId, table_changed};
use withy_proto::peer::TaskSnapshot;

use super::HandleParts;
use crate::cluster::View;
use crate::context::Context;
use crate::gateway::Gateway;
use crate::gateway::snapshots::{self, Extent, Indexes, Scope, Snapshot};
use crate::replica::Replica;
use crate::routing::RetryState;

/// How long the snapshots of a node that died stay open.
const LEASE: Duration = Duration::from_secs(30);
const RENEWAL_PAUSE: Duration = Duration::from_secs(5);
const SHORT_SNAPSHOTS: usize = limits::SNAPSHOTS / 2;

/// Keeps a snapshot open until it is dropped.
pub struct Lease {
    pub(crate) snapshot: Snapshot,
    indexes: Indexes,
    /// The tables and indexes that it covers.
    ids: Vec<u32>,
    _open: DropGuard,
}

impl Lease {
    /// Whether all of these may be read.
    pub fn covers(&self, extents: &[Extent]) -> bool {
        extents.iter().all(|it| self.snapshot.scope.contains(it))
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = TableId> {
        self.ids.iter().copied().map(TableId)
    }

    /// Whether it covers a table or an index.
    pub fn has(&self, id: TableId) -> bool {
        self.ids.binary_search(&id.0).is_ok()
    }

    /// What a node needs to read the snapshot from its own replicas.
    pub fn for_tasks(&self) -> TaskSnapshot {
        TaskSnapshot {
            id: self.snapshot.id.number,
            tick: self.snapshot.id.tick.unwrap_or(0),
            indexes: self.indexes.clone(),
        }
    }
}

/// Turns for the snapshots of short reads, which pass no other admission. All nodes together keep
/// to half of what a group allows.
pub(crate) struct ShortTurns(Arc<Semaphore>);

impl Default for ShortTurns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(SHORT_SNAPSHOTS)))
    }
}

impl ShortTurns {
    pub(super) async fn take(&self, nodes: usize) -> Option<OwnedSemaphorePermit> {
        let permits = nodes.clamp(1, SHORT_SNAPSHOTS) as u32;
        self.0.clone().acquire_many_owned(permits).await.ok()
    }
}

/// The `turn` is kept until the snapshot is closed.
pub(crate) async fn open(
    context: &Context,
    gateway: &Arc<Gateway>,
    extents: Vec<Extent>,
    turn: Option<OwnedSemaphorePermit>,
) -> Result<Lease> {
    let ids = extents.iter().map(|extent| extent.table).collect();
    open_scope(
        context,
        gateway,
        ids,
        Scope::Extents(extents),
        Vec::new(),
        turn,
    )
    .await
}

/// The ids of tables, and of their indexes that are ready.
pub(super) fn readable_ids<'a>(
    view: &View,
    tables: impl Iterator<Item = &'a Arc<Table>>,
) -> BTreeSet<TableId> {
    let ids = tables.flat_map(|table| table.indexes().iter().map(Index::id).chain([table.id()]));
    ids.filter(|id| !view.state.builds.contains_key(&id.0))
        .collect()
}

/// Opens a snapshot of the tables and indexes `needed`, and of those in `kept` that are not retired, or with
/// `is_whole` of all others too. The rows of `locked` tables cannot be expired first, since the caller
/// has locked them.
pub(super) async fn open_for_transaction(
    node: &HandleParts,
    needed: BTreeSet<TableId>,
    kept: Vec<TableId>,
    is_whole: bool,
    locked: Vec<u32>,
) -> Result<Lease> {
    let until = Instant::now() + limits::CALL_TIME;
    let mut is_stale = is_whole;
    loop {
        let view = match is_stale {
            true => node.meta.fresh_view(&mut RetryState::default()).await?,
            false => node.meta.view(),
        };
        let retired = readable_ids(&view, view.retired.iter());
        if let Some(table) = view.retired.iter().find(|it| needed.contains(&it.id())) {
            return Err(table_changed(table.name(), "has changed its shape"));
        }
        let mut ids = needed.clone();
        ids.extend(kept.iter().filter(|id| !retired.contains(id)));
        let mut scope = Scope::Everything;
        if is_whole {
            ids.extend(readable_ids(
                &view,
                view.tables.values().filter(|it| !it.is_hidden()),
            ));
        } else {
            scope = Scope::Extents(ids.iter().copied().map(Extent::whole).collect());
        }
        match open_scope(
            &node.context,
            &node.gateway,
            ids,
            scope,
            locked.clone(),
            None,
        )
        .await
        {
            Err(error) if error.reason == Reason::TableChanged => is_stale = true,
            // Other transactions' snapshots may have used up the limit for a moment.
            Err(error) if error.reason == Reason::LimitExceeded && Instant::now() < until => {
                sleep(Duration::from_millis(rand::random_range(10..100))).await;
            }
            outcome => return outcome,
        }
    }
}

async fn open_scope(
    context: &Context,
    gateway: &Arc<Gateway>,
    ids: BTreeSet<TableId>,
    scope: Scope,
    locked: Vec<u32>,
    turn: Option<OwnedSemaphorePermit>,
) -> Result<Lease> {
    let gateway = gateway.clone();
    let (opened, opening) = oneshot::channel();
    // In a task of its own, so that a caller who goes away leaves no pin behind.
    context.spawn(async move {
        let ids: Vec<_> = ids.into_iter().map(|id| id.0).collect();
        let mut retry = RetryState::default();
        match snapshots::open(&gateway, &ids, &locked, scope, LEASE, &mut retry).await {
            Ok((snapshot, indexes)) => {
                let until_drop = CancellationToken::new();
                let lease = Lease {
                    snapshot: snapshot.clone(),
                    indexes,
                    ids,
                    _open: until_drop.clone().drop_guard(),
                };
                opened.send(Ok(lease)).ok();
                keep_open(&gateway, &snapshot, until_drop).await;
            }
            Err(error) => drop(opened.send(Err(error))),
        }
        drop(turn);
    });
    let stopping = |_| Error::new(Reason::Unreachable, "the node is stopping");
    opening.await.map_err(stopping)?
}

async fn keep_open(gateway: &Gateway, snapshot: &Snapshot, until: CancellationToken) {
    let renewing = async {
        loop {
            sleep(RENEWAL_PAUSE).await;
            let mut retry = RetryState::default();
            snapshots::renew(gateway, snapshot, &mut retry).await.ok();
        }
    };
    until.run_until_cancelled(renewing).await;
    let mut retry = RetryState::default();
    snapshots::close(gateway, snapshot, &mut retry).await.ok();
}

/// Returns once the replica has every write that the snapshot sees, or at once if it is not read.
pub(super) async fn catch_up(replica: &Replica, snapshot: &TaskSnapshot) {
    let group = &replica.group;
    let id = snapshot.snapshot_id();
    if group.id == GroupId::META || group.meta().is_blank() {
        return;
    }
    if id.tick.is_none() {
        let mut changes = group.watch_meta();
        let is_pinned = changes.wait_for(|meta| !meta.pins.keeping(id).is_empty());
        is_pinned.await.ok();
    } else if let Some(&index) = snapshot.indexes.get(&group.id.0) {
        group.wait_applied(index).await;
        group.close_tick(snapshot.tick);
    }
}
