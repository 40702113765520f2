//! A replica's part in recovering from a lost majority: saying what it has, and going on alone.
//!
//! This is unsafe in Raft's terms: it may lose acknowledged writes. Only an operator's command
//! leads here, by way of `control::recovery`.

use std::collections::BTreeMap;
use std::io;

use openraft::EntryPayload;
use openraft::raft::AppendEntriesRequest;
use withy_model::{NodeId, ReplicaId};
use withy_proto::peer::{Force, RecoveryInfo};
use withy_store::raft::{self, Entry, LogId, Membership, Vote};

use super::Replica;

fn last_id(replica: &Replica) -> Option<LogId> {
    replica
        .log
        .last()
        .ok()
        .flatten()
        .max(replica.group.applied())
}

/// `None` for a replica that is blank, or whose Raft takes it for blank.
pub(super) fn info(replica: &Replica) -> Option<RecoveryInfo> {
    let meta = replica.group.meta();
    if meta.is_blank() || replica.was_seeded_since_start() {
        return None;
    }
    let (term, members) =
        replica.metrics(|it| (it.vote.leader_id.term, it.membership_config.clone()));
    Some(RecoveryInfo {
        last: last_id(replica).map(raft::encode_id),
        term,
        membership: Some(raft::encode_membership(members.membership())),
        descriptor: Some(meta.descriptor.clone().into()),
        tables: meta
            .tables
            .values()
            .map(|table| (&**table).into())
            .collect(),
        clock: replica.group.clock(),
    })
}

/// Makes the replica its group's only voter, by playing a leader of a far later term that commits
/// the replica's whole log and then the new members.
pub(crate) async fn force(replica: &Replica, force: Force) -> io::Result<()> {
    let nodes: BTreeMap<_, _> = force
        .members
        .into_iter()
        .map(|(id, node)| (ReplicaId(id), NodeId(node)))
        .collect();
    let voters = vec![[replica.group.replica].into()];
    let members = Membership::new(voters, nodes).map_err(io::Error::other)?;
    let vote = Vote::new_committed(force.term, ReplicaId(0));
    let last = last_id(replica).ok_or_else(|| io::Error::other("the replica is blank"))?;
    let log_id = LogId::new(vote.leader_id, last.index + 1);
    let request = AppendEntriesRequest {
        vote,
        prev_log_id: Some(last),
        entries: vec![Entry {
            log_id,
            payload: EntryPayload::Membership(members),
        }],
        leader_commit: Some(log_id),
    };
    if !matches!(replica.raft.append_entries(request).await, Ok(Ok(_))) {
        return Err(io::Error::other("the replica has moved on"));
    }
    replica.group.wait_applied(log_id.index).await;
    replica
        .raft
        .trigger()
        .elect(false)
        .await
        .map_err(io::Error::other)
}
