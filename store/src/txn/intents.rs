//! A participant's steps: writing intents, and resolving them.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use withy_model::TableId;
use withy_proto::peer::Done;
use withy_proto::store::intent::{LaterWrite, Write};
use withy_proto::store::{Attempt, Intent, Request, TableKey, TxnStatus};

use super::turns::{self, Turns};
use super::unlocked_targets;
use crate::engine::{delete, put};
use crate::error::{GroupError, damaged, decode};
use crate::group::GroupMeta;
use crate::group::locks::{HeldIntent, LockKey};
use crate::keys;
use crate::write::{EntryWriter, RequestResult, Target};

/// The attempt that has an intent on `key`, with what the entry has done so far.
fn holder(writer: &EntryWriter<'_>, key: &LockKey) -> Option<u64> {
    let attempt = |held: &HeldIntent| held.attempt.id;
    match writer.effects.intents.get(key) {
        Some(changed) => changed.as_ref().map(attempt),
        None => writer.group.locks.lock().intents.get(key).map(attempt),
    }
}

/// Evaluates the request and puts an intent on each of its keys.
///
/// It locks them even if an operation is refused, so that the refusal still holds when the home
/// records it.
pub(crate) fn prepare(
    writer: &mut EntryWriter<'_>,
    request: &Request,
    attempt: &Attempt,
) -> RequestResult {
    let targets = match unlocked_targets(writer, request, Some(attempt.id)) {
        Ok(targets) => targets,
        Err(error) => return Ok(Err(error)),
    };
    let Turns { effects, answers } = turns::evaluate(writer, targets, &request.operations)?;
    let tick = writer.next_tick(0);
    let changes = effects.iter().flat_map(|(_, it)| it.global_changes());
    let changes = changes.collect();
    let mut intents = BTreeMap::<LockKey, Intent>::new();
    for (turn, effect) in effects {
        let table = effect.target.table.id();
        let intent = intents.entry((table, effect.key.clone()));
        let intent = intent.or_insert_with(|| Intent {
            attempt: Some(attempt.clone()),
            table_key: Some(TableKey {
                table: table.0,
                key: effect.key,
            }),
            number: effect.number,
            tick,
            ..Intent::default()
        });
        match effect.new {
            Some(body) if turn > 0 => intent.later.push(LaterWrite { turn, body }),
            Some(body) => intent.write = Some(body.map_or(Write::Delete(true), Write::Put)),
            None => {}
        }
    }
    for (lock, intent) in intents {
        if holder(writer, &lock).is_some() {
            continue;
        }
        let (table, key) = &lock;
        let key = keys::intent(writer.group.id, *table, key);
        put(writer.batch, key, &intent);
        let held = HeldIntent::of(&intent);
        writer.effects.intents.insert(lock, Some(held));
    }
    Ok(Ok(Done {
        answers,
        changes,
        tick,
        ..Done::default()
    }))
}

/// Removes the attempt's intents on the request's keys, and writes the rows of those that
/// committed.
pub(crate) fn resolve(
    writer: &mut EntryWriter<'_>,
    request: &Request,
    status: &TxnStatus,
) -> RequestResult {
    let targets = match targets_of_any_version(writer.meta, request) {
        Ok(targets) => targets,
        Err(error) => return Ok(Err(error)),
    };
    let progress = &mut writer.applying.progress;
    let last_tick = status.tick + u64::from(status.last_turn);
    progress.clock = progress.clock.max(last_tick);
    for (target, operation) in targets.into_iter().zip(&request.operations) {
        let lock = (target.table.id(), operation.key.clone());
        if holder(writer, &lock) != Some(status.attempt) {
            continue;
        }
        let intent = take_intent(writer, lock)?;
        for LaterWrite { turn, body } in committed_writes(intent, status) {
            let mut effect = writer.begin_effect(target, operation)?;
            effect.new = Some(body);
            // An index that was created after the intent cannot refuse a committed write. Its build
            // meets the row, and fails.
            effect.derive_index_changes().ok();
            writer.store(effect, status.tick + u64::from(turn))?;
        }
    }
    Ok(Ok(Done::default()))
}

/// The targets of a request's operations, whichever versions their tables have by now.
fn targets_of_any_version<'a>(
    meta: &'a GroupMeta,
    request: &Request,
) -> Result<Vec<Target<'a>>, GroupError> {
    let mut targets = Vec::new();
    for operation in &request.operations {
        // A missing table need not be a dropped one: so far only this group's child may have it.
        let table = meta.tables.get(&TableId(operation.table));
        let table = table.ok_or(GroupError::OtherDefinition)?;
        let partition = meta.partition_of(table, &operation.key)?;
        targets.push(Target { table, partition });
    }
    Ok(targets)
}

/// What an intent writes, given how its attempt ended.
///
/// An abort has the tick 0, and a late repeat of a prepare has a tick above the commit's. So one
/// comparison drops both.
fn committed_writes(intent: Intent, status: &TxnStatus) -> Vec<LaterWrite> {
    let is_skipped = status.skipped.binary_search(&intent.number).is_ok();
    if intent.tick > status.tick || is_skipped {
        return Vec::new();
    }
    let first = intent.write.map(|write| match write {
        Write::Put(body) => Some(body),
        Write::Delete(_) => None,
    });
    let first = first.map(|body| LaterWrite { turn: 0, body });
    let writes = first.into_iter().chain(intent.later);
    writes.filter(|it| it.turn <= status.last_turn).collect()
}

/// Reads an intent that exists, and removes it.
fn take_intent(writer: &mut EntryWriter<'_>, lock: LockKey) -> io::Result<Intent> {
    let (table, row_key) = &lock;
    let key = keys::intent(writer.group.id, *table, row_key);
    let stored = writer
        .read(&key)?
        .ok_or_else(|| damaged("an intent is missing"))?;
    delete(writer.batch, key);
    writer.effects.intents.insert(lock, None);
    decode(Bytes::from_owner(stored))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_intent_is_written_unless_it_was_aborted_skipped_or_made_after_the_commit() {
        let is_written = |commit_tick, skipped: &[u32]| {
            let intent = Intent {
                number: 4,
                tick: 10,
                write: Some(Write::Delete(true)),
                ..Intent::default()
            };
            let status = TxnStatus {
                attempt: 1,
                tick: commit_tick,
                skipped: skipped.to_vec(),
                last_turn: 0,
            };
            !committed_writes(intent, &status).is_empty()
        };
        assert!(is_written(10, &[]));
        assert!(is_written(11, &[3, 5]));
        assert!(!is_written(0, &[]));
        assert!(!is_written(11, &[3, 4]));
        assert!(!is_written(9, &[]));
    }
}
