//! Telling when a peer sent a batch of calls, so that time on the way counts against their deadlines.
//!
//! A call that was held up, by the network or by a sender that stood still, could otherwise be applied after its
//! request id is forgotten. The two clocks need not agree: the quickest batch so far sets the offset between them.

use std::time::Duration;

use tokio::time::Instant;

/// The clocks' rates may differ by one part in so many.
const DRIFT_PARTS: u32 = 100;
/// So much delay is not counted. It fits into the time for which request ids are remembered.
const TOLERANCE: Duration = Duration::from_secs(2);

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
        Self { zero: accepted, last_arrival: accepted, late_since: None }
    }

    /// `None` once batches stay late, as when the sender's clock has stood still. Only a new stream sets the offset anew.
    pub fn translate(&mut self, sent_ms: u64, now: Instant) -> Option<Instant> {
        let since_zero = Duration::from_millis(sent_ms);
        let drifted = self.zero + (now - self.last_arrival) / DRIFT_PARTS;
        self.zero = now.checked_sub(since_zero).map_or(drifted, |latest| latest.min(drifted));
        self.last_arrival = now;
        let sent = self.zero.checked_add(since_zero + TOLERANCE).map_or(now, |sent| sent.min(now));
        self.late_since = (sent < now).then(|| self.late_since.unwrap_or(now));
        self.late_since.is_none_or(|since| now - since < TOLERANCE).then_some(sent)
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
            clock.translate(sent_ms, now).map(|sent| (now - sent).as_millis())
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
