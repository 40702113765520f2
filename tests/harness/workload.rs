//! Writers and readers that keep a cluster busy while a test changes it.
//!
//! In step `n` a writer puts row `n`, sometimes deletes an earlier row, and adds 1 to its counter.
//! So the number of its acknowledged steps says exactly what must be stored. The client retries
//! through every failover, so any error fails the test.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;
use withy_client::{Client, Condition, Partitioning, Row, Scan, TableClient, Update, Value};

use super::{Cluster, create_table, ensure, eventually, put_all, scan_values};

const WRITERS: usize = 12;
const READERS: usize = 2;
/// The pause after each read, which leaves CPU time for the writers.
const READ_PAUSE: Duration = Duration::from_millis(5);
const GENTLE_PAUSE: Duration = Duration::from_millis(100);

/// The running writers and readers. Dropping it stops them at once.
pub struct Workload {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
}

struct Shared {
    /// One table of each partitioning that has a key. Writers are assigned to them round-robin.
    tables: Vec<TableClient>,
    counters: TableClient,
    /// For each writer, its acknowledged steps.
    steps: [AtomicI64; WRITERS],
    stopping: AtomicBool,
    /// What each writer and reader waits after a step.
    pause: Option<Duration>,
}

/// The writes that were acknowledged to a finished workload.
pub struct Acknowledged {
    tables: Vec<String>,
    steps: Vec<i64>,
}

fn key(writer: usize, step: i64) -> Vec<Value> {
    vec![Value::Int(writer as i64), Value::Int(step)]
}

fn values(writer: usize, step: i64) -> Vec<Value> {
    vec![
        Value::Int(writer as i64),
        Value::Int(step),
        Value::Text(format!("{writer}/{step} ").repeat(40)),
    ]
}

/// The step that deletes the row of `step`, if any does.
fn deleting_step(step: i64) -> Option<i64> {
    (step >= 0 && step % 4 == 0).then_some(step + 2)
}

impl Workload {
    pub async fn start(cluster: &Cluster) -> Self {
        Self::with_pause(cluster, None).await
    }

    /// As [`start`](Self::start), but slow, for long tests: it leaves most of the CPU to the nodes,
    /// and adds little to their data.
    pub async fn gentle(cluster: &Cluster) -> Self {
        Self::with_pause(cluster, Some(GENTLE_PAUSE)).await
    }

    async fn with_pause(cluster: &Cluster, pause: Option<Duration>) -> Self {
        let client = cluster.client().await;
        let mut tables = Vec::new();
        for (name, partitioning) in [
            ("load_hash", Partitioning::Hash(Vec::new())),
            (
                "load_leading",
                Partitioning::Hash(vec!["writer".to_owned()]),
            ),
            (
                "load_range",
                Partitioning::Range(vec![Value::Int(4), Value::Int(8)]),
            ),
            ("load_replicated", Partitioning::Replicated),
        ] {
            let columns = "writer int, step int, filling text";
            tables.push(
                create_table(&client, name, columns, &["writer", "step"], partitioning).await,
            );
        }
        let hash = Partitioning::Hash(Vec::new());
        let counters = create_table(
            &client,
            "load_counters",
            "writer int, steps int default 0",
            &["writer"],
            hash,
        )
        .await;
        put_all(
            &counters,
            (0..WRITERS).map(|writer| Row::from([("writer", Value::Int(writer as i64))])),
        )
        .await;

        let shared = Arc::new(Shared {
            tables,
            counters,
            steps: Default::default(),
            stopping: AtomicBool::new(false),
            pause,
        });
        let mut tasks = JoinSet::new();
        for writer in 0..WRITERS {
            tasks.spawn(shared.clone().write(writer));
        }
        for reader in 0..READERS {
            tasks.spawn(shared.clone().read(reader));
        }
        Self { shared, tasks }
    }

    /// Waits until every writer has had `steps` more steps acknowledged.
    pub async fn advance(&mut self, steps: i64) {
        let before = self.shared.steps();
        eventually("every writer advances", async || {
            if let Some(ended) = self.tasks.try_join_next() {
                panic!("a writer or a reader ended: {ended:?}");
            }
            let now = self.shared.steps();
            ensure(
                now.iter()
                    .zip(&before)
                    .all(|(now, before)| now - before >= steps),
                (&before, &now),
            )
        })
        .await;
    }

