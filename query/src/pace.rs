//! A node's *slowdown*: how many times longer its queries' work takes than the processor time that it gets. It is
//! about 1 on an idle machine, and high on one that is crowded, throttled or paused now and then.
//!
//! Planners leave out a node whose slowdown is well above the others'. That node has no work to measure, so it
//! times a short loop now and then, until it is quick again.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::task::{block_in_place, spawn_blocking};

const PERIOD: Duration = Duration::from_millis(500);
/// Less work than this says too little. The loop takes as much.
const LEAST_WORK: Duration = Duration::from_millis(20);
/// A node with a lower slowdown is never left out.
pub(crate) const SUSPECT: f32 = 3.0;
/// How many periods with no work come before a loop.
const IDLE_PERIODS: u32 = 4;

thread_local! {
    /// When this thread began to work, and its processor time then.
    static BEGAN: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Spent {
    wall: Duration,
    processor: Duration,
}

#[derive(Clone, Default)]
pub(crate) struct Meter(Arc<Mutex<Spent>>);

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

/// Runs long work on a thread for queries, while another takes over that thread's other tasks.
pub(crate) fn apart<T>(work: impl FnOnce() -> T) -> T {
    // Its next wait will not be one that the meter hears of.
    BEGAN.set(None);
    block_in_place(work)
}

impl Meter {
    /// The calling thread begins to work.
    pub fn begin() {
        BEGAN.set(Some((Instant::now(), processor_time())));
    }

    /// The calling thread is about to wait.
    pub fn end(&self) {
        if let Some((began, used)) = BEGAN.take() {
            let processor = processor_time().saturating_sub(used);
            let wall = began.elapsed();
            let mut spent = self.0.lock();
            spent.wall += wall;
            spent.processor += processor;
        }
    }

    fn spin(&self) {
        Self::begin();
        let until = processor_time() + LEAST_WORK;
        while processor_time() < until {}
        self.end();
    }

    /// The slowdown of the work since the last reading, if that was enough.
    fn read(&self) -> Option<f32> {
        let mut spent = self.0.lock();
        let enough = (spent.processor >= LEAST_WORK).then(|| std::mem::take(&mut *spent));
        enough.map(|it| it.wall.div_duration_f32(it.processor).max(1.0))
    }

    /// Calls `publish` with the slowdown, which is 0 until it is known, once in each period.
    pub async fn watch(self, publish: impl Fn(f32)) {
        let mut slowdown = 0.0;
        let mut idle_periods = 0;
        loop {
            publish(slowdown);
            tokio::time::sleep(PERIOD).await;
            idle_periods += 1;
            if slowdown >= SUSPECT && idle_periods > IDLE_PERIODS {
                let meter = self.clone();
                spawn_blocking(move || meter.spin()).await.ok();
            }
            if let Some(latest) = self.read() {
                // One bad moment counts for half, and a recovery at once.
                slowdown = latest.min(slowdown.midpoint(latest)).max(1.0);
                idle_periods = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_in_which_a_working_thread_does_not_run_counts_as_slowdown() {
        let meter = Meter::default();
        Meter::begin();
        std::thread::sleep(10 * LEAST_WORK);
        meter.end();
        assert_eq!(meter.read(), None);
        meter.spin();
        assert!(meter.read().unwrap() > SUSPECT);
        assert_eq!(meter.read(), None);
    }
}
