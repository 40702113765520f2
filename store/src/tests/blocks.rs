//! The blocks of a bulk load: repeated, overlapping, unsorted and misrouted.

use withy_model::{Table, block};
use withy_proto::store::request::Step;
use withy_proto::store::{Request, SplitGroup, Writes, command};

use super::ENGINES;
use super::rig::{GROUP, Rig, counts, key, request};
use crate::GroupError;

/// A block whose rows all have this `n`.
fn block_of(table: &Table, ids: impl Iterator<Item = i64>, n: i64) -> Request {
    let mut rows = Vec::new();
    for id in ids {
        let body = table.encode_body(&[id.into(), n.into()]).unwrap();
        block::push(&mut rows, &key(table, id), &body);
    }
    Request {
        step: Some(Step::Block(rows.into())),
        ..request("", table, [])
    }
}

#[test]
fn the_first_row_of_each_key_stays_and_is_counted_once() {
    for engine in ENGINES {
        let table = counts(2, true);
        let rig = Rig::new(engine, &[&table]);
        let first = block_of(&table, 100..200, 1);
        rig.write(GROUP, first.clone()).unwrap();
        rig.write(GROUP, first).unwrap();
        let requests = vec![
            // These share only their last key, and their first, with stored rows.
            block_of(&table, 50..101, 2),
            block_of(&table, 199..250, 3),
            block_of(&table, 300..350, 4),
            // This one overlaps only the block before it in the same entry.
            block_of(&table, 349..400, 5),
            block_of(
                &table,
                (400..450).chain(400..450).chain((440..460).rev()),
                6,
            ),
        ];
        let writes = Writes {
            requests,
            ..Writes::default()
        };
        assert!(rig.entry(GROUP, writes).iter().all(Result::is_ok));
        assert_eq!(rig.counted(GROUP), 360);
        assert_eq!(rig.stored_rows(), 360);
        for (id, n) in [(99, 2), (100, 1), (199, 1), (200, 3), (349, 4), (350, 5)] {
            assert_eq!(rig.read(GROUP, &table, id), Ok(Some(n.into())));
        }
    }
}

#[test]
fn a_block_with_a_row_of_another_group_stores_nothing() {
    let table = counts(2, false);
    let rig = Rig::new(ENGINES[0], &[&table]);
    let split = SplitGroup {
        child: GROUP.0 + 1,
        partitions: vec![1],
    };
    assert!(rig.accepts(GROUP, command::Kind::SplitGroup(split)));
    let refused = rig.write(GROUP, block_of(&table, 0..100, 1));
    assert_eq!(refused, Err(GroupError::NotOwner));
    assert_eq!(rig.stored_rows(), 0);
}
