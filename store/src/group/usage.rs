//! The *totals*: how many rows and bytes each partition holds of each table. They are exact.
//!
//! A log entry's write record carries the totals that the entry changed, which spares a key for
//! each. They are checkpointed under keys of their own from time to time, and always before such a
//! record is removed.

use std::collections::BTreeMap;
use std::io;

use withy_model::{PartitionId, RangePartition, TableId};
use withy_proto::store::Usage;

use crate::engine::Engine;
use crate::keys;

/// One partition's part of one table or local index.
pub(crate) type Slot = (TableId, PartitionId);
pub(crate) type Usages = BTreeMap<Slot, Usage>;

pub(crate) fn slot_of(usage: &Usage) -> Slot {
    (TableId(usage.table), PartitionId(usage.partition))
}

pub(crate) fn empty((table, partition): Slot) -> Usage {
    Usage {
        table: table.0,
        partition: partition.0,
        ..Usage::default()
    }
}

/// Counts the rows of a range by reading them.
pub(crate) fn measure(engine: &dyn Engine, range: &RangePartition) -> io::Result<Usage> {
    let prefix = keys::row(range.table, range.id, &[]);
    let mut total = empty((range.table, range.id));
    for pair in engine.view().range(&range.keys.under(&prefix), false) {
        let (key, row) = pair?;
        total.rows += 1;
        total.bytes += (key.len() - prefix.len() + row.len()) as u64;
    }
    Ok(total)
}

/// Adds up each table's totals over its partitions.
pub(crate) fn by_table(usage: &Usages) -> Vec<Usage> {
    let mut sizes: Vec<Usage> = Vec::new();
    for total in usage.values() {
        match sizes.last_mut() {
            Some(size) if size.table == total.table => {
                size.rows += total.rows;
                size.bytes += total.bytes;
            }
            _ => sizes.push(Usage {
                table: total.table,
                rows: total.rows,
                bytes: total.bytes,
                ..Usage::default()
            }),
        }
    }
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tables_size_is_the_sum_of_its_partitions() {
        let total = |table, partition, rows: u64| Usage {
            table,
            partition,
            rows,
            bytes: 10 * rows,
            last_tick: 0,
        };
        let totals = [total(2, 1, 3), total(3, 1, 5), total(2, 4, 4)];
        let usage = Usages::from(totals.map(|total| (slot_of(&total), total)));
        assert_eq!(by_table(&usage), [total(2, 0, 7), total(3, 0, 5)]);
    }
}
