//! Replacing a leader whose process has ended, without waiting out the election timeout.
//!
//! Its followers stand as soon as its lease is over, and by a pre-vote. So if only a connection
//! broke, and the leader has renewed its lease on another, nothing happens.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use withy_model::NodeId;

use super::{LEASE, Registry};
use crate::context::Context;

/// A random wait after the lease, since the other followers' may end a little later, and so that
/// they seldom stand at once.
const SPREAD_MS: std::ops::Range<u64> = 10..60;

/// Schedules an election in each group that `node` leads. Its stream of calls has just ended.
pub(crate) fn suspect(context: &Arc<Context>, registry: &Arc<Registry>, node: NodeId) {
    for replica in registry.all() {
        if replica.leader() == Some(node) {
            let group = replica.group.id;
            let term = replica.term();
            let own_context = context.clone();
            let registry = registry.clone();
            context.spawn(async move {
                sleep(LEASE + Duration::from_millis(rand::random_range(SPREAD_MS))).await;
                if let Some(replica) = registry.get(group)
                    && replica.term() == term
                    && !own_context.is_leaving()
                {
                    replica.raft.trigger().elect(true).await.ok();
                }
            });
        }
    }
}
