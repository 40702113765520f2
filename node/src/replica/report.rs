//! What a replica says of itself, for the cluster's status and for metrics.

use std::sync::atomic::Ordering;

use openraft::LogIdOptionExt;
use withy_model::ReplicaId;
use withy_proto::peer::{ReplicaReport, ReportRequest};

use super::{Replica, recovery};

pub(crate) fn report(replica: &Replica, request: ReportRequest) -> ReplicaReport {
    let group = &replica.group;
    let mut report = ReplicaReport {
        group: group.id.0,
        replica: group.replica.0,
        leads: replica.leads(),
        applied: group.applied().map_or(0, |id| id.index),
        bytes: group.bytes(),
        arrived_bytes: replica.arrived_bytes.load(Ordering::Relaxed),
        unresolved: group.unresolved() as u64,
        pins: replica.open_snapshots() as u32,
        applying_micros: replica.state_machine.applying_micros(),
        ..ReplicaReport::default()
    };
    if report.leads {
        report.caught_up = replica.caught_up().iter().map(|id| id.0).collect();
    }
    if request.usage {
        report.usage = group.usage();
        report.loads = replica.load.loads(&group.meta());
        for table in group.meta().tables.values() {
            if table.history_kept().is_some()
                && let Ok(state) = group.history_state(table.id())
            {
                let bytes = state.written_bytes - state.dropped_bytes;
                report.history_bytes.insert(table.id().0, bytes);
            }
        }
    }
    if request.table_sizes {
        report.table_sizes = group.table_sizes();
    }
    if request.recovery_info {
        report.recovery_info = recovery::info(replica);
    }
    report
}

/// How far replicas are behind this one's log, in entries.
pub(crate) struct Lags {
    /// The entries that this replica has yet to apply.
    pub unapplied: u64,
    /// From a leader: the entries that each other replica lacks.
    pub followers: Vec<(ReplicaId, u64)>,
}

pub(crate) fn lags(replica: &Replica) -> Lags {
    replica.metrics(|it| {
        let end = it.last_log_index.map_or(0, |last| last + 1);
        let others = it
            .replication
            .iter()
            .flatten()
            .filter(|(id, _)| **id != it.id);
        Lags {
            unapplied: end.saturating_sub(it.last_applied.next_index()),
            followers: others
                .map(|(id, matched)| (*id, end.saturating_sub(matched.next_index())))
                .collect(),
        }
    })
}
