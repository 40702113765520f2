//! The order of writes in a snapshot. One client raises the rows of a table in turn, each only after
//! the last was acknowledged, and they lie in different groups. So no snapshot may have a row that
//! is ahead of one before it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use rand::Rng;
use serde::Serialize;
use tokio::time::sleep;
use withy_client::{
    Client, Comparison, Condition, Filter, Partitioning, Reason, Result, Scan, Sql,
};

use super::{Worker, Workload, applied_unless};
use crate::chaos::history::{History, Log};
use crate::harness::{create_items, int_in, item, put_all};

const TABLE: &str = "orders";
const ROWS: i64 = 4;

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    Raise {
        id: i64,
        to: i64,
    },
    Look {
        by_sql: bool,
        seen: Option<Vec<i64>>,
    },
}

pub struct Orders {
    log: Log<Op>,
    /// How many writes were acknowledged.
    raised: Cell<i64>,
}

async fn look(worker: &Worker, by_sql: bool) -> Result<Vec<i64>> {
    if by_sql {
        let sql = Sql::new(format!("select size from {TABLE} order by id"));
        let mut result = worker.client.sql(sql).await?;
        let mut sizes = Vec::new();
        while let Some(row) = result.next().await? {
            sizes.push(int_in(&row, "size"));
        }
        return Ok(sizes);
    }
    let table = worker.table(TABLE);
    let snapshot = table.snapshot().await?;
    let rows = table.scan(Scan::default().at(&snapshot));
    rows.map_ok(|row| int_in(&row, "size")).try_collect().await
}

/// Whether the rows are as they were after some number of the writes.
fn is_one_instant(sizes: &[i64]) -> bool {
    sizes.len() == ROWS as usize
        && sizes.is_sorted_by(|before, after| before >= after)
        && sizes[0] - sizes[sizes.len() - 1] <= 1
}

impl Orders {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        let ranges = Partitioning::Range((1..ROWS).map(Into::into).collect());
        let table = create_items(client, TABLE, ranges, 0).await;
        put_all(&table, (0..ROWS).map(|id| item(id, 0))).await;
        Self {
            log: Log::new("orders", history),
            raised: Cell::new(0),
        }
    }

    /// A write is made again until it is known to be applied. Its condition keeps a late one out.
    async fn raise(&self, worker: &Worker) {
        let id = self.raised.get() % ROWS;
        let to = self.raised.get() / ROWS + 1;
        let is_lower = Condition::matches(vec![Filter::new("size", Comparison::Less, to)]);
        let table = worker.table(TABLE);
        let putting = async {
            let result = table.put(item(id, to), is_lower).await;
            applied_unless(Reason::ConditionFailed, result)
        };
        let raising = self
            .log
            .record(worker.process, putting, |_| Op::Raise { id, to });
        if raising.await.is_some() {
            self.raised.set(self.raised.get() + 1);
        }
    }

    async fn look(&self, worker: &mut Worker) {
        let by_sql = worker.uses_sql && worker.rng.random();
        let describe = |seen: Option<&Vec<i64>>| Op::Look {
            by_sql,
            seen: seen.cloned(),
        };
        self.log
            .record(worker.process, look(worker, by_sql), describe)
            .await;
    }
}

#[async_trait(?Send)]
impl Workload for Orders {
    fn workers(&self) -> usize {
        2
    }

    fn level(&self) -> u32 {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        if worker.process.is_multiple_of(2) {
            for _ in 0..ROWS {
                self.raise(worker).await;
            }
        } else {
            self.look(worker).await;
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn final_reads(&self, worker: &mut Worker) {
        self.look(worker).await;
    }

    fn check(&self) {
        self.log.check(|events| {
            let is_wrong =
                |op: &Op| matches!(op, Op::Look { seen: Some(it), .. } if !is_one_instant(it));
            let wrong = events.iter().filter(|it| is_wrong(&it.op));
            wrong
                .map(|look| format!("a snapshot has a write without an earlier one: {look:?}"))
                .collect()
        });
    }
}

#[test]
fn a_row_is_never_ahead_of_one_that_is_written_before_it() {
    assert!(is_one_instant(&[3, 3, 3, 3]) && is_one_instant(&[4, 4, 3, 3]));
    assert!(!is_one_instant(&[3, 4, 3, 3]) && !is_one_instant(&[5, 4, 4, 3]));
    assert!(!is_one_instant(&[3, 3, 3]));
}
