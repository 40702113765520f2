//! A *span* is the part of a table that one task of a query reads. This finds its group, and the
//! replica here that a cache can read it from.

use std::time::Duration;

use tokio::time::Instant;
use withy_model::{GroupId, PartitionId, SnapshotId, TableId};
use withy_proto::peer::Span;
use withy_store::SpanSource;

use crate::cluster::View;
use crate::replica::Replica;
use crate::txn::IntentResolver;
use crate::txn::conflicts::wait_for_writes;

/// After waiting this long for intents, the span is read from the engine, which waits longer and
/// says what is wrong.
const INTENT_TIME: Duration = Duration::from_secs(1);

/// The group in which a span starts, or in which it goes on at `bucket`.
pub(super) fn group_of(
    view: &View,
    table: TableId,
    span: &Span,
    bucket: Option<u32>,
) -> Option<GroupId> {
    if let Some(route) = view.lookup.first_range(table, &span.key_range(), false) {
        return Some(route.group);
    }
    let bucket = bucket.or(span.buckets.map(|run| run.start));
    view.lookup.bucket_owner(PartitionId(bucket.unwrap_or(0)))
}

/// Once the replica has a snapshot's writes and their intents are resolved, every write that it
/// sees is in the rows, and every other has a higher tick.
pub(super) async fn source_at(
    resolver: &IntentResolver,
    replica: &Replica,
    table: TableId,
    span: &Span,
    snapshot: SnapshotId,
) -> Option<SpanSource> {
    let tick = replica.group.complete_tick(snapshot)?;
    let source = SpanSource::new(replica.group.clone(), table, span.clone())?;
    let deadline = Instant::now() + INTENT_TIME;
    let keys = [span.key_range()];
    let waiting = wait_for_writes(resolver, replica, table, keys, Some(tick), deadline);
    waiting.await.ok().map(|()| source)
}
