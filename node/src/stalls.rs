//! Noticing that the node stood still, as under SIGSTOP or on a paused machine.
//!
//! A group remembers a request id only for a time. A request that lay in a socket through a long stall may have been
//! sent elsewhere, applied and forgotten meanwhile, so it must not be applied after the stall.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// A shorter stall fits into the time for which ids are remembered.
const LONG_STALL: Duration = Duration::from_secs(10);
/// Connections that were made during a stall are accepted within this time after it.
const BACKLOG_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Stalls(Mutex<Pulse>);

struct Pulse {
    /// When the node was last seen to run. The monotonic clock stands still too while a machine sleeps.
    seen: Instant,
    seen_by_wall: SystemTime,
    /// When the last long stall ended.
    woke: Option<Instant>,
}

impl Default for Stalls {
    fn default() -> Self {
        Self(Mutex::new(Pulse { seen: Instant::now(), seen_by_wall: SystemTime::now(), woke: None }))
    }
}

impl Stalls {
    /// Whether a long stall ended after `moment`, or just before it.
    ///
    /// It looks at the clocks itself, since the caller may be the first to run after a stall.
    pub fn since(&self, moment: Instant) -> bool {
        let mut pulse = self.0.lock();
        let now = Instant::now();
        let now_by_wall = SystemTime::now();
        let gap = (now - pulse.seen).max(now_by_wall.duration_since(pulse.seen_by_wall).unwrap_or_default());
        if gap > LONG_STALL {
            tracing::warn!("this node stood still for {} s; it drops the requests that waited", gap.as_secs());
            pulse.woke = Some(now);
        }
        pulse.seen = now;
        pulse.seen_by_wall = now_by_wall;
        pulse.woke.is_some_and(|woke| moment < woke + BACKLOG_TIME)
    }

    /// Shows that the node runs, so that a quiet time is not taken for a stall.
    pub async fn keep_pulse(&self) {
        loop {
            self.since(Instant::now());
            sleep(LONG_STALL / 10).await;
        }
    }
}
