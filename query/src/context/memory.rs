//! The memory pool that all of a node's queries share.
//!
//! Operators that can spill are refused early, so that room is left for those that cannot, and for
//! network buffers, which cannot be refused at all. DataFusion's `FairSpillPool` would let the
//! former take everything. The column cache has what is left, and shrinks as queries grow.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::resources_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::{Mutex, MutexGuard};

use super::cache::Arrays;
use crate::work_limits;

const MOST_BATCH_ROWS: usize = 8_192;
const MIB: f64 = (1 << 20) as f64;

#[derive(Debug)]
pub(crate) struct Pool {
    pub limit_bytes: usize,
    pub cache: Arrays,
    usage: Mutex<Usage>,
    /// For each consumer of a task, the count of that task's memory.
    owners: Mutex<HashMap<usize, Arc<AtomicUsize>>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub bytes: usize,
    pub peak_bytes: usize,
}

impl Pool {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            cache: Arrays::default(),
            usage: Mutex::default(),
            owners: Mutex::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    /// What queries leave free, which the cache may use.
    pub fn spare_bytes(&self) -> usize {
        self.limit_bytes.saturating_sub(self.usage().bytes)
    }

    /// What one batch of rows should take at most.
    pub fn batch_bytes(&self) -> usize {
        (self.limit_bytes / 256).min(2 << 20)
    }

    /// How many rows of this estimated size make one batch.
    pub fn batch_rows(&self, row_bytes: u64) -> usize {
        (self.batch_bytes() / row_bytes.max(1) as usize).clamp(1, MOST_BATCH_ROWS)
    }

    /// Counts `bytes` as used, and evicts cache entries to make room for them.
    fn take(&self, mut usage: MutexGuard<'_, Usage>, consumer: &MemoryConsumer, bytes: usize) {
        let held = usage.bytes + bytes;
        *usage = Usage {
            bytes: held,
            peak_bytes: usage.peak_bytes.max(held),
        };
        drop(usage);
        self.owners
            .lock()
            .get(&consumer.id())
            .map(|it| it.fetch_add(bytes, Ordering::Relaxed));
        self.cache.shrink_to(self.limit_bytes.saturating_sub(held));
    }

    /// How full the pool may get for a reservation to reach `size`.
    fn ceiling(&self, can_spill: bool, size: usize) -> usize {
        let eighth = self.limit_bytes / 8;
        match size {
            // Even an operator that can spill needs a few batches to make progress.
            _ if !can_spill || size <= eighth / 4 => 7 * eighth,
            _ if size <= 3 * eighth => 5 * eighth,
            _ => 0,
        }
    }

    /// The error for a reservation that cannot reach `size` while the rest hold `others`.
    fn refusal(&self, consumer: &MemoryConsumer, size: usize, others: usize) -> DataFusionError {
        let eighth = self.limit_bytes / 8;
        let mut allowed = (7 * eighth).saturating_sub(others);
        if consumer.can_spill() {
            let beyond_a_few_batches = (5 * eighth).saturating_sub(others).min(3 * eighth);
            allowed = allowed.min(eighth / 4).max(beyond_a_few_batches);
        }
        let [size, allowed, limit, others] =
            [size, allowed, self.limit_bytes, others].map(|bytes| bytes as f64 / MIB);
        // Rounded apart, so that the two never read the same.
        let size = (size * 10.0).ceil() / 10.0;
        let allowed = (allowed * 10.0).floor() / 10.0;
        resources_datafusion_err!(
            "{} needs {size:.1} MiB and may have {allowed:.1}, of the {limit:.1} for all queries, \
             of which other work holds {others:.1}",
            consumer.name()
        )
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bytes", self.reserved(), self.limit_bytes)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "withy"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.owners
            .lock()
            .extend(work_limits::held_bytes().map(|it| (consumer.id(), it)));
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.owners.lock().remove(&consumer.id());
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.take(self.usage.lock(), reservation.consumer(), bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.usage.lock().bytes -= bytes;
        self.owners
            .lock()
            .get(&reservation.consumer().id())
            .map(|it| it.fetch_sub(bytes, Ordering::Relaxed));
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let consumer = reservation.consumer();
        let size = reservation.size() + bytes;
        let usage = self.usage.lock();
        if bytes > 0 && usage.bytes + bytes > self.ceiling(consumer.can_spill(), size) {
            let others = usage.bytes.saturating_sub(reservation.size());
            return Err(self.refusal(consumer, size, others));
        }
        self.take(usage, consumer, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.usage().bytes
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit_bytes)
    }
}
