//! What becomes of intents and transaction records when a group gives up keys. An intent follows
//! its key, and a record follows its home.

use std::io;

use withy_model::{GroupId, TableId};

use crate::engine::{Batch, delete, put};
use crate::group::{GroupMeta, ReplicaState};
use crate::keys;

/// The new group of a split.
pub(crate) struct SplitChild {
    pub meta: GroupMeta,
    /// Whether this node has a replica of it, whose first state is in the split's batch.
    pub is_local: bool,
}

impl SplitChild {
    /// The child's id, if this node has a replica of it.
    pub fn local_id(&self) -> Option<GroupId> {
        self.is_local.then_some(self.meta.descriptor.group)
    }
}

/// Removes the intents on keys that `next` does not own, and the records whose home `child` owns.
/// The child gets what is its own, if it is on this node. Returns whether anything was removed.
///
/// A record whose home table was dropped stays, since other tables may still hold its intents.
pub(crate) fn hand_over(
    group: &ReplicaState,
    next: &GroupMeta,
    child: Option<&SplitChild>,
    batch: &mut Batch,
) -> io::Result<bool> {
    let locks = group.locks.lock();
    let keys_before = batch.len();
    let new_owner = |table: TableId, key: &[u8]| child.filter(|child| child.meta.owns(table, key));
    for (table, key) in locks.intents.keys() {
        if next.owns(*table, key) {
            continue;
        }
        let own_key = keys::intent(group.id, *table, key);
        if let Some(child) = new_owner(*table, key).and_then(SplitChild::local_id) {
            let intent = group.engine.get(&own_key)?;
            batch.insert(keys::intent(child, *table, key).into(), intent);
        }
        delete(batch, own_key);
    }
    for (&table, held) in &locks.tables {
        // Both halves of a split have all blocks, and each applies the rows that it owns.
        for tick in held.blocks.iter().copied().chain([0]) {
            let own_key = keys::staged(group.id, table, tick);
            if !next.tables.contains_key(&table) {
                delete(batch, own_key);
            } else if let Some(child) = child.and_then(SplitChild::local_id) {
                let block = group.engine.get(&own_key)?;
                batch.insert(keys::staged(child, table, tick).into(), block);
            }
        }
    }
    for (&attempt, (record, _)) in &locks.records {
        let home = record.home.as_ref();
        let Some(child) = home.and_then(|home| new_owner(TableId(home.table), &home.key)) else {
            continue;
        };
        if let Some(child) = child.local_id() {
            put(batch, keys::txn_record(child, attempt), record);
        }
        delete(batch, keys::txn_record(group.id, attempt));
    }
    Ok(batch.len() > keys_before)
}
