//! Beginning, cutting and ending the histories of tables.
//!
//! A history's first tick rises in the batch that gives its older changes up, and those are cleared
//! later. So a reader who checks that tick afterwards has missed none.

use std::io;

use withy_model::TableId;
use withy_proto::store::{AgeHistory, HistoryState};

use super::meta_update::MetaUpdate;
use crate::engine::{delete, put};
use crate::group::ReplicaState;
use crate::group::history::{aging, changes, keep_micros};
use crate::keys;

/// Begins and ends histories, as the next metadata's tables have them.
pub(super) fn follow_definitions(update: &mut MetaUpdate, group: &ReplicaState) -> io::Result<()> {
    let old = group.meta();
    for &table in old.tables.keys().chain(update.meta.tables.keys()) {
        let key = keys::history_state(group.id, table);
        match (keep_micros(&old, table), keep_micros(&update.meta, table)) {
            (None, Some(_)) => {
                let totals = update.usage.values().filter(|it| it.table == table.0);
                let state = HistoryState {
                    first_tick: totals.map(|it| it.last_tick + 1).max().unwrap_or(0),
                    ..HistoryState::default()
                };
                put(&mut update.batch, key, &state);
            }
            (Some(_), None) if !update.batch.contains_key(&key[..]) => {
                let state = group.history_state(table)?;
                if state.written_bytes > state.dropped_bytes {
                    let all = changes(group, table, state.first_tick, state.last_tick + 1);
                    update.abandoned.push(all);
                }
                delete(&mut update.batch, key);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns whether the command changed anything.
pub(super) fn age(
    update: &mut MetaUpdate,
    group: &ReplicaState,
    command: AgeHistory,
) -> io::Result<bool> {
    let table = TableId(command.table);
    let Some((old, new)) = aging(group, &command)? else {
        return Ok(false);
    };
    if new.first_tick > old.first_tick {
        let cut = changes(group, table, old.first_tick, new.first_tick);
        update.abandoned.push(cut);
    }
    put(
        &mut update.batch,
        keys::history_state(group.id, table),
        &new,
    );
    Ok(true)
}
