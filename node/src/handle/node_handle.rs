//! The calls that a mounted service can make.
//!
//! Those that reach the gateway return boxed futures. As `async fn`s they would be compiled again
//! in the service's crate, and much of the node with them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use http::HeaderMap;
use prost::Message;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::Channel;
use withy_model::{
    Error, GroupId, Index, KeyRange, NodeId, Reason, RequestId, Result, SnapshotId, Table, TableId,
    TableSpec, limits,
};
use withy_proto::peer::Span;
use withy_proto::v1;
use withy_store::{Disk, SpanVersion};

use super::cursor::{self, Cursor, Rows};
use super::{Operation, PlanningSnapshot, TxnOutcome, spans};
use crate::cluster::{Detail, RequestKey};
use crate::context::Context;
use crate::control::Catalog;
use crate::gateway::snapshots::{self, Snapshot};
use crate::gateway::{Gateway, txn};
use crate::replica::Registry;
use crate::routing::{MetaClient, Reports, RetryState};
use crate::transport::{Transport, handshake};
use crate::txn::IntentResolver;

/// How long the snapshots of a node that died stay open.
const LEASE: Duration = Duration::from_secs(30);
const RENEWAL_PAUSE: Duration = Duration::from_secs(5);
/// How long a query waits for this node's replicas to hear of its snapshot.
const CATCH_UP_TIME: Duration = Duration::from_secs(1);

pub(crate) struct HandleParts {
    pub context: Arc<Context>,
    pub disk: Arc<Disk>,
    pub transport: Arc<Transport>,
    pub meta: Arc<MetaClient>,
    pub reports: Reports,
    pub registry: Arc<Registry>,
    pub resolver: Arc<IntentResolver>,
    pub gateway: Arc<Gateway>,
    pub catalog: Catalog,
}

/// A node from the inside. It keeps the node's folder open, so it must be dropped once the node
/// stops.
#[derive(Clone)]
pub struct NodeHandle(Arc<HandleParts>);

/// Keeps a snapshot open until it is dropped.
pub struct Lease {
    _open: DropGuard,
}

impl NodeHandle {
    pub(crate) fn new(parts: HandleParts) -> Self {
        Self(Arc::new(parts))
    }

    pub fn id(&self) -> NodeId {
        self.0.context.id
    }

    pub fn name_of(&self, node: NodeId) -> String {
        self.0.meta.view().name(node)
    }

    pub fn folder(&self) -> &Path {
        &self.0.context.folder
    }

    /// What the disk can still take.
    pub fn spare_bytes(&self) -> u64 {
        self.0.disk.spare_bytes()
    }

    /// A new token that is cancelled when the node stops.
    pub fn until_stop(&self) -> CancellationToken {
        self.0.context.stop.child_token()
    }

    /// A connection to the same service on another node, and the headers that each call on it
    /// needs.
    pub fn channel(&self, node: NodeId) -> Result<(Channel, HeaderMap)> {
        let channel = self.0.transport.bulk_channel(node)?;
        let (headers, ..) = handshake::introduce(&self.0.context, Some(node), ()).into_parts();
        Ok((channel, headers.into_headers()))
    }

