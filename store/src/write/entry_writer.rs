//! Putting writes into the batch of a log entry: rows, their local index entries, the old versions
//! of both, their totals, and the rows' expiries and history.
//!
//! An entry reads its own writes. Nobody else sees any of them until the batch is committed, and
//! then the [`ApplyEffects`] are published.

use std::io;

use withy_model::{Result, levels, stored};
use withy_proto::peer::Done;
use withy_proto::store::{Answer, Operation};

use super::answer::refuse_on_error;
use super::{EvaluatedBatch, HistoryWriter, RowEffect, Target, unique};
use crate::engine::{Batch, Slice};
use crate::error::{GroupError, damaged};
use crate::group::feed::FollowedWrite;
use crate::group::locks::TableIntentChanges;
use crate::group::locks::{IntentChanges, TxnRecordChanges};
use crate::group::recent::RecentWrite;
use crate::group::usage::{self, Slot, Usages};
use crate::group::{ApplyState, GroupMeta, ReplicaState};
use crate::{faults, keys};

/// What a request gives: its answers, or why the group did not carry it out. The outer error is a
/// local fault.
pub(crate) type RequestResult = io::Result<Result<Done, GroupError>>;

/// The changes to a replica's state in memory that wait for an entry's batch to be committed.
#[derive(Default)]
pub(crate) struct ApplyEffects {
    /// The new totals of the slots that were written.
    pub usage: Usages,
    pub intents: IntentChanges,
    pub table_intents: TableIntentChanges,
    pub txn_records: TxnRecordChanges,
    pub followed: Vec<FollowedWrite>,
    pub recent: Vec<RecentWrite>,
    /// The times at which written rows expire.
    pub expiries: Vec<(Slot, i64)>,
}

/// A write to one entry of a global index.
pub(crate) struct GlobalEntry<'a> {
    pub target: Target<'a>,
    pub key: Vec<u8>,
    /// `None` removes the entry.
    pub body: Option<Vec<u8>>,
}

/// One log entry of writes on its way into a batch.
pub(crate) struct EntryWriter<'a> {
    pub group: &'a ReplicaState,
    pub meta: &'a GroupMeta,
    pub applying: &'a mut ApplyState,
    pub batch: &'a mut Batch,
    pub effects: ApplyEffects,
    pub history: HistoryWriter,
    /// The size of the rows that were written, and of those that evaluated batches return.
    pub output_bytes: usize,
    /// The leader's wall clock, as the entry has it.
    pub now_micros: u64,
}

impl<'a> EntryWriter<'a> {
    /// Advances the group's hybrid logical clock: past the last tick, and to at least the leader's
    /// wall clock and `least`.
    pub fn next_tick(&mut self, least: u64) -> u64 {
        let clock = &mut self.applying.progress.clock;
        *clock = self.now_micros.max(*clock + 1).max(least);
        *clock
    }

    /// The value under an engine key, with what the entry has written so far.
    pub fn read(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        match self.batch.get(key) {
            Some(written) => Ok(written.clone()),
            None => self.group.engine.get(key),
        }
    }

    /// Has each answer name its table, which a replica of level 1 would not record.
    pub fn note_tables(&self, targets: &[Target<'_>], answers: &mut [Answer]) {
        if self.meta.level >= levels::ALTER_TABLE.level {
            for (answer, target) in answers.iter_mut().zip(targets) {
                answer.table = target.table.id().0;
            }
        }
    }

    /// Reads the row of an operation, and returns an effect that does nothing to it yet.
    pub fn begin_effect(
        &self,
        target: Target<'a>,
        operation: &Operation,
    ) -> io::Result<RowEffect<'a>> {
        let old = self.read(&target.row_key(&operation.key))?;
        Ok(RowEffect::new(target, operation, old))
    }

