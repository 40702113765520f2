//! A part of a table, and the groups that hold it.

use withy_model::{Descriptor, KeyRange, TableId};
use withy_router::{bucket_of_range, uses_buckets};

use super::View;

/// Some keys of a table or a global index. One of a local index lies in no group by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub table: TableId,
    pub keys: KeyRange,
}

impl Extent {
    pub fn whole(table: TableId) -> Self {
        Self {
            table,
            keys: KeyRange::default(),
        }
    }

    pub(crate) fn is_in(&self, view: &View, group: &Descriptor) -> bool {
        let Some(table) = view.table_with_id(self.table) else {
            return false;
        };
        if !uses_buckets(table) {
            let mut ranges = group.ranges_of(self.table).iter();
            return ranges.any(|range| !range.keys.intersect(&self.keys).is_empty());
        }
        match bucket_of_range(table, &self.keys, view.lookup.hash_partitions()) {
            Some(bucket) => group.owns_bucket(bucket),
            None => !group.buckets.is_empty(),
        }
    }

    /// False while the groups have yet to report the ranges of a new table.
    pub(crate) fn is_placed(&self, view: &View) -> bool {
        let table = view.table_with_id(self.table);
        let ranges = view.lookup.ranges(self.table).iter();
        table.is_none_or(|table| uses_buckets(table))
            || self.keys.without(ranges.map(|it| &it.0.keys)).is_empty()
    }
}