    pub fn create_table(
        &self,
        spec: TableSpec,
        id: Option<RequestId>,
    ) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "create table", || {
                v1::Table::from(spec.clone()).encode_to_vec()
            });
            self.0
                .catalog
                .create_table(key, spec, &mut RetryState::default())
                .await?;
            Ok(())
        })
    }

    pub fn drop_table<'a>(
        &'a self,
        name: &'a str,
        id: Option<RequestId>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "drop table", || name.into());
            self.0
                .catalog
                .drop_table(key, name, None, &mut RetryState::default())
                .await
        })
    }

    /// Applies all of the operations or none. The caller keeps them to a sensible number.
    pub fn transact<'a>(
        &'a self,
        id: Option<RequestId>,
        operations: &'a [Operation],
    ) -> BoxFuture<'a, Result<TxnOutcome>> {
        Box::pin(async move {
            let key = RequestKey::new(id, "transaction", || {
                let mut bytes = Vec::new();
                for operation in operations {
                    operation.fingerprint(&mut bytes);
                }
                bytes
            });
            let mut retry = RetryState::new(limits::CALL_TIME);
            txn::transact(&self.0.gateway, key, operations, &mut retry).await
        })
    }

    /// The latest catalog, with what every node says of its replicas.
    pub fn planning_snapshot(&self) -> BoxFuture<'_, Result<PlanningSnapshot>> {
        Box::pin(async move {
            let mut retry = RetryState::default();
            let view = self.0.meta.fresh_view(&mut retry).await?;
            let report = self
                .0
                .reports
                .gather_from(view, retry.deadline, Detail::Tables)
                .await;
            Ok(PlanningSnapshot::new(report))
        })
    }

    /// The latest definition that this node has heard of.
    pub fn table(&self, id: TableId) -> BoxFuture<'_, Result<Arc<Table>>> {
        Box::pin(
            async move { cursor::definition(&self.0.meta, id, &mut RetryState::default()).await },
        )
    }

    /// Whether the table's definition asks for it to stay in memory.
    pub fn is_cached(&self, table: TableId) -> bool {
        self.0
            .meta
            .view()
            .table_with_id(table)
            .is_some_and(|table| table.spec().cached)
    }

    /// Opens a snapshot of the tables, under an id that the caller drew at random.
    pub fn open_snapshot(
        &self,
        id: SnapshotId,
        tables: Vec<String>,
    ) -> BoxFuture<'_, Result<Lease>> {
        Box::pin(async move {
            let gateway = self.0.gateway.clone();
            let snapshot = Snapshot { id, lease: LEASE };
            let until_drop = CancellationToken::new();
            let lease = Lease {
                _open: until_drop.clone().drop_guard(),
            };
            let (opened, opening) = oneshot::channel();
            // In a task of its own, so that a caller who goes away leaves no pin behind.
            self.0.context.spawn(async move {
                let outcome =
                    snapshots::open(&gateway, snapshot, &tables, &mut RetryState::default()).await;
                let is_open = outcome.is_ok();
                opened.send(outcome).ok();
                if !is_open {
                    return;
                }
                let renewing = async {
                    loop {
                        sleep(RENEWAL_PAUSE).await;
                        snapshots::renew(&gateway, snapshot, &mut RetryState::default())
                            .await
                            .ok();
                    }
                };
                until_drop.run_until_cancelled(renewing).await;
                snapshots::close(&gateway, snapshot, &mut RetryState::default())
                    .await
                    .ok();
            });
            let stopping = |_| Error::new(Reason::Unreachable, "the node is stopping");
            opening.await.map_err(stopping)??;
            Ok(lease)
        })
    }

    /// Gives this node's replicas a moment to apply the opening of a snapshot, so that they can
    /// serve it.
    pub async fn catch_up(&self, snapshot: SnapshotId) {
        let mut waits = Vec::new();
        for replica in self.0.registry.all() {
            if replica.group.id != GroupId::META {
                let mut changes = replica.group.watch_meta();
                waits.push(async move {
                    changes
                        .wait_for(|meta| meta.is_blank() || meta.has_fixed(snapshot.0))
                        .await
                        .ok();
                });
            }
        }
        timeout(CATCH_UP_TIME, join_all(waits)).await.ok();
    }

    /// The cursor's next page, which may be empty before the end.
    pub fn read<'a>(
        &'a self,
        cursor: &'a mut Cursor,
        most_rows: usize,
    ) -> BoxFuture<'a, Result<Rows>> {
        Box::pin(async move {
            cursor
                .next_page(&self.0.meta, &self.0.gateway, most_rows)
                .await
        })
    }

    /// How many entries of an index lie in `keys` now. `None` if they are more than `most`, or
    /// could not be read at the first attempt.
    pub fn count_entries<'a>(
        &'a self,
        table: &'a Table,
        index: &'a Index,
        keys: KeyRange,
        most: u64,
    ) -> BoxFuture<'a, Option<u64>> {
        Box::pin(async move {
            cursor::count_entries(
                &self.0.meta.view(),
                &self.0.gateway,
                table,
                index,
                keys,
                most,
            )
            .await
        })
    }

    /// The version of a span on this node now. `None` unless the span is whole partitions of one
    /// replica here.
    pub fn span_version(&self, table: TableId, span: &Span) -> Option<SpanVersion> {
        let group = spans::group_of(&self.0.meta.view(), table, span, None)?;
        self.0.registry.get(group)?.group.span_version(table, span)
    }

    /// The version of a span at a snapshot, if it was not written since. Snapshots for which this
    /// gives one version read the same rows in the span.
    pub fn span_version_at<'a>(
        &'a self,
        table: TableId,
        span: &'a Span,
        snapshot: SnapshotId,
    ) -> BoxFuture<'a, Option<SpanVersion>> {
        Box::pin(async move {
            let group = spans::group_of(&self.0.meta.view(), table, span, None)?;
            let replica = self.0.registry.get(group)?;
            spans::version_at(&self.0.resolver, &replica, table, span, snapshot).await
        })
    }

    /// Waits while a fault test holds this node's reads of the cursor's group at `point`.
    pub async fn pause_for_test(&self, point: &str, cursor: &Cursor) {
        let group = cursor.group(&self.0.meta.view());
        self.0
            .context
            .pause_for_test(point, group.unwrap_or(GroupId::META))
            .await;
    }
}
