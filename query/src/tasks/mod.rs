//! A task is one query's share of work on one node.
//!
//! It owns all that the query holds there, and it lives exactly as long as its [`Turn`]. Plans and sessions point to
//! it weakly, because the worker's cache lets go of them only some time after a query.

mod channels;
mod crew;
mod service;
mod stages;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::DistributedExt;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;
use withy_model::{Error, Result};
use withy_proto::peer::{TaskReport, TaskStart, task_report::Traffic};

pub(crate) use self::channels::url_of;
pub(crate) use self::crew::Crew;
pub(crate) use self::service::{TaskService, WorkerService};
pub(crate) use self::stages::worker;
use crate::errors::{interrupted, to_datafusion};
use crate::station::Station;

const QUERY_HEADER: &str = "withy-query";
const MOST_BATCH_ROWS: usize = 8_192;

pub(crate) struct Task {
    pub station: Arc<Station>,
    pub start: TaskStart,
    pub report: Mutex<TaskReport>,
    /// Set once the node's replicas had their chance to hear of the snapshot.
    pub caught_up: OnceCell<()>,
    pub pages: AtomicU64,
    /// By the cache's clock.
    pub began: u64,
    ended: CancellationToken,
    failure: OnceLock<Error>,
    plans: Mutex<Vec<Arc<dyn ExecutionPlan>>>,
}

/// A task's leave to run. Dropping it ends the task.
pub(crate) struct Turn {
    pub task: Arc<Task>,
    _permit: OwnedSemaphorePermit,
}

pub(crate) fn add(total: &mut Traffic, more: Traffic) {
    (total.rows, total.bytes) = (total.rows + more.rows, total.bytes + more.bytes);
}

pub(crate) fn batch_rows(station: &Station, row_bytes: u64) -> usize {
    (station.pool.batch_bytes() / row_bytes.max(1) as usize).clamp(1, MOST_BATCH_ROWS)
}

fn gone() -> Error {
    interrupted("its task on a node has ended")
}

impl Turn {
    /// Waits until fewer than `--max-tasks` run. Tasks start in the order in which they came.
    pub async fn take(station: &Arc<Station>, start: TaskStart) -> Result<Self> {
        let waiting = station.queued.count();
        let permit = station.turns.clone().acquire_owned().await.map_err(|_| gone())?;
        drop(waiting);
        // Spilling must leave room for the rows and the log.
        let disk = &station.state.runtime_env().disk_manager;
        disk.set_max_temp_directory_size(disk.used_disk_space() + station.site.spare_bytes() / 2).ok();
        let (report, caught_up, pages, failure, plans) = Default::default();
        let (began, ended) = (station.pool.cache.now(), station.site.until_stop());
        let task =
            Arc::new(Task { station: station.clone(), start, report, caught_up, pages, began, ended, failure, plans });
        station.tasks.lock().insert(start.query, task.clone());
        Ok(Self { task, _permit: permit })
    }

    /// What the task did, unless some part of it was cut short.
    pub fn finish(self) -> Result<TaskReport> {
        self.task.check()?;
        let mut report = self.task.report.lock().clone();
        for plan in self.task.plans.lock().iter() {
            let count = |operator: &Arc<dyn ExecutionPlan>| {
                report.bytes_spilled += operator.metrics().and_then(|it| it.spilled_bytes()).unwrap_or(0) as u64;
                Ok(TreeNodeRecursion::Continue)
            };
            plan.apply(count).ok();
        }
        Ok(report)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.task.ended.cancel();
        let plans = std::mem::take(&mut *self.task.plans.lock());
        drop(plans);
        self.task.station.tasks.lock().remove(&self.task.start.query);
    }
}

impl Task {
    pub fn of(config: &SessionConfig) -> datafusion::error::Result<Arc<Self>> {
        config.get_extension::<Weak<Self>>().and_then(|task| task.upgrade()).ok_or_else(|| to_datafusion(gone()))
    }

    /// The settings of its stages.
    pub fn config(self: &Arc<Self>) -> SessionConfig {
        let config =
            self.station.state.config().clone().with_batch_size(batch_rows(&self.station, self.start.row_bytes));
        let config = config.with_extension(Arc::new(Arc::downgrade(self)));
        config.with_distributed_channel_resolver(channels::Resolver(Arc::downgrade(self)))
    }

    /// Keeps a plan until the task ends, and counts what it spills.
    pub fn hold(&self, plan: Arc<dyn ExecutionPlan>) {
        let mut plans = self.plans.lock();
        if !self.ended.is_cancelled() {
            plans.push(plan);
        }
    }

    fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.ended.cancel();
    }

    fn check(&self) -> Result<()> {
        if self.ended.is_cancelled() { Err(self.failure.get().cloned().unwrap_or_else(gone)) } else { Ok(()) }
    }

    /// Returns once the task has failed or ended.
    async fn failed(&self) -> Error {
        self.ended.cancelled().await;
        self.check().err().unwrap_or_else(gone)
    }
}
