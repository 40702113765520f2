//! The settings of one run, and their bounds.

use std::time::Duration;

use withy_model::{Error, Result, limits};

use crate::{Workload, record};

const CLIENTS: usize = 4_096;
const KEYS: u64 = 100_000_000;
const LONGEST: Duration = Duration::from_secs(7 * 24 * 3_600);

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub workload: Workload,
    /// Each has one request under way at a time.
    pub clients: usize,
    /// Load that is checked but not measured, before `duration`.
    pub warm_up: Duration,
    pub duration: Duration,
    /// How many there are before any insert.
    pub keys: u64,
    pub value_bytes: usize,
    /// Decides the keys, and each client's draws.
    pub seed: u64,
}

impl Plan {
    /// 64 clients for 10 seconds after one of warm-up, on 100,000 keys with 200-byte values.
    pub fn new(workload: Workload) -> Self {
        let (warm_up, duration) = (Duration::from_secs(1), Duration::from_secs(10));
        Self { workload, clients: 64, warm_up, duration, keys: 100_000, value_bytes: 200, seed: 1 }
    }

    pub fn check(&self) -> Result<()> {
        let problem = if !(1..=CLIENTS).contains(&self.clients) {
            format!("a benchmark needs 1 to {CLIENTS} clients")
        } else if !(1..=KEYS).contains(&self.keys) {
            format!("a benchmark needs 1 to {KEYS} keys")
        } else if !(record::LEAST_BYTES..=limits::ROW_BYTES).contains(&self.value_bytes) {
            format!("a benchmark's values need {} bytes, to be checked, and may have 4 MiB", record::LEAST_BYTES)
        } else if self.duration.is_zero() || self.duration.max(self.warm_up) > LONGEST {
            "a benchmark's duration must be above zero, and it and the warm-up at most a week".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}
