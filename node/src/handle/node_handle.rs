//! The calls that a mounted service can make.
//!
//! Those that reach the gateway return boxed futures. As `async fn`s they would be compiled again
//! in the service's crate, and much of the node with them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use http::HeaderMap;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use withy_model::{
    Feature, GroupId, Index, KeyRange, NodeId, RequestId, Result, SnapshotId, Stage, Table,
    TableId, Value, limits,
};
use withy_proto::peer::{Span, TaskSnapshot};
use withy_store::{SpanSource, faults};

use super::cursor::{self, Cursor, Rows};
use super::{
    Definitions, Extent, HandleParts, KnownCatalog, Lease, Operation, PlanningSnapshot, ShortPage,
    ShortRead, TableRights, TxnOutcome, lease, short_reads, spans,
};
use crate::cluster::{Detail, RequestKey, View};
use crate::gateway::txn;
use crate::replica::Replica;
use crate::routing::RetryState;
use crate::transport::handshake;

/// How long a query waits for this node's replicas to hear of its snapshot.
const CATCH_UP_TIME: Duration = Duration::from_secs(1);
const THAW_TIME: Duration = Duration::from_secs(1);

/// A node from the inside. It keeps the node's folder open, so it must be dropped once the node
/// stops.
#[derive(Clone)]
pub struct NodeHandle(Arc<HandleParts>);

impl NodeHandle {
    pub(crate) fn new(parts: HandleParts) -> Self {
        Self(Arc::new(parts))
    }

    pub(super) fn parts(&self) -> &Arc<HandleParts> {
        &self.0
    }

    pub fn id(&self) -> NodeId {
        self.0.context.id
    }

    pub fn name_of(&self, node: NodeId) -> String {
        self.0.meta.view().name(node)
    }

    /// All nodes of the cluster, as far as this one knows.
    pub fn members(&self) -> Vec<NodeId> {
        self.0
            .meta
            .view()
            .state
            .nodes
            .keys()
            .copied()
            .map(NodeId)
            .collect()
    }

    pub fn folder(&self) -> &Path {
        &self.0.context.folder
    }

    /// What the disk can still take.
    pub fn spare_bytes(&self) -> u64 {
        self.0.disk.spare_bytes()
    }

    /// Tells the planners of queries how many times longer than its processor time work takes here.
    pub fn set_slowdown(&self, measured: f32) {
        *self.0.context.slowdown.lock() = faults::slowdown().unwrap_or(measured);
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

    /// Fails unless the cluster's level allows a feature.
    pub fn require(&self, feature: Feature) -> BoxFuture<'_, Result<()>> {
        Box::pin(
            self.0
                .reports
                .require(Some(feature), RetryState::default().deadline),
        )
    }

