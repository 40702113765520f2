//! The two kinds of error.
//!
//! A [`GroupError`] says why a call to a Raft group has no answer, grouped by what the caller does
//! next. An `io::Error` is a fault of this node alone, such as [`damaged`] data.

use std::{fmt, io};

use withy_model::{Error, NodeId};
use withy_proto::peer::{self, Lock, group_error::Kind};

/// A call that a group did not carry out. Only after [`Unknown`](Self::Unknown) can it have had an
/// effect.
#[derive(Clone, Debug, PartialEq)]
pub enum GroupError {
    /// No reply came, or the leader lost its lead after it logged the call.
    Unknown,
    /// The node does not lead the group, or was not reached. It may name the node that leads.
    NotLeader(Option<NodeId>),
    /// The group does not own a key or partition of the call, as after a split.
    NotOwner,
    /// The group has another definition of the table than the caller, or none.
    OtherDefinition,
    /// A transaction holds one of the keys. The lock is given if nobody has waited for it yet.
    Locked(Option<Box<Lock>>),
    /// Another group that the write needs has no leader, or the leader changed meanwhile.
    Blocked,
    /// Trying again will not help.
    Failed(Error),
}

impl From<Error> for GroupError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<GroupError> for peer::GroupError {
    fn from(error: GroupError) -> Self {
        let mut message = Self::default();
        let kind = match error {
            GroupError::Unknown => Kind::Unknown,
            GroupError::NotLeader(leader) => {
                message.leader = leader.map_or(0, |node| node.0);
                Kind::NotLeader
            }
            GroupError::NotOwner => Kind::NotOwner,
            GroupError::OtherDefinition => Kind::OtherDefinition,
            GroupError::Locked(lock) => {
                message.lock = lock;
                Kind::Locked
            }
            GroupError::Blocked => Kind::Blocked,
            GroupError::Failed(error) => {
                message.failure = Some(error.into());
                Kind::Failed
            }
        };
        message.set_kind(kind);
        message
    }
}

impl From<peer::GroupError> for GroupError {
    fn from(message: peer::GroupError) -> Self {
        match message.kind() {
            Kind::Unknown => Self::Unknown,
            Kind::NotLeader => {
                Self::NotLeader((message.leader != 0).then_some(NodeId(message.leader)))
            }
            Kind::NotOwner => Self::NotOwner,
            Kind::OtherDefinition => Self::OtherDefinition,
            Kind::Locked => Self::Locked(message.lock),
            Kind::Blocked => Self::Blocked,
            Kind::Failed => Self::Failed(message.failure.unwrap_or_default().into()),
        }
    }
}

/// The error for stored bytes that withy cannot have written.
pub(crate) fn damaged(what: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

/// Decodes a stored message, and reports a failure as damage.
pub(crate) fn decode<M: prost::Message + Default>(bytes: impl bytes::Buf) -> io::Result<M> {
    M::decode(bytes).map_err(damaged)
}

/// What the caller of a read is told when the engine fails.
pub(crate) fn unreadable(cause: io::Error) -> GroupError {
    Error::internal(format!("a node cannot read its rows: {cause}")).into()
}
