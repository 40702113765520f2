//! Reads, writes and compare-and-sets of single rows, which must be linearizable.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{FutureExt, TryFutureExt};
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use rand::Rng;
use serde::Serialize;
use withy_client::{Client, Comparison, Condition, Filter, Partitioning, Reason};

use super::{Worker, Workload, applied_unless};
use crate::chaos::history::{Event, History, Log, Outcome, event};
use crate::harness::{create_items, int_in, item, key};

const TABLES: [&str; 3] = ["registers_hash", "registers_range", "registers_replicated"];
/// The keys in use move on after so many writes, since the checker's work grows steeply with unknown outcomes.
const WRITES_A_KEY: i64 = 25;
const KEYS_IN_USE: i64 = 6;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Step {
    Read { found: Option<i64> },
    Write { value: i64 },
    Cas { expected: i64, value: i64, applied: Option<bool> },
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

impl Registers {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        let kinds = [Partitioning::Hash(Vec::new()), Partitioning::Range(Vec::new()), Partitioning::Replicated];
        for (name, partitioning) in TABLES.into_iter().zip(kinds) {
            create_items(client, name, partitioning, 0).await;
        }
        Self { log: Log::new("registers", history), last_value: Cell::new(0) }
    }

    async fn read(&self, worker: &Worker, id: i64) -> Option<i64> {
        let table = worker.table(TABLES[id as usize % TABLES.len()]);
        let reading = table.get(key(id)).map_ok(|row| row.map(|row| int_in(&row, "size")));
        let describe =
            |found: Option<&Option<i64>>| Op { key: id, step: Step::Read { found: found.copied().flatten() } };
        self.log.record(worker.process, reading, describe).await.flatten()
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
        let found = self.read(worker, id).await;
        // Half only read, so that no failed write tells them of a new leader.
        if worker.process.is_multiple_of(2) {
            return;
        }
        let (table, value) = (worker.table(TABLES[id as usize % TABLES.len()]), self.last_value.get() + 1);
        self.last_value.set(value);
        let expected = found.filter(|_| worker.rng.random());
        let holds = |old| Condition::matches(vec![Filter::new("size", Comparison::Equal, old)]);
        let writing = table.put(item(id, value), expected.map_or_else(Condition::default, holds));
        let step = |applied: Option<&bool>| match expected {
            Some(expected) => Step::Cas { expected, value, applied: applied.copied() },
            None => Step::Write { value },
        };
        let writing = writing.map(|result| applied_unless(Reason::ConditionFailed, result));
        self.log.record(worker.process, writing, |applied| Op { key: id, step: step(applied) }).await;
    }

    async fn read_last(&self, worker: &mut Worker) {
        for id in 0..self.first_key() + KEYS_IN_USE {
            self.read(worker, id).await;
        }
    }

    fn check(&self) {
        self.log.check(|events| check(events, |what| self.log.undecided(what)));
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
            Step::Cas { expected, value, applied } if state == Some(expected) => (applied != Some(false), Some(value)),
            Step::Cas { applied, .. } => (applied != Some(true), state),
        }
    }
}

/// A write whose outcome is unknown never returns, so it may come after everything else.
fn check(events: &[Event<Op>], undecided: impl Fn(String)) -> Vec<String> {
    let mut by_key = BTreeMap::<i64, Vec<Operation<Register>>>::new();
    for event in events {
        let return_time = match (event.outcome, &event.op.step) {
            (Outcome::Ok, _) => event.end,
            (Outcome::Fail, _) | (_, Step::Read { .. }) => continue,
            (Outcome::Unknown, _) => i64::MAX,
        };
        let (call_time, op) = (event.start, event.op.step.clone());
        by_key.entry(event.op.key).or_default().push(Operation {
            client_id: None,
            call_time,
            return_time,
            op,
            metadata: None,
        });
    }
    let judge = |(key, operations): (i64, Vec<_>)| match check_operations_timeout(&operations, Duration::from_secs(120))
    {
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
        let write = event(0, 1, outcome, Op { key: 0, step: Step::Write { value: 7 } });
        let read = event(2, 3, Outcome::Ok, Op { key: 0, step: Step::Read { found } });
        check(&[write, read], |what| panic!("{what}")).is_empty()
    };
    let verdicts =
        [Outcome::Ok, Outcome::Fail, Outcome::Unknown].map(|it| [None, Some(7)].map(|found| passes(it, found)));
    assert_eq!(verdicts, [[false, true], [true, false], [true, true]]);
}
