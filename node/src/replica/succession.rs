//! Replacing a leader whose process has ended, without waiting out the election timeout.
//!
//! Its followers stand as soon as its lease is over, and by a pre-vote. So if only a connection broke, and the leader
//! has renewed its lease on another, nothing happens.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use withy_model::NodeId;

use super::LEASE;
use crate::host::Host;

/// After the lease, since the other followers' may end a little later, and so that they seldom stand at once.
const SPREAD_MS: std::ops::Range<u64> = 10..60;

impl Host {
    /// For a node whose stream of calls has just ended.
    pub fn doubt_leader(self: &Arc<Self>, node: NodeId) {
        for replica in self.running().into_iter().filter(|replica| replica.leader() == Some(node)) {
            let (host, group, term) = (self.clone(), replica.group.id, replica.term());
            self.spawn(async move {
                sleep(LEASE + Duration::from_millis(rand::random_range(SPREAD_MS))).await;
                if let Some(replica) = host.replica(group).filter(|it| it.term() == term && !host.is_leaving()) {
                    replica.raft.trigger().elect(true).await.ok();
                }
            });
        }
    }
}
