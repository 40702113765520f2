//! Running a query on the cluster.
//!
//! The shared common tables run first, and then the main plan. If a node fails, the plan at hand is
//! placed anew and runs again, unless the client has had rows already. All plans read one snapshot.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::LogicalPlan;
use datafusion_distributed::{DistributedExt, RouteTasksEvent, RouteTasksEventResponse};
use futures::{Stream, TryStreamExt};
use tokio::sync::mpsc;
use withy_model::{NodeId, Reason, Result};
use withy_node::handle::Lease;
use withy_proto::peer::{TaskReport, TaskStart};

use super::drawing::draw;
use super::stats::Stats;
use crate::context::produce;
use crate::errors::{from_datafusion, interrupted};
use crate::exec::tasks::{Executor, Task, TaskSet, url_of};
use crate::plan::{Placement, Query, SharedRows};
use crate::progress;
use crate::types::{bytes_of, conform};

const MOST_ATTEMPTS: u32 = 5;
/// The pause before a retry is this, times the number of attempts so far.
const BACKOFF: Duration = Duration::from_millis(100);

/// One item of a result. A whole result ends with `Stats`.
pub(crate) enum Event {
    Rows(RecordBatch),
    Stats(Stats),
}

/// A query that is running.
struct Run {
    executor: Arc<Executor>,
    query: Query,
    events: mpsc::Sender<Event>,
    /// Keeps the snapshot open. Outside a transaction it is `None` until the first attempt is
    /// admitted, and if the query reads no table.
    lease: Option<Arc<Lease>>,
    /// Whether any rows went to the client.
    has_sent: bool,
    /// The memory that the rows of shared common tables take.
    memory: MemoryReservation,
    stats: Stats,
}

/// The result of `query`, which starts when the stream is first polled, and stays a batch ahead of
/// it. Dropping the stream cancels the query.
pub(crate) fn run(
    executor: Arc<Executor>,
    query: Query,
) -> impl Stream<Item = Result<Event>> + Send {
    let memory =
        MemoryConsumer::new("a common table").register(&query.state.runtime_env().memory_pool);
    produce(move |events| {
        let context = executor.context.clone();
        let run = Run {
            executor,
            lease: query
                .scope
                .transaction
                .as_ref()
                .and_then(|it| it.lease.clone()),
            query,
            events,
            has_sent: false,
            memory,
            stats: Stats::default(),
        };
        // It is spawned, so that it can pause its tasks while nobody polls the stream.
        async move { context.runtime.call(run.finish()).await }
    })
}

/// Whether a plan that has failed `attempts` times, the last time for `reason`, runs again.
fn may_retry(reason: Reason, has_sent: bool, attempts: u32) -> bool {
    let is_transient = matches!(reason, Reason::QueryInterrupted | Reason::Unreachable);
    is_transient && !has_sent && attempts < MOST_ATTEMPTS
}

impl Run {
    async fn finish(mut self) -> Result<()> {
        let executor = self.executor.clone();
        let _counted = executor.coordinated.count();
        let mut attempts = 1;
        while let Err(error) = self.complete_all().await {
            attempts += 1;
            let is_outdated = matches!(error.reason, Reason::TableChanged | Reason::TableNotFound)
                && attempts <= MOST_ATTEMPTS;
            if !(is_outdated && self.plan_again().await?) {
                return Err(error);
            }
        }
        self.send(Event::Stats(self.stats.clone())).await
    }

    async fn complete_all(&mut self) -> Result<()> {
        for shared in self.query.shared.clone() {
            self.complete(&shared.plan, Some(&shared.rows)).await?;
        }
        self.complete(&self.query.plan.clone(), None).await
    }

    /// Follows a table into its new shape, or past a TRUNCATE. Returns false if the client could tell.
    async fn plan_again(&mut self) -> Result<bool> {
        let mut scope = self.query.scope.clone();
        let is_unseen = !self.has_sent && scope.transaction.is_none();
        let Some(replan) = self.query.replan.take().filter(|_| is_unseen) else {
            return Ok(false);
        };
        let rights = scope.snapshot.rights().clone();
        scope.snapshot = Arc::new(scope.context.node.planning_snapshot(&rights).await?);
        let query = replan(scope).await?;
        let has_same_columns = query.schema == self.query.schema;
        self.query = Query {
            replan: Some(replan),
            ..query
        };
        self.lease = None;
        self.memory.free();
        Ok(has_same_columns)
    }

    /// Runs one plan to its end, with retries. Its rows go to `shared`, or else to the client.
    async fn complete(&mut self, plan: &LogicalPlan, shared: Option<&SharedRows>) -> Result<()> {
        let mut cluster = self.query.scope.snapshot.clone();
        for attempts in 1.. {
            let placement = self.query.place(plan, &cluster).await?;
            match self.attempt(&placement, shared).await {
                Ok(reports) => {
                    self.stats.add_plan(&placement, &reports, attempts);
                    if self.query.analyzes {
                        let lines = &mut self.stats.operators;
                        lines
                            .extend(shared.map(|it| format!("Once: the common table {}", it.name)));
                        lines.extend(draw(&placement.plan, shared.iter().count(), &reports));
                    }
                    break;
                }
                Err(error) if may_retry(error.reason, self.has_sent, attempts) => {
                    tracing::info!("a query runs again: {error}");
                }
                Err(error) => return Err(error),
            }
            if let Some(shared) = shared {
                self.discard(shared);
            }
            tokio::time::sleep(BACKOFF * attempts).await;
            let node = &self.executor.context.node;
            cluster = Arc::new(node.planning_snapshot(cluster.rights()).await?);
        }
        Ok(())
    }

