//! Raft's leadership transfer.

use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep};
use withy_model::{Member, NodeId};

use crate::cluster::Detail;
use crate::replica::{LEASE, Replica};
use crate::routing::Reports;

/// For a node that stops. The voters are tried in random order, so that its groups go to different
/// nodes.
pub(crate) async fn hand_over_to_any(own_id: NodeId, reports: &Reports, replica: &Replica) {
    replica.raft.runtime_config().elect(false);
    let mut voters: Vec<_> = replica.group.meta().descriptor.voters().copied().collect();
    voters.shuffle(&mut rand::rng());
    hand_over(own_id, reports, replica, voters).await;
}

/// Passes the lead to the first of `candidates` that can take it, and waits a while for that.
///
/// The group takes no writes until the candidate has won, so its node is first asked whether it
/// can.
pub(super) async fn hand_over(
    own_id: NodeId,
    reports: &Reports,
    replica: &Replica,
    candidates: Vec<Member>,
) {
    for candidate in candidates {
        if candidate.replica == replica.group.replica
            || !replica.caught_up().contains(&candidate.replica)
        {
            continue;
        }
        let report = reports.of_node(candidate.node, Detail::Brief).await;
        if report.is_some_and(|it| it.can_lead) && replica.leads() {
            replica
                .raft
                .trigger()
                .transfer_leader(candidate.replica)
                .await
                .ok();
            let deadline = Instant::now() + LEASE;
            while replica.leader().is_none_or(|leader| leader == own_id)
                && Instant::now() < deadline
            {
                sleep(LEASE / 200).await;
            }
            return;
        }
    }
}
