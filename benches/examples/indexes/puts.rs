//! The rate of puts to a table with no index, to one with a local index, and to one with a global
//! index.
//!
//! The tables take turns in a rotating order, so that a machine that slows down costs them alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use withy_client::{Client, Condition, IndexKind, Scan, TableClient};

use crate::cluster::Result;
use crate::{CLIENTS, rows};

pub const RUNS: usize = 5;
const WARM_UP: Duration = Duration::from_millis(500);

/// One of the tables that are compared.
struct Subject {
    table: TableClient,
    /// The number of the next row.
    next: Arc<AtomicI64>,
    rates: Vec<f64>,
}

/// The median puts in a second: with no index, a local one and a global one.
pub async fn measure(client: &Client, duration: Duration) -> Result<[f64; 3]> {
    let mut subjects = [
        Subject::new(client, "bare", None).await?,
        Subject::new(client, "local", Some(IndexKind::Local)).await?,
        Subject::new(client, "global", Some(IndexKind::GlobalHash)).await?,
    ];
    for subject in &subjects {
        subject.run(client, WARM_UP).await?;
    }
    for run in 0..RUNS {
        eprintln!("putting, run {} of {RUNS}", run + 1);
        for turn in (run..run + 3).map(|turn| turn % 3) {
            let rate = subjects[turn].run(client, duration).await?;
            subjects[turn].rates.push(rate);
        }
    }
    for subject in &mut subjects {
        let written = subject.next.load(Relaxed);
        let stored = subject.table.count(Scan::default()).await?;
        if stored != written as u64 {
            return Err(format!("{written} rows were put, but the table has {stored}").into());
        }
        subject.rates.sort_by(f64::total_cmp);
    }
    Ok(subjects.map(|subject| subject.rates[RUNS / 2]))
}

impl Subject {
    async fn new(client: &Client, name: &str, kind: Option<IndexKind>) -> Result<Self> {
        let indexes = kind
            .into_iter()
            .map(|kind| rows::index(&format!("{name}_by_tag"), name, kind))
            .collect();
        Ok(Self {
            table: rows::create(client, name, indexes, 0).await?,
            next: Arc::default(),
            rates: Vec::new(),
        })
    }

    /// Returns the puts in a second.
    async fn run(&self, client: &Client, duration: Duration) -> Result<f64> {
        let first = self.next.load(Relaxed);
        let began = Instant::now();
        let mut clients = JoinSet::new();
        for _ in 0..CLIENTS {
            clients.spawn(keep_putting(
                self.table.clone(),
                self.next.clone(),
                began + duration,
            ));
        }
        while let Some(joined) = clients.join_next().await {
            joined??;
        }
        let rate = (self.next.load(Relaxed) - first) as f64 / began.elapsed().as_secs_f64();
        rows::wait_for_intents(client).await?;
        Ok(rate)
    }
}

async fn keep_putting(
    table: TableClient,
    next: Arc<AtomicI64>,
    end: Instant,
) -> withy_client::Result<()> {
    while Instant::now() < end {
        let row = rows::row(next.fetch_add(1, Relaxed));
        table.put(row, Condition::default()).await?;
    }
    Ok(())
}
