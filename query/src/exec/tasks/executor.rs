//! Admission control for tasks: at most `--max-tasks` run on a node, and the others wait in order
//! of arrival.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use datafusion_distributed::Worker;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use withy_model::Result;
use withy_proto::peer::{TaskReport, TaskStart};

use super::stages;
use super::task::{Registry, Task, task_ended};
use crate::context::QueryContext;

/// Runs a node's tasks.
pub(crate) struct Executor {
    pub context: Arc<QueryContext>,
    /// Runs the stages that coordinators send to this node.
    pub worker: Worker,
    /// The queries that this node coordinates.
    pub coordinated: Counter,
    /// The tasks that wait for a permit.
    pub queued: Counter,
    /// One for each task that may run.
    permits: Arc<Semaphore>,
    running: Arc<Registry>,
}

impl Executor {
    pub fn new(context: Arc<QueryContext>, max_tasks: usize) -> Self {
        let running = Arc::new(Registry::default());
        Self {
            context,
            worker: stages::worker(Arc::downgrade(&running)),
            coordinated: Counter::default(),
            queued: Counter::default(),
            permits: Arc::new(Semaphore::new(max_tasks)),
            running,
        }
    }

    pub fn running_tasks(&self) -> usize {
        self.running.lock().len()
    }

    /// Waits for a permit, and starts a task.
    pub async fn admit(&self, start: TaskStart) -> Result<RunningTask> {
        let waiting = self.queued.count();
        let permit = self
            .permits
            .clone()
            .acquire_owned()
            .await
            .map_err(|_| task_ended())?;
        drop(waiting);
        self.context.update_spill_limit();
        let task = Arc::new(Task::new(self.context.clone(), self.worker.clone(), start));
        self.running.lock().insert(start.query, task.clone());
        Ok(RunningTask {
            task,
            registry: self.running.clone(),
            _permit: permit,
        })
    }
}

/// A task with its permit. Dropping this ends the task.
pub(crate) struct RunningTask {
    pub task: Arc<Task>,
    registry: Arc<Registry>,
    _permit: OwnedSemaphorePermit,
}

impl RunningTask {
    /// Ends the task and returns what it did. Fails if some part of it was cut short.
    pub fn finish(self) -> Result<TaskReport> {
        self.task.final_report()
    }
}

impl Drop for RunningTask {
    fn drop(&mut self) {
        self.task.end();
        self.registry.lock().remove(&self.task.start.query);
    }
}

/// How many of something are under way.
#[derive(Default)]
pub(crate) struct Counter(AtomicU32);

pub(crate) struct CounterGuard<'a>(&'a AtomicU32);

impl Counter {
    pub fn get(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    /// Counts one more until the guard is dropped.
    pub fn count(&self) -> CounterGuard<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        CounterGuard(&self.0)
    }
}

impl Drop for CounterGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
