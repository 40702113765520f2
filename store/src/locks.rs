//! A group's intents and commit records, in memory, for those who must wait for them or clean them up.
//!
//! An intent leaves memory only after the row that it became is in the engine, or after its key has left the group. A
//! commit record enters memory only after the rows of its entry are in the engine.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use withy_model::{GroupId, KeyRange, TableId};
use withy_proto::peer::Lock;
use withy_proto::store::{Attempt, Decision, Intent, Place, Verdict};

use crate::engine::{Batch, put};
use crate::keys::{self, Part};
use crate::{Group, Shape};

pub(crate) type LockKey = (TableId, Bytes);
/// `None` takes an intent away.
pub(crate) type LockChanges = BTreeMap<LockKey, Option<Held>>;
/// By attempt. `None` takes a commit record away.
pub(crate) type DecisionChanges = BTreeMap<u64, Option<Decision>>;

#[derive(Default)]
pub(crate) struct Locks {
    pub intents: BTreeMap<LockKey, Held>,
    /// By attempt, each with the time at which this node saw it first.
    pub decisions: BTreeMap<u64, (Decision, Instant)>,
}

#[derive(Clone)]
pub(crate) struct Held {
    pub attempt: Attempt,
    tick: u64,
    writes: bool,
    since: Instant,
}

pub(crate) fn span_of(table: TableId, keys: &KeyRange) -> Range<LockKey> {
    let end = keys.end.as_ref().map(|end| (table, Bytes::from(end.max(&keys.start).clone())));
    (table, keys.start.clone().into())..end.unwrap_or((TableId(table.0 + 1), Bytes::new()))
}

fn key_of(place: &Place) -> LockKey {
    (TableId(place.table), place.key.clone())
}

/// One lock for each attempt.
fn by_attempt<'a>(intents: impl Iterator<Item = (&'a LockKey, &'a Held)>) -> Vec<Lock> {
    let mut attempts = BTreeMap::<u64, (&Held, Vec<&LockKey>)>::new();
    intents.for_each(|(key, held)| attempts.entry(held.attempt.id).or_insert((held, Vec::new())).1.push(key));
    attempts.into_values().map(|(held, keys)| held.lock(keys)).collect()
}

impl Held {
    pub fn of(intent: &Intent) -> Self {
        let attempt = intent.attempt.clone().unwrap_or_default();
        Self { attempt, tick: intent.tick, writes: intent.write.is_some(), since: Instant::now() }
    }

    pub fn lock<'a>(&self, keys: impl IntoIterator<Item = &'a LockKey>) -> Lock {
        let places = keys.into_iter().map(|(table, key)| Place { table: table.0, key: key.clone() }).collect();
        Lock { attempt: Some(self.attempt.clone()), places }
    }
}

impl Locks {
    pub fn change(&mut self, changes: LockChanges, decisions: DecisionChanges) {
        for (attempt, decision) in decisions {
            match decision {
                Some(decision) => self.decisions.insert(attempt, (decision, Instant::now())),
                None => self.decisions.remove(&attempt),
            };
        }
        for (key, held) in changes {
            match held {
                Some(held) => self.intents.insert(key, held),
                None => self.intents.remove(&key),
            };
        }
    }
}

impl Shape {
    fn owns(&self, table: TableId, key: &[u8]) -> bool {
        self.tables.get(&table).is_some_and(|table| self.partition_of(table, key).is_ok())
    }
}

impl Group {
    pub(crate) fn load_locks(&self) -> io::Result<()> {
        let mut locks = Locks::default();
        for intent in self.read_part::<Intent>(Part::Intents) {
            let intent = intent?;
            locks.intents.extend(intent.place.iter().map(|place| (key_of(place), Held::of(&intent))));
        }
        for decision in self.read_part::<Decision>(Part::Decisions) {
            let decision = decision?;
            locks.decisions.insert(decision.verdict.as_ref().map_or(0, |it| it.attempt), (decision, Instant::now()));
        }
        *self.locks.lock() = locks;
        Ok(())
    }

    /// Takes away the intents on keys that `next` does not own, and the records whose home `child` owns. The child gets
    /// what is its own, if it is on this node. Returns whether anything went.
    ///
    /// A record whose home table was dropped stays, since other tables may still hold its intents.
    pub(crate) fn shed_locks(
        &self,
        next: &Shape,
        child: Option<(&Shape, bool)>,
        batch: &mut Batch,
    ) -> io::Result<bool> {
        let (locks, before) = (self.locks.lock(), batch.len());
        let heir = |table, key: &[u8]| child.filter(|(shape, _)| shape.owns(table, key));
        let here = |(shape, is_here): (&Shape, bool)| -> Option<GroupId> { is_here.then_some(shape.descriptor.group) };
        for (table, key) in locks.intents.keys().filter(|(table, key)| !next.owns(*table, key)) {
            let own = keys::intent(self.id, *table, key);
            if let Some(child) = heir(*table, key).and_then(here) {
                batch.insert(keys::intent(child, *table, key).into(), self.engine.get(&own)?);
            }
            batch.insert(own.into(), None);
        }
        for (&attempt, (decision, _)) in &locks.decisions {
            if let Some(child) = decision.home.as_ref().and_then(|home| heir(TableId(home.table), &home.key)) {
                here(child).into_iter().for_each(|child| put(batch, keys::decision(child, attempt), decision));
                batch.insert(keys::decision(self.id, attempt).into(), None);
            }
        }
        Ok(batch.len() > before)
    }

    /// The intents that would change rows within `spans`, and that may commit at or below `tick`.
    pub fn pending_writes(&self, table: TableId, spans: impl IntoIterator<Item = KeyRange>, tick: u64) -> Vec<Lock> {
        let locks = self.locks.lock();
        if locks.intents.is_empty() {
            return Vec::new();
        }
        let intents = spans.into_iter().flat_map(|keys| locks.intents.range(span_of(table, &keys)));
        by_attempt(intents.filter(|(_, held)| held.writes && held.tick <= tick))
    }

    /// Returns once the attempt holds none of these keys.
    pub async fn released(&self, lock: &Lock) {
        let (mut progress, attempt) = (self.progress.subscribe(), lock.attempt.as_ref().map(|attempt| attempt.id));
        let is_held = || {
            let locks = self.locks.lock();
            lock.places.iter().any(|place| locks.intents.get(&key_of(place)).map(|held| held.attempt.id) == attempt)
        };
        while is_held() && progress.changed().await.is_ok() {}
    }

    /// `None` unless the attempt has committed and is not yet settled everywhere.
    pub fn verdict(&self, attempt: u64) -> Option<Verdict> {
        self.locks.lock().decisions.get(&attempt).and_then(|(decision, _)| decision.verdict.clone())
    }

    /// The intents and the commit records that are older than `age`.
    pub fn lingering(&self, age: Duration) -> (Vec<Lock>, Vec<Decision>) {
        let locks = self.locks.lock();
        let decisions = locks.decisions.values().filter(|(_, since)| since.elapsed() > age);
        let intents = locks.intents.iter().filter(|(_, held)| held.since.elapsed() > age);
        (by_attempt(intents), decisions.map(|(decision, _)| decision.clone()).collect())
    }

    /// How many intents and commit records there are.
    pub fn unsettled(&self) -> usize {
        let locks = self.locks.lock();
        locks.intents.len() + locks.decisions.len()
    }
}
