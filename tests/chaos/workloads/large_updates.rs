//! Now and then one UPDATE adds 1 to every row of a table, which is so large that the statement
//! locks it. A reader must find one value in all rows, and each UPDATE must count exactly once, or
//! at most once if its outcome is unknown.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use rand::Rng;
use serde::Serialize;
use tokio::time::sleep;
use withy_client::{
    Client, Comparison, Filter, Partitioning, Reason, Result, Row, Scan, Sql, Value,
};
use withy_model::levels;

use super::{Worker, Workload};
use crate::chaos::history::{Event, History, Log, Outcome, event};
use crate::harness::{create_table, int_in, put_all};

const TABLE: &str = "tallies";
/// A transaction of over 10,000 rows locks its tables.
const ROWS: u64 = 12_000;
/// These two leave most of the CPU to the other workloads.
const PAUSE: Duration = Duration::from_millis(700);
const READS_AN_UPDATE: u32 = 12;

/// How many rows hold each value.
type Counts = BTreeMap<i64, u64>;

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    Update {
        written: Option<u64>,
    },
    /// An update that lost to another transaction.
    Refusal,
    Read {
        by_sql: bool,
        counts: Option<Counts>,
    },
}

pub struct LargeUpdates {
    log: Log<Op>,
    /// It waits longer than a worker's client, whose timeout is too short for so many rows.
    client: Client,
    /// The reads that are left before the next update, or `None` while an update runs.
    reads_left: Cell<Option<u32>>,
}

async fn counts_by_sql(client: &Client) -> Result<Counts> {
    let sql = Sql::new(format!(
        "select size, count(*) as n from {TABLE} group by size"
    ));
    let mut result = client.sql(sql).await?;
    let mut counts = Counts::new();
    while let Some(row) = result.next().await? {
        counts.insert(int_in(&row, "size"), int_in(&row, "n") as u64);
    }
    Ok(counts)
}

/// Counts only the first row's value, so that the rows need not be fetched.
async fn counts_at_snapshot(client: &Client) -> Result<Counts> {
    let table = client.table(TABLE).await?;
    let snapshot = table.snapshot().await?;
    let all = || Scan::default().at(&snapshot);
    let Some(first) = table.scan(all().limit(1)).try_next().await? else {
        return Ok(Counts::new());
    };
    let size = int_in(&first, "size");
    let same = Filter::new("size", Comparison::Equal, size);
    let count = table.count(all().filter(same)).await?;
    Ok(Counts::from([(size, count)]))
}

impl LargeUpdates {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        let partitioning = Partitioning::Hash(Vec::new());
        let table = create_table(client, TABLE, "id int, size int", &["id"], partitioning).await;
        let row = |id| Row::from([("id", Value::Int(id)), ("size", Value::Int(0))]);
        put_all(&table, (0..ROWS as i64).map(row)).await;
        Self {
            log: Log::new("large-updates", history),
            client: client.clone(),
            reads_left: Cell::new(Some(READS_AN_UPDATE / 2)),
        }
    }

    async fn update(&self, process: usize) {
        let sql = Sql::new(format!("update {TABLE} set size = size + 1"));
        let updating = async {
            match self.client.execute(sql).await {
                Err(error) if error.reason == Reason::SerializationFailure => Ok(None),
                other => other.map(Some),
            }
        };
        let describe = |answer: Option<&Option<u64>>| match answer {
            Some(None) => Op::Refusal,
            _ => Op::Update {
                written: answer.copied().flatten(),
            },
        };
        self.log.record(process, updating, describe).await;
    }

    async fn read(&self, process: usize, by_sql: bool) {
        let reading = async {
            if by_sql {
                counts_by_sql(&self.client).await
            } else {
                counts_at_snapshot(&self.client).await
            }
        };
        let describe = |counts: Option<&Counts>| Op::Read {
            by_sql,
            counts: counts.cloned(),
        };
        self.log.record(process, reading, describe).await;
    }
}

