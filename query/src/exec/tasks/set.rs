//! The tasks of one attempt at a query, as its coordinator sees them.
//!
//! Each remote task lives as long as one bidirectional call. The coordinator sends `Start`, and the
//! node answers once the task is admitted. At the end it sends `Finish`, and the node answers with
//! its report. If the call breaks, the task ends and the attempt fails. In between,
//! `Pause` and `Resume` free the task's permit while the client does not read.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{select_all, try_join_all};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Extensions, Request, Status, Streaming};
use withy_model::{Error, NodeId, Reason, Result};
use withy_node::handle::NodeHandle;
use withy_proto::error_of;
use withy_proto::peer::task_order::Kind;
use withy_proto::peer::tasks_client::TasksClient;
use withy_proto::peer::{TaskOrder, TaskReport, TaskSnapshot, TaskStart};

use super::channels::node_failed;
use super::executor::{Executor, RunningTask};
use super::task::Task;

/// How long the client may leave rows unread before the tasks are paused.
const PAUSE_AFTER: Duration = Duration::from_millis(250);

/// Dropping it ends the tasks on every node.
pub(crate) struct TaskSet {
    own: RunningTask,
    others: Vec<RemoteTask>,
}

struct RemoteTask {
    handle: NodeHandle,
    node: NodeId,
    orders: mpsc::UnboundedSender<TaskOrder>,
    reports: Streaming<TaskReport>,
}

impl TaskSet {
    /// Starts a task on each node, and waits until all are admitted. `slots` includes this node,
    /// and is in order of id.
    ///
    /// All queries take their permits in that order, as with ordered locking, so they cannot
    /// deadlock.
    pub async fn start(executor: &Executor, slots: &[NodeId], start: TaskStart) -> Result<Self> {
        let handle = &executor.context.node;
        let mut own = None;
        let mut others = Vec::new();
        for (slot, &node) in (0..).zip(slots) {
            let start = TaskStart { slot, ..start };
            if node == handle.id() {
                own = Some(executor.admit(start).await?);
            } else {
                others.push(RemoteTask::start(handle, node, start).await?);
            }
        }
        Ok(Self {
            own: own.ok_or_else(|| Error::internal("a query has no slot on its coordinator"))?,
            others,
        })
    }

    /// The coordinator's own task.
    pub fn own(&self) -> &Arc<Task> {
        &self.own.task
    }

    /// Tells the tasks what to read. At level 1 only the coordinator's reads anything.
    pub fn set_snapshot(&self, snapshot: TaskSnapshot) {
        for other in self.others.iter().filter(|_| snapshot.tick != 0) {
            let kind = Kind::Snapshot(snapshot.clone());
            other.orders.send(order(kind)).ok();
        }
        self.own.task.set_snapshot(snapshot);
    }

    /// Waits until some task or its node has failed, and returns why.
    pub async fn failed(&mut self) -> Error {
        let unasked = || Error::internal("a node reported before it was asked to");
        let others = self.others.iter_mut().map(|it| {
            it.report()
                .map(move |end| end.err().unwrap_or_else(unasked))
                .boxed()
        });
        let failures: Vec<_> = others.chain([self.own.task.failed().boxed()]).collect();
        select_all(failures).await.0
    }

    /// Awaits `delivery`, which waits for the client. If that takes long, the tasks are paused
    /// meanwhile.
    ///
    /// They pause from the last slot down, and resume from the first up. So a query never holds a
    /// permit while it waits for that of an earlier slot, even if some node refuses to pause.
    pub async fn pausing_for(
        &mut self,
        executor: &Executor,
        delivery: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut delivery = std::pin::pin!(delivery);
        let slots = self.others.len() + 1;
        let mut first_paused = slots;
        loop {
            tokio::select! {
                biased;
                delivered = &mut delivery => break delivered?,
                error = self.failed() => return Err(error),
                () = tokio::time::sleep(PAUSE_AFTER), if first_paused > 0 => {}
            }
            while first_paused > 0 && self.pause(first_paused - 1).await? {
                first_paused -= 1;
            }
        }
        for slot in first_paused..slots {
            match self.remote(slot) {
                Some(remote) => drop(remote.ask(Kind::Resume(true)).await?),
                None => self.own.resume(executor).await?,
            }
        }
        Ok(())
    }

    /// Returns whether the slot's node let its task pause.
    async fn pause(&mut self, slot: usize) -> Result<bool> {
        match self.remote(slot) {
            Some(remote) => Ok(remote.ask(Kind::Pause(true)).await?.is_paused),
            None => Ok(self.own.pause()),
        }
    }

    /// `None` for the coordinator's own slot.
    fn remote(&mut self, slot: usize) -> Option<&mut RemoteTask> {
        let own_slot = self.own.task.start.slot as usize;
        let index = slot - usize::from(slot > own_slot);
        self.others.get_mut(index).filter(|_| slot != own_slot)
    }

    /// Ends the tasks, and returns their reports. A result is known to be whole only once this has
    /// succeeded.
    pub async fn finish(mut self) -> Result<Vec<TaskReport>> {
        for other in &self.others {
            other.orders.send(order(Kind::Finish(true))).ok();
        }
        let awaited: Vec<_> = self.others.iter_mut().map(RemoteTask::report).collect();
        let mut reports = try_join_all(awaited).await?;
        reports.push(self.own.finish()?);
        Ok(reports)
    }
}

impl RemoteTask {
    /// Returns once `node` has admitted the task.
    async fn start(handle: &NodeHandle, node: NodeId, start: TaskStart) -> Result<Self> {
        let (orders, queue) = mpsc::unbounded_channel();
        orders.send(order(Kind::Start(start))).ok();
        let (mut client, request) = call_to(handle, node, UnboundedReceiverStream::new(queue))?;
        let response = client.run(request).await;
        let reports = response.map_err(|status| start_failed(handle, node, &status))?;
        let mut task = Self {
            handle: handle.clone(),
            node,
            orders,
            reports: reports.into_inner(),
        };
        task.report().await?;
        Ok(task)
    }

    async fn ask(&mut self, kind: Kind) -> Result<TaskReport> {
        self.orders.send(order(kind)).ok();
        self.report().await
    }

    async fn report(&mut self) -> Result<TaskReport> {
        let report = self
            .reports
            .message()
            .await
            .and_then(|it| it.ok_or_else(|| Status::aborted("it stopped")));
        report.map_err(|status| {
            error_of(&status).unwrap_or_else(|| node_failed(&self.handle, self.node, &status))
        })
    }
}

/// A client of another node's service for tasks, and a request that introduces this node.
pub(crate) fn call_to<T>(
    handle: &NodeHandle,
    node: NodeId,
    message: T,
) -> Result<(TasksClient<Channel>, Request<T>)> {
    let (channel, headers) = handle.channel(node)?;
    let request = Request::from_parts(
        MetadataMap::from_headers(headers),
        Extensions::new(),
        message,
    );
    Ok((
        TasksClient::new(channel).max_decoding_message_size(usize::MAX),
        request,
    ))
}

fn order(kind: Kind) -> TaskOrder {
    TaskOrder { kind: Some(kind) }
}

fn start_failed(handle: &NodeHandle, node: NodeId, status: &Status) -> Error {
    if status.code() != Code::Unimplemented {
        return node_failed(handle, node, status);
    }
    let name = handle.name_of(node);
    let message = format!("node {name} was built without the `sql` feature, so it runs no queries");
    Error::new(Reason::Refused, message)
}
