//! openraft's types as withy uses them, and their protobuf forms for the disk and the wire.
//!
//! A member's id in Raft is its [`ReplicaId`] and not its node's id, so a replica that is placed
//! anew never passes for an old one. Other crates find these types in [`raft`](crate::raft).

use std::collections::BTreeMap;
use std::{fmt, io};

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::type_config::alias;
use prost::Message;
use withy_model::{NodeId, ReplicaId};
use withy_proto::peer::Done;
use withy_proto::store::{self, Command, command, entry};

use crate::error::{GroupError, damaged};

openraft::declare_raft_types!(
    pub Types: D = Proposal, R = Outcome, NodeId = ReplicaId, Node = NodeId
);

pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Entry = alias::EntryOf<Types>;
pub type Membership = openraft::Membership<ReplicaId, NodeId>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// An encoded [`Command`].
#[derive(Clone, Debug, PartialEq)]
pub struct Proposal(pub Bytes);

/// The result of applying an entry.
#[derive(Debug)]
pub enum Outcome {
    /// Whether a command other than writes changed anything.
    Accepted(bool),
    /// One result for each request.
    Written(Vec<Result<Done, GroupError>>),
}

/// The entry that a new group counts as applied. No log holds it, so a replica that lacks the
/// group's first state gets a Raft snapshot.
pub(crate) const SEED: store::LogId = store::LogId {
    term: 0,
    replica: 0,
    index: 1,
};

impl From<command::Kind> for Proposal {
    fn from(kind: command::Kind) -> Self {
        Self(Command { kind: Some(kind) }.encode_to_vec().into())
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

pub fn encode_id(id: LogId) -> store::LogId {
    store::LogId {
        term: id.leader_id.term,
        replica: id.leader_id.node_id.0,
        index: id.index,
    }
}

pub fn decode_id(id: store::LogId) -> LogId {
    LogId::new(
        Vote::new(id.term, ReplicaId(id.replica)).leader_id,
        id.index,
    )
}

pub fn encode_vote(vote: Vote) -> store::Vote {
    store::Vote {
        term: vote.leader_id.term,
        replica: vote.leader_id.node_id.0,
        committed: vote.committed,
    }
}

pub fn decode_vote(vote: store::Vote) -> Vote {
    Vote {
        committed: vote.committed,
        ..Vote::new(vote.term, ReplicaId(vote.replica))
    }
}

pub fn encode_membership(membership: &Membership) -> store::Membership {
    let configs = membership.get_joint_config().iter();
    store::Membership {
        configs: configs
            .map(|set| store::membership::Voters {
                replicas: set.iter().map(|it| it.0).collect(),
            })
            .collect(),
        nodes: membership
            .nodes()
            .map(|(replica, node)| (replica.0, node.0))
            .collect(),
    }
}

pub(crate) fn decode_membership(message: store::Membership) -> io::Result<Membership> {
    if message.configs.is_empty() {
        return Ok(Membership::default());
    }
    let configs = message
        .configs
        .into_iter()
        .map(|set| set.replicas.into_iter().map(ReplicaId).collect());
    let nodes = message
        .nodes
        .into_iter()
        .map(|(replica, node)| (ReplicaId(replica), NodeId(node)));
    Membership::new(configs.collect(), nodes.collect::<BTreeMap<_, _>>()).map_err(damaged)
}

pub fn encode_entry(entry: &Entry) -> store::Entry {
    let payload = match &entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(Proposal(command)) => Some(entry::Payload::Command(command.clone())),
        EntryPayload::Membership(members) => {
            Some(entry::Payload::Membership(encode_membership(members)))
        }
    };
    store::Entry {
        id: Some(encode_id(entry.log_id)),
        payload,
    }
}

pub fn decode_entry(message: store::Entry) -> io::Result<Entry> {
    let payload = match message.payload {
        None => EntryPayload::Blank,
        Some(entry::Payload::Command(command)) => EntryPayload::Normal(Proposal(command)),
        Some(entry::Payload::Membership(members)) => {
            EntryPayload::Membership(decode_membership(members)?)
        }
    };
    let id = message.id.ok_or_else(|| damaged("a log entry has no id"))?;
    Ok(Entry {
        log_id: decode_id(id),
        payload,
    })
}

/// Whether an entry holds writes, and so leaves the group's metadata and members as they are.
pub fn holds_writes(entry: &Entry) -> bool {
    /// A command is one field, and starts with that field's number and wire type.
    const WRITES_TAG: u8 = 1 << 3 | 2;
    match &entry.payload {
        EntryPayload::Normal(Proposal(command)) => command.starts_with(&[WRITES_TAG]),
        _ => false,
    }
}

/// About how many bytes an entry takes.
pub(crate) fn entry_bytes(entry: &Entry) -> usize {
    const OVERHEAD_BYTES: usize = 64;
    match &entry.payload {
        EntryPayload::Normal(Proposal(command)) => OVERHEAD_BYTES + command.len(),
        _ => OVERHEAD_BYTES,
    }
}
