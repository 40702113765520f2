//! Steps of a transaction that come twice, late, or across a split; and a group that is reset.

use withy_model::{GroupId, Table, Value};
use withy_proto::peer::Done;
use withy_proto::store::request::Step;
use withy_proto::store::{
    Attempt, Commit, Operation, Request, Reset, SplitGroup, TableKey, TxnStatus, Writes, command,
};

use super::ENGINES;
use super::rig::{BUCKETS, GROUP, Rig, add, counts, key, put, request};
use crate::GroupError;
use crate::raft::Outcome;

fn apply_step(
    rig: &Rig,
    group: GroupId,
    table: &Table,
    step: Step,
    operations: Vec<Operation>,
) -> Result<Done, GroupError> {
    let operations = operations.into_iter().map(|it| Operation {
        table: table.id().0,
        table_version: 1,
        ..it
    });
    let request = Request {
        step: Some(step),
        ..request("", table, operations)
    };
    match rig.apply(
        group,
        command::Kind::Writes(Writes {
            requests: vec![request],
            ..Writes::default()
        }),
    ) {
        Outcome::Written(mut results) => results.remove(0),
        other => panic!("{other:?}"),
    }
}

fn attempt(table: &Table, id: u64) -> Attempt {
    Attempt {
        id,
        start_micros: id,
        home: Some(TableKey {
            table: table.id().0,
            key: key(table, 0).into(),
        }),
    }
}

#[test]
fn a_repeated_prepare_neither_loses_a_write_nor_brings_it_back() {
    for engine in ENGINES {
        let table = counts(2, false);
        let rig = Rig::new(engine, &[&table]);
        let step = |rig: &Rig, step| {
            apply_step(rig, GROUP, &table, step, vec![put(&table, 1, 10)]).unwrap()
        };
        let tick = step(&rig, Step::Prepare(attempt(&table, 7))).tick;
        let status = TxnStatus {
            attempt: 7,
            tick,
            ..TxnStatus::default()
        };

        step(&rig, Step::Prepare(attempt(&table, 7)));
        let rig = rig.reopen();
        let refusal = rig
            .write(GROUP, request("a", &table, [put(&table, 1, 20)]))
            .unwrap_err();
        assert!(
            matches!(refusal, GroupError::Locked(Some(_))),
            "{refusal:?}"
        );
        assert_eq!(rig.read(GROUP, &table, 1).unwrap(), None);
        step(&rig, Step::Resolve(status.clone()));
        assert_eq!(rig.read(GROUP, &table, 1).unwrap(), Some(Value::Int(10)));

        rig.write(GROUP, request("b", &table, [put(&table, 1, 20)]))
            .unwrap();
        step(&rig, Step::Prepare(attempt(&table, 7)));
        step(&rig, Step::Resolve(status));
        assert_eq!(
            (
                rig.read(GROUP, &table, 1).unwrap(),
                rig.group(GROUP).unresolved()
            ),
            (Some(Value::Int(20)), 0)
        );
    }
}

#[test]
fn an_attempt_commits_only_in_its_own_term_and_its_record_follows_its_home() {
    let table = counts(2, false);
    let rig = Rig::new(ENGINES[0], &[&table]);
    let commit = |term| {
        let commit = Commit {
            atomic: true,
            attempt: Some(attempt(&table, 7)),
            term,
            tick: 500,
            ..Commit::default()
        };
        apply_step(
            &rig,
            GROUP,
            &table,
            Step::Commit(commit),
            vec![put(&table, 0, 10)],
        )
    };
    let inquire = |group| {
        apply_step(
            &rig,
            group,
            &table,
            Step::Inquire(attempt(&table, 7)),
            Vec::new(),
        )
        .map(|it| it.status)
    };
    assert_eq!(commit(0).unwrap_err(), GroupError::Blocked);
    assert_eq!(
        (inquire(GROUP), rig.read(GROUP, &table, 0).unwrap()),
        (Ok(None), None)
    );
    let status = commit(1).unwrap().status;
    assert_eq!(status.as_ref().map(|it| it.tick), Some(500));

    rig.apply(
        GROUP,
        command::Kind::SplitGroup(SplitGroup {
            child: 4,
            partitions: (0..BUCKETS).collect(),
        }),
    );
    assert_eq!(inquire(GROUP).unwrap_err(), GroupError::NotOwner);
    assert_eq!(
        (inquire(GroupId(4)), rig.group(GROUP).unresolved()),
        (Ok(status), 0)
    );
}

