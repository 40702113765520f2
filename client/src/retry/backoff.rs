//! The pauses between attempts: exponential backoff with jitter.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// It is built at the first failure, so a request that succeeds does not pay for it.
#[derive(Default)]
pub(super) struct Backoff(Option<ExponentialBackoff>);

impl Backoff {
    /// The first pause is zero, since the first retry usually goes to another node.
    pub fn next_pause(&mut self) -> Duration {
        if let Some(pauses) = &mut self.0 {
            return pauses.next().unwrap_or_default();
        }
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(5))
            .with_max_delay(Duration::from_millis(200))
            .with_jitter()
            .without_max_times();
        self.0 = Some(pauses.build());
        Duration::ZERO
    }
}

/// The pauses of an optimistic transaction that keeps losing to others, with full jitter.
pub(crate) struct ConflictBackoff {
    longest: Duration,
}

impl Default for ConflictBackoff {
    fn default() -> Self {
        let longest = Duration::from_millis(2);
        Self { longest }
    }
}

impl ConflictBackoff {
    /// It is short, or a caller that keeps losing would get few tries beside those that have just
    /// begun.
    const CAP: Duration = Duration::from_millis(100);

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.longest.mul_f64(rand::random::<f64>());
        self.longest = Self::CAP.min(self.longest * 2);
        pause
    }
}