    /// Frees the rows that a failed attempt left in a shared common table.
    fn discard(&mut self, shared: &SharedRows) {
        let batches = std::mem::take(&mut *shared.batches.lock());
        self.memory.shrink(batches.iter().map(bytes_of).sum());
    }

    async fn deliver(&mut self, batch: &RecordBatch, shared: Option<&SharedRows>) -> Result<()> {
        let Some(shared) = shared else {
            self.has_sent = true;
            let batch = conform(batch, &self.query.schema).map_err(from_datafusion)?;
            return self.send(Event::Rows(batch)).await;
        };
        let batch = conform(batch, &shared.schema).map_err(from_datafusion)?;
        self.memory
            .try_grow(bytes_of(&batch))
            .map_err(from_datafusion)?;
        shared.batches.lock().push(batch);
        Ok(())
    }

    async fn send(&self, event: Event) -> Result<()> {
        progress::during(progress::ITS_CLIENT, self.events.send(event))
            .await
            .map_err(|_| interrupted("its client has gone"))
    }

    async fn attempt(
        &mut self,
        placement: &Placement,
        shared: Option<&SharedRows>,
    ) -> Result<Vec<TaskReport>> {
        let executor = self.executor.clone();
        let start = TaskStart {
            query: rand::random(),
            snapshot: 0,
            slot: 0,
            row_bytes: placement.row_bytes,
            functions: placement.functions,
            analyzes: self.query.analyzes,
        };
        progress::note_query(start.query);
        let starting = TaskSet::start(&executor, &placement.slots, start);
        let mut tasks = progress::during(progress::A_TURN, starting).await?;
        // The snapshot opens only after admission, so that a query that waits in the queue keeps no
        // old row versions on disk.
        self.open_snapshot(placement).await?;
        if let Some(lease) = &self.lease {
            tasks.set_snapshot(lease.for_tasks());
        }
        if let Some(view) = &self.query.scope.transaction {
            tasks.own().set_writes(view.writes.clone());
        }
        let context = self.task_context(tasks.own(), placement.slots.clone());
        let mut batches = placement
            .plan
            .execute(0, context)
            .map_err(from_datafusion)?;
        loop {
            let next = tokio::select! {
                biased;
                error = tasks.failed() => return Err(error),
                next = batches.try_next() => next.map_err(from_datafusion)?,
            };
            let Some(batch) = next else {
                return tasks.finish().await;
            };
            if batch.num_rows() > 0 {
                let delivery = self.deliver(&batch, shared);
                tasks.pausing_for(&executor, delivery).await?;
            }
        }
    }

    /// A query of one plan opens a snapshot of just what that reads. Several plans must share one, so
    /// it has all of their tables. A later attempt keeps it, unless it has chosen to read more.
    async fn open_snapshot(&mut self, placement: &Placement) -> Result<()> {
        let extents = match &self.lease {
            _ if self.query.scope.transaction.is_some() => return Ok(()),
            Some(lease) if lease.covers(&placement.extents) => return Ok(()),
            _ if self.query.shared.is_empty() => placement.extents.clone(),
            Some(_) => return Ok(()),
            None => self.query.extents(),
        };
        if !extents.is_empty() {
            let node = &self.executor.context.node;
            self.lease = Some(Arc::new(node.open_snapshot(extents).await?));
        }
        Ok(())
    }

    /// The context that the coordinator's plan runs in. It sends a stage with one task to the
    /// coordinator itself, and any other stage to every slot.
    fn task_context(&self, task: &Arc<Task>, slots: Vec<NodeId>) -> Arc<TaskContext> {
        let own = [task.context.node.id()];
        let route = move |event: RouteTasksEvent<'_>| {
            let nodes = if event.task_count == 1 {
                &own[..]
            } else {
                &slots
            };
            let urls = nodes.iter().copied().map(url_of).collect::<Result<_, _>>();
            Some(urls.map(RouteTasksEventResponse::new))
        };
        let config = task.config().with_distributed_route_tasks_handler(route);
        Arc::new(TaskContext::from(&self.query.state).with_session_config(config))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_runs_again_only_while_the_client_has_seen_nothing() {
        assert!(may_retry(Reason::QueryInterrupted, false, 1));
        assert!(may_retry(Reason::Unreachable, false, MOST_ATTEMPTS - 1));
        assert!(!may_retry(Reason::Unreachable, false, MOST_ATTEMPTS));
        assert!(!may_retry(Reason::QueryInterrupted, true, 1));
        assert!(!may_retry(Reason::InvalidArgument, false, 1));
    }
}
