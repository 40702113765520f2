//! The highest level that a client has seen its cluster at.

use std::sync::atomic::{AtomicU32, Ordering};

use tokio::sync::{Mutex, MutexGuard};
use withy_model::Feature;

/// It is 0 until the cluster has been asked.
#[derive(Default)]
pub(crate) struct KnownLevel {
    level: AtomicU32,
    asking: Mutex<()>,
}

impl KnownLevel {
    pub fn has(&self, feature: Feature) -> bool {
        self.level.load(Ordering::Relaxed) >= feature.level
    }

    pub fn raise(&self, level: u32) {
        self.level.fetch_max(level, Ordering::Relaxed);
    }

    /// Waits until no other call is asking the cluster.
    pub async fn turn_to_ask(&self) -> MutexGuard<'_, ()> {
        self.asking.lock().await
    }
}
