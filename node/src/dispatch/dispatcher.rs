//! The table of calls: which part of the node answers each kind.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::{Instant, timeout, timeout_at};
use withy_model::{Error, GroupId, NodeId, ReplicaId, SnapshotId};
use withy_proto::peer::{
    Append, AppendReply, Call, PurgeReply, PurgeStep, Report, ReportRequest, SnapshotReply,
    SnapshotStep, Sums, SumsRequest, call, purge_step, reply, snapshot_step,
};
use withy_proto::peer::{TxnReply, TxnStep, txn_step};
use withy_proto::store::command;
use withy_store::raft::{self, Outcome};
use withy_store::{GroupError, Store};

use super::{history, pins, purge, reads, snapshot_steps};
use crate::cluster::level;
use crate::context::{Context, cpu, now_micros};
use crate::replica::{LockKind, Registry, Replica, SnapshotReceiver, raft_calls, recovery, report};
use crate::routing::LocalReplicas;
use crate::routing::mismatched;
use crate::txn::steps;
use crate::txn::{Expirer, IntentResolver, Writer};

/// How long a replica may take to reach the entry of an audit.
const AUDIT_LAG_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Dispatcher {
    pub context: Arc<Context>,
    pub store: Arc<Store>,
    pub registry: Arc<Registry>,
    pub snapshots: Arc<SnapshotReceiver>,
    pub resolver: Arc<IntentResolver>,
    pub expirer: Arc<Expirer>,
    pub writer: Writer,
    pub scrubs: Arc<purge::Scrubs>,
}

impl LocalReplicas for Dispatcher {
    fn leader(&self, group: GroupId) -> Option<NodeId> {
        self.registry.get(group)?.leader()
    }

    fn has_snapshot(&self, group: GroupId, snapshot: SnapshotId) -> bool {
        self.registry
            .get(group)
            .is_some_and(|replica| replica.group.complete_tick(snapshot).is_some())
    }

    fn catch_up(
        self: Arc<Self>,
        group: GroupId,
        staleness: Duration,
    ) -> BoxFuture<'static, Result<(), GroupError>> {
        Box::pin(async move { self.replica(group)?.catch_up(staleness).await })
    }

    fn answer(
        self: Arc<Self>,
        call: Call,
        deadline: Instant,
    ) -> BoxFuture<'static, Result<reply::Kind, GroupError>> {
        Box::pin(async move {
            // A timeout first polls its work, and a late write must not start: it may have been
            // applied elsewhere, and its request id forgotten since.
            if Instant::now() >= deadline {
                return Err(GroupError::Unknown);
            }
            let answered = timeout_at(deadline, self.dispatch(call, deadline)).await;
            answered.unwrap_or(Err(GroupError::Unknown))
        })
    }
}

impl Dispatcher {
    fn replica(&self, group: GroupId) -> Result<Arc<Replica>, GroupError> {
        self.registry.get(group).ok_or(GroupError::NotLeader(None))
    }

