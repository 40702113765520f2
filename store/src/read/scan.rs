//! One group's part of one page of a scan: which partitions it reads, and in which order.

use bytes::Bytes;
use withy_model::{Index, KeyRange, PartitionId, Table};
use withy_proto::peer::{Page, Position, Scan};
use withy_router::uses_buckets;

use super::merge::merge;
use super::page::PageBuilder;
use super::view::{ReadView, local_index};
use crate::error::{GroupError, unreadable};
use crate::group::{GroupMeta, ReplicaState};

pub(crate) fn scan(
    group: &ReplicaState,
    call: &Scan,
    due_by: Option<i64>,
) -> Result<(Page, Vec<Bytes>), GroupError> {
    if call.count_only && call.filters.is_empty() && call.snapshot == 0 {
        // Such a count is read from the totals. They are published after their rows, which an
        // earlier get may have seen already.
        group.wait_for_current_entry();
    }
    group.with_stable_meta(|meta| try_scan(group, meta, call, due_by))
}

fn try_scan(
    group: &ReplicaState,
    meta: &GroupMeta,
    call: &Scan,
    due_by: Option<i64>,
) -> Result<(Page, Vec<Bytes>), GroupError> {
    let table = meta.table_to_read(call.table, call.table_version, call.snapshot == 0)?;
    let index = local_index(table, call.index)?;
    let source = index.map_or(table.id(), Index::id);
    let view = ReadView::new(group, call.snapshot_id(), source)?;
    let mut builder = PageBuilder::new(call, table, index, &view, meta.hash_partitions)?;
    builder.due_by = due_by;
    let keys = call.key_range();
    let resumed_keys = match &call.cut {
        Some(cut) => keys.resumed(cut, call.reverse),
        None => keys.clone(),
    };
    if !owns_partitions(meta, table, index, call) {
        return Err(GroupError::NotOwner);
    }
    let buckets = call.buckets.iter().copied().map(PartitionId);
    if call.merge {
        let partitions = buckets.map(|bucket| builder.open(bucket, &resumed_keys));
        let merged = merge(partitions.collect(), call.reverse).map_err(unreadable)?;
        builder.fill(PartitionId(0), merged)?;
    } else if uses_buckets(table) {
        for (position, bucket) in buckets.enumerate() {
            let keys = if position == 0 { &resumed_keys } else { &keys };
            let is_whole = *keys == KeyRange::default();
            if !scan_partition(group, &mut builder, bucket, keys, is_whole)? {
                break;
            }
        }
    } else {
        scan_range(group, meta, &mut builder, &resumed_keys)?;
    }
    Ok(builder.finish())
}

/// Whether the group has the partitions that the call names.
fn owns_partitions(meta: &GroupMeta, table: &Table, index: Option<&Index>, call: &Scan) -> bool {
    let descriptor = &meta.descriptor;
    if uses_buckets(table) {
        let is_owned = |&bucket: &u32| descriptor.owns_bucket(PartitionId(bucket));
        return call.buckets.iter().all(is_owned);
    }
    // Index entries lie under the id of their range. So a range that was split since the caller
    // looked has only a part of those that it expects.
    let ranges = descriptor.ranges_of(table.id()).iter();
    index.is_none() || ranges.map(|range| &range.id.0).eq(&call.buckets)
}

/// Reads the range in which `keys` begin. If that is done and `keys` go on, the page says where.
fn scan_range(
    group: &ReplicaState,
    meta: &GroupMeta,
    builder: &mut PageBuilder<'_>,
    keys: &KeyRange,
) -> Result<(), GroupError> {
    let reverse = builder.call.reverse;
    let ranges = meta.descriptor.ranges_of(builder.table.id());
    let range = ranges
        .iter()
        .find(|range| range.keys.opens(keys, reverse))
        .ok_or(GroupError::NotOwner)?;
    let inside = range.keys.intersect(keys);
    if scan_partition(group, builder, range.id, &inside, inside == range.keys)? {
        let edge = if reverse {
            Some(&range.keys.start)
        } else {
            range.keys.end.as_ref()
        };
        let edge = edge.filter(|edge| !keys.resumed(edge, reverse).is_empty());
        builder.page.rest = edge.map(|edge| Position {
            bucket: 0,
            cut: Some(edge.clone().into()),
        });
    }
    Ok(())
}

/// Reads `keys` of one partition, and returns whether it reached their end. `is_whole` says that
/// they are all of the partition's.
fn scan_partition(
    group: &ReplicaState,
    builder: &mut PageBuilder<'_>,
    partition: PartitionId,
    keys: &KeyRange,
    is_whole: bool,
) -> Result<bool, GroupError> {
    if is_whole && builder.only_counts_present_rows() {
        let usage = group.usage.lock();
        let total = usage.get(&(builder.table.id(), partition));
        builder.page.count += total.map_or(0, |total| total.rows);
        return Ok(true);
    }
    let rows = builder.open(partition, keys);
    builder.fill(partition, rows)
}
