//! How busy a node is with reads, as far as one client knows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// What a node said of itself counts for up to this long. Each client forgets it at another moment, so that they
/// do not all come back at once.
const REPORT_LIFE: Duration = Duration::from_millis(200);
/// A node counts requests. This client's gets share requests, so several of them weigh as much as one.
const READS_IN_A_REQUEST: u32 = 4;

#[derive(Default)]
pub(crate) struct Load {
    own_reads: AtomicU32,
    /// The reads of all clients, and until when that counts.
    reported: Mutex<Option<(u32, Instant)>>,
}

/// Counts one read of this client until it is dropped.
pub(crate) struct Reading(Arc<Load>);

impl Load {
    pub fn begin(self: &Arc<Self>) -> Reading {
        self.own_reads.fetch_add(1, Ordering::Relaxed);
        Reading(self.clone())
    }

    pub fn report(&self, requests: u32) {
        let reads = requests.saturating_mul(READS_IN_A_REQUEST);
        let until = Instant::now() + REPORT_LIFE.mul_f32(rand::random());
        *self.reported.lock() = Some((reads, until));
    }

    pub fn reads(&self) -> u32 {
        let mut reported = self.reported.lock();
        reported.take_if(|(_, until)| *until < Instant::now());
        let own = self.own_reads.load(Ordering::Relaxed);
        reported.map_or(own, |(reads, _)| reads.max(own))
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.own_reads.fetch_sub(1, Ordering::Relaxed);
    }
}
