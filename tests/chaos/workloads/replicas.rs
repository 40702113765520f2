//! A counter that rises, and is read at random nodes, which are mostly followers. A read must have all that anybody
//! had been told of when it began, or as long before that as its bound on staleness allows.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryFutureExt;
use rand::Rng;
use rand::seq::IndexedRandom;
use serde::Serialize;
use withy_client::{Client, Condition, Partitioning, Result, Update, Value};
use withy_model::levels;
use withy_proto::v1::ScanRequest;
use withy_proto::{encode_all, encode_duration};

use super::{Worker, Workload, plain};
use crate::chaos::history::{Event, History, Log, Outcome};
use crate::harness::{create_items, int_in, item, key, put_all};

const TABLE: &str = "tide";
const BOUNDS_MS: [i64; 4] = [0, 0, 200, 1_500];

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    Add { value: Option<i64> },
    Read { value: Option<i64> },
    Stale { value: Option<i64>, bound_ms: i64 },
}

pub struct Replicas(Log<Op>);

async fn read_at(address: &str, bound_ms: i64, is_scan: bool, patience: Duration) -> Result<i64> {
    let mut node = plain::connect(address)?;
    let max_staleness =
        (bound_ms > 0).then(|| encode_duration(Duration::from_millis(bound_ms as u64)));
    let row = if is_scan {
        let request = ScanRequest {
            table: TABLE.to_owned(),
            equal: encode_all(key(0)),
            max_staleness,
            ..ScanRequest::default()
        };
        plain::answer(patience, node.scan(request))
            .await?
            .rows
            .pop()
    } else {
        let request = withy_proto::v1::GetRequest {
            table: TABLE.to_owned(),
            key_values: encode_all(key(0)),
            max_staleness,
            key: Vec::new(),
        };
        plain::answer(patience, node.get(request)).await?.row
    };
    match row.unwrap().columns["size"].clone().try_into()? {
        Value::Int(value) => Ok(value),
        other => panic!("the counter is {other:?}"),
    }
}

impl Replicas {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        let table = create_items(client, TABLE, Partitioning::Hash(Vec::new()), 0).await;
        put_all(&table, [item(0, 0)]).await;
        Self(Log::new("replicas", history))
    }

    async fn add(&self, worker: &Worker) {
        let table = worker.table(TABLE);
        let adding = table.update(
            key(0),
            Update::default().plus("size", 1),
            Condition::default(),
        );
        let describe = |value: Option<&i64>| Op::Add {
            value: value.copied(),
        };
        self.0
            .record(
                worker.process,
                adding.map_ok(|row| int_in(&row, "size")),
                describe,
            )
            .await;
    }
}

#[async_trait(?Send)]
impl Workload for Replicas {
    fn workers(&self) -> usize {
        2
    }

    fn level(&self) -> u32 {
        levels::FOLLOWER_READS.level
    }

    async fn step(&self, worker: &mut Worker) {
        if worker.rng.random_bool(0.5) {
            self.add(worker).await;
        }
        // Two in a row, so that a second node can be seen to be behind the first.
        for _ in 0..2 {
            let address = worker.endpoints.choose(&mut worker.rng).unwrap().clone();
            let bound_ms = *BOUNDS_MS.choose(&mut worker.rng).unwrap();
            let reading = read_at(&address, bound_ms, worker.rng.random(), worker.timeout / 4);
            let describe = |value: Option<&i64>| match (value.copied(), bound_ms) {
                (value, 0) => Op::Read { value },
                (value, _) => Op::Stale { value, bound_ms },
            };
            self.0.record(worker.process, reading, describe).await;
        }
    }

    async fn final_reads(&self, worker: &mut Worker) {
        self.add(worker).await;
    }

    fn check(&self) {
        self.0.check(check);
    }
}

/// The value that a client was told, and by how many microseconds that may be out of date.
fn told(event: &Event<Op>) -> Option<(i64, i64)> {
    match event.op {
        Op::Add { value } | Op::Read { value } => Some((value?, 0)),
        Op::Stale { value, bound_ms } => Some((value?, bound_ms * 1_000)),
    }
}

fn check(events: &[Event<Op>]) -> Vec<String> {
    // Events are logged as they end.
    let mut highest = 0;
    let note = |event: &Event<Op>| {
        highest = told(event)?.0.max(highest);
        Some((event.end, highest))
    };
    let known: Vec<_> = events.iter().filter_map(note).collect();
    let is_add = |it: &&Event<Op>| matches!(it.op, Op::Add { .. }) && it.outcome != Outcome::Fail;
    let mut adds: Vec<_> = events.iter().filter(is_add).map(|it| it.start).collect();
    adds.sort_unstable();
    let problem = |event: &Event<Op>| {
        let (value, bound) = told(event)?;
        let before = &known[..known.partition_point(|it| it.0 < event.start - bound)];
        let least = before.last().map_or(0, |it| it.1);
        let most = adds.partition_point(|&start| start <= event.end) as i64;
        (!(least..=most).contains(&value))
            .then(|| format!("{event:?} is not from {least} to {most}"))
    };
    events.iter().filter_map(problem).collect()
}

#[test]
fn a_read_may_be_behind_by_its_bound_and_no_more() {
    use crate::chaos::history::event;
    let problems_with = |op| {
        let add = event(0, 9_000_000, Outcome::Unknown, Op::Add { value: None });
        let seen = event(0, 1_000, Outcome::Ok, Op::Read { value: Some(1) });
        check(&[seen, event(100_000, 101_000, Outcome::Ok, op), add]).len()
    };
    let stale = |value, bound_ms| Op::Stale {
        value: Some(value),
        bound_ms,
    };
    assert_eq!(problems_with(Op::Read { value: Some(1) }), 0);
    assert_eq!(problems_with(Op::Read { value: Some(0) }), 1);
    assert_eq!(problems_with(stale(0, 200)), 0);
    assert_eq!(problems_with(stale(0, 50)), 1);
    assert_eq!(problems_with(stale(2, 200)), 1);
}
