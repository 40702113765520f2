//! The lock table: a group's intents and transaction records, in memory, for those who must wait
//! for them or clean them up.
//!
//! An intent leaves memory only after the row that it became is in the engine, or after its key has
//! left the group. A transaction record enters memory only after the rows of its log entry are in
//! the engine.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use withy_model::{KeyRange, TableId};
use withy_proto::peer::Lock;
use withy_proto::store::{Attempt, Intent, TableKey, TxnRecord, TxnStatus};

pub(crate) type LockKey = (TableId, Bytes);
/// New intents by key; `None` removes an intent.
pub(crate) type IntentChanges = BTreeMap<LockKey, Option<HeldIntent>>;
/// New transaction records by attempt; `None` removes a record.
pub(crate) type TxnRecordChanges = BTreeMap<u64, Option<TxnRecord>>;

#[derive(Default)]
pub(crate) struct LockTable {
    pub intents: BTreeMap<LockKey, HeldIntent>,
    /// By attempt, each with the time at which it entered this table.
    pub records: BTreeMap<u64, (TxnRecord, Instant)>,
}

/// What memory keeps of an intent: all but the row that it would write.
#[derive(Clone)]
pub(crate) struct HeldIntent {
    pub attempt: Attempt,
    /// The attempt commits at this tick or above, if it does.
    tick: u64,
    /// False if the key is only read.
    writes: bool,
    /// When it entered the table.
    since: Instant,
}

/// The lock keys of a range of a table's keys.
pub(crate) fn span_of(table: TableId, keys: &KeyRange) -> Range<LockKey> {
    let start = (table, Bytes::from(keys.start.clone()));
    let end = match &keys.end {
        Some(end) => (table, Bytes::from(end.max(&keys.start).clone())),
        None => (TableId(table.0 + 1), Bytes::new()),
    };
    start..end
}

fn lock_key(key: &TableKey) -> LockKey {
    (TableId(key.table), key.key.clone())
}

/// Gathers intents into one lock for each attempt.
fn by_attempt<'a>(intents: impl Iterator<Item = (&'a LockKey, &'a HeldIntent)>) -> Vec<Lock> {
    let mut attempts = BTreeMap::<u64, (&HeldIntent, Vec<&LockKey>)>::new();
    for (key, held) in intents {
        let (_, keys) = attempts
            .entry(held.attempt.id)
            .or_insert((held, Vec::new()));
        keys.push(key);
    }
    attempts
        .into_values()
        .map(|(held, keys)| held.lock(keys))
        .collect()
}

impl HeldIntent {
    pub fn of(intent: &Intent) -> Self {
        Self {
            attempt: intent.attempt.clone().unwrap_or_default(),
            tick: intent.tick,
            writes: intent.write.is_some() || !intent.later.is_empty(),
            since: Instant::now(),
        }
    }

    /// The message that says that this intent's attempt holds `keys`.
    pub fn lock<'a>(&self, keys: impl IntoIterator<Item = &'a LockKey>) -> Lock {
        let keys = keys.into_iter().map(|(table, key)| TableKey {
            table: table.0,
            key: key.clone(),
        });
        Lock {
            attempt: Some(self.attempt.clone()),
            keys: keys.collect(),
        }
    }
}

impl LockTable {
    /// The table for what the engine holds.
    pub fn new(intents: Vec<Intent>, records: Vec<TxnRecord>) -> Self {
        let mut table = Self::default();
        for intent in intents {
            if let Some(key) = &intent.table_key {
                table.intents.insert(lock_key(key), HeldIntent::of(&intent));
            }
        }
        for record in records {
            let attempt = record.status.as_ref().map_or(0, |status| status.attempt);
            table.records.insert(attempt, (record, Instant::now()));
        }
        table
    }

    pub fn change(&mut self, intents: IntentChanges, records: TxnRecordChanges) {
        for (attempt, record) in records {
            match record {
                Some(record) => self.records.insert(attempt, (record, Instant::now())),
                None => self.records.remove(&attempt),
            };
        }
        for (key, held) in intents {
            match held {
                Some(held) => self.intents.insert(key, held),
                None => self.intents.remove(&key),
            };
        }
    }

    /// The intents that would change rows within `spans`, and that may commit at or below `tick`.
    pub fn pending_writes(
        &self,
        table: TableId,
        spans: impl IntoIterator<Item = KeyRange>,
        tick: u64,
    ) -> Vec<Lock> {
        if self.intents.is_empty() {
            return Vec::new();
        }
        let intents = spans
            .into_iter()
            .flat_map(|keys| self.intents.range(span_of(table, &keys)));
        by_attempt(intents.filter(|(_, held)| held.writes && held.tick <= tick))
    }

    /// The lowest tick at which an intent may yet change a row of the table.
    pub fn first_pending_tick(&self, table: TableId) -> Option<u64> {
        let intents = self.intents.range(span_of(table, &KeyRange::default()));
        let writing = intents.filter(|(_, held)| held.writes);
        writing.map(|(_, held)| held.tick).min()
    }

    /// Whether the lock's attempt still holds any of the lock's keys.
    pub fn is_held(&self, lock: &Lock) -> bool {
        let attempt = lock.attempt.as_ref().map(|attempt| attempt.id);
        lock.keys.iter().any(|key| {
            let held = self.intents.get(&lock_key(key));
            held.map(|held| held.attempt.id) == attempt
        })
    }

    /// The status in the attempt's transaction record, if it has one here.
    pub fn status(&self, attempt: u64) -> Option<TxnStatus> {
        let (record, _) = self.records.get(&attempt)?;
        record.status.clone()
    }

    /// The intents and the transaction records that are older than `age`.
    pub fn older_than(&self, age: Duration) -> (Vec<Lock>, Vec<TxnRecord>) {
        let intents = self
            .intents
            .iter()
            .filter(|(_, held)| held.since.elapsed() > age);
        let records = self
            .records
            .values()
            .filter(|(_, since)| since.elapsed() > age)
            .map(|(record, _)| record.clone());
        (by_attempt(intents), records.collect())
    }
}
