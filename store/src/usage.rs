//! The rows and bytes that each partition holds of each table. They are exact.
//!
//! An entry's record carries the totals that it changed, which spares a key for each. They are written under keys of
//! their own from time to time, and always before such a record is removed.

use std::collections::BTreeMap;

use withy_model::{PartitionId, TableId};
use withy_proto::store::Usage;

use crate::engine::{Batch, put};
use crate::group::Ledger;
use crate::{Group, keys};

pub(crate) type Slot = (TableId, PartitionId);
pub(crate) type Usages = BTreeMap<Slot, Usage>;

pub(crate) fn slot_of(usage: &Usage) -> Slot {
    (TableId(usage.table), PartitionId(usage.partition))
}

pub(crate) fn empty((table, partition): Slot) -> Usage {
    Usage { table: table.0, partition: partition.0, ..Usage::default() }
}

impl Group {
    /// Writes the totals that only records hold. One that `usage` lacks is removed.
    pub(crate) fn save_usage(&self, ledger: &mut Ledger, usage: &Usages, batch: &mut Batch) {
        for slot in std::mem::take(&mut ledger.uncounted) {
            let key = keys::usage(self.id, slot.0, slot.1);
            match usage.get(&slot) {
                Some(total) => put(batch, key, total),
                None => drop(batch.insert(key.into(), None)),
            }
        }
        ledger.progress.first_uncounted_record = ledger.progress.next_record;
    }
}
