//! The bank test: transfers keep the sum of the accounts, and a unique value has one owner, while
//! nodes are killed and a rebalance runs.
//!
//! The client retries through every failover, so any error but a lost race fails the test.

use std::cell::RefCell;

use futures::TryStreamExt;
use futures::future::{join_all, join3};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use withy_client::{
    Client, Condition, IndexKind, IndexSpec, Partitioning, Reason, Row, Scan, TableClient, Txn,
    Update, Value,
};

use crate::harness::{
    Cluster, Hold, Setup, WorkerPool, build_index, check_lookups, create_items, find_values,
    index_sizes, int_in, item, key, put_all, scan_values, seeded_rng,
};

const ACCOUNTS: i64 = 20;
const OPENING_BALANCE: i64 = 50;
const TELLERS: usize = 4;
const RACERS: i64 = 6;

/// Both tables hold items. An account's size is its balance, and a claim's size is the value that
/// is raced for.
struct Bank {
    client: Client,
    accounts: TableClient,
    /// What the acknowledged transfers leave in each account.
    balances: RefCell<Vec<i64>>,
    /// The table of claims, through a connection for each racer.
    racers: Vec<TableClient>,
    /// The row that won each race.
    winners: RefCell<Vec<Vec<Value>>>,
}

impl Bank {
    async fn open(cluster: &Cluster) -> Self {
        let client = cluster.client().await;
        let accounts = create_items(&client, "accounts", Partitioning::Hash(Vec::new()), 0).await;
        index_sizes(&client, "accounts").await;
        put_all(&accounts, (0..ACCOUNTS).map(|id| item(id, OPENING_BALANCE))).await;
        create_items(&client, "claims", Partitioning::Hash(Vec::new()), 0).await;
        let unique = IndexSpec::new("claimed", "claims", &["size"], IndexKind::GlobalHash).unique();
        build_index(&client, unique).await.unwrap();
        let mut racers = Vec::new();
        for _ in 0..RACERS {
            racers.push(cluster.client().await.table("claims").await.unwrap());
        }
        let balances = RefCell::new(vec![OPENING_BALANCE; ACCOUNTS as usize]);
        Self {
            client,
            accounts,
            balances,
            racers,
            winners: RefCell::default(),
        }
    }

    async fn transfer(&self, rng: &mut StdRng) {
        let from = rng.random_range(0..ACCOUNTS);
        let amount = rng.random_range(1..OPENING_BALANCE);
        let to = (from + rng.random_range(1..ACCOUNTS)) % ACCOUNTS;
        let txn = Txn::default()
            .when(
                "accounts",
                key(from),
                Condition::matches(vec![format!("size >= {amount}").parse().unwrap()]),
            )
            .update(
                "accounts",
                key(from),
                Update::default().plus("size", -amount),
            )
            .update("accounts", key(to), Update::default().plus("size", amount));
        if self.client.txn(txn).await.unwrap().committed {
            let mut balances = self.balances.borrow_mut();
            balances[from as usize] -= amount;
            balances[to as usize] += amount;
        }
    }

    async fn audit(&self) {
        let snapshot = self.client.snapshot(&["accounts"]).await.unwrap();
        let mut scan = Scan::default().at(&snapshot);
        // Transfers commit between the pages.
        scan.page_size = Some(7);
        let mut rows: Vec<Row> = self
            .accounts
            .scan(scan.clone())
            .try_collect()
            .await
            .unwrap();
        rows.sort_by_key(|row| int_in(row, "size"));
        let balances: Vec<i64> = rows.iter().map(|row| int_in(row, "size")).collect();
        assert!(
            balances.iter().sum::<i64>() == ACCOUNTS * OPENING_BALANCE && balances[0] >= 0,
            "{rows:?}"
        );

        let by_balance: Vec<Vec<Value>> = rows.into_iter().map(Row::into_values).collect();
        for index in ["accounts_local", "accounts_range"] {
            assert_eq!(
                find_values(&self.client, index, scan.clone())
                    .await
                    .unwrap(),
                by_balance,
                "{index}"
            );
        }
        let poorest = &by_balance[..balances.partition_point(|&balance| balance == balances[0])];
        assert_eq!(
            find_values(&self.client, "accounts_hash", scan.equal(balances[0]))
                .await
                .unwrap(),
            poorest
        );
        snapshot.close().await.unwrap();
    }

