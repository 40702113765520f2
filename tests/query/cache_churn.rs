//! A property test of the column cache: whatever happens to a table and its nodes, a query that
//! reads the cache gives what a scan of the stored rows does.

use std::fs;

use futures::future::join_all;
use rand::Rng;
use rand::rngs::StdRng;
use withy_client::{
    Client, Condition, Partitioning, Row, Scan, TableClient, Txn, Value, Write, parse_columns,
};

use super::answer::{ask, line};
use super::cache::column_files;
use super::layouts::{hashed, one_copy};
use crate::harness::{
    Cluster, Setup, create_table, fill, key, partition_of, put_all, scan_values, seeded_rng,
};

const TABLES: [&str; 2] = ["hashed", "ranged"];
const COLUMNS: [&str; 4] = ["id", "size", "flag", "note"];
/// With a node's least memory, each table is then a dozen chunks or more.
const KEYS: i64 = 6_000;
const STEPS: usize = 60;

struct Churn {
    cluster: Cluster,
    client: Client,
    tables: Vec<TableClient>,
    columns: Vec<String>,
    rng: StdRng,
    rows_cached: u64,
}

fn row(id: i64, rng: &mut StdRng) -> Row {
    let note = "n".repeat(rng.random_range(0..300));
    let cells = [
        Value::Int(rng.random_range(0..9)),
        Value::Bool(rng.random()),
        Value::Text(note),
    ];
    let [size, flag, note] = cells.map(|it| {
        if rng.random_bool(0.1) {
            Value::Null
        } else {
            it
        }
    });
    Row::from([
        ("id", Value::Int(id)),
        ("size", size),
        ("flag", flag),
        ("note", note),
    ])
}

impl Churn {
    async fn start(setup: Setup) -> Self {
        let setup = setup.flag("--memory", "64MiB").flag("--partitions", "6");
        let cluster = setup.faults().start().await;
        let client = cluster.client().await;
        let mut rng = seeded_rng();
        let mut tables = Vec::new();
        for (name, layout) in TABLES
            .into_iter()
            .zip([hashed(&[]), Partitioning::Range(key(900))])
        {
            let columns = "id int, size int, flag bool, note text";
            let table = create_table(&client, name, columns, &["id"], layout).await;
            put_all(
                &table,
                (0..KEYS)
                    .filter(|id| id % 5 > 0)
                    .map(|id| row(id, &mut rng)),
            )
            .await;
            tables.push(table);
        }
        // A scan of it evicts all else.
        fill(&client, "large", hashed(&[]), 20_000).await;
        Self {
            cluster,
            client,
            tables,
            columns: COLUMNS.map(String::from).into(),
            rng,
            rows_cached: 0,
        }
    }

    async fn write(&mut self) {
        let rng = &mut self.rng;
        let mut txn = Txn::default();
        for (table, name) in self.tables.iter().zip(TABLES) {
            let count = [1, 5, 30, 1_000][rng.random_range(0..4)];
            // Some keys are written again and again.
            let keys = [40, KEYS][rng.random_range(0..2)];
            let write = |_| match rng.random_range(0..keys) {
                id if rng.random_bool(0.3) => Write::Delete(key(id), Condition::default()),
                id => Write::Put(row(id, rng), Condition::default()),
            };
            for result in table.batch_write((0..count).map(write).collect()).await {
                result.unwrap();
            }
            txn = txn.put(name, row(rng.random_range(0..KEYS), rng));
        }
        self.client.txn(txn).await.unwrap();
    }

    async fn disturb(&mut self) {
        let node = self.rng.random_range(0..self.cluster.nodes.len());
        let table = &self.tables[self.rng.random_range(0..2)];
        let id = self.rng.random_range(0..KEYS);
        match self.rng.random_range(0..16) {
            0 => drop(self.tables[1].split(key(id)).await),
            1 => {
                let partition = partition_of(table, id).await;
                let is_on_first = self.cluster.quiescent().await.holders(partition) == ["n0"];
                let [from, to] = if is_on_first {
                    ["n0", "n1"]
                } else {
                    ["n1", "n0"]
                };
                self.cluster.move_partition(partition, from, to).await;
            }
            2 | 3 => {
                self.cluster.nodes[node].kill();
                self.cluster.restart(&[node]).await;
                self.cluster.healthy().await;
            }
            4 | 5 => {
                ask(&self.client, "select count(noise) from large")
                    .await
                    .unwrap();
            }
            6 => {
                for file in column_files(&self.cluster.nodes[node].dir.join("columns")) {
                    match self.rng.random_range(0..4) {
                        0 => drop(fs::remove_file(file)),
                        1 => drop(fs::write(file, "damaged".repeat(20_000))),
                        _ => {}
                    }
                }
            }
            7 if self.columns.len() < 6 => {
                let name = format!("late{}", self.columns.len());
                let column = parse_columns(&format!("{name} int default 3"))
                    .unwrap()
                    .remove(0);
                for table in TABLES {
                    self.client.add_column(table, column.clone()).await.unwrap();
                }
                self.columns.push(name);
            }
            _ => {}
        }
    }

    /// Asks for some columns of each table, twice at once.
    async fn compare(&mut self) -> Result<(), String> {
        for (table, name) in self.tables.iter().zip(TABLES) {
            let mut columns = self.columns.clone();
            columns.retain(|_| self.rng.random());
            columns.push("id".to_owned());
            columns.sort();
            columns.dedup();
            let mut scan = Scan::default();
            scan.columns.clone_from(&columns);
            let stored = scan_values(table, scan).await;
            let mut expected: Vec<_> = stored.iter().map(|row| line(row)).collect();
            expected.sort_unstable();
            let statement = format!("select {} from {name}", columns.join(", "));
            for answer in join_all([(); 2].map(|()| ask(&self.client, &*statement))).await {
                let mut answer = answer.unwrap();
                answer.lines.sort_unstable();
                self.rows_cached += answer.stats.rows_cached;
                if answer.lines != expected {
                    return Err(format!("{statement} differs from a scan"));
                }
            }
        }
        Ok(())
    }

    async fn run(&mut self) -> Result<(), String> {
        for _ in 0..STEPS {
            if self.rng.random_bool(0.7) {
                self.write().await;
            }
            self.disturb().await;
            self.compare().await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn cached_answers_equal_the_rows_under_writes_splits_moves_evictions_and_restarts() {
    let mut churn = Churn::start(one_copy(2)).await;
    churn.run().await.unwrap();
    let rows_asked = 4 * STEPS as u64 * KEYS as u64 * 7 / 10;
    assert!(churn.rows_cached > rows_asked / 2, "{}", churn.rows_cached);
}

#[tokio::test]
async fn a_cache_that_misses_a_write_is_caught() {
    let mut churn = Churn::start(one_copy(2).planted("missed-change")).await;
    assert!(churn.run().await.is_err());
}
