//! Transactions of hundreds of rows, raced by plain reads of every kind. [`rising`] checks what
//! they see.
//!
//! A node applies a small transaction too fast for a read to fall inside it, and reading one key
//! over and over never shows that another key lags. So these transactions are wide, and the reads
//! follow each other with no pause and go from one end of the transaction to the other.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::{join, join_all};
use futures::stream::BoxStream;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;
use withy_client::{
    Client, Comparison, Condition, Filter, IndexKind, IndexSpec, Partitioning, Result, Row, Scan,
    Txn, Value,
};

use super::rising::{self, Kind, Op, Seen};
use super::{Worker, Workload};
use crate::chaos::history::{History, Log};
use crate::harness::{build_index, create_table, int_in, put_all};

/// The indexes that every worker opens when it connects.
pub const INDEXES: [&str; 3] = [
    "wide_single_local",
    "wide_spread_local",
    "wide_spread_global",
];

/// `g` is always 1, and so is `tag`, which is indexed. No index holds `note`, so a find of it must
/// fetch the rows.
const COLUMNS: &str = "g int, k int, size int, tag int, note text";
const KINDS: &[Kind] = &[
    Kind::Get,
    Kind::BatchGet,
    Kind::Scan,
    Kind::Count,
    Kind::Total,
    Kind::CoveredFind,
    Kind::Find,
    Kind::Txn,
];
/// What each reader chooses from. Gets are the quickest, so two of them fit into the shortest race.
const READERS: [&[Kind]; 3] = [&[Kind::Get], &[Kind::Get, Kind::Get, Kind::Total], KINDS];
/// The pause between two transactions, which leaves CPU time for the other workloads.
const PAUSE: Duration = Duration::from_millis(200);

/// A table whose every row each transaction writes.
struct Part {
    table: &'static str,
    rows: i64,
    indexes: &'static [&'static str],
}

pub struct Wide {
    log: Log<Op>,
    history: Rc<History>,
    /// The group of the first part is the transactions' home, which coordinates them.
    parts: Vec<Part>,
    /// A table to which each transaction adds a row, so that its count is the number.
    tally: &'static str,
    /// The number of the last transaction that is known to have committed.
    last_number: Cell<i64>,
}

fn key(k: i64) -> Vec<Value> {
    vec![Value::Int(1), Value::Int(k)]
}

fn row(k: i64, number: i64) -> Row {
    Row::from([
        ("g", Value::Int(1)),
        ("k", Value::Int(k)),
        ("size", Value::Int(number)),
        ("tag", Value::Int(1)),
    ])
}

fn is_below(number: i64) -> Filter {
    Filter::new("size", Comparison::Less, number)
}

/// Puts all rows of a table into one partition, which is the same for every table.
fn together() -> Partitioning {
    Partitioning::Hash(vec!["g".to_owned()])
}

async fn create(
    client: &Client,
    table: &'static str,
    partitioning: Partitioning,
    rows: i64,
) -> Part {
    let created = create_table(client, table, COLUMNS, &["g", "k"], partitioning).await;
    put_all(&created, (0..rows).map(|k| row(k, 0))).await;
    Part {
        table,
        rows,
        indexes: &[],
    }
}

async fn create_index(client: &Client, name: &str, part: &Part, kind: IndexKind) {
    build_index(
        client,
        IndexSpec::new(name, part.table, &["tag"], kind).include("size"),
    )
    .await
    .unwrap();
}

/// What a read of named keys saw.
fn seen_in(found: &[Option<Row>]) -> Seen {
    let numbers: Vec<i64> = found
        .iter()
        .flatten()
        .map(|row| int_in(row, "size"))
        .collect();
    Seen::in_rows(&numbers, found.len())
}

impl Part {
    /// The first and the last key. A batch is applied in key order, so these two are written
    /// furthest apart.
    fn ends(&self) -> [i64; 2] {
        [0, self.rows - 1]
    }

    async fn seen_in(&self, rows: BoxStream<'static, Result<Row>>) -> Result<Seen> {
        let numbers: Vec<i64> = rows
            .map_ok(|row| int_in(&row, "size"))
            .try_collect()
            .await?;
        Ok(Seen::in_rows(&numbers, self.rows as usize))
    }
}

impl Wide {
    /// A workload whose rows are all in one group, so that each transaction is one log entry.
    pub async fn in_one_group(client: &Client, history: &Rc<History>) -> Self {
        let mut part = create(client, "wide_single", together(), 300).await;
        part.indexes = &["wide_single_local"];
        create_index(client, part.indexes[0], &part, IndexKind::Local).await;
        let tally = create(client, "wide_single_tally", together(), 0).await;
        Self::new("wide-single", history, vec![part], tally.table)
    }

    /// A workload whose transactions have most of their rows in their home group, and intents in
    /// the other groups.
    pub async fn across_groups(client: &Client, history: &Rc<History>) -> Self {
        let home = create(client, "wide_home", together(), 200).await;
        let mut spread = create(client, "wide_spread", Partitioning::Hash(Vec::new()), 12).await;
        spread.indexes = &["wide_spread_local", "wide_spread_global"];
        create_index(client, spread.indexes[0], &spread, IndexKind::Local).await;
        create_index(client, spread.indexes[1], &spread, IndexKind::GlobalHash).await;
        let replicated = create(client, "wide_replicated", Partitioning::Replicated, 50).await;
        let tally = create(
            client,
            "wide_spread_tally",
            Partitioning::Hash(Vec::new()),
            0,
        )
        .await;
        Self::new(
            "wide-spread",
            history,
            vec![home, spread, replicated],
            tally.table,
        )
    }

