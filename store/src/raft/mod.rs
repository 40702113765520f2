//! The store as openraft sees it: the types that Raft is instantiated with, and their protobuf
//! forms. With a [`Log`](crate::Log) and a [`StateMachine`] they make a [`Raft`].

pub(crate) mod state_machine;

use openraft::type_config::alias;

use self::state_machine::StateMachine;
pub use crate::raft_types::{
    Entry, LogId, Membership, Outcome, Proposal, SnapshotMeta, StoredMembership, Types, Vote,
    decode_entry, decode_id, decode_vote, encode_entry, encode_id, encode_membership, encode_vote,
    holds_writes,
};
use crate::snapshot::SnapshotData;

pub type Snapshot = alias::SnapshotOf<Types, SnapshotData>;
/// One running replica of a group.
pub type Raft = openraft::Raft<Types, StateMachine>;