#[async_trait(?Send)]
impl Workload for LargeUpdates {
    /// One reads while the other updates.
    fn workers(&self) -> usize {
        2
    }

    fn level(&self) -> u32 {
        levels::SQL_WRITES.level
    }

    async fn step(&self, worker: &mut Worker) {
        sleep(PAUSE).await;
        let reads_left = self.reads_left.get();
        if reads_left == Some(0) {
            self.reads_left.set(None);
            self.update(worker.process).await;
            self.reads_left.set(Some(READS_AN_UPDATE));
        } else {
            self.reads_left.set(reads_left.map(|left| left - 1));
            self.read(worker.process, worker.rng.random()).await;
        }
    }

    async fn final_reads(&self, worker: &mut Worker) {
        self.read(worker.process, false).await;
        self.read(worker.process, true).await;
    }

    fn check(&self) {
        self.log.check(check);
    }
}

/// Each update must write every row. Each read must find one value in all rows: at least the
/// updates that were acknowledged before it and what earlier reads found, and at most the updates
/// that may have been applied.
fn check(events: &[Event<Op>]) -> Vec<String> {
    let mut problems = Vec::new();
    let mut updates = Vec::new();
    let mut reads = Vec::new();
    for event in events.iter().filter(|it| it.outcome != Outcome::Fail) {
        match &event.op {
            Op::Update { written } => {
                if written.is_some_and(|written| written != ROWS) {
                    problems.push(format!("{event:?} should write {ROWS} rows"));
                }
                updates.push(event);
            }
            Op::Read {
                counts: Some(counts),
                ..
            } => match Vec::from_iter(counts.clone())[..] {
                [(value, ROWS)] => reads.push((event, value)),
                _ => problems.push(format!("{event:?} should find one value in {ROWS} rows")),
            },
            Op::Read { .. } | Op::Refusal => {}
        }
    }
    for &(read, value) in &reads {
        let acknowledged = updates
            .iter()
            .filter(|it| it.outcome == Outcome::Ok && it.end < read.start)
            .count() as i64;
        let least = reads
            .iter()
            .filter(|(earlier, _)| earlier.end < read.start)
            .fold(acknowledged, |least, &(_, seen)| least.max(seen));
        let most = updates.iter().filter(|it| it.start <= read.end).count() as i64;
        if !(least..=most).contains(&value) {
            problems.push(format!("{read:?} should find from {least} to {most}"));
        }
    }
    problems
}

fn read_at(start: i64, counts: &[(i64, u64)]) -> Event<Op> {
    let op = Op::Read {
        by_sql: true,
        counts: Some(counts.iter().copied().collect()),
    };
    event(start, start + 1, Outcome::Ok, op)
}

fn first_update(outcome: Outcome) -> Event<Op> {
    let written = (outcome == Outcome::Ok).then_some(ROWS);
    event(0, 1, outcome, Op::Update { written })
}

#[test]
fn an_update_counts_once_or_if_unknown_at_most_once() {
    let possible = |outcome| {
        let passes =
            |&value: &i64| check(&[first_update(outcome), read_at(2, &[(value, ROWS)])]).is_empty();
        (0..3).filter(passes).collect::<Vec<_>>()
    };
    assert_eq!(possible(Outcome::Ok), [1]);
    assert_eq!(possible(Outcome::Unknown), [0, 1]);
    assert_eq!(possible(Outcome::Fail), [0]);
}

#[test]
fn an_update_shows_whole_and_stays() {
    let passes = |first: &[(i64, u64)], second: &[(i64, u64)]| {
        let update = first_update(Outcome::Unknown);
        check(&[update, read_at(2, first), read_at(4, second)]).is_empty()
    };
    assert!(passes(&[(0, ROWS)], &[(1, ROWS)]));
    assert!(!passes(&[(1, ROWS)], &[(0, ROWS)]));
    assert!(!passes(&[(0, 1), (1, ROWS - 1)], &[(1, ROWS)]));
    assert!(!passes(&[(0, ROWS - 1)], &[(1, ROWS)]));
}
