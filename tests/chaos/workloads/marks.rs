//! Freshness of snapshots: a counter (a mark) is raised and then read at a new snapshot, which must
//! hold all that was acknowledged before it began.
//!
//! The SQL form of the read scans the whole table, so that the column cache holds most of it and
//! must not serve the part that changed.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{TryFutureExt, TryStreamExt};
use rand::Rng;
use serde::Serialize;
use tokio::time::sleep;
use withy_client::{Client, Condition, Partitioning, Result, Scan, Sql, Update};

use super::{Worker, Workload};
use crate::chaos::history::{Event, History, Log, Outcome, event};
use crate::harness::{create_items, int_in, key};

const TABLE: &str = "marks";
const MARKS: i64 = 8;

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    Raise {
        id: i64,
        to: Option<i64>,
    },
    Read {
        id: i64,
        by_sql: bool,
        acknowledged: i64,
        seen: Option<i64>,
    },
}

pub struct Marks(Log<Op>);

/// A missing row reads as -1, which is below every mark.
async fn read(worker: &Worker, id: i64, by_sql: bool) -> Result<i64> {
    let row = if by_sql {
        worker
            .client
            .sql(Sql::new(format!(
                "select size from {TABLE} where abs(id) = {id}"
            )))
            .await?
            .next()
            .await?
    } else {
        let table = worker.table(TABLE);
        let snapshot = table.snapshot().await?;
        table
            .scan(Scan::default().equal(id).at(&snapshot))
            .try_collect::<Vec<_>>()
            .await?
            .pop()
    };
    Ok(row.map_or(-1, |row| int_in(&row, "size")))
}

impl Marks {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        create_items(client, TABLE, Partitioning::Hash(Vec::new()), MARKS).await;
        Self(Log::new("marks", history))
    }
}

#[async_trait(?Send)]
impl Workload for Marks {
    fn workers(&self) -> usize {
        1
    }

    async fn step(&self, worker: &mut Worker) {
        let table = worker.table(TABLE);
        let id = worker.rng.random_range(0..MARKS);
        let by_sql = worker.uses_sql && worker.rng.random();
        let raising = table.update(
            key(id),
            Update::default().plus("size", 1),
            Condition::default(),
        );
        let raising = raising.map_ok(|row| int_in(&row, "size"));
        if let Some(acknowledged) = self
            .0
            .record(worker.process, raising, |to| Op::Raise {
                id,
                to: to.copied(),
            })
            .await
        {
            let describe = |seen: Option<&i64>| Op::Read {
                id,
                by_sql,
                acknowledged,
                seen: seen.copied(),
            };
            self.0
                .record(worker.process, read(worker, id, by_sql), describe)
                .await;
        }
        sleep(Duration::from_millis(200)).await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        self.step(worker).await;
    }

    fn check(&self) {
        self.0.check(check);
    }
}

fn check(events: &[Event<Op>]) -> Vec<String> {
    let is_stale = |op: &Op| matches!(op, Op::Read { acknowledged, seen: Some(seen), .. } if seen < acknowledged);
    events
        .iter()
        .filter(|it| is_stale(&it.op))
        .map(|read| format!("a snapshot lacks a write: {read:?}"))
        .collect()
}

#[test]
fn a_snapshot_may_be_later_than_the_write_and_not_earlier() {
    let passes = |seen| {
        check(&[event(
            0,
            1,
            Outcome::Ok,
            Op::Read {
                id: 0,
                by_sql: false,
                acknowledged: 5,
                seen,
            },
        )])
        .is_empty()
    };
    assert!(passes(Some(5)) && passes(Some(6)) && passes(None) && !passes(Some(4)));
}
