//! The lock table: a group's intents and transaction records, in memory, for those who must wait
//! for them or clean them up.
//!
//! An intent leaves memory only after the row that it became is in the engine, or after its key has
//! left the group. A transaction record enters memory only after the rows of its log entry are in
//! the engine.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use withy_model::{KeyRange, TableId};
use withy_proto::peer::Lock;
use withy_proto::store::{Attempt, Intent, TableKey, TxnRecord, TxnStatus};

pub(crate) type LockKey = (TableId, Bytes);
/// New intents by key; `None` removes an intent.
pub(crate) type IntentChanges = BTreeMap<LockKey, Option<HeldIntent>>;
/// New locks on whole tables; `None` removes one.
pub(crate) type TableIntentChanges = BTreeMap<TableId, Option<TableIntent>>;
/// New transaction records by attempt; `None` removes a record.
pub(crate) type TxnRecordChanges = BTreeMap<u64, Option<TxnRecord>>;

#[derive(Default)]
pub(crate) struct LockTable {
    pub intents: BTreeMap<LockKey, HeldIntent>,
    pub tables: BTreeMap<TableId, TableIntent>,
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

/// A large transaction's lock on all keys of a table, with the blocks that it would write.
#[derive(Clone)]
pub(crate) struct TableIntent {
    pub attempt: Attempt,
    /// The ticks at which the blocks that are left were staged, in order.
    pub blocks: VecDeque<u64>,
    /// That of the first block. The attempt commits at this tick or above, if it does.
    first_tick: Option<u64>,
    since: Instant,
}

impl TableIntent {
    pub fn new(attempt: Attempt) -> Self {
        Self {
            attempt,
            blocks: VecDeque::new(),
            first_tick: None,
            since: Instant::now(),
        }
    }

    pub fn add_block(&mut self, tick: u64) {
        self.blocks.push_back(tick);
        self.first_tick.get_or_insert(tick);
    }

    /// The message that says that this intent's attempt holds `table`.
    pub fn lock(&self, table: TableId) -> Lock {
        Lock {
            attempt: Some(self.attempt.clone()),
            keys: Vec::new(),
            tables: vec![table.0],
        }
    }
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
            tables: Vec::new(),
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

    pub fn change_tables(&mut self, changes: TableIntentChanges) {
        for (table, held) in changes {
            match held {
                Some(held) => self.tables.insert(table, held),
                None => self.tables.remove(&table),
            };
        }
    }

    /// The intents on single keys of a table, also those that only read.
    pub fn key_locks(&self, table: TableId) -> Vec<Lock> {
        by_attempt(self.intents.range(span_of(table, &KeyRange::default())))
    }

    /// The intents that would change rows within `spans`, and that may commit at or below `tick`.
    pub fn pending_writes(
        &self,
        table: TableId,
        spans: impl IntoIterator<Item = KeyRange>,
        tick: u64,
    ) -> Vec<Lock> {
        if self.intents.is_empty() && self.tables.is_empty() {
            return Vec::new();
        }
        let intents = spans
            .into_iter()
            .flat_map(|keys| self.intents.range(span_of(table, &keys)));
        let mut locks = by_attempt(intents.filter(|(_, held)| held.writes && held.tick <= tick));
        let staged = self.tables.get(&table);
        let staged = staged.filter(|it| it.first_tick.is_some_and(|first| first <= tick));
        locks.extend(staged.map(|it| it.lock(table)));
        locks
    }

    /// The lowest tick at which an intent may yet change a row of the table.
    pub fn first_pending_tick(&self, table: TableId) -> Option<u64> {
        let intents = self.intents.range(span_of(table, &KeyRange::default()));
        let writing = intents.filter(|(_, held)| held.writes);
        let staged = self.tables.get(&table).and_then(|it| it.first_tick);
        writing.map(|(_, held)| held.tick).chain(staged).min()
    }

    /// Whether the lock's attempt still holds any of the lock's keys or tables.
    pub fn is_held(&self, lock: &Lock) -> bool {
        let attempt = lock.attempt.as_ref().map(|attempt| attempt.id);
        let holds_table = |&table: &u32| {
            let held = self.tables.get(&TableId(table));
            held.map(|held| held.attempt.id) == attempt
        };
        lock.tables.iter().any(holds_table)
            || lock.keys.iter().any(|key| {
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
        let tables = self.tables.iter();
        let tables = tables.filter(|(_, held)| held.since.elapsed() > age);
        let mut locks = by_attempt(intents);
        locks.extend(tables.map(|(&table, held)| held.lock(table)));
        (locks, records.collect())
    }
}
