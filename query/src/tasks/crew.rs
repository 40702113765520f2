//! The tasks of one attempt at a query, as its coordinator sees them.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{select_all, try_join_all};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::{Code, Extensions, Request, Status, Streaming};
use withy_model::{Error, NodeId, Reason, Result};
use withy_proto::error_of;
use withy_proto::peer::task_order::Kind;
use withy_proto::peer::tasks_client::TasksClient;
use withy_proto::peer::{TaskOrder, TaskReport, TaskStart};

use super::channels::lost;
use super::{Task, Turn};
use crate::station::Station;

/// Dropping it ends the tasks on every node.
pub(crate) struct Crew {
    own: Turn,
    others: Vec<Member>,
}

struct Member {
    station: Arc<Station>,
    node: NodeId,
    orders: mpsc::UnboundedSender<TaskOrder>,
    reports: Streaming<TaskReport>,
}

impl Crew {
    /// Waits for a turn on each node. `slots` holds this node, and is in order of id.
    ///
    /// All queries take their turns in that order, so none waits for one that waits for it.
    pub async fn gather(station: &Arc<Station>, slots: &[NodeId], start: TaskStart) -> Result<Self> {
        let (mut own, mut others) = (None, Vec::new());
        for (slot, &node) in (0..).zip(slots) {
            let start = TaskStart { slot, ..start };
            if node == station.site.id() {
                own = Some(Turn::take(station, start).await?);
            } else {
                others.push(Member::enlist(station, node, start).await?);
            }
        }
        Ok(Self { own: own.ok_or_else(|| Error::internal("a query has no slot on its coordinator"))?, others })
    }

    pub fn own(&self) -> &Arc<Task> {
        &self.own.task
    }

    /// Returns once some task has failed, or its node has.
    pub async fn failed(&mut self) -> Error {
        let unasked = || Error::internal("a node reported before it was asked to");
        let others =
            self.others.iter_mut().map(|it| it.report().map(move |end| end.err().unwrap_or_else(unasked)).boxed());
        select_all(others.chain([self.own.task.failed().boxed()]).collect::<Vec<_>>()).await.0
    }

    /// What each task did. Without this, a result is not known to be whole.
    pub async fn finish(mut self) -> Result<Vec<TaskReport>> {
        for member in &self.others {
            member.orders.send(TaskOrder { kind: Some(Kind::Finish(true)) }).ok();
        }
        let mut reports = try_join_all(self.others.iter_mut().map(Member::report).collect::<Vec<_>>()).await?;
        reports.push(self.own.finish()?);
        Ok(reports)
    }
}

impl Member {
    async fn enlist(station: &Arc<Station>, node: NodeId, start: TaskStart) -> Result<Self> {
        let (channel, headers) = station.site.channel(node)?;
        let (orders, queue) = mpsc::unbounded_channel();
        orders.send(TaskOrder { kind: Some(Kind::Start(start)) }).ok();
        let headers = MetadataMap::from_headers(headers);
        let request = Request::from_parts(headers, Extensions::new(), UnboundedReceiverStream::new(queue));
        let reports = TasksClient::new(channel).run(request).await.map_err(|status| match status.code() {
            Code::Unimplemented => {
                let name = station.site.name_of(node);
                Error::new(
                    Reason::Refused,
                    format!("node {name} was built without the `sql` feature, so it runs no queries"),
                )
            }
            _ => lost(station, node, &status),
        })?;
        let mut member = Self { station: station.clone(), node, orders, reports: reports.into_inner() };
        member.report().await?;
        Ok(member)
    }

    async fn report(&mut self) -> Result<TaskReport> {
        let report = self.reports.message().await.and_then(|it| it.ok_or_else(|| Status::aborted("it stopped")));
        report.map_err(|status| error_of(&status).unwrap_or_else(|| lost(&self.station, self.node, &status)))
    }
}
