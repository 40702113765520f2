//! Telling whether some partitions of a table have changed, without reading them.

use withy_model::{KeyRange, PartitionId, TableId};
use withy_proto::peer::Span;

use crate::{Group, Shape};

/// What some whole partitions hold of a table. Replicas that have applied the same writes to them have the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edition {
    /// Of the latest write. An intent that is settled later may have a lower one.
    pub last_tick: u64,
    pub rows: u64,
    pub bytes: u64,
}

impl Shape {
    /// `None` unless the span is a run of hash partitions or one range, whole, and the group owns it.
    fn whole_partitions(&self, table: TableId, span: &Span) -> Option<Vec<PartitionId>> {
        if !span.keys.is_empty() || span.index != 0 || !self.tables.contains_key(&table) {
            return None;
        }
        let keys = span.key_range();
        let Some(run) = span.buckets else {
            return self.descriptor.ranges_of(table).iter().find(|range| range.keys == keys).map(|it| vec![it.id]);
        };
        let owned = |bucket| Some(PartitionId(bucket)).filter(|&it| self.descriptor.owns_bucket(it));
        (keys == KeyRange::default()).then(|| (run.start..run.end).map(owned).collect())?
    }
}

impl Group {
    /// `None` unless the span is whole partitions of this group.
    pub fn edition(&self, table: TableId, span: &Span) -> Option<Edition> {
        // The shape and the totals change together under this lock.
        let usage = self.usage.lock();
        let partitions = self.shape().whole_partitions(table, span)?;
        let totals = partitions.into_iter().filter_map(|partition| usage.get(&(table, partition)));
        Some(totals.fold(Edition::default(), |sum, total| Edition {
            last_tick: sum.last_tick.max(total.last_tick),
            rows: sum.rows + total.rows,
            bytes: sum.bytes + total.bytes,
        }))
    }
}
