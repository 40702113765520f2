//! The home group's steps: writing, reading and removing the transaction record.

use std::time::Duration;

use withy_model::TableId;
use withy_proto::peer::Done;
use withy_proto::store::{Attempt, Commit, TxnRecord, TxnStatus};

use crate::engine::{delete, put};
use crate::error::GroupError;
use crate::group::ReplicaState;
use crate::group::locks::{IntentChanges, TxnRecordChanges};
use crate::write::EntryWriter;
use crate::{faults, keys};

/// The status in an attempt's record, with what the entry has done so far.
fn status_of(writer: &EntryWriter<'_>, attempt: u64) -> Option<TxnStatus> {
    match writer.effects.txn_records.get(&attempt) {
        Some(record) => record.as_ref()?.status.clone(),
        None => writer.group.locks.lock().status(attempt),
    }
}

/// Writes the record of an attempt that has intents elsewhere. This is its commit point.
///
/// `skipped` has the numbers of the operations that were not applied. If no other group takes part,
/// there is no record and no status.
pub(crate) fn record_commit(
    writer: &mut EntryWriter<'_>,
    commit: Commit,
    tick: u64,
    mut skipped: Vec<u32>,
) -> Option<TxnStatus> {
    let attempt = commit.attempt?;
    skipped.sort_unstable();
    let status = TxnStatus {
        attempt: attempt.id,
        tick,
        skipped,
        last_turn: 0,
    };
    let record = TxnRecord {
        home: attempt.home,
        status: Some(status.clone()),
        keys: commit.keys,
        tables: commit.tables,
    };
    let key = keys::txn_record(writer.group.id, attempt.id);
    put(writer.batch, key, &record);
    if faults::is_planted("early-verdict") {
        publish_too_early(writer.group, attempt.id, record.clone());
    }
    writer.effects.txn_records.insert(attempt.id, Some(record));
    Some(status)
}

/// Notes in the record that this entry has just written how many turns of its attempt committed.
pub(crate) fn record_last_turn(writer: &mut EntryWriter<'_>, status: &TxnStatus) {
    if let Some(Some(record)) = writer.effects.txn_records.get_mut(&status.attempt) {
        record.status = Some(status.clone());
        let key = keys::txn_record(writer.group.id, status.attempt);
        put(writer.batch, key, record);
    }
}

/// A planted bug: it shows the record before the home's rows are in the engine.
fn publish_too_early(group: &ReplicaState, attempt: u64, record: TxnRecord) {
    let records = TxnRecordChanges::from([(attempt, Some(record))]);
    group.locks.lock().change(IntentChanges::new(), records);
    if attempt.is_multiple_of(8) {
        // As if the engine held the batch up, for long enough that a reader asks.
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Tells how an attempt ended. It is not running, so with no record by now it never commits.
pub(crate) fn inquire(writer: &EntryWriter<'_>, attempt: &Attempt) -> Result<Done, GroupError> {
    if let Some(home) = &attempt.home {
        // The record moves with its home in a split, so only the home's owner can tell.
        let table = writer.meta.tables.get(&TableId(home.table));
        let table = table.ok_or(GroupError::OtherDefinition)?;
        writer.meta.partition_of(table, &home.key)?;
    }
    Ok(Done {
        status: status_of(writer, attempt.id),
        ..Done::default()
    })
}

/// Removes an attempt's record, if it has one. All its intents must be resolved.
pub(crate) fn forget(writer: &mut EntryWriter<'_>, attempt: u64) {
    if status_of(writer, attempt).is_some() {
        writer.effects.txn_records.insert(attempt, None);
        delete(writer.batch, keys::txn_record(writer.group.id, attempt));
    }
}
