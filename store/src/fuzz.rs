//! What must hold of the decoders whatever they are given. `fuzz/` drives these, and so do tests.

use bytes::Bytes;
use withy_proto::store::Entry;

use crate::apply::Work;
use crate::snapshot::read_header;
use crate::{Shape, decode, raft};

/// An entry that decodes survives being encoded again, and its command is understood or refused.
pub fn log_entries(input: &[u8]) {
    let Ok(entry) = decode::<Entry>(input).and_then(raft::decode_entry) else { return };
    let encoded = raft::encode_entry(&entry);
    assert_eq!(raft::decode_entry(encoded.clone()).ok().map(|it| raft::encode_entry(&it)), Some(encoded));
    Work::decode(entry).ok();
}

/// The header of a snapshot gives a shape that can be stored and read back, and whose keys can be worked out.
pub fn snapshots(input: &[u8]) {
    let Ok((shape, _)) = read_header(Bytes::copy_from_slice(input)) else { return };
    let tables = shape.tables.values().map(|table| (&**table).into()).collect();
    assert_eq!(Shape::decode(shape.encode(), tables).ok().map(|it| it.encode()), Some(shape.encode()));
    shape.spans(shape.descriptor.group);
}