    /// Evaluates operations that are applied together, and writes nothing. A refusal of them as a
    /// whole stands in the last answer.
    pub fn evaluate(
        &mut self,
        targets: Vec<Target<'a>>,
        operations: &[Operation],
    ) -> io::Result<EvaluatedBatch<'a>> {
        let mut evaluated = EvaluatedBatch::new(targets.clone(), operations, |key| self.read(key))?;
        self.output_bytes += evaluated.returned_bytes();
        self.note_tables(&targets, &mut evaluated.answers);
        let result = self.check_local_terms(&evaluated.effects)?;
        if let Some(last) = evaluated.answers.last_mut()
            && last.refusal.is_none()
        {
            refuse_on_error(last, result)?;
        }
        Ok(evaluated)
    }

    /// Refuses effects that together would give two rows one term of a unique local index.
    pub fn check_local_terms(&self, effects: &[RowEffect<'_>]) -> io::Result<Result<()>> {
        unique::check_local_terms(&*self.group.engine, self.batch, effects)
    }

    /// Writes an effect's row and local index entries at `tick`.
    pub fn store(&mut self, effect: RowEffect<'_>, tick: u64) -> io::Result<()> {
        let partition = effect.target.partition;
        if let Some(body) = &effect.new {
            let slot = (effect.target.table.id(), partition);
            let key = effect.target.row_key(&effect.key);
            // To readers, a row that keeps its version has not changed.
            if effect.kept_version.is_none() {
                self.history.record(self.group, self.batch, &effect, tick)?;
                if !self.meta.pins.open.is_empty() {
                    self.effects.recent.push(RecentWrite {
                        table: effect.target.table.id(),
                        key: Slice::new(&effect.key),
                        tick,
                    });
                }
            }
            let old = effect.old.as_deref();
            self.move_expiry(effect.target, &effect.key, old, body.as_deref())?;
            self.replace(
                slot,
                key,
                effect.key.len(),
                effect.old,
                body.as_deref(),
                effect.kept_version.unwrap_or(tick),
            )?;
        }
        for change in effect.changes.iter().filter(|it| it.index.is_local()) {
            if faults::is_planted("skipped-index-write") && tick.is_multiple_of(31) {
                continue;
            }
            let slot = (change.index.id(), partition);
            let key = keys::index_entry(change.index.id(), partition, &change.key);
            let old = self.read(&key)?;
            self.replace(
                slot,
                key,
                change.key.len(),
                old,
                change.body.as_deref(),
                tick,
            )?;
        }
        Ok(())
    }

    /// Writes a row whose key is known to be free, in a hidden table that has no index.
    pub fn store_new(
        &mut self,
        target: Target<'_>,
        key: &[u8],
        body: &[u8],
        tick: u64,
    ) -> io::Result<()> {
        let slot = (target.table.id(), target.partition);
        self.move_expiry(target, key, None, Some(body))?;
        self.replace(slot, target.row_key(key), key.len(), None, Some(body), tick)
    }

    /// Keeps the index by expiry exact, as the stored row `old` is replaced with `body`.
    fn move_expiry(
        &mut self,
        Target { table, partition }: Target<'_>,
        key: &[u8],
        old: Option<&[u8]>,
        body: Option<&[u8]>,
    ) -> io::Result<()> {
        if table.expiry_position().is_none() {
            return Ok(());
        }
        let before = old.map_or(Ok(None), |row| table.expiry_of(stored::split(row)?.1));
        let after = body.map_or(Ok(None), |body| table.expiry_of(body));
        let before = before.map_err(damaged)?;
        let after = after.map_err(damaged)?;
        if before == after {
            return Ok(());
        }
        let entry = |micros| Slice::from(keys::expiry(table.id(), partition, micros, key));
        if let Some(micros) = before {
            self.batch.insert(entry(micros), None);
        }
        if let Some(micros) = after {
            self.batch.insert(entry(micros), Some(Slice::new(&[])));
            self.effects
                .expiries
                .push(((table.id(), partition), micros));
        }
        Ok(())
    }

    /// Writes entries of global indexes at `tick`.
    pub fn store_entries(&mut self, entries: Vec<GlobalEntry<'_>>, tick: u64) -> io::Result<()> {
        for GlobalEntry { target, key, body } in entries {
            let slot = (target.table.id(), target.partition);
            let engine_key = target.row_key(&key);
            let old = self.read(&engine_key)?;
            if old.is_some() || body.is_some() {
                self.replace(slot, engine_key, key.len(), old, body.as_deref(), tick)?;
            }
        }
        Ok(())
    }

    /// Replaces `old` with `body`, or deletes it. It updates the slot's totals, and keeps `old` if
    /// a read snapshot may need it.
    ///
    /// `key` is the engine's. Its last `key_bytes` are the row's own key, which alone count toward
    /// the totals.
    fn replace(
        &mut self,
        slot: Slot,
        key: Vec<u8>,
        key_bytes: usize,
        old: Option<Slice>,
        body: Option<&[u8]>,
        tick: u64,
    ) -> io::Result<()> {
        let new = body.map(|body| Slice::from(stored::join(tick, body)));
        let size =
            |row: &Option<Slice>| row.as_ref().map_or(0, |row| (key_bytes + row.len()) as u64);
        let published = || {
            let total = self.group.usage.lock().get(&slot).copied();
            total.unwrap_or_else(|| usage::empty(slot))
        };
        let total = self.effects.usage.entry(slot).or_insert_with(published);
        total.rows = (total.rows + u64::from(new.is_some())).saturating_sub(old.is_some().into());
        total.bytes = (total.bytes + size(&new)).saturating_sub(size(&old));
        total.last_tick = total.last_tick.max(tick);
        self.output_bytes += size(&new) as usize;
        let clock = &mut self.applying.progress.clock;
        *clock = tick.max(*clock);
        let written_at = old.as_deref().map(stored::split).transpose();
        let written_at = written_at.map_err(damaged)?.map(|(version, _)| version);
        if let Some(written_at) = written_at.filter(|&it| it < tick)
            && self.meta.pins.keeps_version(slot.0, written_at..tick)
        {
            let old_key = keys::old_version(self.meta.pins.generation, &key, tick);
            self.batch.insert(old_key.into(), old);
        }
        let key = Slice::from(key);
        if written_at != Some(tick) && self.group.feeds.follows(slot) {
            let key = key.clone();
            self.effects
                .followed
                .push(FollowedWrite { slot, key, tick });
        }
        self.batch.insert(key, new);
        Ok(())
    }
}