    fn new(
        name: &'static str,
        history: &Rc<History>,
        parts: Vec<Part>,
        tally: &'static str,
    ) -> Self {
        Self {
            log: Log::new(name, history),
            history: history.clone(),
            parts,
            tally,
            last_number: Cell::new(0),
        }
    }

    /// Sends transaction `number`. Its condition keeps an attempt whose outcome was unknown from
    /// overwriting a later number.
    async fn write(&self, worker: &Worker, number: i64) {
        let mut txn = Txn::default().when(
            self.parts[0].table,
            key(0),
            Condition::matches(vec![is_below(number)]),
        );
        for part in &self.parts {
            txn = (0..part.rows).fold(txn, |txn, k| txn.put(part.table, row(k, number)));
        }
        let txn = txn.put(self.tally, row(number, number));
        let writing = async {
            worker
                .client
                .txn(txn)
                .await
                .map(|outcome| outcome.committed)
        };
        let describe = |committed: Option<&bool>| Op::Write {
            number,
            committed: committed.copied(),
        };
        if self
            .log
            .record(worker.process, writing, describe)
            .await
            .is_some()
        {
            self.last_number.set(number);
        }
    }

    /// Makes one read of `kind`. A count asks how many rows are below `number`.
    async fn look(
        &self,
        worker: &Worker,
        kind: Kind,
        part: &Part,
        number: i64,
        rng: &mut StdRng,
    ) -> Result<Seen> {
        let table = worker.table(part.table);
        match kind {
            Kind::Get => {
                let k = *part.ends().choose(rng).unwrap();
                Ok(seen_in(&[table.get(key(k)).await?]))
            }
            Kind::BatchGet => Ok(seen_in(
                &table.batch_get(part.ends().map(key).into()).await?,
            )),
            Kind::Scan => {
                let mut scan = Scan::default();
                scan.reverse = rng.random();
                part.seen_in(table.scan(scan)).await
            }
            Kind::Count => {
                let below = table
                    .count(Scan::default().filter(is_below(number)))
                    .await?;
                Ok(Seen::in_count(below, part.rows as u64, number))
            }
            Kind::Total => {
                let total = worker.table(self.tally).count(Scan::default()).await?;
                Ok(Seen::in_rows(&[total as i64], 1))
            }
            Kind::CoveredFind | Kind::Find => {
                let name = *part
                    .indexes
                    .choose(rng)
                    .expect("the part was chosen for its index");
                let mut scan = Scan::default().equal(1);
                if kind == Kind::CoveredFind {
                    scan.columns = vec!["size".to_owned()];
                }
                part.seen_in(worker.indexes[name].find(scan)).await
            }
            Kind::Txn => {
                let mut txn = Txn::default();
                for other in std::iter::once(part).chain(&self.parts) {
                    txn = other
                        .ends()
                        .into_iter()
                        .fold(txn, |txn, k| txn.get(other.table, key(k)));
                }
                Ok(seen_in(&worker.client.txn(txn).await?.results))
            }
        }
    }

    /// The parts that a read of this kind can start at.
    fn parts_for(&self, kind: Kind) -> Vec<&Part> {
        let needs_index = matches!(kind, Kind::CoveredFind | Kind::Find);
        self.parts
            .iter()
            .filter(|part| !needs_index || !part.indexes.is_empty())
            .collect()
    }

    async fn read(&self, worker: &Worker, kind: Kind, part: &Part, number: i64, rng: &mut StdRng) {
        let table = if kind == Kind::Total {
            self.tally
        } else {
            part.table
        };
        let describe = |seen: Option<&Seen>| Op::Read {
            kind,
            table,
            seen: seen.copied(),
        };
        self.log
            .record(
                worker.process,
                self.look(worker, kind, part, number, rng),
                describe,
            )
            .await;
    }

    /// Reads until the write has its answer, and then once more, while its intents may still be
    /// there.
    async fn race(
        &self,
        worker: &Worker,
        kinds: &[Kind],
        number: i64,
        is_answered: &Cell<bool>,
        mut rng: StdRng,
    ) {
        loop {
            let is_last = is_answered.get();
            let kind = *kinds.choose(&mut rng).unwrap();
            let part = *self.parts_for(kind).choose(&mut rng).unwrap();
            self.read(worker, kind, part, number, &mut rng).await;
            if is_last {
                return;
            }
        }
    }
}

#[async_trait(?Send)]
impl Workload for Wide {
    /// The numbers rise one by one because there is one writer. Its readers run beside it, in its
    /// step.
    fn workers(&self) -> usize {
        1
    }

    /// Nodes of level 1 show half of a batch.
    fn level(&self) -> u32 {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        let rngs = READERS.map(|_| StdRng::from_rng(&mut worker.rng));
        let worker: &Worker = worker;
        let number = self.last_number.get() + 1;
        let is_answered = &Cell::new(false);
        let writing = async {
            self.write(worker, number).await;
            is_answered.set(true);
        };
        let readers = READERS.into_iter().zip(rngs);
        let racing = readers.map(|(kinds, rng)| self.race(worker, kinds, number, is_answered, rng));
        join(writing, join_all(racing)).await;
        if !self.history.is_at_full_speed() {
            sleep(PAUSE).await;
        }
    }

    async fn final_reads(&self, worker: &mut Worker) {
        let mut rng = StdRng::from_rng(&mut worker.rng);
        for &kind in KINDS {
            for part in self.parts_for(kind) {
                self.read(worker, kind, part, self.last_number.get(), &mut rng)
                    .await;
            }
        }
    }

    fn check(&self) {
        self.log.check(rising::check);
    }
}
