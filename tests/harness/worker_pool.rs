//! Workers that each repeat a step in the background while a test changes a cluster. They are
//! futures in the test's own task, so they can borrow from it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::future::join;
use tokio::time::sleep;

use super::{ensure, eventually};

/// The pause after each step, which leaves CPU time for the nodes.
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct WorkerPool {
    /// For each worker, the steps that it has finished.
    steps: RefCell<Vec<u64>>,
    stopping: Cell<bool>,
}

impl WorkerPool {
    /// Runs one worker, which repeats `step` until the pool stops.
    pub async fn repeat(&self, mut step: impl AsyncFnMut()) {
        let worker = self.steps.borrow().len();
        self.steps.borrow_mut().push(0);
        while !self.stopping.get() {
            step().await;
            self.steps.borrow_mut()[worker] += 1;
            sleep(PAUSE).await;
        }
    }

    /// Runs `workers` until `work` is over, and lets each finish its current step.
    pub async fn during(&self, workers: impl Future, work: impl Future<Output = ()>) {
        let work = async {
            Box::pin(work).await;
            self.stopping.set(true);
        };
        join(Box::pin(workers), work).await;
    }

    /// Waits until every worker has finished `steps` more.
    pub async fn advance(&self, steps: u64) {
        let before = self.steps.borrow().clone();
        assert!(!before.is_empty(), "no worker has started");
        eventually("every worker advances", async || {
            let now = self.steps.borrow().clone();
            ensure(
                now.iter()
                    .zip(&before)
                    .all(|(now, before)| now - before >= steps),
                (&before, &now),
            )
        })
        .await;
    }
}
