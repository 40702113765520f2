//! Transfers between accounts that open at 0. Every snapshot and every SQL query must see them add
//! up to 0.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::join_all;
use rand::Rng;
use serde::Serialize;
use tokio::time::sleep;
use withy_client::{Client, Partitioning, Result, Scan, Sql, Txn, Update};

use super::{Worker, Workload};
use crate::chaos::history::{History, Log};
use crate::harness::{create_items, int_in, item, key, put_all};

pub const TABLE: &str = "accounts";
pub const ACCOUNTS: i64 = 24;
/// The number of accounts, and their sum.
pub const BALANCED: (i64, i64) = (ACCOUNTS, 0);

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
enum Op {
    Transfer {
        from: i64,
        to: i64,
        amount: i64,
    },
    Audit {
        by_sql: bool,
        books: Option<(i64, i64)>,
    },
}

pub struct Bank(Log<Op>);

/// The number of accounts and their sum, read at one snapshot.
pub async fn books(client: &Client) -> Result<(i64, i64)> {
    let table = client.table(TABLE).await?;
    let snapshot = table.snapshot().await?;
    let mut scan = Scan::default().at(&snapshot);
    scan.page_size = Some(10);
    table
        .scan(scan)
        .try_fold((0, 0), async |(count, sum), row| {
            Ok((count + 1, sum + int_in(&row, "size")))
        })
        .await
}

/// As [`books`], by SQL. The join makes rows cross between nodes.
async fn books_by_sql(client: &Client) -> Result<(i64, i64)> {
    let join = format!("{TABLE} a join {TABLE} b on a.id = {ACCOUNTS} - 1 - b.id");
    let mut result = client
        .sql(Sql::new(format!(
            "select count(*) as n, sum(a.size + b.size) as total from {join}"
        )))
        .await?;
    let row = result.next().await?.expect("an aggregate has a row");
    Ok((int_in(&row, "n"), int_in(&row, "total")))
}

impl Bank {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        let table = create_items(
            client,
            TABLE,
            Partitioning::Range([6, 12, 18].map(Into::into).into()),
            0,
        )
        .await;
        put_all(&table, (0..ACCOUNTS).map(|id| item(id, 0))).await;
        Self(Log::new("bank", history))
    }

    async fn transfer(&self, worker: &Worker, from: i64, to: i64, amount: i64) {
        let txn = Txn::default()
            .update(TABLE, key(from), Update::default().plus("size", -amount))
            .update(TABLE, key(to), Update::default().plus("size", amount));
        let describe = |_: Option<&_>| Op::Transfer { from, to, amount };
        self.0
            .record(worker.process, worker.client.txn(txn), describe)
            .await;
    }

    async fn audit(
        &self,
        Worker {
            process, client, ..
        }: &Worker,
        by_sql: bool,
    ) {
        let auditing = async {
            if by_sql {
                books_by_sql(client).await
            } else {
                books(client).await
            }
        };
        self.0
            .record(*process, auditing, |books| Op::Audit {
                by_sql,
                books: books.copied(),
            })
            .await;
    }
}

#[async_trait(?Send)]
impl Workload for Bank {
    fn workers(&self) -> usize {
        3
    }

    async fn step(&self, worker: &mut Worker) {
        if worker.process.is_multiple_of(3) {
            let by_sql = worker.uses_sql && worker.rng.random();
            self.audit(worker, by_sql).await;
            return sleep(Duration::from_millis(200)).await;
        }
        // Several at once from one account queue at its leader, and are combined.
        let from = worker.rng.random_range(0..ACCOUNTS);
        let count = [1, 1, 1, 4][worker.rng.random_range(0..4)];
        let mut draw = |_| [ACCOUNTS, 1_000].map(|limit| worker.rng.random_range(0..limit));
        let drawn: Vec<_> = (0..count).map(&mut draw).collect();
        let transfers = drawn.into_iter();
        join_all(transfers.map(|[to, amount]| self.transfer(worker, from, to, amount))).await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        self.audit(worker, false).await;
        self.audit(worker, worker.uses_sql).await;
    }

    fn check(&self) {
        self.0.check(|events| {
            let wrong = events.iter().filter(
                |it| matches!(it.op, Op::Audit { books: Some(books), .. } if books != BALANCED),
            );
            wrong
                .map(|audit| format!("the books do not balance: {audit:?}"))
                .collect()
        });
    }
}
