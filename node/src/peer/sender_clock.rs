//! Telling when a peer sent a batch of calls, so that time on the way counts against their deadlines.
//!
//! A call that was held up, by the network or by a sender that stood still, could otherwise be applied after its
//! request id is forgotten. The two clocks need not agree: the quickest batch so far sets the offset between them.

use std::time::Duration;

use tokio::time::Instant;

/// The clocks' rates may differ by one part in so many.
const DRIFT_PARTS: u32 = 100;

pub(super) struct SenderClock {
    /// When the sender's clock was at 0, by this node's.
    zero: Instant,
    last_arrival: Instant,
}

impl SenderClock {
    /// The sender's clock starts once it hears that the stream is accepted.
    pub fn new(accepted: Instant) -> Self {
        Self { zero: accepted + Duration::from_secs(1), last_arrival: accepted }
    }

    pub fn translate(&mut self, sent_ms: u64, now: Instant) -> Instant {
        let since_zero = Duration::from_millis(sent_ms);
        let drifted = self.zero + (now - self.last_arrival) / DRIFT_PARTS;
        self.zero = now.checked_sub(since_zero).map_or(drifted, |latest| latest.min(drifted));
        self.last_arrival = now;
        self.zero.checked_add(since_zero).map_or(now, |sent| sent.min(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_that_was_held_up_is_late_and_a_slow_clock_is_not() {
        let start = Instant::now();
        let mut clock = SenderClock::new(start);
        let mut delay_ms = |sent_ms, arrived_ms| {
            let now = start + Duration::from_millis(arrived_ms);
            (now - clock.translate(sent_ms, now)).as_millis()
        };
        assert_eq!(delay_ms(0, 5), 0);
        assert_eq!(delay_ms(100, 25_005), 24_650);
        assert_eq!(delay_ms(25_100, 25_105), 0);
        assert_eq!(delay_ms(1_025_100, 1_026_105), 0);
    }
}
