//! Telling when a peer sent a batch of calls, so that time on the way counts against their
//! deadlines.
//!
//! A call that was held up, by the network or by a sender that was paused, could otherwise be
//! applied after its request id is forgotten. The two clocks need not agree: their offset is
//! estimated from the batch with the least delay so far, and may grow a little with time to allow
//! for drift.

use std::time::Duration;

use tokio::time::Instant;

/// The clocks' rates may differ by one part in so many.
const DRIFT_PARTS: u32 = 100;
/// A delay up to this is not counted. It fits into the time for which request ids are remembered.
const TOLERANCE: Duration = Duration::from_secs(2);

/// The clock of one stream's sender.
pub(super) struct SenderClock {
    /// When the sender's clock was at 0, by this node's.
    zero: Instant,
    last_arrival: Instant,
    /// Since when every batch has been late.
    late_since: Option<Instant>,
}

impl SenderClock {
    /// The sender's clock starts once it hears that the stream is accepted.
    pub fn new(accepted: Instant) -> Self {
        Self {
            zero: accepted,
            last_arrival: accepted,
            late_since: None,
        }
    }

    /// When a batch counts as sent by this node's clock, which is never after `now`.
    ///
    /// `None` once batches stay late, as when the sender's clock has stood still. The stream must
    /// then end, since only a new one sets the offset anew.
    pub fn translate(&mut self, sent_ms: u64, now: Instant) -> Option<Instant> {
        let since_zero = Duration::from_millis(sent_ms);
        self.zero += (now - self.last_arrival) / DRIFT_PARTS;
        self.last_arrival = now;
        // No batch arrives before it was sent.
        if let Some(latest_zero) = now.checked_sub(since_zero) {
            self.zero = self.zero.min(latest_zero);
        }
        match self.zero.checked_add(since_zero + TOLERANCE) {
            Some(sent) if sent < now => {
                let late_since = *self.late_since.get_or_insert(now);
                (now - late_since < TOLERANCE).then_some(sent)
            }
            _ => {
                self.late_since = None;
                Some(now)
            }
        }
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
            clock
                .translate(sent_ms, now)
                .map(|sent| (now - sent).as_millis())
        };
        assert_eq!(delay_ms(0, 0), Some(0));
        assert_eq!(delay_ms(100, 25_000), Some(22_650));
        assert_eq!(delay_ms(25_100, 25_100), Some(0));
        assert_eq!(delay_ms(1_025_100, 1_030_100), Some(0));
        // The sender's machine sleeps for 15 s.
        assert_eq!(delay_ms(1_025_100, 1_045_100), Some(12_850));
        assert_eq!(delay_ms(1_027_100, 1_047_100), None);
    }
}
