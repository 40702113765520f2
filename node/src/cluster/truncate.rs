//! TRUNCATE, as a pure edit of the cluster's state: each table is dropped, and defined anew under
//! another id. So it takes the same time for any size, and the rows go in the background.
//!
//! No group defines a new table before all have dropped the old ones. So once anybody has seen a
//! table empty, no write to its old rows is acknowledged.

use withy_model::{Result, Table, TableId};
use withy_proto::store::ClusterState;
use withy_proto::store::catalog_change::NewRange;
use withy_proto::v1::RangePartition;

use super::{catalog, indexes, reshapes, retention, serials};

pub(crate) fn truncate(state: &mut ClusterState, names: &[String], restarts: bool) -> Result<()> {
    let mut dropped = Vec::new();
    for name in names {
        let table = catalog::table_to_change(state, name)?;
        table.check_published()?;
        reshapes::check_idle(state, &table)?;
        indexes::check_ready(state, &table)?;
        let counters = serials::take(state, table.id());
        catalog::remove(state, table.id());
        dropped.push((table, counters));
    }
    let first_definition = catalog::last_number(state) + 1;
    for (old, counters) in dropped {
        let mut spec = old.spec().clone();
        spec.lineage.origin = Some(old.origin());
        let table = Table::new(catalog::new_id(state), old.version(), spec)?;
        match same_ranges(state, &old, table.id()) {
            Some(ranges) => catalog::define(state, &table, ranges),
            None => catalog::define_new(state, &table)?,
        }
        for index in old.indexes() {
            indexes::create_empty(state, index.spec().clone())?;
        }
        if !restarts {
            serials::restore(state, table.id(), counters);
        }
        retention::hand_over_watches(state, old.id(), table.id());
    }
    if let Some(change) = state.catalog_changes.get_mut(&first_definition) {
        change.waits = true;
    }
    Ok(())
}

/// The ranges of `old` for the table `id`, in the same groups, which remember the request ids of its
/// writes. `None` unless the groups have reported all, and each has a hash partition to be named by.
pub(super) fn same_ranges(
    state: &mut ClusterState,
    old: &Table,
    id: TableId,
) -> Option<Vec<NewRange>> {
    let mut ranges = Vec::new();
    for group in state
        .groups
        .values()
        .filter_map(|it| it.descriptor.as_ref())
    {
        for range in group.ranges.iter().filter(|it| it.table == old.id().0) {
            ranges.push((range.clone(), *group.buckets.first()?));
        }
    }
    ranges.sort_by(|a, b| a.0.start.cmp(&b.0.start));
    let mut next_start = Some(Vec::new());
    for (range, _) in &ranges {
        (next_start.as_ref() == Some(&range.start)).then_some(())?;
        next_start.clone_from(&range.end);
    }
    next_start.is_none().then_some(())?;
    let settings = state.settings.get_or_insert_default();
    let renamed = ranges.into_iter().map(|(range, bucket)| {
        settings.last_range += 1;
        NewRange {
            bucket: Some(bucket),
            range: Some(RangePartition {
                id: settings.last_range,
                table: id.0,
                ..range
            }),
        }
    });
    Some(renamed.collect())
}
