//! One running replica: its Raft, and the tasks that feed it.

mod barrier;
mod duties;
mod force;
mod heat;
mod members;
mod orders;
mod proposer;
mod roll;
mod room;
mod succession;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::type_config::alias::WatchReceiverOf;
use openraft::{Instant as _, LogIdOptionExt, RaftMetrics, ServerState, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use withy_model::{NodeId, ReplicaId};
use withy_proto::peer::{Detour, ReplicaReport, ReportRequest, detour};
use withy_store::raft::{Raft, Types, Vote};
use withy_store::{Disk, Group, Log, Machine};

pub(crate) use self::orders::place_cut;
pub(crate) use self::room::PeerRoom;
use crate::host::{Host, blocking};
use crate::peer::Network;
use crate::transactions::{Desk, janitor};

const HEARTBEAT_MS: u64 = 200;
/// Followers wait out the leader's lease, which is the upper bound, and then a time between the two.
const ELECTION_MS: (u64, u64) = (500, 900);
/// A leader that no majority has answered for this long takes no more work.
const LEASE: Duration = Duration::from_millis(ELECTION_MS.1);
/// A replica that lacks no more entries than this is caught up.
const LAG_ENTRIES: u64 = 32;
/// A log is cut by half past this size. A replica that lacks more than is left gets a snapshot.
const LOG_BYTES: u64 = 16 << 20;
/// While a snapshot is on its way, the log may grow this many times larger, since its receiver needs what follows.
const GROWTH_UNDER_SNAPSHOT: u64 = 16;

pub(crate) struct Replica {
    pub group: Arc<Group>,
    pub raft: Raft,
    pub log: Log,
    machine: Machine,
    role: WatchReceiverOf<Types, RaftServerMetrics<Types>>,
    /// The highest index that a follower may have applied on this replica's word.
    announced: Arc<AtomicU64>,
    writes: mpsc::UnboundedSender<proposer::Waiting>,
    reads: mpsc::UnboundedSender<barrier::Waiting>,
    /// A moment up to which the group's age has been counted.
    aged_at: Mutex<Option<Instant>>,
    /// Each snapshot that is being sent holds a clone.
    pub sending: Arc<()>,
    /// How much of a snapshot has arrived.
    pub arrived_bytes: AtomicU64,
    pub heat: heat::Heat,
    pub desk: Desk,
    started_blank: bool,
    stop: CancellationToken,
}

fn log_limit_bytes() -> u64 {
    #[cfg(feature = "faults")]
    if let Some(bytes) = std::env::var("WITHY_FAULT_LOG_BYTES").ok().and_then(|text| text.parse().ok()) {
        return bytes;
    }
    LOG_BYTES
}

fn raft_config() -> io::Result<Arc<openraft::Config>> {
    let config = openraft::Config {
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_MS.0,
        election_timeout_max: ELECTION_MS.1,
        enable_pre_vote: Some(true),
        // A leader that restarts may have lost entries that it sent, and must not reuse their ids.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        purge_batch_size: 1,
        ..openraft::Config::default()
    };
    config.validate().map(Arc::new).map_err(io::Error::other)
}

impl Replica {
    pub async fn start(host: &Arc<Host>, group: Arc<Group>) -> io::Result<Arc<Self>> {
        let (store, opened) = (host.store.clone(), group.clone());
        let log = blocking(move || store.log(&opened)).await?;
        let started_blank = group.applied().is_none();
        let machine = Machine::new(host.store.clone(), group.clone());
        let announced = Arc::<AtomicU64>::default();
        let network = Network::new(host.clone(), group.id, announced.clone());
        let raft = Raft::new(group.replica, raft_config()?, network, log.clone(), machine.clone())
            .await
            .map_err(io::Error::other)?;
        let ((writes, write_queue), (reads, read_queue)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (role, stop) = (raft.server_metrics(), host.stop.child_token());
        let (aged_at, sending, arrived_bytes, heat, desk) = Default::default();
        let replica = Arc::new(Self {
            group,
            raft,
            log,
            machine,
            role,
            announced,
            writes,
            reads,
            aged_at,
            sending,
            arrived_bytes,
            heat,
            desk,
            started_blank,
            stop,
        });
        replica.spawn(host, proposer::run(replica.clone(), host.stalls.clone(), write_queue));
        replica.spawn(host, barrier::run(host.clone(), replica.clone(), read_queue));
        replica.spawn(host, duties::run(host.clone(), replica.clone()));
        replica.spawn(host, janitor::run(host.clone(), replica.clone()));
        if replica.is_first_to_stand(host) {
            replica.raft.trigger().elect(false).await.ok();
        }
        Ok(replica)
    }

    /// Whether to call an election at once: as the only voter, or for a new group whose parent this node leads.
    fn is_first_to_stand(&self, host: &Host) -> bool {
        let is_alone = self.group.shape().membership.voter_ids().eq([self.group.replica]);
        let is_new = self.term() == 0;
        is_alone || is_new && self.group.shape().parent().and_then(|id| host.replica(id)).is_some_and(|it| it.leads())
    }

    fn spawn(&self, host: &Host, task: impl Future<Output = ()> + Send + 'static) {
        host.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Returns once the replica writes nothing more.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.raft.shutdown().await.ok();
        // The state machine's task outlives Raft's own by the entries that it was handed.
        let group = self.group.clone();
        tokio::task::spawn_blocking(move || group.retire_machines()).await.ok();
        self.log.settle().await.ok();
    }

    fn metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    pub fn was_seeded_since_start(&self) -> bool {
        self.started_blank
            && !self.group.shape().is_blank()
            && self
                .metrics(|it| it.state != ServerState::Shutdown && it.last_applied.is_none() && it.snapshot.is_none())
    }

    /// The node that this replica takes for the leader.
    pub fn leader(&self) -> Option<NodeId> {
        let role = self.role.borrow_watched();
        role.membership_config.get_node(&role.current_leader?).copied()
    }

    /// The term, if this replica believes that it leads.
    pub fn leading_term(&self) -> Option<u64> {
        let role = self.role.borrow_watched();
        (role.state == ServerState::Leader).then_some(role.vote.leader_id.term)
    }

    pub fn last_vote(&self) -> Vote {
        self.role.borrow_watched().vote
    }

    pub fn term(&self) -> u64 {
        self.last_vote().leader_id.term
    }

    /// Whether it leads, and a majority answered it lately.
    pub fn leads(&self) -> bool {
        self.metrics(|it| {
            let is_alone = it.membership_config.voter_ids().eq([it.id]);
            it.state == ServerState::Leader && (is_alone || it.last_quorum_acked.is_some_and(|at| at.elapsed() < LEASE))
        })
    }

    pub fn not_leader(&self) -> Detour {
        let other = self.leader().filter(|_| self.leading_term().is_none());
        Detour { leader: other.unwrap_or_default().0, ..detour::Kind::NotLeader.into() }
    }

    /// For a leader: the replicas that answered lately and have nearly all of its log, itself among them.
    fn caught_up(&self) -> BTreeSet<ReplicaId> {
        self.metrics(|it| {
            let has_log = |matched: &Option<_>| {
                matched.is_some() && matched.next_index() + LAG_ENTRIES >= it.last_applied.next_index()
            };
            let followers =
                it.replication.iter().flatten().filter(|(id, matched)| has_answered(it, id) && has_log(matched));
            followers.map(|(id, _)| *id).chain([it.id]).collect()
        })
    }

    /// The entries in its log that it has yet to apply, and from a leader, those that each other replica lacks.
    pub fn lags(&self) -> (u64, Vec<(ReplicaId, u64)>) {
        self.metrics(|it| {
            let behind = |next: u64| it.last_log_index.map_or(0, |last| last + 1).saturating_sub(next);
            let others = it.replication.iter().flatten().filter(|(id, _)| **id != it.id);
            let others = others.map(|(id, matched)| (*id, behind(matched.next_index())));
            (behind(it.last_applied.next_index()), others.collect())
        })
    }

    pub fn report(&self, request: ReportRequest) -> ReplicaReport {
        let leads = self.leads();
        ReplicaReport {
            group: self.group.id.0,
            replica: self.group.replica.0,
            leads,
            applied: self.group.applied().map_or(0, |id| id.index),
            caught_up: if leads { self.caught_up().iter().map(|id| id.0).collect() } else { Vec::new() },
            bytes: self.group.bytes(),
            usage: if request.usage { self.group.usage() } else { Vec::new() },
            table_sizes: if request.table_sizes { self.group.table_sizes() } else { Vec::new() },
            loads: if request.usage { self.heat.loads(&self.group.shape()) } else { Vec::new() },
            arrived_bytes: self.arrived_bytes.load(Ordering::Relaxed),
            unsettled: self.group.unsettled() as u64,
            pins: self.group.shape().pins.len() as u32,
            account: request.accounts.then(|| self.account()).flatten(),
        }
    }

    /// For a leader: each replica that answered lately and can follow from the log, with the last entry that it has.
    fn following(&self) -> Vec<(ReplicaId, u64)> {
        let cut = self.log.cut().index();
        self.metrics(|it| {
            let answering = it.replication.iter().flatten().filter(|(id, _)| has_answered(it, id));
            let following = answering.filter(|(_, matched)| matched.index() >= cut);
            following.map(|(id, matched)| (*id, matched.index().unwrap_or(0))).collect()
        })
    }

    /// Begins a sync, unless the rows are synced up to that entry or a sync runs. Call it again to be sure.
    pub async fn sync_rows_through(&self, index: u64) {
        if self.machine.synced_end() <= index {
            self.raft.trigger().snapshot().await.ok();
        }
    }

    /// Notes how far the log is applied, and cuts it if it is large, or over its share of a disk that is short.
    ///
    /// Fails if Raft has stopped on a fault.
    pub async fn tend_log(&self, disk: &Disk, share_bytes: u64) -> io::Result<()> {
        let state = self.metrics(|it| it.running_state.clone());
        state.map_err(|fatal| io::Error::other(format!("group {} stopped: {fatal}", self.group.id)))?;
        self.group.applied().map(|applied| self.log.note_applied(applied)).transpose()?;
        let growth = if Arc::strong_count(&self.sending) > 1 { GROWTH_UNDER_SNAPSHOT } else { 1 };
        let limit_bytes = log_limit_bytes() * growth;
        let point = match self.log.bytes() {
            bytes if bytes > limit_bytes => self.log.cut_point(limit_bytes / 2),
            // A follower that had to be sent a snapshot would need far more room than this saves.
            bytes if bytes > share_bytes * growth => {
                let needed = self.following().into_iter().map(|(_, matched)| matched).filter(|_| !disk.is_critical());
                needed.fold(self.log.cut_point(share_bytes * growth / 2), u64::min)
            }
            _ => return Ok(()),
        };
        self.sync_rows_through(point).await;
        if let Some(synced) = self.machine.synced_end().checked_sub(1) {
            self.raft.trigger().purge_log(point.min(synced)).await.ok();
        }
        Ok(())
    }
}

fn has_answered(metrics: &RaftMetrics<Types>, replica: &ReplicaId) -> bool {
    metrics.heartbeat.as_ref().and_then(|all| *all.get(replica)?).is_some_and(|at| at.elapsed() < LEASE)
}
