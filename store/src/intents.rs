//! A group's steps in a transaction over several groups: locking keys, recording the commit, and settling.
//!
//! Each step can arrive twice, and late. A repeated prepare leaves the first intent as it is. One that comes after its
//! intent was settled gets a tick above the commit's, and so is dropped.

use std::io;

use bytes::Bytes;
use withy_model::{KeyRange, TableId};
use withy_proto::peer::{Detour, Done, detour};
use withy_proto::store::{Attempt, Commit, Decision, Intent, Place, Request, Verdict, intent};

use crate::effect::{Effect, Target};
use crate::engine::put;
use crate::locks::{Held, LockKey, span_of};
use crate::writes::{Taken, Writer};
use crate::{damaged, decode, keys};

impl<'a> Writer<'a> {
    fn held(&self, key: &LockKey) -> Option<Held> {
        self.after.locks.get(key).cloned().unwrap_or_else(|| self.group.locks.lock().intents.get(key).cloned())
    }

    /// Sees what the entry has decided so far.
    fn verdict(&self, attempt: u64) -> Option<Verdict> {
        match self.after.decisions.get(&attempt) {
            Some(decision) => decision.as_ref()?.verdict.clone(),
            None => self.group.verdict(attempt),
        }
    }

    /// Finds the keys of a request, unless an attempt other than `own` has locked one.
    pub fn unlocked(&self, request: &Request, own: Option<u64>) -> Result<Vec<Target<'a>>, Detour> {
        let targets = self.shape.targets(request, &request.operations)?;
        let locks = self.group.locks.lock();
        if locks.intents.is_empty() && self.after.locks.is_empty() {
            return Ok(targets);
        }
        for (Target { table, .. }, operation) in targets.iter().zip(&request.operations) {
            // A unique local term is checked when its intent is made, and must stay free until that is settled. Only
            // rows with the same partition columns can share it.
            let keys = match table.indexes().iter().any(|index| index.is_local() && index.spec().unique) {
                true => KeyRange::prefix(table.partition_key(&operation.key).unwrap_or_default()),
                false => KeyRange { start: operation.key.to_vec(), end: Some([&operation.key[..], &[0]].concat()) },
            };
            let span = span_of(table.id(), &keys);
            let earlier = locks.intents.range(span.clone()).filter(|(key, _)| !self.after.locks.contains_key(key));
            let added = self.after.locks.range(span).filter_map(|(key, held)| Some((key, held.as_ref()?)));
            if let Some((key, held)) = earlier.chain(added).find(|(_, held)| Some(held.attempt.id) != own) {
                return Err(Detour { lock: Some(Box::new(held.lock([key]))), ..detour::Kind::Locked.into() });
            }
        }
        Ok(targets)
    }

    /// Locks every key, even if an operation is refused, so that the refusal still holds when the home records it.
    pub fn prepare(&mut self, request: &Request, attempt: &Attempt) -> Taken {
        let targets = match self.unlocked(request, Some(attempt.id)) {
            Ok(targets) => targets,
            Err(detour) => return Ok(Err(detour)),
        };
        let (trial, tick) = (self.try_out(targets, &request.operations)?, self.tick(0));
        let changes = trial.global_changes();
        for Effect { target, key, number, new, .. } in trial.effects {
            let table = target.table.id();
            if self.held(&(table, key.clone())).is_none() {
                let write = new.map(|new| new.map_or(intent::Write::Delete(true), intent::Write::Put));
                let place = Some(Place { table: table.0, key: key.clone() });
                let intent = Intent { attempt: Some(attempt.clone()), place, number, tick, write };
                put(self.batch, keys::intent(self.group.id, table, &key), &intent);
                self.after.locks.insert((table, key), Some(Held::of(&intent)));
            }
        }
        Ok(Ok(Done { answers: trial.answers, changes, tick, ..Done::default() }))
    }

    /// Records the commit of an attempt that has intents elsewhere. This is its commit point.
    pub fn decide(&mut self, commit: Commit, tick: u64, mut skipped: Vec<u32>) -> Option<Verdict> {
        let attempt = commit.attempt?;
        skipped.sort_unstable();
        let verdict = Some(Verdict { attempt: attempt.id, tick, skipped });
        let decision = Decision { home: attempt.home, verdict: verdict.clone(), places: commit.places };
        put(self.batch, keys::decision(self.group.id, attempt.id), &decision);
        if crate::is_planted("early-verdict") {
            self.group.locks.lock().change(Default::default(), [(attempt.id, Some(decision.clone()))].into());
            // As if the engine held the batch up, for long enough that a reader asks.
            std::thread::sleep(std::time::Duration::from_millis(if attempt.id.is_multiple_of(8) { 200 } else { 0 }));
        }
        self.after.decisions.insert(attempt.id, Some(decision));
        verdict
    }

    /// The attempt is not running, so with no record by now it never commits.
    pub fn inquire(&self, attempt: &Attempt) -> Result<Done, Detour> {
        if let Some(home) = &attempt.home {
            let table = self.shape.tables.get(&TableId(home.table)).ok_or(detour::Kind::OtherDefinition)?;
            self.shape.partition_of(table, &home.key)?;
        }
        Ok(Done { verdict: self.verdict(attempt.id), ..Done::default() })
    }

    pub fn forget(&mut self, attempt: u64) -> Done {
        if self.verdict(attempt).is_some() {
            self.after.decisions.insert(attempt, None);
            self.batch.insert(keys::decision(self.group.id, attempt).into(), None);
        }
        Done::default()
    }

    pub fn settle(&mut self, request: &Request, verdict: &Verdict) -> Taken {
        let (shape, mut found) = (self.shape, Vec::new());
        for operation in &request.operations {
            // A table that is missing may be one that only this group's child has so far.
            let Some(table) = shape.tables.get(&TableId(operation.table)) else {
                return Ok(Err(detour::Kind::OtherDefinition.into()));
            };
            match shape.partition_of(table, &operation.key) {
                Ok(partition) => found.push((Target { table, partition }, operation)),
                Err(detour) => return Ok(Err(detour)),
            }
        }
        self.ledger.progress.clock = self.ledger.progress.clock.max(verdict.tick);
        for (target, operation) in found {
            let lock = (target.table.id(), operation.key.clone());
            if self.held(&lock).is_none_or(|held| held.attempt.id != verdict.attempt) {
                continue;
            }
            let Intent { number, tick, write, .. } = self.take_intent(lock)?;
            if let Some(write) =
                write.filter(|_| tick <= verdict.tick && verdict.skipped.binary_search(&number).is_err())
            {
                let mut effect = Effect::new(target, operation, self.read(&target.row_key(&operation.key))?);
                effect.new = Some(if let intent::Write::Put(body) = write { Some(body) } else { None });
                // An index that came after the intent cannot refuse it. Its build meets the row, and fails.
                effect.finish().ok();
                self.store(effect, verdict.tick)?;
            }
        }
        Ok(Ok(Done::default()))
    }

    fn take_intent(&mut self, lock: LockKey) -> io::Result<Intent> {
        let key = keys::intent(self.group.id, lock.0, &lock.1);
        let stored = self.read(&key)?.ok_or_else(|| damaged("an intent is missing"))?;
        self.batch.insert(key.into(), None);
        self.after.locks.insert(lock, None);
        decode(Bytes::from_owner(stored))
    }
}