/// Whoever learns that the attempt has committed shows its writes in other groups, so the home's
/// own must show by then.
#[test]
fn a_commit_shows_no_sooner_than_the_rows_of_its_home() {
    for engine in ENGINES {
        let table = counts(2, false);
        let rig = Rig::new(engine, &[&table]);
        let commit = Commit {
            atomic: true,
            attempt: Some(attempt(&table, 7)),
            term: 1,
            ..Commit::default()
        };
        // So many rows that the engine takes a while to store them.
        let puts = (0..5_000).map(|id| put(&table, id, 10)).collect();
        std::thread::scope(|scope| {
            let applying = scope
                .spawn(|| apply_step(&rig, GROUP, &table, Step::Commit(commit), puts).unwrap());
            while rig.group(GROUP).txn_status(7).is_none() && !applying.is_finished() {
                std::hint::spin_loop();
            }
            assert_eq!(
                rig.read(GROUP, &table, 4_999).unwrap(),
                Some(Value::Int(10))
            );
        });
    }
}

#[test]
fn a_reset_drops_the_rows_and_intents_that_the_group_gives_up() {
    for engine in ENGINES {
        let dropped = counts(2, false);
        let ranged = counts(3, true);
        let rig = Rig::new(engine, &[&dropped, &ranged]);
        rig.fill(&dropped, 0..10);
        rig.fill(&ranged, 0..10);
        apply_step(
            &rig,
            GROUP,
            &ranged,
            Step::Prepare(attempt(&ranged, 7)),
            vec![put(&ranged, 8, 0)],
        )
        .unwrap();

        let mut descriptor = rig.group(GROUP).meta().descriptor.clone();
        descriptor.ranges[0].keys.end = Some(key(&ranged, 4));
        let reset = Reset {
            descriptor: Some(descriptor.into()),
            tables: vec![(&ranged).into()],
        };
        assert!(rig.accepts(GROUP, command::Kind::Reset(reset.clone())));
        assert!(!rig.accepts(GROUP, command::Kind::Reset(reset)));
        assert_eq!(
            (
                rig.counted(GROUP),
                rig.stored_rows(),
                rig.group(GROUP).unresolved()
            ),
            (4, 4, 0)
        );
        assert_eq!(rig.read(GROUP, &ranged, 3).unwrap(), Some(Value::Int(3)));
        assert_eq!(
            rig.read(GROUP, &ranged, 4).unwrap_err(),
            GroupError::NotOwner
        );
    }
}

#[test]
fn a_combined_attempt_writes_the_turns_that_committed_each_at_its_own_tick() {
    let table = counts(2, false);
    let rig = Rig::new(ENGINES[0], &[&table]);
    rig.fill(&table, 1..3);
    let turn = |turn, operation| Operation { turn, ..operation };
    let operations = vec![
        add(&table, 1, 10),
        turn(1, add(&table, 1, 100)),
        turn(1, add(&table, 2, 100)),
        turn(2, add(&table, 2, 1_000)),
        turn(3, add(&table, 3, 1)),
        turn(4, add(&table, 1, 1)),
    ];
    let step = |step| apply_step(&rig, GROUP, &table, step, operations.clone()).unwrap();
    let prepared = step(Step::Prepare(attempt(&table, 7)));
    let stops = prepared.answers[3..].iter();
    let stops: Vec<_> = stops.map(|it| (it.refusal.is_some(), it.again)).collect();
    assert_eq!(stops, [(false, false), (true, false), (false, true)]);

    // Another group stopped at the third turn.
    step(Step::Resolve(TxnStatus {
        attempt: 7,
        tick: prepared.tick,
        last_turn: 1,
        ..TxnStatus::default()
    }));
    let read = |id| rig.read(GROUP, &table, id).unwrap();
    assert_eq!([1, 2].map(read), [111, 102].map(|n| Some(Value::Int(n))));
    let group = rig.group(GROUP);
    assert_eq!((group.clock(), group.unresolved()), (prepared.tick + 1, 0));
}

#[test]
fn a_home_commits_the_turns_before_the_first_that_is_refused_or_a_retry() {
    let table = counts(2, false);
    let rig = Rig::new(ENGINES[0], &[&table]);
    rig.fill(&table, 0..1);
    let txn = |id: &str, row, commit| Request {
        step: Some(Step::Commit(Commit {
            atomic: true,
            ..commit
        })),
        ..request(id, &table, [add(&table, row, 1)])
    };
    let last_turn = |number, id, followers: [(&str, i64); 3]| {
        let commit = Commit {
            attempt: Some(attempt(&table, number)),
            term: 1,
            followers: followers
                .map(|(id, row)| txn(id, row, Commit::default()))
                .into(),
            ..Commit::default()
        };
        rig.write(GROUP, txn(id, 0, commit)).unwrap();
        rig.group(GROUP).txn_status(number).unwrap().last_turn
    };
    assert_eq!(last_turn(1, "a", [("b", 0), ("c", 9), ("d", 0)]), 1);
    assert_eq!(last_turn(2, "e", [("b", 0), ("f", 0), ("g", 0)]), 0);
    assert_eq!(last_turn(3, "h", [("i", 0), ("j", 0), ("k", 0)]), 3);
    assert_eq!(rig.read(GROUP, &table, 0).unwrap(), Some(Value::Int(7)));
}
