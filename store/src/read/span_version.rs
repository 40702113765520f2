//! Telling whether some partitions of a table have changed, from their totals and without reading
//! them.

use withy_model::{KeyRange, PartitionId, TableId};
use withy_proto::peer::Span;

use crate::group::{GroupMeta, ReplicaState};

/// A summary of what some whole partitions hold of a table, by which a cache can tell that it is
/// stale. Replicas that have applied the same writes to those partitions have the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpanVersion {
    /// The highest tick of any write. An intent that is resolved later may have a lower one.
    pub last_tick: u64,
    pub rows: u64,
    pub bytes: u64,
}

/// `None` unless the span is whole partitions of this group.
pub(crate) fn span_version(
    group: &ReplicaState,
    table: TableId,
    span: &Span,
) -> Option<SpanVersion> {
    // The metadata and the totals change together under this lock.
    let usage = group.usage.lock();
    let partitions = whole_partitions(&group.meta(), table, span)?;
    let mut version = SpanVersion::default();
    for partition in partitions {
        if let Some(total) = usage.get(&(table, partition)) {
            version.last_tick = version.last_tick.max(total.last_tick);
            version.rows += total.rows;
            version.bytes += total.bytes;
        }
    }
    Some(version)
}

/// `None` unless the span is a run of hash partitions or one range, whole, and the group owns it.
fn whole_partitions(meta: &GroupMeta, table: TableId, span: &Span) -> Option<Vec<PartitionId>> {
    if !span.keys.is_empty() || span.index != 0 || !meta.tables.contains_key(&table) {
        return None;
    }
    let keys = span.key_range();
    let Some(run) = span.buckets else {
        let ranges = meta.descriptor.ranges_of(table);
        let range = ranges.iter().find(|range| range.keys == keys)?;
        return Some(vec![range.id]);
    };
    if keys != KeyRange::default() {
        return None;
    }
    (run.start..run.end)
        .map(PartitionId)
        .map(|bucket| meta.descriptor.owns_bucket(bucket).then_some(bucket))
        .collect()
}