    /// Stops the workload once every writer has finished its current step.
    pub async fn finish(self) -> Acknowledged {
        self.shared.stopping.store(true, SeqCst);
        self.tasks.join_all().await;
        let tables = self
            .shared
            .tables
            .iter()
            .map(|table| table.definition().name().to_owned())
            .collect();
        Acknowledged {
            tables,
            steps: self.shared.steps(),
        }
    }
}

impl Shared {
    fn steps(&self) -> Vec<i64> {
        self.steps.iter().map(|steps| steps.load(SeqCst)).collect()
    }

    fn table_of(&self, writer: usize) -> &TableClient {
        &self.tables[writer % self.tables.len()]
    }

    async fn write(self: Arc<Self>, writer: usize) {
        let table = self.table_of(writer);
        while !self.stopping.load(SeqCst) {
            let step = self.steps[writer].load(SeqCst);
            let row: Row = ["writer", "step", "filling"]
                .into_iter()
                .zip(values(writer, step))
                .collect();
            // A retry that was applied again would fail these conditions.
            table.put(row, Condition::absent()).await.unwrap();
            if deleting_step(step - 2) == Some(step) {
                assert!(
                    table
                        .delete(key(writer, step - 2), Condition::exists())
                        .await
                        .unwrap()
                );
            }
            let add = Update::default().plus("steps", 1);
            let counter = self
                .counters
                .update(vec![Value::Int(writer as i64)], add, Condition::default())
                .await
                .unwrap();
            assert_eq!(
                counter.get("steps"),
                Some(&Value::Int(step + 1)),
                "the counter of writer {writer}"
            );
            self.steps[writer].store(step + 1, SeqCst);
            if let Some(pause) = self.pause {
                sleep(pause).await;
            }
        }
    }

    /// Every read must see what was acknowledged before it began.
    async fn read(self: Arc<Self>, first: usize) {
        let mut writer = first;
        while !self.stopping.load(SeqCst) {
            let before = self.steps[writer].load(SeqCst);
            let counter = self
                .counters
                .get(vec![Value::Int(writer as i64)])
                .await
                .unwrap()
                .expect("a counter");
            let possible = before..=self.steps[writer].load(SeqCst) + 1;
            let is_fresh =
                matches!(counter.get("steps"), Some(Value::Int(steps)) if possible.contains(steps));
            assert!(is_fresh, "read {counter:?}, outside {possible:?}");
            if before > 0 && deleting_step(before - 1).is_none() {
                let row = self
                    .table_of(writer)
                    .get(key(writer, before - 1))
                    .await
                    .unwrap();
                assert_eq!(row.map(Row::into_values), Some(values(writer, before - 1)));
            }
            writer = (writer + READERS) % WRITERS;
            sleep(self.pause.unwrap_or(READ_PAUSE)).await;
        }
    }
}

impl Acknowledged {
    /// Checks that the cluster holds exactly what was acknowledged.
    pub async fn check(&self, client: &Client) {
        let counters = scan_values(
            &client.table("load_counters").await.unwrap(),
            Scan::default(),
        )
        .await;
        assert_eq!(
            counters,
            (0..WRITERS)
                .map(|writer| key(writer, self.steps[writer]))
                .collect::<Vec<_>>()
        );
        for (first, name) in self.tables.iter().enumerate() {
            let mut found = scan_values(&client.table(name).await.unwrap(), Scan::default())
                .await
                .into_iter();
            for writer in (first..WRITERS).step_by(self.tables.len()) {
                let steps = self.steps[writer];
                for step in (0..steps)
                    .filter(|&step| deleting_step(step).is_none_or(|later| later >= steps))
                {
                    assert_eq!(found.next(), Some(values(writer, step)), "in {name}");
                }
            }
            assert_eq!(found.next(), None, "in {name}");
        }
    }

    /// Runs [`check`](Self::check) with each node stopped in turn, so that other replicas lead.
    /// Every node must hold every partition.
    pub async fn check_replicas(&self, cluster: &mut Cluster) {
        let client = cluster.client().await;
        eventually("all nodes hold the same bytes", async || {
            let nodes = client.status().await?.nodes;
            ensure(
                nodes
                    .iter()
                    .all(|node| node.bytes > 0 && node.bytes == nodes[0].bytes),
                &nodes,
            )
        })
        .await;
        for index in 0..cluster.nodes.len() {
            cluster.healthy().await;
            cluster.nodes[index].stop().await;
            self.check(&client).await;
            cluster.restart(&[index]).await;
        }
    }
}
