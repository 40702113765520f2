//! This node's Raft replicas. Consensus itself is the library openraft.
//!
//! [`Replica`] is one of them. The [`Launcher`] starts and stops replicas to match the cluster's
//! state, and the [`Registry`] holds those that run. A write enters through `proposer` and a read
//! through `barrier`. What a leader does unasked is a [`Job`].

mod barrier;
mod commit_delay;
mod disk_admission;
pub(crate) mod early_election;
mod instance;
pub(crate) mod jobs;
mod latches;
mod launcher;
pub(crate) mod leader;
mod load;
mod log_compaction;
mod network;
pub(crate) mod promises;
mod proposer;
mod quorum_check;
pub(crate) mod raft_calls;
pub(crate) mod recovery;
mod registry;
pub(crate) mod report;
pub(crate) mod row_queues;
mod snapshot;
mod version_sweeper;
pub(crate) mod waiting_txns;

use std::time::Duration;

pub(crate) use self::disk_admission::DiskAdmission;
pub(crate) use self::instance::Replica;
pub(crate) use self::jobs::{Job, Next};
pub(crate) use self::latches::Latches;
pub(crate) use self::launcher::Launcher;
pub(crate) use self::load::LockKind;
pub(crate) use self::network::RaftPeers;
pub(crate) use self::registry::Registry;
pub(crate) use self::snapshot::{SnapshotReceiver, SnapshotSender};

const HEARTBEAT_MS: u64 = 200;
/// A follower stands for election after the leader's lease, and then a random time between these.
const ELECTION_MIN_MS: u64 = 500;
const ELECTION_MAX_MS: u64 = 900;
/// A leader that no majority has answered for this long takes no more work. The lease only decides
/// when to give up: no read relies on it.
const LEASE: Duration = Duration::from_millis(ELECTION_MAX_MS);