    async fn race(&self) {
        let value = self.winners.borrow().len() as i64;
        let claims = (value * RACERS..)
            .zip(&self.racers)
            .map(|(id, it)| it.put(item(id, value), Condition::absent()));
        let mut won = Vec::new();
        for result in join_all(claims).await {
            match result {
                Ok(row) => won.push(row.into_values()),
                Err(error) => assert_eq!(error.reason, Reason::UniqueViolation, "{error}"),
            }
        }
        assert_eq!(won.len(), 1, "the race for {value} was won by {won:?}");
        self.winners.borrow_mut().extend(won);
    }

    async fn check_books(&self) {
        let balances = self.balances.take();
        let winners = self.winners.take();
        assert!(
            balances.iter().any(|&balance| balance != OPENING_BALANCE),
            "no transfer committed"
        );
        let accounts: Vec<_> = (0..)
            .zip(&balances)
            .map(|(id, &balance)| item(id, balance).into_values())
            .collect();
        assert_eq!(scan_values(&self.accounts, Scan::default()).await, accounts);
        assert_eq!(scan_values(&self.racers[0], Scan::default()).await, winners);
        check_lookups(&self.client, "accounts", balances).await;
        check_lookups(&self.client, "claims", 0..winners.len() as i64).await;
    }
}

/// The commands that read one cut, while transfers go on.
async fn check_commands(cluster: &Cluster) {
    for line in [
        "scan --table accounts --snapshot --page-size 1",
        "find --index accounts_range --snapshot --page-size 1",
        "export --table accounts",
    ] {
        let rows = cluster.rows(&format!("{line} --timeout 90s")).await;
        let total: i64 = rows.iter().map(|row| row["size"].as_i64().unwrap()).sum();
        assert_eq!(
            (rows.len() as i64, total),
            (ACCOUNTS, ACCOUNTS * OPENING_BALANCE),
            "{line}"
        );
    }
    cluster.verified().await;
}

async fn upheaval(cluster: &mut Cluster, pool: &WorkerPool) {
    pool.advance(3).await;
    check_commands(cluster).await;
    for victim in 0..2 {
        cluster.nodes[victim].kill();
        pool.advance(3).await;
        cluster.restart(&[victim]).await;
        cluster.healthy().await;
    }

    cluster.add_node(&["--engine", "sled"]).await;
    let copying = Hold::at("copy", &cluster.nodes);
    cluster.run("rebalance apply --rate 0").await.exits(0);
    copying.reached().await;
    cluster.nodes[2].kill();
    drop(copying);
    pool.advance(3).await;
    cluster.restart(&[2]).await;
    cluster
        .quiescent_where("the new node has its share", |view| {
            view.node("n3").partitions > 0
        })
        .await;
    pool.advance(3).await;
}

#[tokio::test]
async fn totals_and_unique_values_hold_through_kills_and_a_rebalance() {
    let mut cluster = Setup::nodes(3)
        .flag("--partitions", "12")
        .faults()
        .start()
        .await;
    let bank = &Bank::open(&cluster).await;
    let pool = WorkerPool::default();
    let mut rng = seeded_rng();
    let tellers = (0..TELLERS).map(|_| {
        let mut rng = StdRng::from_rng(&mut rng);
        pool.repeat(async move || bank.transfer(&mut rng).await)
    });
    let auditor = pool.repeat(async || bank.audit().await);
    let racers = pool.repeat(async || bank.race().await);
    pool.during(
        join3(join_all(tellers), auditor, racers),
        upheaval(&mut cluster, &pool),
    )
    .await;

    bank.check_books().await;
    cluster.intents_resolved().await;
    assert_eq!(cluster.verified().await["indexes"], 4);
}
