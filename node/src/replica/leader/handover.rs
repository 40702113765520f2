//! Raft's leadership transfer.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep};
use withy_model::{Member, NodeId, ReplicaId};

use crate::cluster::Detail;
use crate::replica::{LEASE, Replica};
use crate::routing::Reports;

/// How long a node that stops goes on trying.
const STOP_TIME: Duration = LEASE.saturating_mul(4);
const POLL_PAUSE: Duration = Duration::from_millis(5);

/// For a node that stops: returns once none of its replicas leads, or no voter could follow it. It
/// looks at all of them again each time, since a transfer to this node may have been under way.
pub(crate) async fn hand_over_all(own_id: NodeId, reports: &Reports, replicas: &[Arc<Replica>]) {
    for replica in replicas {
        replica.raft.runtime_config().elect(false);
    }
    let deadline = Instant::now() + STOP_TIME;
    while Instant::now() < deadline {
        let leading = replicas.iter().filter(|replica| replica.leads());
        let tries: Vec<_> = leading
            .map(|replica| hand_over_to_any(own_id, reports, replica))
            .collect();
        if !join_all(tries).await.contains(&true) {
            return;
        }
        sleep(POLL_PAUSE).await;
    }
}

/// Tries the voters in random order, so that a node's groups go to different nodes. Returns false
/// if another try is of no use.
async fn hand_over_to_any(own_id: NodeId, reports: &Reports, replica: &Replica) -> bool {
    let mut voters: Vec<_> = replica.group.meta().descriptor.voters().copied().collect();
    voters.shuffle(&mut rand::rng());
    hand_over(own_id, reports, replica, voters).await
}

/// Passes the lead to the first of `candidates` that can take it, and waits a while for it to
/// commit an entry. Returns false if each is down, or said that it cannot lead.
///
/// The group takes no writes until the candidate has won, so its node is first asked whether it
/// can.
pub(super) async fn hand_over(
    own_id: NodeId,
    reports: &Reports,
    replica: &Replica,
    candidates: Vec<Member>,
) -> bool {
    let mut is_possible = false;
    for candidate in candidates {
        let follows = |(other, _): &(ReplicaId, u64)| *other == candidate.replica;
        if candidate.replica == replica.group.replica || !replica.following().iter().any(follows) {
            continue;
        }
        let report = reports.of_node(candidate.node, Detail::Brief).await;
        let can_lead = report.map(|it| it.can_lead);
        // A node that follows and sent no report in time may only be busy.
        is_possible |= can_lead != Some(false);
        let is_ready = can_lead == Some(true) && replica.caught_up().contains(&candidate.replica);
        if is_ready && replica.leads() {
            let transfer = replica.raft.trigger();
            transfer.transfer_leader(candidate.replica).await.ok();
            let deadline = Instant::now() + LEASE;
            while !has_other_leader(own_id, replica) && Instant::now() < deadline {
                sleep(POLL_PAUSE).await;
            }
            break;
        }
    }
    is_possible
}

/// Whether another node leads, and has committed an entry of its own.
fn has_other_leader(own_id: NodeId, replica: &Replica) -> bool {
    let applied_term = replica.group.applied().map(|id| id.leader_id.term);
    replica.leader().is_some_and(|leader| leader != own_id) && applied_term == Some(replica.term())
}
