//! Backups restore into clusters of other sizes, partition counts and engines, and one that is
//! taken under load is a consistent snapshot.

use std::cell::{Cell, RefCell};
use std::fs;

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use withy_client::{Client, Condition, Partitioning, Reason, Row, Scan, Txn, Update, Value};

use crate::harness::{
    Cluster, Setup, WorkerPool, assert_refused, check_filled, contents, create_items,
    create_sample, fill, index_sizes, item, key, put_all, scan_values, seeded_rng,
};

const ACCOUNTS: i64 = 20;
const TELLERS: usize = 4;
/// A table that is saved between the two with accounts, so that many transfers commit meanwhile.
const FILLED_ROWS: i64 = 3_000;

/// A transfer moves an amount from `checking` to `savings`, and leaves it in `receipts`. Every
/// account opens at 0.
struct Bank {
    client: Client,
    begun: Cell<i64>,
    /// The ids of the receipts.
    acknowledged: RefCell<Vec<i64>>,
}

impl Bank {
    async fn open(cluster: &Cluster) -> Self {
        let client = cluster.client().await;
        let ranges = Partitioning::Range(key(ACCOUNTS / 2));
        for (name, partitioning) in [
            ("checking", ranges),
            ("savings", Partitioning::Hash(Vec::new())),
        ] {
            let table = create_items(&client, name, partitioning, 0).await;
            put_all(&table, (0..ACCOUNTS).map(|id| item(id, 0))).await;
        }
        index_sizes(&client, "savings").await;
        create_items(&client, "receipts", Partitioning::Hash(Vec::new()), 0).await;
        fill(
            &client,
            "filled",
            Partitioning::Hash(Vec::new()),
            FILLED_ROWS,
        )
        .await;
        Self {
            client,
            begun: Cell::new(0),
            acknowledged: RefCell::default(),
        }
    }

    async fn transfer(&self, rng: &mut StdRng) {
        let id = self.begun.replace(self.begun.get() + 1);
        let amount = rng.random_range(1..1_000i64);
        let txn = Txn::default()
            .update(
                "checking",
                key(rng.random_range(0..ACCOUNTS)),
                Update::default().plus("size", -amount),
            )
            .update(
                "savings",
                key(rng.random_range(0..ACCOUNTS)),
                Update::default().plus("size", amount),
            )
            .put("receipts", item(id, amount));
        assert!(self.client.txn(txn).await.unwrap().committed);
        self.acknowledged.borrow_mut().push(id);
    }
}

/// One column of a table of items.
async fn ints(client: &Client, table: &str, position: usize) -> Vec<i64> {
    let rows = scan_values(&client.table(table).await.unwrap(), Scan::default()).await;
    rows.iter()
        .map(|row| row[position].to_string().parse().unwrap())
        .collect()
}

async fn total(client: &Client, table: &str) -> i64 {
    ints(client, table, 1).await.iter().sum()
}

fn hand_over(from: &Cluster, to: &Cluster) {
    fs::rename(from.path("saved"), to.path("saved")).unwrap();
}

#[tokio::test]
async fn three_busy_nodes_are_restored_into_one_with_the_books_in_balance() {
    let source = Setup::nodes(3).flag("--partitions", "12").start().await;
    let bank = &Bank::open(&source).await;
    let pool = WorkerPool::default();
    let mut rng = seeded_rng();
    let tellers = (0..TELLERS).map(|_| {
        let mut rng = StdRng::from_rng(&mut rng);
        pool.repeat(async move || bank.transfer(&mut rng).await)
    });
    let mut earlier: Vec<i64> = Vec::new();
    let work = async {
        pool.advance(5).await;
        earlier = bank.acknowledged.take();
        source.run("backup saved --timeout 90s").await.exits(0);
        pool.advance(1).await;
    };
    pool.during(join_all(tellers), work).await;

    let target = Setup::nodes(1)
        .flag("--partitions", "5")
        .engine("sled")
        .start()
        .await;
    hand_over(&source, &target);
    target.run("restore saved --timeout 90s").await.exits(0);
    let client = target.client().await;
    let moved = total(&client, "receipts").await;
    assert_eq!(
        (
            total(&client, "checking").await,
            total(&client, "savings").await
        ),
        (-moved, moved)
    );
    let receipts = ints(&client, "receipts", 0).await;
    assert!(
        !earlier.is_empty() && earlier.iter().all(|id| receipts.contains(id)),
        "{earlier:?}, {receipts:?}"
    );
    check_filled(&client.table("filled").await.unwrap(), 0..FILLED_ROWS).await;
    assert_eq!(target.verified().await["indexes"], 3);
}

#[tokio::test]
async fn one_node_is_restored_into_three_with_every_definition() {
    let source = Setup::nodes(1)
        .flag("--partitions", "5")
        .engine("sled")
        .start()
        .await;
    let client = source.client().await;
    create_sample(&client).await;
    let expected = contents(&client).await;
    let saved = source.report("backup saved --timeout 90s").await;
    assert!(
        saved["tables"] == 7 && saved["indexes"] == 3 && saved["rows"] == 35,
        "{saved}"
    );

    let target = Setup::nodes(3).flag("--partitions", "12").start().await;
    hand_over(&source, &target);
    assert_eq!(target.report("restore saved --timeout 90s").await, saved);
    let client = target.client().await;
    assert_eq!(contents(&client).await, expected);
    assert_eq!(target.verified().await["indexes"], 3);

    let log = client.table("log").await.unwrap();
    let added = log
        .put(
            Row::from([("line", Value::from("new"))]),
            Condition::default(),
        )
        .await
        .unwrap();
    assert_eq!(
        (added.get("size"), log.count(Scan::default()).await),
        (Some(&Value::Int(3)), Ok(21))
    );
    let twin = Row::from([
        ("region", Value::from("east")),
        ("name", Value::from("Diss")),
        ("code", Value::Int(1)),
    ]);
    let towns = client.table("towns").await.unwrap();
    assert_refused(
        towns.put(twin, Condition::default()).await,
        Reason::UniqueViolation,
        "by_code",
    );
}
