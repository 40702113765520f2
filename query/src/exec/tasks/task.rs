//! One task: what a query holds on this node, and how its work here ended.
//!
//! The task owns the plans of its stages, and so their memory and spill files. Plans and sessions
//! point back to it weakly, because the worker's cache lets go of them only some time after the
//! query. So the plans are dropped as soon as the task ends.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{DistributedExt, Worker};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, SetOnce};
use tokio_util::sync::CancellationToken;
use withy_model::{Error, Result, SnapshotId, TableId};
use withy_node::handle::transaction::{TableWrites, WriteSet};
use withy_proto::peer::task_report::Traffic;
use withy_proto::peer::{TaskReport, TaskSnapshot, TaskStart};

use super::channels::Resolver;
use crate::context::QueryContext;
use crate::errors::{interrupted, to_datafusion};
use crate::exec::stream::Plan;
use crate::functions::FunctionSet;
use crate::work_limits::{self, WorkLimits};

/// The header by which a call to a worker names its query, and so its task.
pub(super) const QUERY_HEADER: &str = "withy-query";

/// The tasks that run on a node, by the id of their query.
pub(super) type Registry = Mutex<HashMap<u64, Arc<Task>>>;

pub(crate) struct Task {
    pub context: Arc<QueryContext>,
    pub start: TaskStart,
    /// Those that the plan was made with, if it calls any.
    pub(super) functions: Option<Arc<FunctionSet>>,
    /// What the task has read, received and spilled so far.
    pub report: Mutex<TaskReport>,
    /// Set once the first scan has waited for this node's replicas to learn of the snapshot.
    caught_up: OnceCell<()>,
    snapshot: SetOnce<TaskSnapshot>,
    /// For the coordinator's task: the writes of the query's transaction.
    writes: Mutex<WriteSet>,
    /// How many pages its scans have begun to read. Only a test hook needs it.
    pub pages: AtomicU64,
    /// The memory that its operators have reserved.
    pub(super) held_bytes: Arc<AtomicUsize>,
    /// When it began, by the column cache's clock.
    pub began: u64,
    /// This node's worker, which the task calls without the network.
    pub(super) worker: Worker,
    /// Cancelled when the task fails or ends, or the node stops.
    pub(super) ended: CancellationToken,
    failure: OnceLock<Error>,
    plans: Mutex<Vec<Plan>>,
}

pub(crate) fn add_traffic(total: &mut Traffic, more: Traffic) {
    total.rows += more.rows;
    total.bytes += more.bytes;
}

/// The error for work whose task has ended.
pub(crate) fn task_ended() -> Error {
    interrupted("its task on a node has ended")
}

impl Task {
    pub(super) fn new(
        context: Arc<QueryContext>,
        worker: Worker,
        start: TaskStart,
        functions: Option<Arc<FunctionSet>>,
    ) -> Self {
        let began = context.pool.cache.now();
        let of_level_1 = (start.snapshot != 0).then(|| TaskSnapshot {
            id: start.snapshot,
            ..TaskSnapshot::default()
        });
        // The coordinator's own task also ends as soon as its client's call does.
        let ended = work_limits::child_token().unwrap_or_else(|| context.node.until_stop());
        Self {
            context,
            start,
            functions,
            snapshot: SetOnce::new_with(of_level_1),
            report: Mutex::default(),
            writes: Mutex::default(),
            caught_up: OnceCell::new(),
            pages: AtomicU64::new(0),
            held_bytes: Arc::default(),
            began,
            worker,
            ended,
            failure: OnceLock::new(),
            plans: Mutex::default(),
        }
    }

    /// The task that an operator runs in. `config` must come from [`Self::config`].
    pub fn of(config: &SessionConfig) -> datafusion::error::Result<Arc<Self>> {
        config
            .get_extension::<Weak<Self>>()
            .and_then(|task| task.upgrade())
            .ok_or_else(|| to_datafusion(task_ended()))
    }

    pub fn set_snapshot(&self, snapshot: TaskSnapshot) {
        self.snapshot.set(snapshot).ok();
    }

    pub fn set_writes(&self, writes: WriteSet) {
        *self.writes.lock() = writes;
    }

    /// The rows of a table that scans see in place of the stored ones.
    pub fn writes_to(&self, table: TableId) -> Option<Arc<TableWrites>> {
        self.writes.lock().of(table).cloned()
    }

    /// The snapshot that the query reads, once the coordinator has told it, and this node's replicas
    /// have had a moment to catch up with it.
    pub async fn snapshot(&self) -> SnapshotId {
        let snapshot = self.snapshot.wait().await;
        let catch_up = || self.context.node.catch_up(snapshot);
        self.caught_up.get_or_init(catch_up).await;
        snapshot.snapshot_id()
    }

    /// The settings under which the task's stages run.
    pub fn config(self: &Arc<Self>) -> SessionConfig {
        let batch_rows = self.context.pool.batch_rows(self.start.row_bytes);
        let base = self.context.state.config().clone();
        base.with_batch_size(batch_rows)
            .with_extension(Arc::new(Arc::downgrade(self)))
            .with_distributed_channel_resolver(Resolver(Arc::downgrade(self)))
    }

    /// The limits under which the task's operators compute.
    pub fn work_limits(&self) -> Arc<WorkLimits> {
        WorkLimits::of_task(
            self.ended.clone(),
            self.context.pool.limit_bytes / 2,
            self.held_bytes.clone(),
        )
    }

    /// Keeps a plan until the task ends. What it spills is counted in the final report.
    pub fn hold(&self, plan: Plan) {
        let mut plans = self.plans.lock();
        if !self.ended.is_cancelled() {
            plans.push(plan);
        }
    }

    /// Cancels the task's stages. Only the first error is kept.
    pub(super) fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.ended.cancel();
    }

    /// Cancels the task's stages, and frees their plans.
    pub(super) fn end(&self) {
        self.ended.cancel();
        // Taken out first, so that they are dropped without the lock.
        let plans = std::mem::take(&mut *self.plans.lock());
        drop(plans);
    }

    /// Fails if the task has failed or ended.
    pub fn check(&self) -> Result<()> {
        if self.ended.is_cancelled() {
            Err(self.failure.get().cloned().unwrap_or_else(task_ended))
        } else {
            Ok(())
        }
    }

    /// Waits until the task has failed or ended, and returns why.
    pub async fn failed(&self) -> Error {
        self.ended.cancelled().await;
        self.check().err().unwrap_or_else(task_ended)
    }

    /// The report, with what DataFusion's operators spilled. Fails if the task was cut short.
    pub(super) fn final_report(&self) -> Result<TaskReport> {
        self.check()?;
        let mut report = self.report.lock().clone();
        for plan in self.plans.lock().iter() {
            let count = |operator: &Plan| {
                let spilled = operator.metrics().and_then(|it| it.spilled_bytes());
                report.bytes_spilled += spilled.unwrap_or(0) as u64;
                Ok(TreeNodeRecursion::Continue)
            };
            plan.apply(count).ok();
        }
        Ok(report)
    }
}
