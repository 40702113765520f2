//! Splitting a range, and splitting a group.
//!
//! Neither copies a row, since a row's key names no range and no group. But a range's local index
//! entries lie under its id, so those of a new range are moved. A repeat of either does nothing.

use std::io;

use withy_indexer::owner_of;
use withy_model::{GroupId, KeyRange, PartitionId, RangePartition, TableId};
use withy_proto::store::group_state::{Ancestor, Child};
use withy_proto::store::{Progress, SplitGroup, SplitRange, Usage};

use super::meta_update::MetaUpdate;
use crate::engine::{Batch, put};
use crate::error::damaged;
use crate::group::usage::{self, Slot, Usages};
use crate::group::{GroupMeta, ReplicaState, dues, spans};
use crate::keys::{self, Part};
use crate::raft_types::{LogId, SEED, StoredMembership, decode_id, encode_id};
use crate::replicas::Replicas;
use crate::txn::SplitChild;

/// Splits a range in two, both of which stay in the group. Returns whether it did.
pub(super) fn range(
    update: &mut MetaUpdate,
    group: &ReplicaState,
    split: SplitRange,
) -> io::Result<bool> {
    let table = TableId(split.table);
    let id = PartitionId(split.id);
    let at = split.at.to_vec();
    let ranges = &mut update.meta.descriptor.ranges;
    let is_repeat = ranges.iter().any(|range| range.id == id);
    if is_repeat {
        return Ok(false);
    }
    let is_split = |range: &RangePartition| {
        range.table == table && range.keys.start < at && range.keys.contains(&at)
    };
    let Some(position) = ranges.iter().position(is_split) else {
        return Ok(false);
    };
    let lower_id = ranges[position].id;
    let end = ranges[position].keys.end.replace(at.clone());
    let keys = KeyRange { start: at, end };
    let upper = RangePartition { id, table, keys };
    let measured = usage::measure(&*group.engine, &upper)?;
    ranges.insert(position + 1, upper);

    let lower_total = total_of(&mut update.usage, (table, lower_id));
    lower_total.rows = lower_total.rows.saturating_sub(measured.rows);
    lower_total.bytes = lower_total.bytes.saturating_sub(measured.bytes);
    let upper_total = Usage {
        last_tick: lower_total.last_tick,
        ..measured
    };
    update.usage.insert((table, id), upper_total);
    move_index_entries(update, group, table, lower_id)?;
    Ok(true)
}

fn total_of(totals: &mut Usages, slot: Slot) -> &mut Usage {
    totals.entry(slot).or_insert(usage::empty(slot))
}

/// Moves a range's expiries, local index entries and their old versions to the ranges that have their rows
/// in the next metadata. Those whose rows the group gives up are dropped.
pub(super) fn move_index_entries(
    update: &mut MetaUpdate,
    group: &ReplicaState,
    table: TableId,
    range: PartitionId,
) -> io::Result<()> {
    let Some(table) = update.meta.tables.get(&table) else {
        return Ok(());
    };
    let view = group.engine.view();
    let old_versions = keys::old_versions(update.meta.pins.generation);
    let expiries = keys::index_entry(table.id(), range, &[]);
    for pair in view.range(&KeyRange::prefix(&expiries), false) {
        let (key, entry) = pair?;
        let (micros, row_key) = dues::split_entry(&key[expiries.len()..])?;
        let destination = update.meta.partition_of(table, row_key).ok();
        if destination == Some(range) {
            continue;
        }
        if let Some(destination) = destination {
            let moved = keys::expiry(table.id(), destination, micros, row_key);
            update.batch.insert(moved.into(), Some(entry));
        }
        update.batch.insert(key, None);
    }
    for index in table.indexes().iter().filter(|index| index.is_local()) {
        // The key of an old version is that of its entry behind a prefix. It counts in no total.
        for (outer, is_counted) in [(&[][..], true), (&old_versions[..], false)] {
            let prefix = [outer, &keys::index_entry(index.id(), range, &[])].concat();
            for pair in view.range(&KeyRange::prefix(&prefix), false) {
                let (key, entry) = pair?;
                let entry_key = &key[prefix.len()..];
                let row_key = owner_of(index, entry_key, &[]).map_err(damaged)?;
                let destination = update.meta.partition_of(table, &row_key).ok();
                if destination == Some(range) {
                    continue;
                }
                let rows = u64::from(is_counted);
                let bytes = rows * (entry_key.len() + entry.len()) as u64;
                if let Some(total) = update.usage.get_mut(&(index.id(), range)) {
                    total.rows = total.rows.saturating_sub(rows);
                    total.bytes = total.bytes.saturating_sub(bytes);
                }
                if let Some(destination) = destination {
                    let total = total_of(&mut update.usage, (index.id(), destination));
                    total.rows += rows;
                    total.bytes += bytes;
                    let moved = keys::index_entry(index.id(), destination, entry_key);
                    let moved = [outer, &moved].concat();
                    update.batch.insert(moved.into(), Some(entry));
                }
                update.batch.insert(key, None);
            }
        }
    }
    Ok(())
}

