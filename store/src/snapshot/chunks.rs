//! The encoding of a Raft snapshot.
//!
//! A chunk is an encoded [`SnapshotChunk`]. The first has only the header, the others have pairs in
//! key order, and the final one says that it is. In a file each chunk follows its length (4 bytes)
//! and its XXH3 (8), both big-endian.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use bytes::Bytes;
use prost::Message;
use withy_proto::store::snapshot_chunk::Header;
use withy_proto::store::{self, SnapshotChunk};
use withy_proto::v1;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{damaged, decode};
use crate::group::GroupMeta;
use crate::raft_types::{LogId, decode_id};

/// A chunk takes no more pairs once it is this large.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// The first chunk of a snapshot at the entry `applied`.
pub(super) fn encode_header(meta: &GroupMeta, applied: store::LogId) -> Bytes {
    let tables = meta.tables.values().map(|table| v1::Table::from(&**table));
    let header = Header {
        state: Some(meta.encode()),
        applied: Some(applied),
        tables: tables.collect(),
    };
    let chunk = SnapshotChunk {
        header: Some(header),
        ..SnapshotChunk::default()
    };
    chunk.encode_to_vec().into()
}

/// The group's metadata and its last applied entry, from the first chunk.
pub(crate) fn read_header(chunk: Bytes) -> io::Result<(GroupMeta, LogId)> {
    let Some(Header {
        state: Some(state),
        applied: Some(applied),
        tables,
    }) = decode::<SnapshotChunk>(chunk)?.header
    else {
        return Err(damaged("a snapshot lacks its header"));
    };
    Ok((GroupMeta::decode(state, tables)?, decode_id(applied)))
}

pub(super) fn write_chunk(file: &mut File, chunk: &[u8]) -> io::Result<()> {
    let length = (chunk.len() as u32).to_be_bytes();
    let hash = xxh3_64(chunk).to_be_bytes();
    file.write_all(&[&length[..], &hash[..]].concat())?;
    file.write_all(chunk)
}

/// The chunks in a file, each checked against its hash.
pub(super) fn read_chunks(file: File) -> impl Iterator<Item = io::Result<Bytes>> {
    let mut file = BufReader::new(file);
    std::iter::from_fn(move || read_chunk(&mut file).transpose())
}

/// `None` at the end of the file.
fn read_chunk(file: &mut BufReader<File>) -> io::Result<Option<Bytes>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 4];
    let mut hash = [0; 8];
    file.read_exact(&mut length)?;
    file.read_exact(&mut hash)?;
    let length = u32::from_be_bytes(length) as usize;
    // The length may be damaged, so it does not decide alone how much is allocated.
    let mut chunk = Vec::with_capacity(length.min(2 * CHUNK_BYTES));
    file.take(length as u64).read_to_end(&mut chunk)?;
    if xxh3_64(&chunk) != u64::from_be_bytes(hash) {
        return Err(damaged("a received snapshot is damaged"));
    }
    Ok(Some(chunk.into()))
}
