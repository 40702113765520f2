//! Reading one group's history of a table, as far as it is complete.
//!
//! A later write gets a tick above the clock, or above what the leader has promised, and an intent
//! commits at its own tick or above. Below those, nothing can be added. That holds for whatever a
//! replica has applied, so a stale one only gets less far.

use std::io;

use bytes::Bytes;
use withy_model::{Error, KeyRange, Reason, TableId};
use withy_proto::peer::history_page::Change;
use withy_proto::peer::{HistoryPage, HistoryRead};

use crate::error::{GroupError, damaged, decode, unreadable};
use crate::group::{GroupMeta, ReplicaState};
use crate::{faults, keys};

/// How much a page may look at, so that it is answered in time when it wants few keys.
const EXAMINED_BYTES: usize = 16 << 20;
/// What a change costs, apart from its size.
const CHANGE_COST_BYTES: usize = 64;

/// The error for a place that a table's history does not reach.
pub fn cursor_expired() -> Error {
    Error::new(
        Reason::CursorExpired,
        "the table's history does not reach back to the cursor; watch again with its initial rows",
    )
}

/// The caller has made the call's promise.
pub(crate) fn history(group: &ReplicaState, call: &HistoryRead) -> Result<HistoryPage, GroupError> {
    group.with_stable_meta(|meta| try_history(group, meta, call))
}

fn try_history(
    group: &ReplicaState,
    meta: &GroupMeta,
    call: &HistoryRead,
) -> Result<HistoryPage, GroupError> {
    let id = TableId(call.table);
    let table = meta.tables.get(&id);
    let table = table.filter(|table| table.history_kept().is_some());
    let table = table.ok_or(GroupError::OtherDefinition)?;
    // An entry publishes its changes, then its intents, and then its clock. They are read in reverse.
    let clock = group.clock();
    let pending = group.locks.lock().first_pending_tick(id);
    let pending = pending.filter(|_| !faults::is_planted("watch-past-intents"));
    let end = if meta.partitions_of(table).is_empty() {
        u64::MAX
    } else {
        pending.unwrap_or(u64::MAX).min(clock.max(call.promise) + 1)
    };
    let children = meta.children.iter().filter_map(|it| it.descriptor.as_ref());
    let mut page = HistoryPage {
        next_tick: end,
        clock,
        children: children.map(|child| child.group).collect(),
        table_version: table.version(),
        ..HistoryPage::default()
    };
    if call.limit_bytes == 0 {
        return Ok(page);
    }
    let mut state = group.history_state(id).map_err(unreadable)?;
    if call.tick <= state.last_tick && call.tick < end {
        fill(group, call, &mut page).map_err(unreadable)?;
        state = group.history_state(id).map_err(unreadable)?;
    }
    if call.tick < state.first_tick {
        return Err(cursor_expired().into());
    }
    Ok(page)
}

/// Adds the changes before the page's end, or ends it earlier.
fn fill(group: &ReplicaState, call: &HistoryRead, page: &mut HistoryPage) -> io::Result<()> {
    let table = TableId(call.table);
    let span = KeyRange {
        start: keys::history(group.id, table, call.tick, &call.key),
        end: Some(keys::history(group.id, table, page.next_tick, &[])),
    };
    let key_at = span.start.len() - call.key.len();
    let wanted = KeyRange {
        start: call.start.to_vec(),
        end: call.end.as_ref().map(|end| end.to_vec()),
    };
    let mut page_bytes = 0;
    let mut examined_bytes = 0;
    for pair in group.engine.view().range(&span, false) {
        let (place, entry) = pair?;
        let (prefix, key) = place
            .split_at_checked(key_at)
            .ok_or_else(|| damaged("the key of a change is cut short"))?;
        let tick = keys::last_number(prefix);
        if page_bytes >= call.limit_bytes as usize || examined_bytes >= EXAMINED_BYTES {
            page.next_tick = tick;
            page.next_key = Bytes::copy_from_slice(key);
            break;
        }
        let bytes = CHANGE_COST_BYTES + key.len() + entry.len();
        examined_bytes += bytes;
        if wanted.contains(key) {
            page_bytes += bytes;
            // Copied, since a slice would keep the engine's whole block alive.
            page.changes.push(Change {
                tick,
                key: Bytes::copy_from_slice(key),
                entry: Some(decode(Bytes::copy_from_slice(&entry))?),
            });
        }
    }
    Ok(())
}