/// Hands some partitions to a new group with the same members, at the entry `at`. Returns whether
/// it did, which it does not while the voters are changing.
pub(super) fn group(
    update: &mut MetaUpdate,
    replicas: &Replicas,
    parent: &ReplicaState,
    progress: &Progress,
    at: LogId,
    mut split: SplitGroup,
) -> io::Result<bool> {
    let meta = &mut update.meta;
    let members = meta.membership.membership().clone();
    let is_repeat = meta
        .children
        .iter()
        .filter_map(|it| it.descriptor.as_ref())
        .any(|it| it.group == split.child);
    if is_repeat || members.get_joint_config().len() != 1 {
        return Ok(false);
    }
    split.partitions.sort_unstable();
    let leaves = |partition: &PartitionId| split.partitions.binary_search(&partition.0).is_ok();
    let id = GroupId(split.child);
    let mut child = GroupMeta {
        children: Vec::new(),
        ..meta.clone()
    };
    let kept = &mut meta.descriptor;
    child.descriptor.group = id;
    child.descriptor.buckets = kept.buckets.extract_if(.., |it| leaves(it)).collect();
    child.descriptor.ranges = kept.ranges.extract_if(.., |it| leaves(&it.id)).collect();
    child.ancestors.push(Ancestor {
        group: parent.id.0,
        index: at.index,
    });
    child.set_membership(StoredMembership::new(Some(decode_id(SEED)), members));
    meta.children.push(Child {
        split: Some(encode_id(at)),
        descriptor: Some(child.descriptor.clone().into()),
    });
    let child_usage: Usages = update
        .usage
        .extract_if(.., |(_, partition), _| leaves(partition))
        .collect();

    let mut progress = *progress;
    child.pins.inherit_grant(&mut progress);

    let is_member = child.membership.get_node(&parent.replica).is_some();
    let is_local = is_member && replicas.place(id, parent.replica)?;
    if is_local {
        seed_child(&child, &child_usage, parent, &progress, &mut update.batch)?;
    } else {
        update.abandoned = spans::rows(&child);
    }
    update.child = Some(SplitChild {
        meta: child,
        is_local,
    });
    Ok(true)
}

/// Adds a child's first state to the batch of its split. It inherits the parent's clock.
fn seed_child(
    child: &GroupMeta,
    totals: &Usages,
    parent: &ReplicaState,
    parent_progress: &Progress,
    batch: &mut Batch,
) -> io::Result<()> {
    let id = child.descriptor.group;
    child.save(id, &GroupMeta::default(), batch);
    let progress = Progress {
        applied: Some(SEED),
        first_uncounted_record: parent_progress.next_record,
        ..*parent_progress
    };
    put(batch, keys::part(id, Part::Progress), &progress);
    for (&(table, partition), total) in totals {
        put(batch, keys::usage(id, table, partition), total);
    }
    // A retry may come to either half, so both remember every request.
    let records = KeyRange::prefix(&keys::part(parent.id, Part::WriteRecords));
    for pair in parent.engine.view().range(&records, false) {
        let (key, record) = pair?;
        let copy = keys::write_record(id, keys::last_number(&key));
        batch.insert(copy.into(), Some(record));
    }
    Ok(())
}