    /// The futures of rare calls are boxed, so that they do not enlarge that of every put and get.
    async fn dispatch(&self, call: Call, deadline: Instant) -> Result<reply::Kind, GroupError> {
        let group = GroupId(call.group);
        // A client's call is for whichever replica of the group is here. Raft's calls name one.
        let any = || self.replica(group);
        let named = || self.registry.exactly(group, ReplicaId(call.replica));
        let unknown = || Error::internal("a node made a call that this release does not know");
        Ok(match call.kind.ok_or_else(unknown)? {
            call::Kind::Write(request) => {
                reply::Kind::Done(self.writer.write(any()?, request, deadline).await?)
            }
            call::Kind::Get(get) => reply::Kind::Found(
                reads::get(&self.resolver, &self.expirer, any()?, get, deadline).await?,
            ),
            call::Kind::Scan(scan) => reply::Kind::Page(
                Box::pin(reads::scan(
                    &self.resolver,
                    &self.expirer,
                    any()?,
                    scan,
                    deadline,
                ))
                .await?,
            ),
            call::Kind::Pin(change) => {
                reply::Kind::Logged(Box::pin(pins::change(&*any()?, change)).await?)
            }
            call::Kind::Snapshot(step) => {
                reply::Kind::Snapshot(Box::pin(self.snapshot_step(&*any()?, step, deadline)).await?)
            }
            call::Kind::History(read) => {
                reply::Kind::History(Box::pin(history::read(any()?, read)).await?)
            }
            call::Kind::Txn(step) => {
                reply::Kind::Txn(Box::pin(self.txn_step(any()?, step, deadline)).await?)
            }
            call::Kind::Queue(step) => {
                let replica = any()?;
                replica.check_leading()?;
                let taking = replica
                    .load
                    .waiting_for(LockKind::Row, replica.row_queues.take(&step));
                reply::Kind::Queue(Box::pin(taking).await)
            }
            call::Kind::Recall(recall) => {
                reply::Kind::Done(Box::pin(reads::recall(any()?, recall)).await?)
            }
            call::Kind::Purge(step) => {
                reply::Kind::Purge(Box::pin(self.purge_step(group, step, deadline)).await?)
            }
            call::Kind::Clock(_) => reply::Kind::ClockMicros(now_micros()),
            call::Kind::ChangeMeta(change) => {
                let outcome = Box::pin(any()?.propose(command::Kind::Meta(change))).await?;
                reply::Kind::Accepted(matches!(outcome, Outcome::Accepted(true)))
            }
            call::Kind::Report(request) => reply::Kind::Report(self.report(request)),

            call::Kind::Append(append) => {
                let is_exhausted = self.check_append(group, &append)?;
                let reply = raft_calls::append(&*named().await?, append).await?;
                let spare_bytes = (!is_exhausted).then(|| self.store.disk.spare_bytes());
                reply::Kind::Append(AppendReply {
                    spare_bytes,
                    ..reply
                })
            }
            call::Kind::Vote(vote) => {
                reply::Kind::Vote(Box::pin(raft_calls::vote(&*named().await?, vote)).await?)
            }
            call::Kind::TransferLeader(transfer) => reply::Kind::Accepted(
                Box::pin(raft_calls::transfer_leader(&*named().await?, transfer)).await?,
            ),
            call::Kind::ReadIndex(_) => {
                let replica = any()?;
                replica.check_leading()?;
                let index = replica.read_barrier().await?;
                replica.hasten_commit(index);
                reply::Kind::ReadIndex(index)
            }
            call::Kind::LastVote(_) => {
                let vote = named().await?.log.vote();
                reply::Kind::LastVote(vote.map(raft::encode_vote).unwrap_or_default())
            }

            call::Kind::Audit(audit) => {
                let replica = any()?;
                Box::pin(replica.propose(command::Kind::Audit(audit))).await?;
                reply::Kind::Logged(pins::logged(&replica))
            }
            call::Kind::Sums(request) => {
                reply::Kind::Sums(Box::pin(checksums(&*named().await?, request)).await?)
            }
            call::Kind::Force(force) => {
                let forced = Box::pin(recovery::force(&*named().await?, force)).await;
                forced.map_err(|_| GroupError::Unknown)?;
                reply::Kind::Accepted(true)
            }
        })
    }

    async fn txn_step(
        &self,
        replica: Arc<Replica>,
        step: TxnStep,
        deadline: Instant,
    ) -> Result<TxnReply, GroupError> {
        let kind = step.kind.ok_or_else(mismatched)?;
        if let txn_step::Kind::Validate(validation) = &kind {
            snapshot_steps::promise_floor(&replica, validation.tick).await?;
        }
        let mut reply = steps::take(&self.writer, &replica, kind, deadline).await?;
        // Afterwards, since a group that was split off meanwhile may have missed the step.
        reply.children = replica.group.meta().children_since(step.known_epoch);
        Ok(reply)
    }

