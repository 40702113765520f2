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
