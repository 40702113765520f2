//! The rate limit on sending Raft snapshots, a token bucket.
//!
//! The moves of a rebalance share its rate over all nodes. Other snapshots, such as those of a
//! repair, share the default rate on each node.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use withy_model::{GroupId, NodeId};

use crate::cluster::ViewCache;
use crate::cluster::moves::{DEFAULT_RATE_BYTES, running_moves};

/// The time up to which an allowance of bytes is used.
#[derive(Default)]
pub(super) struct Allowance(Mutex<Option<Instant>>);

impl Allowance {
    /// When `bytes` more are paid for. A little unused time carries over, since a timer wakes late.
    fn book(&self, bytes: f64, rate: f64) -> Instant {
        let mut until = self.0.lock();
        let now = Instant::now();
        let start = until.map_or(now, |until| until.max(now - Duration::from_millis(10)));
        *until.insert(start + Duration::from_secs_f64(bytes / rate))
    }
}

/// Paces one snapshot.
pub(super) struct Pacer {
    pub view: Arc<ViewCache>,
    pub group: GroupId,
    pub to: NodeId,
    /// Used while the snapshot is a move of a rebalance.
    pub own: Allowance,
    /// Used otherwise.
    pub shared: Arc<Allowance>,
}

impl Pacer {
    /// Waits in short parts, so that a new rate counts at once.
    pub async fn wait(&self, bytes: usize) {
        let mut left = bytes as f64;
        while left > 0.0 {
            let state = self.view.get().state.clone();
            let is_move = running_moves(&state)
                .any(|(group, copy)| group == self.group.0 && copy.to == self.to.0);
            let job_rate = state
                .job
                .as_ref()
                .filter(|_| is_move)
                .map(|job| job.rate_bytes);
            let (allowance, rate) = match job_rate {
                // The operator asked for no limit.
                Some(0) => return,
                Some(rate) => (
                    &self.own,
                    rate as f64 / running_moves(&state).count() as f64,
                ),
                None => (&*self.shared, DEFAULT_RATE_BYTES as f64),
            };
            let part = left.min(rate / 10.0);
            sleep_until(allowance.book(part, rate)).await;
            left -= part;
        }
    }
}
