//! Clients that each repeat one operation, with no pause, and what they achieved.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use withy_client::Error;

use crate::cluster::Result;

pub const COUNT: usize = 64;

#[derive(Default)]
pub struct Run {
    /// How many operations each client finished.
    pub finished: Vec<u64>,
    pub failures: u64,
    /// One of the failures.
    pub error: Option<Error>,
    pub slowest: Duration,
    /// Until the last client had finished its last operation.
    elapsed: Duration,
}

impl Run {
    pub fn total(&self) -> u64 {
        self.finished.iter().sum()
    }

    pub fn per_second(&self) -> f64 {
        self.total() as f64 / self.elapsed.as_secs_f64()
    }

    /// Fails if any operation did.
    pub fn checked(self, name: &str) -> Result<Self> {
        match &self.error {
            Some(error) => Err(format!("{name}: {} failed; one: {error}", self.failures).into()),
            None => Ok(self),
        }
    }
}

/// No operation starts after `duration`, and those under way then are awaited.
pub async fn run<Operation, Running>(duration: Duration, operation: Operation) -> Result<Run>
where
    Operation: Fn() -> Running + Clone + Send + 'static,
    Running: Future<Output = withy_client::Result<()>> + Send + 'static,
{
    let began = Instant::now();
    let mut clients = JoinSet::new();
    for _ in 0..COUNT {
        clients.spawn(repeat(operation.clone(), began + duration));
    }
    let mut all = Run::default();
    while let Some(joined) = clients.join_next().await {
        let one = joined?;
        all.finished.extend(one.finished);
        all.failures += one.failures;
        all.error = all.error.or(one.error);
        all.slowest = all.slowest.max(one.slowest);
    }
    all.elapsed = began.elapsed();
    Ok(all)
}

async fn repeat<Running>(operation: impl Fn() -> Running, end: Instant) -> Run
where
    Running: Future<Output = withy_client::Result<()>>,
{
    let mut run = Run::default();
    let mut finished = 0;
    while Instant::now() < end {
        let began = Instant::now();
        let running = operation();
        match running.await {
            Ok(()) => finished += 1,
            Err(error) => {
                run.failures += 1;
                run.error = Some(error);
            }
        }
        run.slowest = run.slowest.max(began.elapsed());
    }
    run.finished.push(finished);
    run
}