    /// For the statements that change the catalog.
    pub fn definitions(&self) -> Definitions<'_> {
        Definitions(&self.0)
    }

    /// Ids for a serial column. `None` if it has had none so far, and `highest` does not say above
    /// which they begin.
    pub fn draw_ids(
        &self,
        table: TableId,
        position: usize,
        count: usize,
        highest: Option<i64>,
    ) -> BoxFuture<'_, Result<Option<Vec<i64>>>> {
        Box::pin(
            self.0
                .serials
                .draw(&self.0.meta, (table, position as u32), count, highest),
        )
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

    /// As much of the latest catalog as `rights` cover, with what every node says of its replicas.
    pub fn planning_snapshot<'a>(
        &'a self,
        rights: &'a TableRights,
    ) -> BoxFuture<'a, Result<PlanningSnapshot>> {
        Box::pin(async move {
            let mut retry = RetryState::default();
            let view = self.0.meta.fresh_view(&mut retry).await?;
            let report = self
                .0
                .reports
                .gather_from(view.limited_to(rights), retry.deadline, Detail::Tables)
                .await;
            Ok(PlanningSnapshot::new(report))
        })
    }

    /// The latest definition that this node has heard of.
    pub fn table(&self, id: TableId) -> BoxFuture<'_, Result<Arc<Table>>> {
        Box::pin(async move {
            self.0
                .gateway
                .table_with_id(id, &mut RetryState::default())
                .await
        })
    }

    /// Whether the table's definition asks for it to stay in memory.
    pub fn is_cached(&self, table: TableId) -> bool {
        self.0
            .meta
            .view()
            .table_with_id(table)
            .is_some_and(|table| table.spec().cached)
    }

    /// Opens a snapshot in the groups that hold `extents`, which are all that may be read of it.
    pub fn open_snapshot(&self, extents: Vec<Extent>) -> BoxFuture<'_, Result<Lease>> {
        Box::pin(lease::open(&self.0.context, &self.0.gateway, extents, None))
    }

    /// The same for a caller that holds it only for a moment. It waits while many others do.
    pub fn open_short_snapshot(&self, extents: Vec<Extent>) -> BoxFuture<'_, Result<Lease>> {
        Box::pin(async move {
            let nodes = self.0.meta.view().state.nodes.len();
            let turn = self.0.short_turns.take(nodes).await;
            lease::open(&self.0.context, &self.0.gateway, extents, turn).await
        })
    }

    /// Gives this node's replicas a moment to apply all that a snapshot reads, so that they can
    /// serve it.
    pub async fn catch_up(&self, snapshot: &TaskSnapshot) {
        let replicas = self.0.registry.all();
        let waits = replicas.iter().map(|it| lease::catch_up(it, snapshot));
        timeout(CATCH_UP_TIME, join_all(waits)).await.ok();
    }

    /// Waits a while for those of the tables that are frozen to take writes again. The names are in lower case.
    pub async fn until_thawed(&self, names: &[String]) {
        let is_frozen = |it: &Arc<Table>| {
            it.stage() == Stage::Frozen && names.contains(&it.name().to_lowercase())
        };
        let are_thawed = |view: &View| !view.tables.values().any(is_frozen);
        self.0
            .meta
            .wait_for(&RetryState::new(THAW_TIME), are_thawed)
            .await
            .ok();
    }

    /// The catalog as this node last heard it, which may be stale.
    pub fn catalog(&self) -> KnownCatalog {
        KnownCatalog::new(self.0.meta.view())
    }

    /// The catalog with every change that was committed before the call.
    pub fn fresh_catalog(&self) -> BoxFuture<'_, Result<KnownCatalog>> {
        Box::pin(async move {
            let view = self.0.meta.fresh_view(&mut RetryState::default()).await?;
            Ok(KnownCatalog::new(view))
        })
    }

    /// The row with this key now. `None` if `table` is not the table's latest definition.
    pub fn get<'a>(
        &'a self,
        table: &'a Table,
        key: Vec<Value>,
    ) -> BoxFuture<'a, Result<Option<ShortPage>>> {
        Box::pin(short_reads::get(&self.0.gateway, &self.0.meta, table, key))
    }

    /// One page of a short read. `None` if its table has another definition by now.
    pub fn read_short<'a>(
        &'a self,
        read: &'a ShortRead<'a>,
        lease: Option<&'a Lease>,
        token: String,
    ) -> BoxFuture<'a, Result<Option<ShortPage>>> {
        let HandleParts { gateway, meta, .. } = &*self.0;
        Box::pin(short_reads::page(gateway, meta, read, lease, token))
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

    /// `None` unless the span is whole partitions of one replica here.
    pub fn span_source(&self, table: TableId, span: &Span) -> Option<SpanSource> {
        let replica = self.replica_of(table, span)?;
        SpanSource::new(replica.group.clone(), table, span.clone())
    }

    /// As [`span_source`](Self::span_source), once that has every row that a snapshot sees.
    pub fn span_source_at<'a>(
        &'a self,
        table: TableId,
        span: &'a Span,
        snapshot: SnapshotId,
    ) -> BoxFuture<'a, Option<SpanSource>> {
        Box::pin(async move {
            let replica = self.replica_of(table, span)?;
            spans::source_at(&self.0.resolver, &replica, table, span, snapshot).await
        })
    }

    fn replica_of(&self, table: TableId, span: &Span) -> Option<Arc<Replica>> {
        let group = spans::group_of(&self.0.meta.view(), table, span, None)?;
        self.0.registry.get(group)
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
