//! Workers that repeat a step each, in the test's own task, while the test does things to a cluster.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::future::join;
use tokio::time::sleep;

use super::{ensure, eventually};

/// Keeps the workers from taking the machine from the nodes.
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Crew {
    /// For each worker, the steps that it has finished.
    steps: RefCell<Vec<u64>>,
    stopping: Cell<bool>,
}

impl Crew {
    /// One worker.
    pub async fn repeat(&self, mut step: impl AsyncFnMut()) {
        let worker = self.steps.borrow().len();
        self.steps.borrow_mut().push(0);
        while !self.stopping.get() {
            step().await;
            self.steps.borrow_mut()[worker] += 1;
            sleep(PAUSE).await;
        }
    }

    /// Runs `workers` until `work` is over, and lets each end its step.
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
            ensure(now.iter().zip(&before).all(|(now, before)| now - before >= steps), (&before, &now))
        })
        .await;
    }
}
