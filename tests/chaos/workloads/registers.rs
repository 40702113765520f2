//! Reads, writes and compare-and-sets of single rows, which must be linearizable.
//!
//! Some are sent as transactions across groups, so that plain requests meet their intents. Some
//! rows are large, since an engine may store those apart from the others.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use rand::Rng;
use serde::Serialize;
use withy_client::{
    Client, Comparison, Condition, Filter, Partitioning, Reason, Result, Row, Txn, Value,
};

use super::{Worker, Workload, applied_unless};
use crate::chaos::history::{Event, History, Log, Outcome, event};
use crate::harness::{create_items, int_in, key};

const TABLES: [&str; 3] = ["registers_hash", "registers_range", "registers_replicated"];
/// The keys in use move on after so many writes, since the checker's work grows steeply with
/// unknown outcomes.
const WRITES_A_KEY: i64 = 25;
const KEYS_IN_USE: i64 = 6;
/// One request in so many is a transaction.
const TRANSACTION_RATIO: u32 = 4;
/// One value in so many comes with a large row.
const LARGE_RATIO: i64 = 16;
const LARGE_BYTES: usize = 12 << 10;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Step {
    Read {
        found: Option<i64>,
    },
    Write {
        value: i64,
    },
    Cas {
        expected: i64,
        value: i64,
        applied: Option<bool>,
    },
}

#[derive(Clone, Debug, Serialize)]
struct Op {
    key: i64,
    #[serde(flatten)]
    step: Step,
}

pub struct Registers {
    log: Log<Op>,
    /// Each value is written once.
    last_value: Cell<i64>,
}

fn table_of(id: i64) -> &'static str {
    TABLES[id as usize % TABLES.len()]
}

/// The note that is stored with `value`. It is determined by the value, so a read can tell whether
/// the row is intact.
fn note_for(value: i64) -> Value {
    let word = format!("{value} ");
    let repeats = if value % LARGE_RATIO == 0 {
        LARGE_BYTES / word.len()
    } else {
        1
    };
    Value::Text(word.repeat(repeats))
}

fn register(id: i64, value: i64) -> Row {
    Row::from([
        ("id", Value::Int(id)),
        ("size", Value::Int(value)),
        ("note", note_for(value)),
    ])
}

/// A damaged row reads as -1, which nobody writes.
fn value_in(row: &Row) -> i64 {
    let value = int_in(row, "size");
    if row.get("note") == Some(&note_for(value)) {
        value
    } else {
        -1
    }
}

/// Starts a transaction with a get of a key that has no row and is usually in another group. That
/// group then coordinates, so the register's row gets an intent.
fn starting_elsewhere(id: i64) -> Txn {
    Txn::default().get(TABLES[0], key(-1 - id))
}

async fn get(worker: &Worker, id: i64, by_txn: bool) -> Result<Option<i64>> {
    let row = if by_txn {
        let txn = starting_elsewhere(id).get(table_of(id), key(id));
        worker.client.txn(txn).await?.results.pop().flatten()
    } else {
        worker.table(table_of(id)).get(key(id)).await?
    };
    Ok(row.as_ref().map(value_in))
}

/// Returns whether it was applied.
async fn put(
    worker: &Worker,
    id: i64,
    value: i64,
    expected: Option<i64>,
    by_txn: bool,
) -> Result<bool> {
    let condition =
        expected.map(|old| Condition::matches(vec![Filter::new("size", Comparison::Equal, old)]));
    if !by_txn {
        let result = worker
            .table(table_of(id))
            .put(register(id, value), condition.unwrap_or_default())
            .await;
        return applied_unless(Reason::ConditionFailed, result);
    }
    let mut txn = starting_elsewhere(id).put(table_of(id), register(id, value));
    if let Some(condition) = condition {
        txn = txn.when(table_of(id), key(id), condition);
    }
    Ok(worker.client.txn(txn).await?.committed)
}

impl Registers {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        let kinds = [
            Partitioning::Hash(Vec::new()),
            Partitioning::Range(Vec::new()),
            Partitioning::Replicated,
        ];
        for (name, partitioning) in TABLES.into_iter().zip(kinds) {
            create_items(client, name, partitioning, 0).await;
        }
        Self {
            log: Log::new("registers", history),
            last_value: Cell::new(0),
        }
    }

    async fn read(&self, worker: &Worker, id: i64, by_txn: bool) -> Option<i64> {
        let reading = get(worker, id, by_txn);
        let describe = |found: Option<&Option<i64>>| Op {
            key: id,
            step: Step::Read {
                found: found.copied().flatten(),
            },
        };
        self.log
            .record(worker.process, reading, describe)
            .await
            .flatten()
    }

    fn first_key(&self) -> i64 {
        self.last_value.get() / WRITES_A_KEY
    }
}

