//! Applying a change of the catalog: a table is defined, redefined or dropped.
//!
//! Changes are numbered, and a group takes only the next. So a repeat does nothing.

use std::io;
use std::sync::Arc;

use withy_model::{Descriptor, GroupId, PartitionId, RangePartition, Table, TableId};
use withy_proto::store::CatalogChange;
use withy_proto::store::catalog_change::{Kind, NewRange};

use super::history;
use super::meta_update::MetaUpdate;
use crate::error::damaged;
use crate::group::{GroupMeta, ReplicaState, spans};

/// Returns whether the change was the group's next.
pub(super) fn apply(
    update: &mut MetaUpdate,
    group: &ReplicaState,
    change: CatalogChange,
) -> io::Result<bool> {
    let meta = &mut update.meta;
    if change.number != meta.descriptor.catalog_number + 1 {
        return Ok(false);
    }
    meta.descriptor.catalog_number = change.number;
    match change.kind {
        Some(Kind::Define(message)) => {
            let table = Table::try_from(message).map_err(damaged)?;
            meta.tables.insert(table.id(), Arc::new(table));
        }
        Some(Kind::Drop(id)) => {
            meta.tables.remove(&TableId(id));
            meta.descriptor.ranges.retain(|range| range.table.0 != id);
        }
        None => return Err(damaged("the log holds a catalog change of a newer release")),
    }
    add_own_ranges(&mut meta.descriptor, change.ranges);
    let old = group.meta();
    if drops_table_or_index(&old, meta) {
        update.abandoned = spans::given_up(&old, meta);
        update.drop_unowned_usage();
    }
    history::follow_definitions(update, group)?;
    Ok(true)
}

/// Adds the ranges of a new table that are this group's. Each goes to the owner of the hash
/// partition that it names, or with none to the group of replicated tables.
fn add_own_ranges(descriptor: &mut Descriptor, ranges: Vec<NewRange>) {
    for new in ranges {
        let is_own = match new.bucket {
            Some(bucket) => descriptor.owns_bucket(PartitionId(bucket)),
            None => descriptor.group == GroupId::REPLICATED,
        };
        if is_own && let Some(range) = new.range {
            descriptor.ranges.push(RangePartition::from(range));
        }
    }
    descriptor
        .ranges
        .sort_by(|a, b| (a.table, &a.keys.start).cmp(&(b.table, &b.keys.start)));
}

fn drops_table_or_index(old: &GroupMeta, new: &GroupMeta) -> bool {
    old.tables.values().any(|table| {
        let kept = new.tables.get(&table.id());
        kept.is_none_or(|kept| kept.indexes().len() < table.indexes().len())
    })
}
