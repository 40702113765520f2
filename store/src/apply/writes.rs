//! Applying an entry of writes: its requests in order, and then its write record.
//!
//! The *write record* holds the answers by request id, and the totals that changed. Records expire
//! by the group's *age*: the time that its leaders have logged, in which no wall clock has a part.

use std::io;

use withy_model::limits;
use withy_proto::store::{Record, Writes};

use super::request::RequestApplier;
use crate::engine::{Batch, delete, put};
use crate::group::{ApplyState, ReplicaState};
use crate::keys;
use crate::raft_types::Outcome;
use crate::write::{ApplyEffects, EntryWriter, HistoryWriter};

/// The most write records that one entry removes.
const MAX_EXPIRED_AT_ONCE: u64 = 16_384;
/// The totals are checkpointed once more than so many write records were made since the last time.
const CHECKPOINT_RECORDS: u64 = 1_024;

/// Advances the group's age by an entry of the term `term`.
pub(super) fn advance_age(applying: &mut ApplyState, writes: &Writes, term: u64) {
    // A proposal that waited through an election counts time that another leader may have counted
    // too.
    if writes.term == term {
        applying.progress.age_ms += writes.elapsed_ms;
    }
}

/// Adds an entry of the term `term` to `batch`. The caller publishes the effects once that is
/// committed.
pub(super) fn apply(
    group: &ReplicaState,
    applying: &mut ApplyState,
    writes: Writes,
    term: u64,
    batch: &mut Batch,
) -> io::Result<(Outcome, ApplyEffects)> {
    expire_records(group, applying, batch);
    let meta = group.meta();
    let writer = EntryWriter {
        group,
        meta: &meta,
        applying,
        batch,
        effects: ApplyEffects::default(),
        history: HistoryWriter::default(),
        output_bytes: 0,
        now_micros: writes.now_micros,
    };
    let mut applier = RequestApplier::new(writer, term);
    let results = writes
        .requests
        .into_iter()
        .map(|request| applier.apply(request))
        .collect::<io::Result<_>>()?;
    let (answered, effects) = applier.finish();
    if !answered.is_empty() || !effects.usage.is_empty() {
        let record = Record {
            age_ms: applying.progress.age_ms,
            requests: answered,
            usage: effects.usage.values().copied().collect(),
        };
        let number = applying.progress.next_record;
        put(batch, keys::write_record(group.id, number), &record);
        applying.requests.remember(number, &record);
        applying.dirty_slots.extend(effects.usage.keys());
        applying.progress.next_record += 1;
    }
    Ok((Outcome::Written(results), effects))
}

/// Removes the write records whose request ids are past their retention. It checkpoints the totals
/// if one of those records held the only copy, or if many records have gathered.
fn expire_records(group: &ReplicaState, applying: &mut ApplyState, batch: &mut Batch) {
    let progress = &mut applying.progress;
    let retention_ms = limits::REQUEST_ID_RETENTION.as_millis() as u64;
    let oldest_ms = progress.age_ms.saturating_sub(retention_ms);
    for _ in 0..MAX_EXPIRED_AT_ONCE {
        let number = progress.first_record;
        if !applying.requests.forget_before(number, oldest_ms) {
            break;
        }
        delete(batch, keys::write_record(group.id, number));
        progress.first_record += 1;
    }
    let recent = progress.next_record.saturating_sub(CHECKPOINT_RECORDS);
    if progress.first_uncounted_record < progress.first_record.max(recent) {
        applying.checkpoint_usage(group.id, &group.usage.lock(), batch);
    }
}
