//! How far back a table's history reaches.
//!
//! Ticks are not times, so a history is cut at *marks*: a leader notes from time to time how far it
//! has come, and what lies before a mark goes once that is old enough.

use std::io;

use withy_model::{KeyRange, TableId};
use withy_proto::store::history_state::Mark;
use withy_proto::store::{AgeHistory, HistoryState};

use super::{GroupMeta, ReplicaState};
use crate::keys::{self, Part};

/// A history has about this many marks, and so outlasts its time by up to two parts in as many.
const MARKS: i64 = 16;

/// `None` if the table has no history.
pub(crate) fn keep_micros(meta: &GroupMeta, table: TableId) -> Option<i64> {
    let keep = meta.tables.get(&table)?.history_kept()?;
    Some(keep.as_micros() as i64)
}

/// The spans of the group's changes that were given up, in order. They may still be waiting to be
/// cleared.
pub(crate) fn given_up(group: &ReplicaState, meta: &GroupMeta) -> io::Result<Vec<KeyRange>> {
    let mut kept = Vec::new();
    for &table in meta.tables.keys() {
        if keep_micros(meta, table).is_some() {
            let first_tick = group.history_state(table)?.first_tick;
            kept.push(changes(group, table, first_tick, u64::MAX));
        }
    }
    Ok(KeyRange::prefix(&keys::part(group.id, Part::History)).without(&kept))
}

pub(crate) fn changes(
    group: &ReplicaState,
    table: TableId,
    from_tick: u64,
    to_tick: u64,
) -> KeyRange {
    KeyRange {
        start: keys::history(group.id, table, from_tick, &[]),
        end: Some(keys::history(group.id, table, to_tick, &[])),
    }
}

/// A history's state before and after the command, if those differ.
pub(crate) fn aging(
    group: &ReplicaState,
    command: &AgeHistory,
) -> io::Result<Option<(HistoryState, HistoryState)>> {
    let table = TableId(command.table);
    let Some(keep_micros) = keep_micros(&group.meta(), table) else {
        return Ok(None);
    };
    let old = group.history_state(table)?;
    let new = aged(old.clone(), keep_micros, command);
    Ok((new != old).then_some((old, new)))
}

fn aged(mut state: HistoryState, keep_micros: i64, now: &AgeHistory) -> HistoryState {
    if let Some(cut) = now.cut {
        if cut.tick > state.first_tick && cut.tick <= state.last_tick + 1 {
            state.first_tick = cut.tick;
            state.dropped_bytes = cut.bytes.clamp(state.dropped_bytes, state.written_bytes);
            state.marks.retain(|mark| mark.tick > cut.tick);
        }
        return state;
    }
    let is_old = |mark: &&Mark| mark.micros + keep_micros <= now.earliest_micros;
    let old_marks = state.marks.iter().take_while(is_old).count();
    if let Some(mark) = state.marks.drain(..old_marks).next_back() {
        state.first_tick = state.first_tick.max(mark.tick);
        state.dropped_bytes = mark.bytes;
    }
    let last = state.marks.last();
    let has_grown = state.written_bytes > last.map_or(state.dropped_bytes, |mark| mark.bytes);
    if has_grown && last.is_none_or(|mark| mark.micros + keep_micros / MARKS <= now.latest_micros) {
        state.marks.push(Mark {
            micros: now.latest_micros,
            tick: state.last_tick + 1,
            bytes: state.written_bytes,
        });
    }
    state
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(state: HistoryState, micros: i64) -> HistoryState {
        let now = AgeHistory {
            table: 2,
            earliest_micros: micros,
            latest_micros: micros + 10,
            cut: None,
        };
        aged(state, 1_600, &now)
    }

    #[test]
    fn a_change_goes_only_once_it_is_surely_as_old_as_the_table_keeps_them() {
        let mut state = HistoryState {
            last_tick: 7,
            written_bytes: 50,
            ..HistoryState::default()
        };
        state = at(state, 0);
        state.last_tick = 9;
        state.written_bytes = 80;
        assert_eq!(at(state.clone(), 99), state, "the last mark is too new");

        state = at(state, 1_609);
        assert_eq!((state.first_tick, state.marks.len()), (0, 2));
        state = at(state, 1_610);
        assert_eq!((state.first_tick, state.dropped_bytes), (8, 50));
        state = at(state, 9_000);
        assert_eq!((state.first_tick, state.dropped_bytes), (10, 80));
        assert!(state.marks.is_empty());
    }
}
