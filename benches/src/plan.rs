//! The settings of one run, and their bounds.

use std::time::Duration;

use withy_model::{Error, Result, limits};

use crate::{Workload, record};

const MAX_CLIENTS: usize = 4_096;
const MAX_KEYS: u64 = 100_000_000;
const MAX_DURATION: Duration = Duration::from_secs(7 * 24 * 3_600);

/// The settings of one run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub workload: Workload,
    /// How many clients run at once. Each has one request under way at a time.
    pub clients: usize,
    /// Load that is checked but not measured, before `duration`.
    pub warm_up: Duration,
    pub duration: Duration,
    /// How many keys there are before any insert.
    pub keys: u64,
    pub value_bytes: usize,
    /// Decides the keys, and each client's draws.
    pub seed: u64,
}

impl Plan {
    /// 64 clients for 10 seconds after one of warm-up, on 100,000 keys with 200-byte values.
    pub fn new(workload: Workload) -> Self {
        let warm_up = Duration::from_secs(1);
        let duration = Duration::from_secs(10);
        Self {
            workload,
            clients: 64,
            warm_up,
            duration,
            keys: 100_000,
            value_bytes: 200,
            seed: 1,
        }
    }

    /// Fails if a setting is out of bounds.
    pub fn check(&self) -> Result<()> {
        let problem = if !(1..=MAX_CLIENTS).contains(&self.clients) {
            format!("a benchmark needs 1 to {MAX_CLIENTS} clients")
        } else if !(1..=MAX_KEYS).contains(&self.keys) {
            format!("a benchmark needs 1 to {MAX_KEYS} keys")
        } else if !(record::LEAST_BYTES..=limits::ROW_BYTES).contains(&self.value_bytes) {
            format!(
                "a benchmark's values need {} bytes, to be checked, and may have 4 MiB",
                record::LEAST_BYTES
            )
        } else if self.duration.is_zero() || self.duration.max(self.warm_up) > MAX_DURATION {
            "a benchmark's duration must be above zero, and it and the warm-up at most a week"
                .to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}
