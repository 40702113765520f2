//! How fast snapshots are sent. A job's moves share its rate over all nodes; other snapshots share their node's.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use withy_model::{GroupId, NodeId};

use crate::host::Host;
use crate::steward::job;

/// The time up to which an allowance of bytes is used.
#[derive(Default)]
pub(super) struct Pace(Mutex<Option<Instant>>);

/// Paces one snapshot.
pub(super) struct Pacer {
    host: Arc<Host>,
    group: GroupId,
    to: NodeId,
    own: Pace,
}

impl Pace {
    /// When `bytes` more are paid for. A little unused time carries over, since a timer always wakes late.
    fn book(&self, bytes: f64, rate: f64) -> Instant {
        let (mut until, now) = (self.0.lock(), Instant::now());
        let start = until.map_or(now, |until| until.max(now - Duration::from_millis(10)));
        *until.insert(start + Duration::from_secs_f64(bytes / rate))
    }
}

impl Pacer {
    pub fn new(host: Arc<Host>, group: GroupId, to: NodeId) -> Self {
        Self { host, group, to, own: Pace::default() }
    }

    /// Waits in short parts, so that a new rate counts at once.
    pub async fn wait(&self, bytes: usize) {
        let mut left = bytes as f64;
        while left > 0.0 {
            let state = self.host.view().state.clone();
            let is_move = job::running_moves(&state).any(|(group, copy)| (group, copy.to) == (self.group.0, self.to.0));
            let (pace, rate) = match state.job.as_ref().filter(|_| is_move).map(|job| job.rate_bytes) {
                Some(0) => return,
                Some(rate) => (&self.own, rate as f64 / job::running_moves(&state).count() as f64),
                None => (&self.host.peers.pace, job::DEFAULT_RATE_BYTES as f64),
            };
            let part = left.min(rate / 10.0);
            sleep_until(pace.book(part, rate)).await;
            left -= part;
        }
    }
}
