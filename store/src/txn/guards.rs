//! Checking that what a transaction scanned is unchanged since its snapshot, which rules out
//! phantoms and write skew.
//!
//! A write matters if its row is within a guard as it was at the snapshot, or as it is now. This is
//! a read at the leader, and nothing of it is logged.

use bytes::Bytes;
use withy_model::{BoundFilter, KeyRange, SnapshotId, Table, TableId, stored};
use withy_proto::decode_all;
use withy_proto::peer::Lock;
use withy_proto::store::intent::Write;
use withy_proto::store::{Guard, Guards, Intent};

use crate::error::{GroupError, decode, unreadable};
use crate::group::{GroupMeta, ReplicaState};
use crate::keys;
use crate::read::ReadView;

/// A guard whose conditions were checked against its table.
struct BoundGuard<'a> {
    guard: &'a Guard,
    conditions: Vec<Vec<BoundFilter>>,
}

/// All guards of one table.
struct Guarded<'a> {
    table: &'a Table,
    guards: Vec<BoundGuard<'a>>,
}

impl<'a> Guarded<'a> {
    fn by_table(meta: &'a GroupMeta, guards: &'a Guards) -> Result<Vec<Self>, GroupError> {
        let mut all = Vec::new();
        for of_table in guards.guards.chunk_by(|a, b| a.table == b.table) {
            let table = meta.tables.get(&TableId(of_table[0].table));
            let table = table.ok_or(GroupError::OtherDefinition)?;
            let mut guards = Vec::new();
            for guard in of_table {
                // A frozen table's next writes go to its copy, whose groups have promised nothing.
                let is_same = [0, table.version()].contains(&guard.table_version)
                    && guard.changed_at == table.spec().lineage.changed_at
                    && table.stage().takes_writes();
                if !is_same {
                    return Err(GroupError::OtherDefinition);
                }
                let conditions = guard.conditions.iter();
                let conditions = conditions.map(|it| table.bind(decode_all(it.filters.clone())?));
                let conditions = conditions.collect::<Result<_, _>>()?;
                guards.push(BoundGuard { guard, conditions });
            }
            all.push(Self { table, guards });
        }
        Ok(all)
    }

    fn around(&self, key: &[u8]) -> impl Iterator<Item = &BoundGuard<'a>> {
        self.guards.iter().filter(move |it| {
            let spans = &it.guard.spans;
            let before = spans.partition_point(|span| span.start <= key);
            let last = spans[..before].last();
            last.is_some_and(|span| span.end.as_ref().is_none_or(|end| *end > key))
        })
    }

    fn has_body(&self, key: &[u8], body: &[u8]) -> Result<bool, GroupError> {
        let row = self.table.decode_row(key, body)?;
        let holds = |any: &Vec<BoundFilter>| any.iter().any(|filter| filter.matches(&row));
        Ok(self.around(key).any(|it| it.conditions.iter().all(holds)))
    }

    /// Whether the row that a view has under a key is within some guard.
    fn has(&self, meta: &GroupMeta, view: &ReadView<'_>, key: &[u8]) -> Result<bool, GroupError> {
        let partition = self
            .around(key)
            .next()
            .map(|_| meta.partition_of(self.table, key));
        let Some(Ok(partition)) = partition else {
            return Ok(false);
        };
        match view
            .get(&keys::row(self.table.id(), partition, key))
            .map_err(unreadable)?
        {
            Some(row) => self.has_body(key, stored::split(&row)?.1),
            None => Ok(false),
        }
    }
}

/// The intents of attempts other than `own` that would change what is within the guards.
pub(crate) fn intents_in_guards(
    group: &ReplicaState,
    guards: &Guards,
    own: Option<u64>,
) -> Result<Vec<Lock>, GroupError> {
    let meta = group.meta();
    let mut found = Vec::new();
    for guarded in Guarded::by_table(&meta, guards)? {
        let table = guarded.table.id();
        let all = [KeyRange::default()];
        let locks = group.locks.lock().pending_writes(table, all, u64::MAX);
        let present = ReadView::new(group, None, table)?;
        for lock in locks {
            if lock.attempt.as_ref().map(|it| it.id) == own {
                continue;
            }
            let mut matters = !lock.tables.is_empty();
            for key in lock.keys.iter().map(|it| &it.key) {
                matters = matters
                    || guarded.has(&meta, &present, key)?
                    || would_enter(group, &guarded, key)?;
            }
            found.extend(matters.then_some(lock));
        }
    }
    Ok(found)
}

/// Whether the intent on a key may put a row that is within some guard.
fn would_enter(
    group: &ReplicaState,
    guarded: &Guarded<'_>,
    key: &[u8],
) -> Result<bool, GroupError> {
    if guarded.around(key).next().is_none() {
        return Ok(false);
    }
    let stored = group
        .engine
        .get(&keys::intent(group.id, guarded.table.id(), key));
    // One that has just been resolved may not be among the recent writes yet.
    let Some(stored) = stored.map_err(unreadable)? else {
        return Ok(true);
    };
    let intent: Intent = decode(Bytes::from_owner(stored)).map_err(unreadable)?;
    match intent.write {
        _ if !intent.later.is_empty() => Ok(true),
        Some(Write::Put(body)) => guarded.has_body(key, &body),
        Some(Write::Delete(_)) | None => Ok(false),
    }
}

/// Whether no write since the snapshot has changed what is within the guards. If the recent writes
/// do not reach back that far, any write to one of their tables counts.
pub(crate) fn guards_hold(group: &ReplicaState, guards: &Guards) -> Result<bool, GroupError> {
    group.with_stable_meta(|meta| {
        for guarded in Guarded::by_table(meta, guards)? {
            if is_changed(group, meta, &guarded, guards)? {
                return Ok(false);
            }
        }
        Ok(true)
    })
}

fn is_changed(
    group: &ReplicaState,
    meta: &GroupMeta,
    guarded: &Guarded<'_>,
    guards: &Guards,
) -> Result<bool, GroupError> {
    let table = guarded.table.id();
    let tick = guards.snapshot_tick;
    let is_written = {
        let totals = group.usage.lock();
        let from_table = totals.range((table, Default::default())..);
        let mut own = from_table.take_while(|((id, _), _)| *id == table);
        own.any(|(_, total)| total.last_tick > tick)
    };
    if !is_written || guarded.guards.iter().all(|it| it.guard.spans.is_empty()) {
        return Ok(false);
    }
    let Some(mut written) = group.recent.lock().since(table, tick) else {
        return Ok(true);
    };
    written.sort_unstable();
    written.dedup();
    written.retain(|key| guarded.around(key).next().is_some());
    let snapshot = SnapshotId {
        number: guards.snapshot,
        tick: Some(tick),
    };
    let Ok(past) = ReadView::new(group, Some(snapshot), table) else {
        return Ok(true);
    };
    let present = ReadView::new(group, None, table)?;
    for key in written {
        if guarded.has(meta, &past, &key)? || guarded.has(meta, &present, &key)? {
            return Ok(true);
        }
    }
    Ok(false)
}