#[async_trait(?Send)]
impl Workload for Registers {
    fn workers(&self) -> usize {
        4
    }

    async fn step(&self, worker: &mut Worker) {
        let id = self.first_key() + worker.rng.random_range(0..KEYS_IN_USE);
        // Half of the workers only make plain reads, so that no failed write or transaction tells
        // them of a new leader.
        let only_reads = worker.process.is_multiple_of(2);
        let reads_by_txn = !only_reads && worker.rng.random_ratio(1, TRANSACTION_RATIO);
        let found = self.read(worker, id, reads_by_txn).await;
        if only_reads {
            return;
        }
        let value = self.last_value.get() + 1;
        self.last_value.set(value);
        let expected = found.filter(|_| worker.rng.random());
        let writes_by_txn = worker.rng.random_ratio(1, TRANSACTION_RATIO);
        let writing = put(worker, id, value, expected, writes_by_txn);
        let step = |applied: Option<&bool>| match expected {
            Some(expected) => Step::Cas {
                expected,
                value,
                applied: applied.copied(),
            },
            None => Step::Write { value },
        };
        self.log
            .record(worker.process, writing, |applied| Op {
                key: id,
                step: step(applied),
            })
            .await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        for id in 0..self.first_key() + KEYS_IN_USE {
            self.read(worker, id, false).await;
        }
    }

    fn check(&self) {
        self.log
            .check(|events| check(events, |what| self.log.undecided(what)));
    }
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Option<i64>;
    type Op = Step;
    type Metadata = ();

    fn init() -> Option<i64> {
        None
    }

    fn step(&state: &Option<i64>, step: &Step) -> (bool, Option<i64>) {
        match *step {
            Step::Read { found } => (found == state, state),
            Step::Write { value } => (true, Some(value)),
            Step::Cas {
                expected,
                value,
                applied,
            } if state == Some(expected) => (applied != Some(false), Some(value)),
            Step::Cas { applied, .. } => (applied != Some(true), state),
        }
    }
}

/// Checks each key for linearizability with Porcupine. A write whose outcome is unknown is modelled
/// as never returning, so it may take effect after everything else.
fn check(events: &[Event<Op>], undecided: impl Fn(String)) -> Vec<String> {
    let mut by_key = BTreeMap::<i64, Vec<Operation<Register>>>::new();
    for event in events {
        let return_time = match (event.outcome, &event.op.step) {
            (Outcome::Ok, _) => event.end,
            (Outcome::Fail, _) | (_, Step::Read { .. }) => continue,
            (Outcome::Unknown, _) => i64::MAX,
        };
        let call_time = event.start;
        let op = event.op.step.clone();
        by_key.entry(event.op.key).or_default().push(Operation {
            client_id: None,
            call_time,
            return_time,
            op,
            metadata: None,
        });
    }
    let judge = |(key, operations): (i64, Vec<_>)| match check_operations_timeout(
        &operations,
        Duration::from_secs(120),
    ) {
        CheckResult::Ok => None,
        CheckResult::Illegal => Some(format!("the history of key {key} is not linearizable")),
        CheckResult::Unknown => {
            undecided(format!("the checker gave up on key {key}"));
            None
        }
    };
    by_key.into_iter().filter_map(judge).collect()
}

#[test]
fn a_read_must_see_a_write_that_was_acknowledged_and_may_see_one_that_is_unknown() {
    let passes = |outcome, found| {
        let write = event(
            0,
            1,
            outcome,
            Op {
                key: 0,
                step: Step::Write { value: 7 },
            },
        );
        let read = event(
            2,
            3,
            Outcome::Ok,
            Op {
                key: 0,
                step: Step::Read { found },
            },
        );
        check(&[write, read], |what| panic!("{what}")).is_empty()
    };
    let accepted = [Outcome::Ok, Outcome::Fail, Outcome::Unknown]
        .map(|it| [None, Some(7)].map(|found| passes(it, found)));
    assert_eq!(accepted, [[false, true], [true, false], [true, true]]);
}

#[test]
fn a_large_row_reads_as_its_value_only_if_it_is_whole() {
    assert!(note_for(LARGE_RATIO).to_string().len() > 8 << 10);
    assert_eq!(value_in(&register(0, LARGE_RATIO)), LARGE_RATIO);
    let cut_short = Row::from([
        ("size", Value::Int(LARGE_RATIO)),
        ("note", Value::Text(format!("{LARGE_RATIO} "))),
    ]);
    assert_eq!(value_in(&cut_short), -1);
}
