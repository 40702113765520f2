//! Transactions that read lists and append to them, across groups. They must be strictly
//! serializable.
//!
//! Transactions are not interactive. So an append reads the list first, and then writes the longer
//! list on condition that the row's version is unchanged.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;
use rand::Rng;
use rand::seq::index::sample;
use withy_client::{Client, Condition, Partitioning, Row, Txn, TxnOutcome, Value};

use super::cycles::{self, Access, Transaction};
use super::{Worker, Workload, elle};
use crate::chaos::history::{History, Log};
use crate::harness::{create_table, key};

const TABLE: &str = "lists";
/// The keys in use move on after so many appends, which keeps lists short.
const APPENDS_A_KEY: i64 = 30;
const KEYS_IN_USE: usize = 8;

pub struct Lists {
    log: Log<Transaction>,
    /// Each element is appended once.
    last_element: Cell<i64>,
    for_elle: PathBuf,
}

fn list_in(row: &Option<Row>) -> Vec<i64> {
    row.as_ref().map_or_else(Vec::new, |row| {
        serde_json::from_str(&row.get("elements").unwrap().to_string()).unwrap()
    })
}

/// The reads of a transaction whose last operations are gets of `keys`.
fn reads(keys: &[i64], outcome: Option<&TxnOutcome>) -> Vec<Access> {
    let rows = outcome
        .filter(|it| it.committed)
        .map(|it| &it.results[it.results.len() - keys.len()..]);
    keys.iter()
        .enumerate()
        .map(|(place, &id)| Access::Read(id, rows.map(|rows| list_in(&rows[place]))))
        .collect()
}

impl Lists {
    pub async fn new(client: &Client, history: &Rc<History>, artifacts: &Path) -> Self {
        create_table(
            client,
            TABLE,
            "id int, elements text",
            &["id"],
            Partitioning::Hash(Vec::new()),
        )
        .await;
        Self {
            log: Log::new("lists", history),
            last_element: Cell::new(0),
            for_elle: artifacts.join("list-append.edn"),
        }
    }

    async fn read(&self, worker: &Worker, keys: &[i64]) -> Option<TxnOutcome> {
        let txn = keys
            .iter()
            .fold(Txn::default(), |txn, &id| txn.get(TABLE, key(id)));
        let describe = |outcome: Option<&_>| Transaction {
            accesses: reads(keys, outcome),
            is_refused: false,
        };
        self.log
            .record(worker.process, worker.client.txn(txn), describe)
            .await
    }

    fn first_key(&self) -> i64 {
        self.last_element.get() / APPENDS_A_KEY
    }
}

#[async_trait(?Send)]
impl Workload for Lists {
    fn workers(&self) -> usize {
        3
    }

    async fn step(&self, worker: &mut Worker) {
        let keys = sample(&mut worker.rng, KEYS_IN_USE, 3)
            .into_iter()
            .map(|it| self.first_key() + it as i64);
        let keys: Vec<i64> = keys.collect();
        let (written, watched) = keys.split_at(worker.rng.random_range(1..=3));
        let Some(before) = self.read(worker, written).await else {
            return;
        };
        let mut txn = Txn::default();
        let mut accesses = Vec::new();
        for (&id, row) in written.iter().zip(&before.results) {
            let mut list = list_in(row);
            let element = self.last_element.get() + 1;
            self.last_element.set(element);
            accesses.extend([
                Access::Read(id, Some(list.clone())),
                Access::Append(id, element),
            ]);
            list.push(element);
            let unchanged = row
                .as_ref()
                .map_or_else(Condition::absent, |row| Condition::version(row.version()));
            let longer = Row::from([
                ("id", Value::Int(id)),
                ("elements", Value::Text(format!("{list:?}"))),
            ]);
            txn = txn.when(TABLE, key(id), unchanged).put(TABLE, longer);
        }
        let txn = watched.iter().fold(txn, |txn, &id| txn.get(TABLE, key(id)));
        let describe = |outcome: Option<&TxnOutcome>| Transaction {
            accesses: [accesses, reads(watched, outcome)].concat(),
            is_refused: outcome.is_some_and(|it| !it.committed),
        };
        self.log
            .record(worker.process, worker.client.txn(txn), describe)
            .await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        for keys in Vec::from_iter(0..self.first_key() + KEYS_IN_USE as i64).chunks(50) {
            self.read(worker, keys).await;
        }
    }

    fn check(&self) {
        fs::write(&self.for_elle, elle::history(&self.log.events.borrow())).unwrap();
        self.log.check(cycles::check);
    }
}
