//! Running a query on the cluster, again if a node fails, and adding up what the nodes did.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion_distributed::{DistributedExt, RouteTasksEvent, RouteTasksEventResponse};
use futures::{Stream, TryStreamExt};
use tokio::sync::mpsc;
use withy_model::{NodeId, Reason, Result};
use withy_node::site::Lease;
use withy_proto::peer::task_report::Traffic;
use withy_proto::peer::{TaskReport, TaskStart};
use withy_proto::v1::QueryStats;

use crate::errors::{from_datafusion, interrupted};
use crate::plan::Placement;
use crate::query::Query;
use crate::runtime::produce;
use crate::tasks::{Crew, Task, add, url_of};

const ATTEMPTS: u32 = 5;
/// Times the number of the attempt that failed.
const PAUSE: Duration = Duration::from_millis(100);

/// A whole result ends with `Stats`.
pub(crate) enum Event {
    Rows(RecordBatch),
    Stats(QueryStats),
}

struct Run {
    query: Query,
    events: mpsc::Sender<Event>,
    snapshot: u64,
    lease: Option<Lease>,
    has_sent: bool,
}

/// Dropping the result cancels the query.
pub(crate) fn run(query: Query) -> impl Stream<Item = Result<Event>> + Send {
    produce(|events| {
        Run { query, events, snapshot: rand::random_range(1..=u64::MAX), lease: None, has_sent: false }.finish()
    })
}

impl Run {
    async fn finish(mut self) -> Result<()> {
        let (station, mut chart) = (self.query.scope.station.clone(), self.query.scope.chart.clone());
        let _counted = station.coordinated.count();
        for attempts in 1.. {
            let placement = self.query.place(&chart).await?;
            match self.attempt(&placement).await {
                Ok(reports) => {
                    self.send(Event::Stats(total(&placement, &reports, attempts))).await?;
                    break;
                }
                Err(error) if !matches!(error.reason, Reason::QueryInterrupted | Reason::Unreachable) => {
                    return Err(error);
                }
                Err(error) if self.has_sent || attempts == ATTEMPTS => return Err(error),
                Err(error) => tracing::info!("a query runs again: {error}"),
            }
            tokio::time::sleep(PAUSE * attempts).await;
            chart = Arc::new(station.site.chart().await?);
        }
        Ok(())
    }

    async fn send(&self, event: Event) -> Result<()> {
        self.events.send(event).await.map_err(|_| interrupted("its client has gone"))
    }

    async fn attempt(&mut self, placement: &Placement) -> Result<Vec<TaskReport>> {
        let station = self.query.scope.station.clone();
        let start =
            TaskStart { query: rand::random(), snapshot: self.snapshot, slot: 0, row_bytes: placement.row_bytes };
        let mut crew = Crew::gather(&station, &placement.slots, start).await?;
        // Only now, so that a query that waits its turn holds no old rows on disk.
        if self.lease.is_none() && !placement.tables.is_empty() {
            let tables = placement.tables.iter().cloned().collect();
            self.lease = Some(station.site.open_snapshot(self.snapshot, tables).await?);
        }
        let context = self.context(crew.own(), placement.slots.clone());
        let mut batches = placement.plan.execute(0, context).map_err(from_datafusion)?;
        loop {
            let next = tokio::select! {
                biased;
                error = crew.failed() => return Err(error),
                next = batches.try_next() => next.map_err(from_datafusion)?,
            };
            let Some(batch) = next else { return crew.finish().await };
            if batch.num_rows() > 0 {
                self.has_sent = true;
                self.send(Event::Rows(self.query.conform(&batch).map_err(from_datafusion)?)).await?;
            }
        }
    }

    /// A stage has one task in each slot, or one on the coordinator.
    fn context(&self, task: &Arc<Task>, slots: Vec<NodeId>) -> Arc<TaskContext> {
        let own = [task.station.site.id()];
        let route = move |event: RouteTasksEvent<'_>| {
            let nodes = if event.task_count == 1 { &own[..] } else { &slots };
            Some(nodes.iter().copied().map(url_of).collect::<Result<_, _>>().map(RouteTasksEventResponse::new))
        };
        let config = task.config().with_distributed_route_tasks_handler(route);
        Arc::new(TaskContext::from(&self.query.state).with_session_config(config))
    }
}

fn total(placement: &Placement, reports: &[TaskReport], attempts: u32) -> QueryStats {
    let (shuffles, mut shuffled, mut transferred) = (placement.shuffles(), Traffic::default(), Traffic::default());
    for report in reports {
        let received = report.received.iter().map(|(stage, &traffic)| (shuffles.contains(stage), Some(traffic)));
        for (is_joined, traffic) in received.chain([(true, report.looked_up), (false, report.scanned)]) {
            add(&mut transferred, traffic.unwrap_or_default());
            add(&mut shuffled, traffic.filter(|_| is_joined).unwrap_or_default());
        }
    }
    let asked = reports.iter().flat_map(|report| report.nodes.iter().copied().map(NodeId));
    QueryStats {
        nodes_contacted: asked.chain(placement.slots.iter().copied()).collect::<BTreeSet<_>>().len() as u32,
        strategies: placement.joins.iter().map(|join| join.strategy.clone()).collect(),
        rows_shuffled: shuffled.rows,
        bytes_shuffled: shuffled.bytes,
        rows_transferred: transferred.rows,
        bytes_transferred: transferred.bytes,
        rows_read: reports.iter().map(|report| report.rows_read).sum(),
        rows_cached: reports.iter().map(|report| report.rows_cached).sum(),
        bytes_spilled: reports.iter().map(|report| report.bytes_spilled).sum(),
        attempts,
    }
}
