//! The sender's side: reading a group's keys as chunks, all as they were at one entry.

use std::io::{self, Seek};
use std::path::Path;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use prost::Message;
use withy_model::KeyRange;
use withy_proto::store::{Pair, SnapshotChunk};

use super::chunks::{CHUNK_BYTES, encode_header, read_chunks, write_chunk};
use crate::clearing::Clearing;
use crate::disk::Disk;
use crate::engine::View;
use crate::group::{ReplicaState, history, spans};
use crate::raft_types::{LogId, decode_id};

/// The number of the field `SnapshotChunk::pairs`.
const PAIRS_FIELD: u32 = 2;

/// The encoded chunks of a Raft snapshot that is being sent.
pub struct Export {
    /// The last entry that the snapshot includes.
    pub applied: LogId,
    chunks: Box<dyn Iterator<Item = io::Result<Bytes>> + Send>,
    /// Slows down the clearing for as long as it is held.
    _token: Arc<()>,
}

impl Export {
    /// Takes a snapshot of a group as it is now. If the engine's views are not frozen, it is first
    /// copied to a file in `folder`.
    pub(super) fn new(
        group: &ReplicaState,
        clearing: &Clearing,
        disk: &Arc<Disk>,
        folder: &Path,
    ) -> io::Result<Self> {
        let applying = group.applying.lock();
        let Some(applied) = applying.progress.applied else {
            return Err(io::Error::other("the replica has no state to send"));
        };
        let meta = group.meta();
        let view = group.engine.view();
        let is_frozen = view.is_frozen();
        let header = encode_header(&meta, applied);
        // The receiver would not know that these are to be cleared.
        let given_up = history::given_up(group, &meta)?;
        let all = spans::all(&meta, group.id);
        let sent = all.iter().flat_map(|span| span.without(&given_up));
        let mut reader = ChunkReader {
            view,
            spans: Some(sent.rev().collect()),
        };
        let rest = std::iter::from_fn(move || reader.read().transpose());
        let chunks = std::iter::once(Ok(header)).chain(rest);
        let applied = decode_id(applied);
        let token = clearing.export_token();
        if is_frozen {
            return Ok(Self {
                applied,
                chunks: Box::new(chunks),
                _token: token,
            });
        }
        // Applying waits while the rows are copied, which takes far less time than sending them.
        let mut bytes = group.bytes();
        for &table in meta.tables.keys() {
            let state = group.history_state(table)?;
            bytes += state.written_bytes - state.dropped_bytes;
        }
        let _reservation = disk.reserve(bytes)?;
        let mut file = tempfile::tempfile_in(folder)?;
        for chunk in chunks {
            write_chunk(&mut file, &chunk?)?;
        }
        file.rewind()?;
        Ok(Self {
            applied,
            chunks: Box::new(read_chunks(file)),
            _token: token,
        })
    }
}

impl Iterator for Export {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        self.chunks.next()
    }
}

/// Reads spans of a view as chunks.
struct ChunkReader {
    view: Box<dyn View>,
    /// What is left to read, as a stack with the next span on top. `None` after the final chunk.
    spans: Option<Vec<KeyRange>>,
}

impl ChunkReader {
    fn read(&mut self) -> io::Result<Option<Bytes>> {
        let Some(spans) = &mut self.spans else {
            return Ok(None);
        };
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES + 4_096);
        while let Some(span) = spans.last_mut() {
            for pair in self.view.range(span, false) {
                let (key, value) = pair?;
                if chunk.len() >= CHUNK_BYTES {
                    span.start = key.to_vec();
                    return Ok(Some(chunk.freeze()));
                }
                // A repeated field is encoded one item after another, so no list has to be built.
                let pair = Pair {
                    key: Bytes::from_owner(key),
                    value: Bytes::from_owner(value),
                };
                prost::encoding::message::encode(PAIRS_FIELD, &pair, &mut chunk);
            }
            spans.pop();
        }
        self.spans = None;
        let end = SnapshotChunk {
            last: true,
            ..SnapshotChunk::default()
        };
        end.encode(&mut chunk)?;
        Ok(Some(chunk.freeze()))
    }
}
