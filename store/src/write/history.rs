//! Recording a table's changes for watches, in the same batch as their rows.
//!
//! A group keeps one sequence for each table, in order of tick and key. It holds the changes that
//! this group applied, so it stays behind in a split, and moves with the group's replicas.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use bytes::Bytes;
use prost::Message;
use withy_model::TableId;
use withy_proto::store::{HistoryEntry, HistoryState};

use super::RowEffect;
use crate::engine::{Batch, put};
use crate::group::ReplicaState;
use crate::{faults, keys};

/// The histories that one log entry has added to.
#[derive(Default)]
pub(crate) struct HistoryWriter(BTreeMap<TableId, HistoryState>);

impl HistoryWriter {
    /// Adds an effect that is written at `tick`, if its table has a history.
    pub fn record(
        &mut self,
        group: &ReplicaState,
        batch: &mut Batch,
        effect: &RowEffect<'_>,
        tick: u64,
    ) -> io::Result<()> {
        let table = effect.target.table;
        let body = effect.new.as_ref().and_then(Option::as_ref);
        if table.history_kept().is_none() || body.is_none() && effect.old.is_none() {
            return Ok(());
        }
        let state = match self.0.entry(table.id()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(group.history_state(table.id())?),
        };
        // An intent can be resolved at a tick that the history no longer reaches.
        if tick < state.first_tick || faults::is_planted("lost-change") && tick.is_multiple_of(31) {
            return Ok(());
        }
        let entry = HistoryEntry {
            old: effect
                .old
                .clone()
                .map(Bytes::from_owner)
                .unwrap_or_default(),
            body: body.cloned().unwrap_or_default(),
            expired: effect.is_expired,
        };
        let key = keys::history(group.id, table.id(), tick, &effect.key);
        state.last_tick = state.last_tick.max(tick);
        state.written_bytes += (key.len() + entry.encoded_len()) as u64;
        put(batch, key, &entry);
        Ok(())
    }

    pub fn finish(self, group: &ReplicaState, batch: &mut Batch) {
        for (table, state) in self.0 {
            put(batch, keys::history_state(group.id, table), &state);
        }
    }
}
