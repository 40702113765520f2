//! Writes change the indexed values (terms) of rows. At one snapshot, every kind of index, on an
//! expression and on some rows too, must find
//! exactly what a scan does.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use rand::Rng;
use rand::seq::IndexedRandom;
use serde::Serialize;
use tokio::time::sleep;
use withy_client::{
    Client, Condition, Error, IndexKind, IndexSpec, Partitioning, Reason, Result, Row, Scan,
};

use super::{Worker, Workload};
use crate::chaos::history::{History, Log};
use crate::harness::{LEVEL, build_index, create_items, index_sizes, int_in, item, key};

pub const TABLE: &str = "items";
/// An index that the operator builds and drops, over and over.
pub const TRANSIENT_INDEX: &str = "items_passing";
/// Both are on `size + 100`.
const EXPRESSION_INDEXES: [&str; 2] = ["items_computed", "items_computed_locally"];
const OFFSET: i64 = 100;
/// It has the rows whose size and id add up to an even number, so writes move rows into it and out.
const PARTIAL_INDEX: &str = "items_even";
const INDEXES: [&str; 7] = [
    "items_local",
    "items_hash",
    "items_range",
    EXPRESSION_INDEXES[0],
    EXPRESSION_INDEXES[1],
    PARTIAL_INDEX,
    TRANSIENT_INDEX,
];
const ROWS: i64 = 60;
const TERMS: i64 = 3;

/// The ids that the index found, and those that the scan did.
type Found = (Vec<i64>, Vec<i64>);

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    /// No term means a delete.
    Write { id: i64, term: Option<i64> },
    Compare {
        index: &'static str,
        term: i64,
        found: Option<Found>,
    },
    /// The transient index was not there to compare.
    Miss,
}

pub struct Lookups {
    log: Log<Op>,
    indexes: Vec<&'static str>,
}

async fn compare(worker: &Worker, name: &str, term: i64) -> Result<Found> {
    let table = worker.table(TABLE);
    let index = worker.client.index(name).await?;
    let snapshot = table.snapshot().await?;
    let offset = if EXPRESSION_INDEXES.contains(&name) {
        OFFSET
    } else {
        0
    };
    let found: Vec<Row> = index
        .find(Scan::default().equal(term + offset).at(&snapshot))
        .try_collect()
        .await?;
    let mut all: Vec<Row> = table
        .scan(Scan::default().at(&snapshot))
        .try_collect()
        .await?;
    all.retain(|row| int_in(row, "size") == term);
    all.retain(|row| name != PARTIAL_INDEX || (int_in(row, "id") + term) % 2 == 0);
    let ids = |rows: Vec<Row>| rows.iter().map(|row| int_in(row, "id")).collect();
    Ok((ids(found), ids(all)))
}

impl Lookups {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        create_items(client, TABLE, Partitioning::Hash(Vec::new()), ROWS).await;
        index_sizes(client, TABLE).await;
        let mut lookups = Self {
            log: Log::new("lookups", history),
            indexes: INDEXES.to_vec(),
        };
        // A cluster that is yet to be upgraded has only plain indexes.
        if client.status().await.unwrap().level < LEVEL {
            lookups
                .indexes
                .retain(|it| !EXPRESSION_INDEXES.contains(it) && *it != PARTIAL_INDEX);
            return lookups;
        }
        let computed = format!("size + {OFFSET}");
        for spec in [
            IndexSpec::new(
                EXPRESSION_INDEXES[0],
                TABLE,
                &[&computed],
                IndexKind::GlobalHash,
            ),
            IndexSpec::new(EXPRESSION_INDEXES[1], TABLE, &[&computed], IndexKind::Local),
            IndexSpec::new(PARTIAL_INDEX, TABLE, &["size"], IndexKind::GlobalRange)
                .only_where("(id + size) % 2 = 0"),
        ] {
            build_index(client, spec).await.unwrap();
        }
        lookups
    }

    async fn compare(&self, worker: &Worker, index: &'static str, term: i64) {
        let is_away = |error: &Error| {
            let is_too_young = error.message.contains("before that index was ready");
            index == TRANSIENT_INDEX
                && (is_too_young
                    || matches!(error.reason, Reason::IndexNotFound | Reason::IndexNotReady))
        };
        let comparing = async {
            compare(worker, index, term)
                .await
                .map(Some)
                .or_else(|it| if is_away(&it) { Ok(None) } else { Err(it) })
        };
        let describe = |found: Option<&Option<Found>>| match found {
            Some(None) => Op::Miss,
            _ => Op::Compare {
                index,
                term,
                found: found.cloned().flatten(),
            },
        };
        self.log.record(worker.process, comparing, describe).await;
    }
}

#[async_trait(?Send)]
impl Workload for Lookups {
    fn workers(&self) -> usize {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        let id = worker.rng.random_range(0..ROWS);
        let term = worker.rng.random_range(0..TERMS);
        if worker.process.is_multiple_of(2) {
            let index = self.indexes.choose(&mut worker.rng).unwrap();
            self.compare(worker, index, term).await;
            return sleep(Duration::from_millis(200)).await;
        }
        let table = worker.table(TABLE);
        let term = Some(term).filter(|_| worker.rng.random_ratio(4, 5));
        let writing = async {
            match term {
                Some(term) => table
                    .put(item(id, term), Condition::default())
                    .await
                    .map(drop),
                None => table.delete(key(id), Condition::default()).await.map(drop),
            }
        };
        self.log
            .record(worker.process, writing, |_| Op::Write { id, term })
            .await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        for (index, term) in self
            .indexes
            .iter()
            .flat_map(|&index| (0..TERMS).map(move |term| (index, term)))
        {
            self.compare(worker, index, term).await;
        }
    }

    fn check(&self) {
        self.log.check(|events| {
            let wrong = events
                .iter()
                .filter(|it| matches!(&it.op, Op::Compare { found: Some((a, b)), .. } if a != b));
            wrong
                .map(|lookup| format!("an index and its table differ: {lookup:?}"))
                .collect()
        });
    }
}
