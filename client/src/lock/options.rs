//! The settings that a lock is taken with.

use std::time::Duration;

use withy_model::{Error, Result};

const SHORTEST_TTL: Duration = Duration::from_secs(1);
const LONGEST_TTL: Duration = Duration::from_secs(86_400);

/// How [`Client::lock_with`](crate::Client::lock_with) takes a lock.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LockOptions {
    /// How long the lock outlasts a holder that has died: from 1 second to 24 hours, and 10 seconds
    /// by default. One that is shorter than a failover is lost in each.
    pub ttl: Duration,
    /// Whether to queue for a lock that is held. True by default.
    pub wait: bool,
}

impl Default for LockOptions {
    fn default() -> Self {
        Self {
            ttl: Duration::from_secs(10),
            wait: true,
        }
    }
}

impl LockOptions {
    /// Sets how long the lock outlasts a holder that has died.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Fails with [`Reason::LockHeld`](crate::Reason::LockHeld) in place of waiting.
    pub fn no_wait(self) -> Self {
        Self {
            wait: false,
            ..self
        }
    }

    pub(super) fn check(self) -> Result<()> {
        if !(SHORTEST_TTL..=LONGEST_TTL).contains(&self.ttl) {
            return Err(Error::invalid(
                "a lock's time to live must be between 1 second and 24 hours",
            ));
        }
        Ok(())
    }
}
