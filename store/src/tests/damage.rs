//! The decoders on real input with one bit wrong.

use prost::Message;
use withy_proto::store::{Writes, command};

use super::rig::{GROUP, Rig, add, counts, put, request};
use crate::{EngineKind, fuzz, raft, raft_types};

fn with_each_bit_flipped(bytes: &[u8], check: fn(&[u8])) {
    for bit in 0..8 * bytes.len() {
        let mut changed = bytes.to_vec();
        changed[bit / 8] ^= 1 << (bit % 8);
        check(&changed);
    }
}

#[test]
fn a_log_entry_is_understood_or_refused() {
    let table = counts(2, false);
    let writes = Writes {
        requests: vec![request(
            "id",
            &table,
            [put(&table, 1, 1), add(&table, 1, 2)],
        )],
        ..Writes::default()
    };
    let payload = openraft::EntryPayload::Normal(command::Kind::Writes(writes).into());
    let entry = raft::encode_entry(&raft::Entry {
        log_id: raft::decode_id(raft_types::SEED),
        payload,
    });
    with_each_bit_flipped(&entry.encode_to_vec(), fuzz::log_entries);
}

#[test]
fn a_snapshot_header_is_understood_or_refused() {
    let rig = Rig::new(EngineKind::Fjall, &[&counts(2, false), &counts(3, true)]);
    let header = rig
        .store
        .export(&rig.group(GROUP))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    with_each_bit_flipped(&header, fuzz::snapshots);
}
