//! The spans of engine keys that hold a group's data, worked out from its metadata.
//!
//! No row's key names its group, so these are the only way to tell a group's rows from another's.

use withy_model::{GroupId, KeyRange, Table};
use withy_router::uses_buckets;

use super::GroupMeta;
use super::usage::Slot;
use crate::keys;

/// The span of each partition's part of a table, and of each of its local indexes.
pub(crate) fn of_table(meta: &GroupMeta, table: &Table) -> Vec<(Slot, KeyRange)> {
    let id = table.id();
    let mut slots = Vec::new();
    if uses_buckets(table) {
        for &bucket in &meta.descriptor.buckets {
            let prefix = keys::row(id, bucket, &[]);
            slots.push(((id, bucket), KeyRange::prefix(&prefix)));
        }
    } else {
        for range in meta.descriptor.ranges_of(id) {
            let prefix = keys::row(id, range.id, &[]);
            slots.push(((id, range.id), range.keys.under(&prefix)));
        }
    }
    let partitions: Vec<_> = slots.iter().map(|((_, partition), _)| *partition).collect();
    for index in table.indexes().iter().filter(|index| index.is_local()) {
        for &partition in &partitions {
            let prefix = keys::index_entry(index.id(), partition, &[]);
            slots.push(((index.id(), partition), KeyRange::prefix(&prefix)));
        }
    }
    slots
}

/// The spans of the present rows, local index entries and expiries, in order and as few as can be.
fn present(meta: &GroupMeta) -> Vec<KeyRange> {
    let mut spans = Vec::new();
    for table in meta.tables.values() {
        spans.extend(of_table(meta, table).into_iter().map(|(_, span)| span));
        if table.expiry_position().is_some() {
            let prefix = |partition| keys::index_entry(table.id(), partition, &[]);
            let prefixes = meta.partitions_of(table).into_iter().map(prefix);
            spans.extend(prefixes.map(|prefix| KeyRange::prefix(&prefix)));
        }
    }
    coalesce(spans)
}

/// Sorts spans that do not overlap, and joins those that touch.
fn coalesce(mut spans: Vec<KeyRange>) -> Vec<KeyRange> {
    spans.sort_by(|a, b| a.start.cmp(&b.start));
    spans.dedup_by(|next, run| {
        let follows = run.end.as_ref() == Some(&next.start);
        if follows {
            run.end = next.end.take();
        }
        follows
    });
    spans
}

/// The spans of the old versions that pins keep, in order.
pub(crate) fn old_versions(meta: &GroupMeta) -> Vec<KeyRange> {
    if meta.pins.open.is_empty() {
        return Vec::new();
    }
    let prefix = keys::old_versions(meta.pins.generation);
    present(meta)
        .iter()
        .map(|span| span.under(&prefix))
        .collect()
}

/// The spans of the group's rows, local index entries and old versions, in order.
pub(crate) fn rows(meta: &GroupMeta) -> Vec<KeyRange> {
    [old_versions(meta), present(meta)].concat()
}

/// The parts of the [`rows`] of `old` that `new` does not have.
pub(crate) fn given_up(old: &GroupMeta, new: &GroupMeta) -> Vec<KeyRange> {
    let kept = rows(new);
    let mut lost = Vec::new();
    for span in rows(old) {
        let ends_before =
            |other: &KeyRange| other.end.as_ref().is_some_and(|end| *end <= span.start);
        let first = kept.partition_point(ends_before);
        let overlapping = kept[first..]
            .iter()
            .take_while(|other| span.end.as_ref().is_none_or(|end| other.start < *end));
        lost.extend(span.without(overlapping));
    }
    lost
}

/// The spans of all of a group, its state and its rows, in order.
pub(crate) fn all(meta: &GroupMeta, group: GroupId) -> Vec<KeyRange> {
    let state = KeyRange::prefix(&keys::group(group));
    std::iter::once(state).chain(rows(meta)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start: u8, end: u8) -> KeyRange {
        KeyRange {
            start: vec![start],
            end: Some(vec![end]),
        }
    }

    #[test]
    fn spans_that_touch_are_joined_and_others_stay_apart() {
        let spans = vec![span(7, 8), span(2, 3), span(1, 2), span(3, 5)];
        assert_eq!(coalesce(spans), [span(1, 5), span(7, 8)]);
    }
}
