//! A unit's *manifest*: the file from which a node that has restarted learns its chunks.
//!
//! It holds only while the span is at the manifest's version. It is a protobuf message behind its
//! XXH3 checksum, and holds the checksum of every array in the chunks' files.

use prost::Message;
use withy_node::handle::SpanVersion;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// It seeds the checksum, so that a manifest of another format counts as damaged.
const FORMAT: u64 = 1;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Manifest {
    #[prost(uint64, tag = "1")]
    last_tick: u64,
    #[prost(uint64, tag = "2")]
    rows: u64,
    #[prost(uint64, tag = "3")]
    bytes: u64,
    #[prost(message, repeated, tag = "4")]
    pub chunks: Vec<SavedChunk>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct SavedChunk {
    #[prost(message, required, tag = "1")]
    pub base: Base,
    /// The keys that were written after the base.
    #[prost(message, repeated, tag = "2")]
    pub written: Vec<Written>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Written {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub tick: u64,
}

/// The rows of a range of the engine's keys at one tick.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Base {
    #[prost(bytes, tag = "1")]
    pub start: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub end: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub tick: u64,
    #[prost(uint64, tag = "4")]
    pub rows: u64,
    /// The size of its stored rows.
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
    #[prost(message, optional, tag = "6")]
    pub file: Option<BaseFile>,
}

/// The arrays of a base, one after another.
#[derive(Clone, PartialEq, Message)]
pub(super) struct BaseFile {
    /// The file's name, in hex.
    #[prost(fixed64, tag = "1")]
    pub number: u64,
    #[prost(message, repeated, tag = "2")]
    pub arrays: Vec<SavedArray>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct SavedArray {
    #[prost(uint64, tag = "1")]
    pub position: u64,
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    /// The lengths of Arrow's buffers. The first is that of the NULLs, and 0 if there are none.
    #[prost(uint64, repeated, tag = "3")]
    pub lengths: Vec<u64>,
    #[prost(fixed64, tag = "4")]
    pub checksum: u64,
}

impl Manifest {
    pub fn new(version: SpanVersion, chunks: Vec<SavedChunk>) -> Self {
        Self {
            last_tick: version.last_tick,
            rows: version.rows,
            bytes: version.bytes,
            chunks,
        }
    }

    pub fn version(&self) -> SpanVersion {
        SpanVersion {
            last_tick: self.last_tick,
            rows: self.rows,
            bytes: self.bytes,
        }
    }

    pub fn seal(&self) -> Vec<u8> {
        let body = self.encode_to_vec();
        [&xxh3_64_with_seed(&body, FORMAT).to_be_bytes()[..], &body].concat()
    }

    /// `None` if it is damaged.
    pub fn open(sealed: &[u8]) -> Option<Self> {
        let (checksum, body) = sealed.split_first_chunk()?;
        let is_whole = u64::from_be_bytes(*checksum) == xxh3_64_with_seed(body, FORMAT);
        is_whole.then(|| Self::decode(body).ok())?
    }
}
