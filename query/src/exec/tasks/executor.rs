//! Admission control for tasks: at most `--max-tasks` run on a node, and the others wait in order
//! of arrival. A paused task does not count.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use datafusion_distributed::Worker;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use withy_model::{Error, Reason, Result};
use withy_proto::peer::{TaskReport, TaskStart};

use super::pauses::PausedTasks;
use super::stages;
use super::task::{Registry, Task, task_ended};
use crate::context::QueryContext;
use crate::functions::FunctionSet;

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
    /// Those of `running` that have no permit.
    paused: Arc<PausedTasks>,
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
            paused: Arc::default(),
        }
    }

    pub fn running_tasks(&self) -> usize {
        let started = self.running.lock().len();
        started.saturating_sub(self.paused.count())
    }

    /// The memory that each task holds, by its query.
    pub fn task_bytes(&self) -> std::collections::BTreeMap<u64, u64> {
        let running = self.running.lock();
        running
            .iter()
            .map(|(&query, task)| (query, task.held_bytes.load(Ordering::Relaxed) as u64))
            .collect()
    }

    async fn permit(&self) -> Result<OwnedSemaphorePermit> {
        let _waiting = self.queued.count();
        let permit = self.permits.clone().acquire_owned().await;
        permit.map_err(|_| task_ended())
    }

    /// The users' functions with this digest, which is 0 for a plan that calls none.
    async fn functions(&self, digest: u64) -> Result<Option<Arc<FunctionSet>>> {
        if digest == 0 {
            return Ok(None);
        }
        let found = self.context.functions_for(|it| it.digest == digest).await?;
        if found.digest != digest {
            let message = "a function was created or dropped as the query began; run it again";
            return Err(Error::new(Reason::TableChanged, message));
        }
        Ok(Some(found))
    }

    /// Waits for a permit, and starts a task.
    pub async fn admit(&self, start: TaskStart) -> Result<RunningTask> {
        let functions = self.functions(start.functions).await?;
        let permit = self.permit().await?;
        let pool = &self.context.pool;
        if pool.spare_bytes() < pool.limit_bytes / 4 {
            self.paused.end_oldest();
        }
        self.context.update_spill_limit();
        let task = Arc::new(Task::new(
            self.context.clone(),
            self.worker.clone(),
            start,
            functions,
        ));
        self.running.lock().insert(start.query, task.clone());
        Ok(RunningTask {
            task,
            registry: self.running.clone(),
            paused: self.paused.clone(),
            permit: Some(permit),
        })
    }
}

/// A task with its permit. Dropping this ends the task.
pub(crate) struct RunningTask {
    pub task: Arc<Task>,
    registry: Arc<Registry>,
    paused: Arc<PausedTasks>,
    /// `None` while the task is paused.
    permit: Option<OwnedSemaphorePermit>,
}

impl RunningTask {
    /// Gives up the permit, if the node has room for another paused task. Returns whether it did.
    pub fn pause(&mut self) -> bool {
        if self.permit.is_some() && self.paused.try_add(&self.task) {
            self.permit = None;
        }
        self.permit.is_none()
    }

    /// Waits for a permit again, behind the tasks that wait already.
    pub async fn resume(&mut self, executor: &Executor) -> Result<()> {
        if self.permit.is_none() {
            self.paused.protect(&self.task);
            tokio::select! {
                permit = executor.permit() => self.permit = Some(permit?),
                error = self.task.failed() => return Err(error),
            }
            self.paused.remove(&self.task);
        }
        Ok(())
    }

    /// Ends the task and returns what it did. Fails if some part of it was cut short.
    pub fn finish(self) -> Result<TaskReport> {
        self.task.final_report()
    }
}

impl Drop for RunningTask {
    fn drop(&mut self) {
        self.task.end();
        self.registry.lock().remove(&self.task.start.query);
        self.paused.remove(&self.task);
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
