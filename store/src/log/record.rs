//! The records of the log's segments. Numbers are big-endian.
//!
//! A record is length(4) checksum(8) kind(1) group(8) replica(8) index(8) data. The length counts
//! what follows the checksum, and the checksum is the XXH3 of that.

use bytes::{Buf, BufMut, Bytes};
use withy_model::{GroupId, ReplicaId};
use xxhash_rust::xxh3::xxh3_64;

/// The length and the checksum.
const FRAME_BYTES: usize = 12;
/// The kind, the group, the replica and the index.
const HEADER_BYTES: usize = 25;

/// Names the log of one replica.
pub(crate) type LogKey = (GroupId, ReplicaId);

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// The `Entry` at the index.
    Entry = b'e',
    /// The replica's `Vote`.
    Vote = b'v',
    /// The entries up to the index are gone. The data is the `LogId` of the last.
    Cut = b'p',
    /// The entries from the index on are gone.
    Truncate = b't',
    /// The entries up to the index were applied, and so are committed. The data is the `LogId` of
    /// the last.
    Applied = b'a',
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub log: LogKey,
    pub kind: Kind,
    pub index: u64,
    pub data: Bytes,
}

impl Kind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [
            Self::Entry,
            Self::Vote,
            Self::Cut,
            Self::Truncate,
            Self::Applied,
        ]
        .into_iter()
        .find(|&kind| kind as u8 == byte)
    }
}

impl Record {
    pub fn encoded_len(&self) -> usize {
        FRAME_BYTES + HEADER_BYTES + self.data.len()
    }

    pub fn encode(&self, into: &mut Vec<u8>) {
        into.put_u32((HEADER_BYTES + self.data.len()) as u32);
        into.put_u64(0);
        let body = into.len();
        into.put_u8(self.kind as u8);
        let (group, replica) = self.log;
        into.put_u64(group.0);
        into.put_u64(replica.0);
        into.put_u64(self.index);
        into.put_slice(&self.data);
        let checksum = xxh3_64(&into[body..]);
        into[body - 8..body].copy_from_slice(&checksum.to_be_bytes());
    }

    /// The record at the start of `bytes`, unless it is cut short or damaged.
    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        let length = bytes.try_get_u32().ok()? as usize;
        let checksum = bytes.try_get_u64().ok()?;
        if length < HEADER_BYTES || xxh3_64(bytes.get(..length)?) != checksum {
            return None;
        }
        bytes.truncate(length);
        let kind = Kind::from_byte(bytes.get_u8())?;
        let log = (GroupId(bytes.get_u64()), ReplicaId(bytes.get_u64()));
        Some(Self {
            log,
            kind,
            index: bytes.get_u64(),
            data: bytes,
        })
    }
}
