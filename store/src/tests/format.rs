//! Pins format 1: what a few entries leave in the row engine, and an entry of the log.
//!
//! A change of these bytes needs a new format and a migration, never a new expectation.

use std::fmt::Write;

use prost::Message;
use withy_model::{GroupId, KeyRange};
use withy_proto::store::{self, SplitGroup, Writes, command};

use super::rig::{GROUP, Rig, add, counts, put, request};
use crate::EngineKind;
use crate::raft::{self, Entry};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn stored_bytes_are_those_of_format_1() {
    let hashed = counts(2, false);
    let ranged = counts(3, true);
    let rig = Rig::new(EngineKind::Fjall, &[&hashed, &ranged]);
    let requests = vec![
        request("a", &hashed, [put(&hashed, 1, 2), add(&hashed, 1, 3)]),
        request("b", &ranged, [put(&ranged, -1, 7)]),
    ];
    let writes = command::Kind::Writes(Writes {
        promised: None,
        requests,
        now_micros: 1_000,
        elapsed_ms: 5,
        term: 1,
    });
    rig.apply(GROUP, writes.clone());
    rig.apply(
        GROUP,
        command::Kind::SplitGroup(SplitGroup {
            child: GroupId(4).0,
            partitions: vec![7, 100_003],
        }),
    );

    let log_id = raft::decode_id(store::LogId {
        term: 1,
        replica: 2,
        index: 4,
    });
    let entry = raft::encode_entry(&Entry {
        log_id,
        payload: openraft::EntryPayload::Normal(writes.into()),
    });
    let mut dump = format!("entry {}\n", hex(&entry.encode_to_vec()));
    for pair in rig.store.engine.view().range(
        &KeyRange {
            start: b"g".to_vec(),
            end: None,
        },
        false,
    ) {
        let (key, value) = pair.unwrap();
        writeln!(dump, "{} {}", hex(&key), hex(&value)).unwrap();
    }
    assert!(
        dump == include_str!("format-1.txt"),
        "the store now writes:\n{dump}"
    );
}
