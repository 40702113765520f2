//! A group's level decides how it applies an entry, and what is above this release is refused.

use prost::Message;
use withy_model::{GroupId, Reason, Value, levels};
use withy_proto::store::{Command, Request, SplitGroup, Writes, command};

use super::rig::{BUCKETS, GROUP, Rig, counts, put, request};
use crate::apply::DecodedEntry;
use crate::raft::{self, Entry, Proposal};
use crate::{EngineKind, GroupError, raft_types};

#[test]
fn another_request_under_an_id_is_refused_once_the_group_has_logged_the_level() {
    let table = counts(2, false);
    let rig = Rig::new(EngineKind::Fjall, &[&table]);
    let write = |rig: &Rig, group, id, n| {
        rig.write(
            group,
            Request {
                digest: n as u64,
                ..request(id, &table, [put(&table, 1, n)])
            },
        )
    };
    // Below the level it is taken for a repeat, as a replica of the first release would take it.
    assert_eq!(
        write(&rig, GROUP, "early", 1),
        write(&rig, GROUP, "early", 2)
    );

    assert!(rig.accepts(GROUP, command::Kind::Level(levels::REQUEST_DIGESTS.level)));
    let first = write(&rig, GROUP, "late", 3);
    let child = GroupId(4);
    rig.apply(
        GROUP,
        command::Kind::SplitGroup(SplitGroup {
            child: child.0,
            partitions: (0..BUCKETS).collect(),
        }),
    );
    let rig = rig.reopen();
    assert_eq!(write(&rig, child, "late", 3), first);
    match write(&rig, child, "late", 4) {
        Err(GroupError::Failed(error)) => assert_eq!(error.reason, Reason::InvalidArgument),
        other => panic!("{other:?}"),
    }
    assert!(
        write(&rig, child, "early", 1).is_ok(),
        "a repeat from before the level rose"
    );
    assert_eq!(rig.read(child, &table, 1).unwrap(), Some(Value::Int(3)));
}

#[test]
fn a_command_with_a_field_of_a_later_release_is_not_applied_without_it() {
    let decode = |extra: &[u8]| {
        let writes = [
            &Writes {
                term: 1,
                ..Writes::default()
            }
            .encode_to_vec()[..],
            extra,
        ]
        .concat();
        let mut command = Command::default().encode_to_vec();
        prost::encoding::bytes::encode(1, &writes, &mut command);
        let payload = openraft::EntryPayload::Normal(Proposal(command.into()));
        DecodedEntry::decode(Entry {
            log_id: raft::decode_id(raft_types::SEED),
            payload,
        })
        .map(drop)
        .map_err(|it| it.to_string())
    };
    assert_eq!(decode(&[]), Ok(()));
    assert_eq!(
        decode(&[0x98, 0x06, 1]),
        Err("the log holds a command of a newer release".to_owned())
    );
}
