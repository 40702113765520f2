//! A *span* is the part of a table that one task of a query reads. This finds its group, and its
//! version, by which rows that were read before can be used again.

use std::time::Duration;

use tokio::time::Instant;
use withy_model::{GroupId, PartitionId, SnapshotId, TableId};
use withy_proto::peer::Span;
use withy_store::SpanVersion;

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

/// Once a snapshot has its tick and its intents are resolved, every write that it sees is applied,
/// and every other has a higher tick. So a last tick at or below the snapshot's shows that the span
/// is as the snapshot sees it.
pub(super) async fn version_at(
    resolver: &IntentResolver,
    replica: &Replica,
    table: TableId,
    span: &Span,
    snapshot: SnapshotId,
) -> Option<SpanVersion> {
    let tick = replica.group.meta().tick_of(snapshot.0, table).ok()?;
    // A span that has no version is not worth waiting for.
    replica.group.span_version(table, span)?;
    let deadline = Instant::now() + INTENT_TIME;
    wait_for_writes(
        resolver,
        replica,
        table,
        [span.key_range()],
        Some(tick),
        deadline,
    )
    .await
    .ok()?;
    replica
        .group
        .span_version(table, span)
        .filter(|version| version.last_tick <= tick)
}
