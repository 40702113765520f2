//! How long a holder may count on its lock. The time is passed in.

use std::time::Duration;

use tokio::time::Instant;

/// A lease as its holder sees it. Once it is over, nothing renews it.
#[derive(Clone, Copy)]
pub(super) struct Term {
    /// When the holder gives up. The last fifth of the time to live is its time to stop, and covers
    /// clocks that run at different rates.
    pub end: Instant,
    /// The earliest that the lock can pass on.
    pub expiry: Instant,
}

impl Term {
    pub fn new(renewed_at: Instant, ttl: Duration) -> Self {
        Self {
            end: renewed_at + (ttl - ttl / 5),
            expiry: renewed_at + ttl,
        }
    }

    pub fn is_over(self, now: Instant) -> bool {
        now >= self.end
    }

    pub fn renew(&mut self, next: Self, now: Instant) {
        if !self.is_over(now) {
            *self = next;
        }
    }

    /// The cluster has said that the lock is gone.
    pub fn revoke(&mut self, now: Instant) {
        self.end = self.end.min(now);
        self.expiry = self.expiry.min(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(10);

    #[test]
    fn a_renewal_counts_only_if_it_is_answered_before_the_end() {
        let start = Instant::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let mut term = Term::new(start, TTL);
        term.renew(Term::new(at(3), TTL), at(7));
        assert!(!term.is_over(at(10)));
        assert!(term.is_over(at(11)));

        term.renew(Term::new(at(10), TTL), at(11));
        assert!(term.is_over(at(11)));
        assert_eq!(term.expiry, at(13));
    }
}
