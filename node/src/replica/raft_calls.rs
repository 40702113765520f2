//! The receiving side of Raft's calls: from the messages of the wire to openraft, and back.
//!
//! A replica whose Raft has stopped answers `Unknown`.

use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use withy_model::ReplicaId;
use withy_proto::peer::{self, AppendReply, VoteReply};
use withy_store::{GroupError, raft};

use super::Replica;

pub(crate) async fn append(
    replica: &Replica,
    append: peer::Append,
) -> Result<AppendReply, GroupError> {
    let entries: Result<_, _> = append.entries.into_iter().map(raft::decode_entry).collect();
    let request = AppendEntriesRequest {
        vote: raft::decode_vote(append.vote.unwrap_or_default()),
        prev_log_id: append.previous.map(raft::decode_id),
        entries: entries.map_err(|_| GroupError::Unknown)?,
        leader_commit: append.committed.map(raft::decode_id),
    };
    let mut reply = AppendReply::default();
    match replica.raft.append_entries(request).await {
        Ok(Ok(_)) => {}
        Ok(Err(AppendError::Conflict { .. })) => reply.conflict = true,
        Ok(Err(AppendError::HigherVote(vote))) => reply.higher_vote = Some(raft::encode_vote(vote)),
        Err(_) => return Err(GroupError::Unknown),
    }
    Ok(reply)
}

pub(crate) async fn vote(
    replica: &Replica,
    message: peer::VoteRequest,
) -> Result<VoteReply, GroupError> {
    let vote = raft::decode_vote(message.vote.unwrap_or_default());
    // In a transfer of the lead, the candidate stands in the term after that of the leader who
    // named it. Only that leader's lease gives way.
    let own = replica.last_vote();
    let is_transfer = message.leadership_transfer && own.leader_id.term + 1 == vote.leader_id.term;
    let request = VoteRequest {
        vote,
        last_log_id: message.last.map(raft::decode_id),
        leadership_transfer_from: is_transfer.then_some(own),
    };
    let reply = if message.pre_vote {
        replica.raft.pre_vote(request).await
    } else {
        replica.raft.vote(request).await
    };
    let reply = reply.map_err(|_| GroupError::Unknown)?;
    Ok(VoteReply {
        vote: Some(raft::encode_vote(reply.vote)),
        last: reply.last_log_id.map(raft::encode_id),
        granted: reply.vote_granted,
    })
}

/// Returns whether the replica accepted the transfer.
pub(crate) async fn transfer_leader(
    replica: &Replica,
    transfer: peer::TransferLeader,
) -> Result<bool, GroupError> {
    let from = raft::decode_vote(transfer.vote.unwrap_or_default());
    let last = transfer.last.map(raft::decode_id);
    let request = TransferLeaderRequest::new(from, ReplicaId(transfer.to_replica), last);
    let outcome = replica.raft.handle_transfer_leader(request).await;
    outcome
        .map(|it| it.is_ok())
        .map_err(|_| GroupError::Unknown)
}
