//! Properties that the decoders must have for any input. The targets in `fuzz/` drive these, and so
//! do tests.

use bytes::Bytes;
use withy_proto::store::Entry;
use withy_proto::v1;

use crate::apply::DecodedEntry;
use crate::error::decode;
use crate::group::{GroupMeta, spans};
use crate::raft_types::{decode_entry, encode_entry};
use crate::snapshot::chunks::read_header;

/// An entry that decodes survives a round trip, and its command is understood or refused.
pub fn log_entries(input: &[u8]) {
    let Ok(entry) = decode::<Entry>(input).and_then(decode_entry) else {
        return;
    };
    let encoded = encode_entry(&entry);
    let again = decode_entry(encoded.clone()).ok();
    assert_eq!(again.as_ref().map(encode_entry), Some(encoded));
    DecodedEntry::decode(entry).ok();
}

/// The header of a Raft snapshot gives metadata that survives a round trip, and whose key spans can
/// be worked out.
pub fn snapshots(input: &[u8]) {
    let Ok((meta, _)) = read_header(Bytes::copy_from_slice(input)) else {
        return;
    };
    let tables = meta.tables.values().map(|table| v1::Table::from(&**table));
    let again = GroupMeta::decode(meta.encode(), tables.collect()).ok();
    assert_eq!(again.as_ref().map(GroupMeta::encode), Some(meta.encode()));
    spans::all(&meta, meta.descriptor.group);
}
