//! Raft log compaction: dropping the oldest entries once the rows that they wrote are synced.
//!
//! Applying does not sync, so until then the log is the only durable copy of a write. A follower
//! that lacks a dropped entry is sent a Raft snapshot.

use std::io;
use std::sync::Arc;

use withy_store::{Disk, faults};

use super::Replica;

/// A log is cut by half past this size.
const LOG_BYTES: u64 = 16 << 20;
/// While a Raft snapshot is on its way, the log may grow this many times larger, since its receiver
/// needs the entries that follow it.
const GROWTH_UNDER_SNAPSHOT: u64 = 16;

fn log_limit_bytes() -> u64 {
    let for_test = || std::env::var("WITHY_FAULT_LOG_BYTES").ok()?.parse().ok();
    faults::AVAILABLE
        .then(for_test)
        .flatten()
        .unwrap_or(LOG_BYTES)
}

/// Compacts each log that is large, or over its share of a disk that is short of room.
///
/// Fails if Raft has stopped on a fault in any of the groups.
pub(super) async fn compact_all(replicas: &[Arc<Replica>], disk: &Disk) -> io::Result<()> {
    let share_bytes = disk.log_budget_bytes() / replicas.len().max(1) as u64;
    for replica in replicas {
        if let Err(fatal) = replica.metrics(|it| it.running_state.clone()) {
            let group = replica.group.id;
            return Err(io::Error::other(format!("group {group} stopped: {fatal}")));
        }
        if let Some(applied) = replica.group.applied() {
            replica.log.note_applied(applied)?;
        }
        let Some(index) = cut_point(replica, disk, share_bytes) else {
            continue;
        };
        sync_rows_through(replica, index).await;
        if let Some(synced) = replica.state_machine.synced_end().checked_sub(1) {
            replica
                .raft
                .trigger()
                .purge_log(index.min(synced))
                .await
                .ok();
        }
    }
    Ok(())
}

/// The index up to which the log should be dropped, if it is too large.
fn cut_point(replica: &Replica, disk: &Disk, share_bytes: u64) -> Option<u64> {
    let is_sending = Arc::strong_count(&replica.snapshots_sending) > 1;
    let growth = if is_sending { GROWTH_UNDER_SNAPSHOT } else { 1 };
    let limit_bytes = log_limit_bytes() * growth;
    let bytes = replica.log.bytes();
    if bytes > limit_bytes {
        return Some(replica.log.cut_point(limit_bytes / 2));
    }
    if bytes <= share_bytes * growth {
        return None;
    }
    let index = replica.log.cut_point(share_bytes * growth / 2);
    if disk.is_critical() {
        return Some(index);
    }
    // A follower that had to be sent a snapshot would need far more room than this saves.
    let matched = replica.following().into_iter().map(|(_, matched)| matched);
    Some(matched.fold(index, u64::min))
}

/// Begins a sync of the rows, unless they are synced up to that entry. It does nothing while
/// another sync runs, so call it again to be sure.
pub(super) async fn sync_rows_through(replica: &Replica, index: u64) {
    if replica.state_machine.synced_end() <= index {
        replica.raft.trigger().snapshot().await.ok();
    }
}
