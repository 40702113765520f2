//! Scans in small pages, while the rows with odd ids are put and deleted. Each scan must give every
//! even id once, and in order.

use std::rc::Rc;

use async_trait::async_trait;
use futures::TryStreamExt;
use rand::Rng;
use rand::seq::IndexedRandom;
use serde::Serialize;
use withy_client::{Client, Condition, Partitioning, Scan};

use super::{Worker, Workload};
use crate::chaos::history::{History, Log};
use crate::harness::{create_items, int_in, item, key};

pub const TABLES: [&str; 2] = ["pages_range", "pages_hash"];
pub const ROWS: i64 = 80;

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    Churn {
        table: &'static str,
        put: i64,
        delete: i64,
    },
    Scan {
        table: &'static str,
        reverse: bool,
        ids: Option<Vec<i64>>,
    },
}

pub struct Pages(Log<Op>);

impl Pages {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        create_items(client, TABLES[0], Partitioning::Range(key(ROWS / 2)), ROWS).await;
        create_items(client, TABLES[1], Partitioning::Hash(Vec::new()), ROWS).await;
        Self(Log::new("pages", history))
    }

    async fn scan(&self, worker: &mut Worker, table: &'static str) {
        let mut scan = Scan::default();
        let reverse = worker.rng.random();
        (scan.page_size, scan.reverse) = (Some(worker.rng.random_range(3..20)), reverse);
        let ids = worker
            .table(table)
            .scan(scan)
            .map_ok(|row| int_in(&row, "id"))
            .try_collect::<Vec<_>>();
        self.0
            .record(worker.process, ids, |ids| Op::Scan {
                table,
                reverse,
                ids: ids.cloned(),
            })
            .await;
    }
}

#[async_trait(?Send)]
impl Workload for Pages {
    fn workers(&self) -> usize {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        let name = *TABLES.choose(&mut worker.rng).unwrap();
        if worker.process.is_multiple_of(2) {
            return self.scan(worker, name).await;
        }
        let table = worker.table(name);
        let [put, delete] = [(); 2].map(|()| worker.rng.random_range(0..ROWS) | 1);
        let churning = async {
            table.put(item(put, 0), Condition::default()).await?;
            table.delete(key(delete), Condition::default()).await
        };
        self.0
            .record(worker.process, churning, |_| Op::Churn {
                table: name,
                put,
                delete,
            })
            .await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        for table in TABLES {
            self.scan(worker, table).await;
        }
    }

    fn check(&self) {
        self.0.check(|events| {
            let wrong = events
                .iter()
                .filter(|it| matches!(&it.op, Op::Scan { reverse, ids: Some(ids), .. } if !is_whole(ids, *reverse)));
            wrong.map(|scan| format!("rows are missing, repeated or out of order: {scan:?}")).collect()
        });
    }
}

fn is_whole(ids: &[i64], reverse: bool) -> bool {
    let lasting = ids
        .iter()
        .filter(|&id| id % 2 == 0 && (0..ROWS).contains(id));
    ids.is_sorted_by(|a, b| if reverse { a > b } else { a < b })
        && lasting.count() as i64 == ROWS / 2
}

#[test]
fn a_scan_may_lack_only_rows_that_come_and_go() {
    let even: Vec<i64> = (0..ROWS).step_by(2).collect();
    assert!(is_whole(&even, false) && !is_whole(&even, true) && !is_whole(&even[1..], false));
    assert!(!is_whole(&[&[0], &even[..even.len() - 1]].concat(), false));
}