    async fn purge_step(
        &self,
        group: GroupId,
        step: PurgeStep,
        deadline: Instant,
    ) -> Result<PurgeReply, GroupError> {
        Ok(match step.kind.ok_or_else(mismatched)? {
            purge_step::Kind::Mark(_) => {
                let replica = self.replica(group)?;
                replica.check_leading()?;
                let tables = Vec::from_iter(replica.group.meta().tables.keys().map(|it| it.0));
                if reads::expire_all(&self.resolver, &self.expirer, &replica, &tables, deadline)
                    .await?
                {
                    return Ok(purge::waiting(vec![format!(
                        "the expired rows of group {group}"
                    )]));
                }
                purge::mark(&replica).await?
            }
            purge_step::Kind::Release(mark) => purge::release(&*self.replica(group)?, mark).await?,
            purge_step::Kind::Watches(mark) => {
                let replicas = self.registry.all();
                let name = |id| {
                    replicas
                        .iter()
                        .find_map(|it| Some(it.group.meta().tables.get(&id)?.name().to_owned()))
                };
                let behind = self
                    .context
                    .watches
                    .behind(|table| Some(mark.histories.get(&table.0)?.tick));
                let describe = |(id, table)| {
                    format!(
                        "whose watch {id} of table {} has changes left to send",
                        name(table).unwrap_or_default()
                    )
                };
                purge::waiting(behind.into_iter().map(describe).collect())
            }
            purge_step::Kind::Scrub(scrub) => {
                purge::waiting(
                    self.scrubs
                        .take(&self.context, &self.store, &self.registry, scrub),
                )
            }
        })
    }

    async fn snapshot_step(
        &self,
        replica: &Replica,
        step: SnapshotStep,
        deadline: Instant,
    ) -> Result<SnapshotReply, GroupError> {
        let has_more = matches!(step.kind, Some(snapshot_step::Kind::Expire(_)))
            && reads::expire_all(
                &self.resolver,
                &self.expirer,
                replica,
                &step.tables,
                deadline,
            )
            .await?;
        let reply = snapshot_steps::take(replica, step).await?;
        Ok(SnapshotReply { has_more, ..reply })
    }

    /// A node whose disk is used up takes no writes, and falls behind as if it were down. Returns
    /// whether the disk is used up.
    fn check_append(&self, group: GroupId, append: &Append) -> Result<bool, GroupError> {
        let is_exhausted = self.store.disk.is_exhausted();
        let has_writes = || {
            let mut entries = append.entries.iter().cloned().flat_map(raft::decode_entry);
            entries.any(|entry| raft::holds_writes(&entry))
        };
        let is_held = group == GroupId::META && self.context.is_paused_for_test("append", group);
        if is_held || is_exhausted && has_writes() {
            return Err(GroupError::NotLeader(None));
        }
        Ok(is_exhausted)
    }

    fn report(&self, request: ReportRequest) -> Report {
        let running = self.registry.all();
        let disk = &self.store.disk;
        let spare_bytes = disk.spare_bytes();
        Report {
            level: level::own(&self.context.folder),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            starting: running.len() != self.store.groups().len(),
            replicas: running
                .iter()
                .map(|replica| report::report(replica, request))
                .collect(),
            can_lead: !self.context.is_leaving() && spare_bytes > 0,
            spare_bytes,
            room_bytes: disk.room_bytes(),
            received_bytes: self.snapshots.received_bytes(),
            slowdown: *self.context.slowdown.lock(),
            cpu: request.cpu.then(|| cpu::read(&self.context)),
            watches: if request.usage {
                self.context.watches.report()
            } else {
                Default::default()
            },
        }
    }
}

/// The checksums of a replica's rows as they were at the entry of an audit.
async fn checksums(replica: &Replica, request: SumsRequest) -> Result<Sums, GroupError> {
    let reached = timeout(AUDIT_LAG_TIME, replica.group.wait_applied(request.index)).await;
    reached.map_err(|_| GroupError::Blocked)?;
    replica
        .group
        .sums(request.audit)
        .await
        .ok_or(GroupError::Blocked)
}
