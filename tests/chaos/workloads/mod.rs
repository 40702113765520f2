//! The workloads: what clients do while the faults go on. Each records its own events, and checks
//! them with a pure function.

pub mod bank;
mod claims;
mod copies;
mod counters;
mod cycles;
mod elle;
mod expiries;
#[cfg(feature = "sql")]
mod large_updates;
mod lists;
mod locks;
pub mod lookups;
mod marks;
mod orders;
pub mod pages;
mod plain;
#[cfg(feature = "sql")]
mod predicates;
mod registers;
mod replicas;
mod reuses;
mod rising;
mod shapes;
pub mod watches;
mod wide;

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use rand::rngs::StdRng;
use withy_client::{Client, IndexClient, Reason, Result, TableClient};

use super::history::History;
use crate::harness::{Cluster, eventually};

/// Tables of workloads that are keyed by one int, and that the operator repartitions meanwhile.
pub const REPARTITIONED: &[&str] = &[
    bank::TABLE,
    lookups::TABLE,
    "claims",
    "counters",
    "expiries",
    "lists",
    "marks",
    "registers_hash",
    #[cfg(feature = "sql")]
    "parcels",
];

/// One process of the history. It has its own client, and so its own cached routes, which may be
/// stale.
pub struct Worker {
    pub process: usize,
    pub client: Client,
    pub rng: StdRng,
    /// Whether every node has SQL from the start. Workloads of level 2 need not ask.
    pub uses_sql: bool,
    /// The nodes' addresses, for plain gRPC requests that bypass the client.
    endpoints: Vec<String>,
    timeout: Duration,
    tables: HashMap<String, TableClient>,
    indexes: HashMap<&'static str, IndexClient>,
}

impl Worker {
    pub async fn new(process: usize, cluster: &Cluster, timeout: Duration, rng: StdRng) -> Self {
        let client = cluster.client_with_timeout(timeout).await;
        let mut tables = HashMap::new();
        let mut indexes = HashMap::new();
        eventually("the tables are opened", async || {
            for table in client.tables().await? {
                tables.insert(table.name().to_owned(), client.table(table.name()).await?);
            }
            for name in wide::INDEXES {
                indexes.insert(name, client.index(name).await?);
            }
            Ok(())
        })
        .await;
        Self {
            process,
            client,
            rng,
            uses_sql: cfg!(feature = "sql"),
            endpoints: cluster.endpoints(),
            timeout,
            tables,
            indexes,
        }
    }

    fn table(&self, name: &str) -> TableClient {
        self.tables[name].clone()
    }
}

#[async_trait(?Send)]
pub trait Workload {
    fn workers(&self) -> usize;

    /// The lowest level (protocol version) at which a cluster keeps the promise that the workload
    /// checks.
    fn level(&self) -> u32 {
        1
    }

    async fn step(&self, worker: &mut Worker);

    /// Reads the final state, once the faults and the other workers have stopped.
    async fn final_reads(&self, worker: &mut Worker);

    fn check(&self);
}

pub async fn all(
    client: &Client,
    history: &Rc<History>,
    artifacts: &Path,
) -> Vec<Box<dyn Workload>> {
    vec![
        Box::new(registers::Registers::new(client, history).await),
        Box::new(lists::Lists::new(client, history, artifacts).await),
        Box::new(bank::Bank::new(client, history).await),
        Box::new(counters::Counters::new(client, history).await),
        Box::new(claims::Claims::new(client, history).await),
        Box::new(lookups::Lookups::new(client, history).await),
        Box::new(pages::Pages::new(client, history).await),
        Box::new(marks::Marks::new(client, history).await),
        Box::new(orders::Orders::new(client, history).await),
        Box::new(wide::Wide::in_one_group(client, history).await),
        Box::new(wide::Wide::across_groups(client, history).await),
        Box::new(replicas::Replicas::new(client, history).await),
        Box::new(reuses::Reuses::new(client, history).await),
        Box::new(watches::Watches::of_hash_table(client, history).await),
        Box::new(watches::Watches::of_range_table(client, history).await),
        Box::new(shapes::Shapes::new(client, history).await),
        Box::new(locks::Locks::new(client, history).await),
        #[cfg(feature = "sql")]
        Box::new(predicates::Predicates::new(client, history).await),
        #[cfg(feature = "sql")]
        Box::new(large_updates::LargeUpdates::new(client, history).await),
        // Last, so that its rows expire during the others' final reads.
        Box::new(expiries::Expiries::new(client, history).await),
    ]
}

/// Whether a write was applied. A refusal for `reason` counts as an answer and not as an error,
/// since it says something about the rows.
fn applied_unless<T>(reason: Reason, result: Result<T>) -> Result<bool> {
    match result {
        Err(error) if error.reason == reason => Ok(false),
        other => other.map(|_| true),
    }
}
