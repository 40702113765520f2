//! The peak of a process's anonymous memory during some work, found by sampling.

use std::pin::pin;
use std::time::Duration;

use tokio::time::sleep;

use super::{Process, Result};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Usage {
    before_bytes: u64,
    pub peak_bytes: u64,
}

impl Usage {
    pub fn rise_bytes(self) -> u64 {
        self.peak_bytes - self.before_bytes
    }
}

/// Runs `work`, and samples the memory of `process` until it ends.
pub async fn watch<T>(
    process: &Process,
    work: impl Future<Output = Result<T>>,
) -> Result<(T, Usage)> {
    let before_bytes = process.anonymous_bytes()?;
    let mut usage = Usage {
        before_bytes,
        peak_bytes: before_bytes,
    };
    let mut work = pin!(work);
    loop {
        tokio::select! {
            outcome = &mut work => return Ok((outcome?, usage)),
            () = sleep(SAMPLE_INTERVAL) => {
                usage.peak_bytes = usage.peak_bytes.max(process.anonymous_bytes()?);
            }
        }
    }
}
