//! Splitting ranges and groups, and snapshots that arrive out of step with a split.

use withy_model::{GroupId, ReplicaId, Table, Value};
use withy_proto::store::{SplitGroup, SplitRange, command};
use withy_router::bucket_of;

use super::ENGINES;
use super::rig::{BUCKETS, GROUP, Rig, add, counts, key, request};
use crate::GroupError;

const CHILD: GroupId = GroupId(4);

fn split(child: GroupId, partitions: &[u32]) -> command::Kind {
    command::Kind::SplitGroup(SplitGroup {
        child: child.0,
        partitions: partitions.to_vec(),
    })
}

/// The ids below 200 that lie in the buckets from 4 on.
fn upper(table: &Table) -> Vec<i64> {
    (0..200)
        .filter(|&id| bucket_of(table, &key(table, id), BUCKETS).unwrap().0 >= 4)
        .collect()
}

#[test]
fn a_child_takes_its_rows_the_clock_and_the_request_ids() {
    for engine in ENGINES {
        let table = counts(2, false);
        let rig = Rig::new(engine, &[&table]);
        let upper = upper(&table);
        rig.fill(&table, 0..200);
        let once = request("once", &table, [add(&table, upper[0], 1_000)]);
        let answer = rig.write(GROUP, once.clone());
        assert!(rig.accepts(GROUP, split(CHILD, &[4, 5, 6, 7])));
        assert!(!rig.accepts(GROUP, split(CHILD, &[3])), "a repeat");

        let rig = rig.reopen();
        assert_eq!(
            [GROUP, CHILD].map(|it| rig.counted(it) as usize),
            [200 - upper.len(), upper.len()]
        );
        assert_eq!(
            rig.write(GROUP, once.clone()).unwrap_err(),
            GroupError::NotOwner
        );
        assert_eq!(
            rig.read(GROUP, &table, upper[0]).unwrap_err(),
            GroupError::NotOwner
        );
        assert_eq!(rig.write(CHILD, once), answer);
        assert_eq!(
            rig.read(CHILD, &table, upper[0]).unwrap(),
            Some(Value::Int(upper[0] + 1_000))
        );
        let later = rig
            .write(CHILD, request("later", &table, [add(&table, upper[1], 1)]))
            .unwrap();
        assert_eq!(later[0].tick, answer.unwrap()[0].tick + 1);
    }
}

#[test]
fn a_range_is_cut_with_exact_counts_and_can_then_leave() {
    for engine in ENGINES {
        let table = counts(2, true);
        let rig = Rig::new(engine, &[&table]);
        rig.fill(&table, 0..60);
        let whole = rig.group(GROUP).meta().descriptor.ranges[0].clone();
        let at = rig
            .group(GROUP)
            .split_point(&whole, rig.group(GROUP).bytes() / 3)
            .unwrap()
            .unwrap();
        assert_eq!(at, key(&table, 20));
        let cut = |id| {
            command::Kind::SplitRange(SplitRange {
                table: 2,
                at: at.clone().into(),
                id,
            })
        };
        assert!(rig.accepts(GROUP, cut(100_009)) && !rig.accepts(GROUP, cut(100_010)));
        assert!(rig.accepts(GROUP, split(CHILD, &[100_009])));
        let rig = rig.reopen();
        assert_eq!([GROUP, CHILD].map(|it| rig.counted(it)), [20, 40]);
        assert_eq!(
            [19, 20].map(|id| rig.read(CHILD, &table, id).is_ok()),
            [false, true]
        );
    }
}

#[test]
fn a_snapshot_that_overlaps_another_group_is_refused_until_that_has_split() {
    let table = counts(2, false);
    let source = Rig::new(ENGINES[0], &[&table]);
    let target = Rig::empty(ENGINES[0]);
    source.fill(&table, 0..200);
    target.install(GROUP, target.receive(&source, GROUP));
    let before_split = target.receive(&source, GROUP);
    source.accepts(GROUP, split(CHILD, &[4, 5, 6, 7]));
    source.accepts(CHILD, split(GroupId(5), &[7]));
    for descendant in [CHILD, GroupId(5)] {
        assert_eq!(
            target
                .store
                .rival(descendant, &target.receive(&source, descendant)),
            Some(GROUP)
        );
    }

    // The target learns of the split only by the parent's snapshot, so it drops the rows that left.
    target.install(GROUP, target.receive(&source, GROUP));
    assert_eq!(target.stored_rows(), 200 - upper(&table).len());
    for descendant in [GroupId(5), CHILD] {
        target.install(descendant, target.receive(&source, descendant));
    }
    assert_eq!(target.stored_rows(), 200);
    assert_eq!(target.store.rival(GROUP, &before_split), Some(CHILD));
}

#[test]
fn a_split_seeds_a_blank_child_but_not_one_that_was_removed() {
    for removed in [false, true] {
        let table = counts(2, false);
        let rig = Rig::new(ENGINES[0], &[&table]);
        rig.fill(&table, 0..200);
        rig.store.place(CHILD, ReplicaId(1)).unwrap();
        if removed {
            rig.store.remove(&rig.group(CHILD)).unwrap();
        }
        assert!(rig.accepts(GROUP, split(CHILD, &[4, 5, 6, 7])));
        let moved = upper(&table).len();
        assert_eq!(
            rig.store.group(CHILD).map(|_| rig.counted(CHILD) as usize),
            (!removed).then_some(moved)
        );
        assert_eq!(rig.stored_rows(), if removed { 200 - moved } else { 200 });
    }
}
