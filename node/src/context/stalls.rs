//! Noticing that the whole process was paused, as under SIGSTOP or on a suspended machine.
//!
//! A group remembers a request id only for a time. A request that lay in a socket through a long
//! stall may have been sent elsewhere, applied and forgotten meanwhile, so it must not be applied
//! after the stall. A stall shows as a long gap between two readings of the clocks.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// A shorter stall fits into the time for which request ids are remembered.
const LONG_STALL: Duration = Duration::from_secs(10);
/// Connections that were made during a stall are accepted within this time after it.
const BACKLOG_TIME: Duration = Duration::from_secs(1);

pub(crate) struct StallDetector(Mutex<ClockReadings>);

struct ClockReadings {
    /// When the node was last seen to run.
    last: Instant,
    /// The same by the wall clock, since the monotonic one stands still while a machine sleeps.
    last_by_wall: SystemTime,
    /// When the last long stall ended.
    stall_end: Option<Instant>,
}

impl ClockReadings {
    fn note(&mut self, now: Instant, now_by_wall: SystemTime) {
        let gap_by_wall = now_by_wall.duration_since(self.last_by_wall);
        let gap = (now - self.last).max(gap_by_wall.unwrap_or_default());
        if gap > LONG_STALL {
            tracing::warn!(
                "this node stood still for {} s; it drops the requests that waited",
                gap.as_secs()
            );
            self.stall_end = Some(now);
        }
        self.last = now;
        self.last_by_wall = now_by_wall;
    }

    fn has_stalled_since(&self, moment: Instant) -> bool {
        self.stall_end
            .is_some_and(|end| moment < end + BACKLOG_TIME)
    }
}

impl Default for StallDetector {
    fn default() -> Self {
        Self(Mutex::new(ClockReadings {
            last: Instant::now(),
            last_by_wall: SystemTime::now(),
            stall_end: None,
        }))
    }
}

impl StallDetector {
    /// Whether a long stall ended after `moment`, or just before it.
    ///
    /// It reads the clocks itself, since the caller may be the first to run after a stall.
    pub fn since(&self, moment: Instant) -> bool {
        let mut readings = self.0.lock();
        readings.note(Instant::now(), SystemTime::now());
        readings.has_stalled_since(moment)
    }

    /// Reads the clocks regularly, so that a time without requests is not taken for a stall.
    pub async fn run(&self) {
        loop {
            self.since(Instant::now());
            sleep(LONG_STALL / 10).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_gap_on_either_clock_is_a_stall() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let wall = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let mut readings = ClockReadings {
            last: at(0),
            last_by_wall: wall(0),
            stall_end: None,
        };
        readings.note(at(10), wall(10));
        assert!(!readings.has_stalled_since(at(0)));

        // The machine sleeps for a minute.
        readings.note(at(11), wall(71));
        assert!(readings.has_stalled_since(at(11)));
        assert!(!readings.has_stalled_since(at(12)));

        // The process is stopped, and the wall clock is set back meanwhile.
        readings.note(at(30), wall(0));
        assert!(readings.has_stalled_since(at(12)));
    }
}
