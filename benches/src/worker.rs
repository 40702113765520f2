//! One client of a run: it draws operations, times them, and checks their answers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::SmallRng;
use withy_model::{Error, Result};

use crate::keys::Keys;
use crate::record::Id;
use crate::report::Tally;
use crate::{Operation, Plan, Store};

/// Keeps a store that refuses at once from being asked in a busy loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

pub(crate) struct Worker<S> {
    store: S,
    plan: Plan,
    keys: Arc<Keys>,
    random: SmallRng,
    tally: Tally,
    /// The key that is read back when the run ends.
    last_put: Option<Id>,
}

impl<S: Store> Worker<S> {
    pub fn new(store: S, plan: Plan, keys: Arc<Keys>, random: SmallRng) -> Self {
        Self {
            store,
            plan,
            keys,
            random,
            tally: Tally::default(),
            last_put: None,
        }
    }

    /// Measures each operation that begins from `start` on, however late it ends. Returns the
    /// tally, and the time at which the last operation ended.
    pub async fn run(mut self, start: Instant) -> (Tally, Instant) {
        let finished = loop {
            let operation = self.plan.workload.operation(&mut self.random);
            let began = Instant::now();
            let outcome = self.perform(operation).await;
            let ended = Instant::now();
            match outcome {
                Ok(()) if began >= start => self.tally.succeed(operation, ended - began),
                // Conflicts during the warm-up do not count.
                Ok(()) => self.tally.conflicts = 0,
                Err(error) => {
                    self.tally.fail(error);
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
            if began >= start && ended >= start + self.plan.duration {
                break ended;
            }
        };
        // The last put is read back, or a run of nothing but puts would check nothing. Only the
        // load phase writes the stamp 0.
        if let Some(id) = self.last_put {
            match self.read(id).await {
                Ok((0, _)) => self.tally.fail(Error::internal(format!(
                    "the write over {} was lost",
                    id.key()
                ))),
                Ok(_) => {}
                Err(error) => self.tally.fail(error),
            }
        }
        (self.tally, finished)
    }

    async fn perform(&mut self, operation: Operation) -> Result<()> {
        let id = self.keys.choose(&mut self.random);
        match operation {
            Operation::Get => self.read(id).await.map(drop),
            Operation::Put => self.write(id).await,
            Operation::Insert => self.insert().await,
            Operation::Scan => self.scan(id).await,
            Operation::ReadModifyWrite => self.modify(id).await,
        }
    }

    /// Reads and checks a value. Returns its stamp and version.
    async fn read(&self, id: Id) -> Result<(u64, u64)> {
        let stored = self
            .store
            .read(&id.key())
            .await?
            .ok_or_else(|| id.missing())?;
        let stamp = id.check(&stored.value, self.plan.value_bytes)?;
        Ok((stamp, stored.version))
    }

    async fn write(&mut self, id: Id) -> Result<()> {
        let value = id.value(self.random.random(), self.plan.value_bytes);
        self.store.write(&id.key(), value).await?;
        self.last_put = Some(id);
        Ok(())
    }

    async fn insert(&mut self) -> Result<()> {
        let (number, id) = self.keys.reserve();
        self.write(id).await?;
        self.keys.acknowledge(number);
        Ok(())
    }

    async fn scan(&mut self, start: Id) -> Result<()> {
        let rows = self.plan.workload.scan_rows(&mut self.random);
        let mut found = Vec::with_capacity(rows);
        for (key, value) in self.store.read_from(&start.key(), rows).await? {
            let id = Id::parse(&key)?;
            id.check(&value, self.plan.value_bytes)?;
            found.push(id);
        }
        self.keys.check_scan(start, rows, &found)
    }

    /// Adds one to the stamp, in a compare-and-swap loop. Each conflict means that another client
    /// succeeded, so the run always makes progress.
    async fn modify(&mut self, id: Id) -> Result<()> {
        let mut refused = None;
        loop {
            let (stamp, version) = self.read(id).await?;
            if refused == Some(version) {
                return Err(Error::internal(format!(
                    "a write to {} was refused at its own version",
                    id.key()
                )));
            }
            let value = id.value(stamp.wrapping_add(1), self.plan.value_bytes);
            if self.store.write_if(&id.key(), value, version).await? {
                self.last_put = Some(id);
                return Ok(());
            }
            refused = Some(version);
            self.tally.conflicts += 1;
        }
    }
}
