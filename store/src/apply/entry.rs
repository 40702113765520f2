//! Decoding a log entry. One that this release does not understand in full stops the replica, since
//! skipping any part of it would make the replicas differ.

use std::io;

use bytes::Bytes;
use openraft::EntryPayload;
use prost::Message;
use withy_proto::store::command::Kind;
use withy_proto::store::request::Step;
use withy_proto::store::{Command, Request, Writes};

use crate::error::{damaged, decode};
use crate::raft_types::{Entry, Membership, Proposal};

pub(crate) enum DecodedEntry {
    /// The first entry of a new leader.
    Blank,
    Membership(Membership),
    Writes(Writes),
    /// Any command but writes.
    Command(Box<Kind>),
}

impl DecodedEntry {
    pub fn decode(entry: Entry) -> io::Result<Self> {
        Ok(match entry.payload {
            EntryPayload::Blank => Self::Blank,
            EntryPayload::Membership(members) => Self::Membership(members),
            EntryPayload::Normal(Proposal(bytes)) => match known_command(bytes)? {
                Some(Kind::Writes(writes)) => Self::Writes(writes),
                Some(other) => Self::Command(Box::new(other)),
                None => return Err(damaged("the log holds a command of a newer release")),
            },
        })
    }

    pub fn splits_group(&self) -> bool {
        matches!(self, Self::Command(kind) if matches!(**kind, Kind::SplitGroup(_)))
    }

    /// Whether the entry holds a block of a bulk load.
    pub fn loads_block(&self) -> bool {
        let is_block =
            |request: &Request| matches!(request.step, Some(Step::Block(_) | Step::CopiedBlock(_)));
        matches!(self, Self::Writes(writes) if writes.requests.iter().any(is_block))
    }

    /// Whether the descriptor's epoch rises, if the entry changes the metadata at all. It does not
    /// for commands that leave the descriptor alone.
    pub fn raises_epoch(&self) -> bool {
        match self {
            Self::Command(kind) => !matches!(
                **kind,
                Kind::Meta(_) | Kind::Pin(_) | Kind::Level(_) | Kind::AgeHistory(_)
            ),
            Self::Blank => false,
            _ => true,
        }
    }
}

/// `None` if the command has a kind or a field that this release does not know.
fn known_command(bytes: Bytes) -> io::Result<Option<Kind>> {
    let length = bytes.len();
    let command = decode::<Command>(bytes)?;
    // Decoding drops unknown fields, so a command that had one comes out shorter.
    let is_whole = command.encoded_len() == length;
    Ok(command.kind.filter(|_| is_whole))
}
