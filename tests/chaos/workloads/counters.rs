//! Increments that the client retries. Each must count exactly once, or at most once if its outcome
//! is unknown.

use std::collections::HashSet;
use std::rc::Rc;

use async_trait::async_trait;
use futures::TryFutureExt;
use rand::Rng;
use serde::Serialize;
use withy_client::{Client, Condition, Partitioning, Update};

use super::{Worker, Workload};
use crate::chaos::history::{Event, History, Log, Outcome, event};
use crate::harness::{create_items, int_in, item, key, put_all};

const TABLE: &str = "counters";
pub(super) const COUNTERS: i64 = 12;

#[derive(Debug, Serialize)]
pub(super) struct Add {
    pub counter: i64,
    /// The counter's value just after this increment.
    pub sum: Option<i64>,
}

pub struct Counters(Log<Add>);

impl Counters {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        let table = create_items(client, TABLE, Partitioning::Hash(Vec::new()), 0).await;
        put_all(&table, (0..COUNTERS).map(|id| item(id, 0))).await;
        Self(Log::new("counters", history))
    }

    async fn add(&self, worker: &Worker, counter: i64) {
        let table = worker.table(TABLE);
        let adding = table.update(
            key(counter),
            Update::default().plus("size", 1),
            Condition::default(),
        );
        let adding = adding.map_ok(|row| int_in(&row, "size"));
        self.0
            .record(worker.process, adding, |sum| Add {
                counter,
                sum: sum.copied(),
            })
            .await;
    }
}

#[async_trait(?Send)]
impl Workload for Counters {
    fn workers(&self) -> usize {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        let counter = worker.rng.random_range(0..COUNTERS);
        self.add(worker, counter).await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        for counter in 0..COUNTERS {
            self.add(worker, counter).await;
        }
    }

    fn check(&self) {
        self.0.check(check);
    }
}

/// Each sum must be unique, above every sum that was acknowledged before, and at most the number of
/// increments that may have been applied.
pub(super) fn check(events: &[Event<Add>]) -> Vec<String> {
    let mut problems = Vec::new();
    let mut sums = HashSet::new();
    for counter in 0..COUNTERS {
        let adds: Vec<_> = events
            .iter()
            .filter(|it| it.op.counter == counter && it.outcome != Outcome::Fail)
            .collect();
        for (add, sum) in adds.iter().filter_map(|add| Some((add, add.op.sum?))) {
            let above = adds
                .iter()
                .filter(|it| it.end < add.start)
                .filter_map(|it| it.op.sum)
                .max()
                .unwrap_or(0);
            let most = adds.iter().filter(|it| it.start <= add.end).count() as i64;
            if sum <= above || sum > most || !sums.insert((counter, sum)) {
                problems.push(format!(
                    "{add:?} should give a new sum above {above} and up to {most}"
                ));
            }
        }
    }
    problems
}

#[test]
fn an_addition_counts_once_or_if_unknown_at_most_once() {
    let possible = |outcome, sum| {
        let passes = |next| {
            let second = event(
                2,
                3,
                Outcome::Ok,
                Add {
                    counter: 0,
                    sum: Some(next),
                },
            );
            check(&[event(0, 1, outcome, Add { counter: 0, sum }), second]).is_empty()
        };
        (0..5).filter(|&next| passes(next)).collect::<Vec<_>>()
    };
    assert_eq!(possible(Outcome::Ok, Some(1)), [2]);
    assert_eq!(possible(Outcome::Unknown, None), [1, 2]);
    assert_eq!(possible(Outcome::Fail, None), [1]);
}
