//! One running replica: its Raft, its log, its group's state, and the queues that feed them.

use std::collections::BTreeSet;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, ForwardReason, RaftError};
use openraft::metrics::RaftServerMetrics;
use openraft::type_config::alias::WatchReceiverOf;
use openraft::{Instant as _, LogIdOptionExt, RaftMetrics, ServerState, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use withy_model::{NodeId, ReplicaId};
use withy_proto::peer::Done;
use withy_proto::store::{Request, command};
use withy_store::raft::{Outcome, Raft, Types, Vote};
use withy_store::{Group, GroupError, Log, StateMachine, Store, faults};

use super::latches::Latches;
use super::load::LoadSampler;
use super::network::{Network, RaftPeers};
use super::promises::Promises;
use super::proposer::{self, Proposal};
use super::row_queues::RowQueues;
use super::{ELECTION_MAX_MS, ELECTION_MIN_MS, HEARTBEAT_MS, LEASE, barrier, version_sweeper};
use crate::context::{Context, blocking};
use crate::routing::Router;

/// A replica that lacks no more entries than this is caught up.
const LAG_ENTRIES: u64 = 32;
/// The group's age may be this far behind before an entry is logged just to advance it.
const MOST_AGE_LAG: Duration = Duration::from_millis(250);

pub(crate) struct Replica {
    /// The state that the log is applied to.
    pub group: Arc<Group>,
    pub raft: Raft,
    pub log: Log,
    pub load: LoadSampler,
    pub latches: Latches,
    pub promises: Promises,
    /// Used only in the meta group.
    pub row_queues: RowQueues,
    /// Held while due rows are found and expired, so that no two callers take the same ones.
    pub sweeping: tokio::sync::Mutex<()>,
    pub(super) state_machine: StateMachine,
    /// Changes with the replica's role, vote and members.
    pub(super) role: WatchReceiverOf<Types, RaftServerMetrics<Types>>,
    /// The highest index that this replica has told any follower is committed.
    pub(super) announced: Arc<AtomicU64>,
    /// The highest index that a reader at a follower may be waiting for.
    awaited: watch::Sender<u64>,
    /// Each Raft snapshot that is being sent holds a clone.
    pub(super) snapshots_sending: Arc<()>,
    /// How much of a Raft snapshot has arrived.
    pub(super) arrived_bytes: AtomicU64,
    proposals: mpsc::UnboundedSender<Proposal>,
    readers: mpsc::UnboundedSender<barrier::Waiter>,
    follower_readers: mpsc::UnboundedSender<barrier::Waiter>,
    /// It has applied every write that was acknowledged before this moment.
    pub(super) current_at: Mutex<Option<tokio::time::Instant>>,
    /// A moment up to which the group's age has been counted.
    aged_at: Mutex<Option<Instant>>,
    started_blank: bool,
    stop: CancellationToken,
}

fn raft_config() -> io::Result<Arc<openraft::Config>> {
    let config = openraft::Config {
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_MIN_MS,
        election_timeout_max: ELECTION_MAX_MS,
        enable_pre_vote: Some(true),
        // A leader that restarts may have lost entries that it sent, and must not reuse their ids.
        // It has also lost its promises to snapshots, which only a new term makes up for.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        purge_batch_size: 1,
        ..openraft::Config::default()
    };
    config.validate().map(Arc::new).map_err(io::Error::other)
}

impl Replica {
    /// Opens the group's log, and starts Raft and the tasks for writes and reads.
    pub(super) async fn start(
        context: &Arc<Context>,
        store: &Arc<Store>,
        router: &Arc<Router>,
        peers: &Arc<RaftPeers>,
        group: Arc<Group>,
    ) -> io::Result<Arc<Self>> {
        let log = blocking({
            let store = store.clone();
            let group = group.clone();
            move || store.log(&group)
        })
        .await?;
        let started_blank = group.applied().is_none();
        let state_machine = StateMachine::new(store.clone(), group.clone());
        let announced = Arc::<AtomicU64>::default();
        let awaited = watch::Sender::new(0);
        let network = Network {
            awaited: awaited.subscribe(),
            peers: peers.clone(),
            group: group.id,
            announced: announced.clone(),
        };
        let raft = Raft::new(
            group.replica,
            raft_config()?,
            network,
            log.clone(),
            state_machine.clone(),
        );
        let raft = raft.await.map_err(io::Error::other)?;
        let (proposals, proposal_queue) = mpsc::unbounded_channel();
        let (readers, reader_queue) = mpsc::unbounded_channel();
        let (follower_readers, follower_queue) = mpsc::unbounded_channel();
        let replica = Arc::new(Self {
            role: raft.server_metrics(),
            group,
            raft,
            log,
            load: LoadSampler::default(),
            latches: Latches::default(),
            promises: Promises::default(),
            row_queues: RowQueues::default(),
            sweeping: Default::default(),
            awaited,
            state_machine,
            announced,
            snapshots_sending: Arc::default(),
            arrived_bytes: AtomicU64::new(0),
            proposals,
            readers,
            follower_readers,
            current_at: Mutex::default(),
            aged_at: Mutex::default(),
            started_blank,
            stop: context.stop.child_token(),
        });
        replica.spawn(
            context,
            proposer::run(context.clone(), replica.clone(), proposal_queue),
        );
        replica.spawn(
            context,
            barrier::run(router.clone(), replica.clone(), reader_queue),
        );
        replica.spawn(
            context,
            barrier::run_for_follower(router.clone(), replica.clone(), follower_queue),
        );
        replica.spawn(context, barrier::refresh(router.clone(), replica.clone()));
        let sweeper = version_sweeper::run(store.clone(), replica.group.clone());
        replica.spawn(context, sweeper);
        Ok(replica)
    }

    /// Runs a task until the replica stops.
    pub(super) fn spawn(&self, context: &Context, task: impl Future<Output = ()> + Send + 'static) {
        context
            .tasks
            .spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Returns once the replica writes nothing more.
    pub(super) async fn stop(&self) {
        self.stop.cancel();
        self.raft.shutdown().await.ok();
        // The state machine's task outlives Raft's own by the entries that it was handed.
        let group = self.group.clone();
        tokio::task::spawn_blocking(move || group.stop_applying())
            .await
            .ok();
        self.log.wait_synced().await.ok();
    }

    /// Logs a request, in one entry with others that wait, and returns what applying it gave.
    pub async fn write(&self, request: Request) -> Result<Done, GroupError> {
        let (reply, done) = oneshot::channel();
        let proposal = Proposal {
            request: Some(request),
            reply,
        };
        self.proposals
            .send(proposal)
            .map_err(|_| self.not_leader())?;
        done.await.map_err(|_| GroupError::Unknown)?
    }

    /// Logs a command as an entry of its own. Waits until it is applied, or the lead is lost.
    pub async fn propose(&self, command: command::Kind) -> Result<Outcome, GroupError> {
        self.check_leading()?;
        match self
            .while_leading(self.raft.client_write(command.into()))
            .await
        {
            Some(Ok(applied)) => Ok(applied.data),
            // Raft also says `NotLeader` of an entry that it appended before it stepped down.
            Some(Err(RaftError::APIError(ClientWriteError::ForwardToLeader(forward))))
                if forward.reason != ForwardReason::NotLeader =>
            {
                Err(self.not_leader())
            }
            _ => Err(GroupError::Unknown),
        }
    }

    /// Logs an entry with no writes. A group's *age*, by which request ids and snapshots' leases
    /// expire, advances only with entries, so that every replica expires the same ones.
    pub async fn advance_age(&self) {
        let began = Instant::now();
        self.ask_for_entry().await.ok();
        *self.aged_at.lock() = Some(began);
    }

    /// Has an entry of writes logged, with whatever waits for one. The receiver is closed once that
    /// is applied or has failed.
    pub fn ask_for_entry(&self) -> oneshot::Receiver<Result<Done, GroupError>> {
        let (reply, done) = oneshot::channel();
        let proposal = Proposal {
            request: None,
            reply,
        };
        self.proposals.send(proposal).ok();
        done
    }

    /// Takes a step toward dropping the log's entries up to `index`, which is applied. Returns whether they are gone.
    pub async fn cut_log_through(&self, index: u64) -> std::io::Result<bool> {
        if self.log.cut().is_some_and(|it| it.index >= index) {
            return self.log.wait_synced().await.map(|()| true);
        }
        let trigger = self.raft.trigger();
        let asked = if self.state_machine.synced_end() <= index {
            trigger.snapshot().await
        } else {
            trigger.purge_log(index).await
        };
        asked.map(|()| false).map_err(std::io::Error::other)
    }

    /// Has the followers told at once that the entry at `index` is committed.
    pub fn hasten_commit(&self, index: u64) {
        self.awaited.send_if_modified(|awaited| {
            let is_later = index > *awaited;
            *awaited = index.max(*awaited);
            is_later
        });
    }

    /// How many snapshots this replica knows to be open, logged or not.
    pub fn open_snapshots(&self) -> usize {
        let state = self.promises.in_term(self.leading_term());
        let meta = self.group.meta();
        let unlogged = state.made.open.iter().map(|it| it.id);
        let ids: BTreeSet<_> = unlogged.chain(meta.pins.named().map(|it| it.id)).collect();
        ids.len()
    }

    /// At most how far the group's age is behind. To keep that small, it may log an entry.
    pub async fn age_lag(&self) -> Duration {
        let lag = || self.aged_at.lock().map_or(Duration::MAX, |at| at.elapsed());
        if lag() > MOST_AGE_LAG {
            self.advance_age().await;
        }
        lag()
    }

    /// Waits until this replica has applied every write that was acknowledged before the call, and
    /// returns an index that covers them. A follower passes only in a group that is on every node.
    pub async fn read_barrier(&self) -> Result<u64, GroupError> {
        self.pass(&self.readers).await
    }

    /// Waits until this replica, leader or not, has applied every write that was acknowledged `staleness` before
    /// the call. If it is known to have, no other is asked.
    pub async fn catch_up(&self, staleness: Duration) -> Result<(), GroupError> {
        let current_at = *self.current_at.lock();
        let is_recent = |at: tokio::time::Instant| {
            at.elapsed() <= staleness || faults::is_planted("ageless-replica")
        };
        if !staleness.is_zero() && current_at.is_some_and(is_recent) {
            return Ok(());
        }
        let is_follower = self.leading_term().is_none() && !self.group.id.is_everywhere();
        let queue = if is_follower {
            &self.follower_readers
        } else {
            &self.readers
        };
        self.pass(queue).await.map(drop)
    }

    async fn pass(
        &self,
        queue: &mpsc::UnboundedSender<barrier::Waiter>,
    ) -> Result<u64, GroupError> {
        let (waiter, passed) = oneshot::channel();
        queue.send(waiter).ok();
        passed.await.unwrap_or_else(|_| Err(self.not_leader()))
    }

    /// Gives up on `work` once no majority answers, since Raft would wait for ever.
    pub(super) async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            match timeout(LEASE / 2, &mut work).await {
                Err(_) if self.leads() => {}
                finished => return finished.ok(),
            }
        }
    }

    pub(super) fn metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// Whether a split has filled the group since Raft read it as blank, so that Raft must restart.
    pub(super) fn was_seeded_since_start(&self) -> bool {
        let raft_is_blank = |it: &RaftMetrics<Types>| {
            it.state != ServerState::Shutdown && it.last_applied.is_none() && it.snapshot.is_none()
        };
        self.started_blank && !self.group.meta().is_blank() && self.metrics(raft_is_blank)
    }

    /// The node that this replica takes for the leader.
    pub fn leader(&self) -> Option<NodeId> {
        let role = self.role.borrow_watched();
        role.membership_config
            .get_node(&role.current_leader?)
            .copied()
    }

    /// The term, if this replica believes that it leads.
    pub fn leading_term(&self) -> Option<u64> {
        let role = self.role.borrow_watched();
        (role.state == ServerState::Leader).then_some(role.vote.leader_id.term)
    }

    /// As [`leading_term`](Self::leading_term), with the error that sends a caller on.
    pub fn check_leading(&self) -> Result<u64, GroupError> {
        self.leading_term().ok_or_else(|| self.not_leader())
    }

    /// Whether it leads, and a majority answered it within the lease.
    pub fn leads(&self) -> bool {
        self.metrics(|it| {
            let is_alone = it.membership_config.voter_ids().eq([it.id]);
            let has_majority = it.last_quorum_acked.is_some_and(|at| at.elapsed() < LEASE);
            it.state == ServerState::Leader && (is_alone || has_majority)
        })
    }

    pub fn not_leader(&self) -> GroupError {
        GroupError::NotLeader(self.leader().filter(|_| self.leading_term().is_none()))
    }

    pub(super) fn last_vote(&self) -> Vote {
        self.role.borrow_watched().vote
    }

    pub fn term(&self) -> u64 {
        self.last_vote().leader_id.term
    }

    /// For a leader: itself, and the replicas that answered lately and have nearly all of its log.
    pub(super) fn caught_up(&self) -> BTreeSet<ReplicaId> {
        self.metrics(|it| {
            let mut caught_up = BTreeSet::from([it.id]);
            for (id, matched) in it.replication.iter().flatten() {
                let is_near = matched.next_index() + LAG_ENTRIES >= it.last_applied.next_index();
                if has_answered(it, id) && matched.is_some() && is_near {
                    caught_up.insert(*id);
                }
            }
            caught_up
        })
    }

    /// For a leader: each replica that answered lately and needs no Raft snapshot, with the index
    /// of the last entry that it has.
    pub(super) fn following(&self) -> Vec<(ReplicaId, u64)> {
        let cut = self.log.cut().index();
        self.metrics(|it| {
            let mut following = Vec::new();
            for (id, matched) in it.replication.iter().flatten() {
                if has_answered(it, id) && matched.index() >= cut {
                    following.push((*id, matched.index().unwrap_or(0)));
                }
            }
            following
        })
    }
}

fn has_answered(metrics: &RaftMetrics<Types>, replica: &ReplicaId) -> bool {
    let last_answer = metrics
        .heartbeat
        .as_ref()
        .and_then(|all| *all.get(replica)?);
    last_answer.is_some_and(|at| at.elapsed() < LEASE)
}
