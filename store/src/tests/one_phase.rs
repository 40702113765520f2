//! Writes whose group holds all of a global index, beside intents and across a split.

use withy_model::{IndexKind, IndexSpec, Table, TableId, Value};
use withy_proto::store::operation::Action;
use withy_proto::store::request::Step;
use withy_proto::store::{
    Answer, Attempt, Commit, Operation, Request, SplitGroup, TxnStatus, command,
};

use super::ENGINES;
use super::rig::{GROUP, Rig, add, counts, put, request};
use crate::{EngineKind, GroupError};

const INDEX: TableId = TableId(3);

/// A group that holds `counts`, with a unique global index on `n`.
fn start(engine: EngineKind, kind: IndexKind) -> (Rig, Table) {
    let spec = IndexSpec::new("by_n", "counts", &["n"], kind).unique();
    let table = counts(2, false).with_index(INDEX, spec).unwrap();
    let rig = Rig::new(engine, &[table.index(INDEX).unwrap().entries(), &table]);
    assert!(!rig.group(GROUP).meta().holds_global_indexes(table.id()));
    assert!(rig.accepts(GROUP, command::Kind::Level(2)));
    (rig, table)
}

fn commit(
    rig: &Rig,
    table: &Table,
    operations: impl IntoIterator<Item = Operation>,
) -> Result<Vec<Answer>, GroupError> {
    let step = Some(Step::Commit(Commit {
        one_phase: true,
        ..Commit::default()
    }));
    let request = request("", table, operations);
    rig.write(GROUP, Request { step, ..request })
}

/// For each answer: `a` if it is to come again, `r` if it was refused, and otherwise `w`.
fn letters(answers: &[Answer]) -> String {
    let letter = |it: &Answer| match (it.again, &it.refusal) {
        (true, _) => 'a',
        (_, Some(_)) => 'r',
        _ => 'w',
    };
    answers.iter().map(letter).collect()
}

fn entries(rig: &Rig) -> u64 {
    let usage = rig.group(GROUP).usage();
    let of_index = usage.iter().filter(|it| it.table == INDEX.0);
    of_index.map(|it| it.rows).sum()
}

#[test]
fn writes_to_one_row_share_an_entry_and_each_sees_the_index_of_those_before() {
    for engine in ENGINES {
        for kind in [IndexKind::GlobalHash, IndexKind::GlobalRange] {
            let (rig, table) = start(engine, kind);
            let writes = [
                put(&table, 1, 10),
                add(&table, 1, 1),
                put(&table, 2, 11),
                put(&table, 2, 10),
                add(&table, 2, 1),
            ];
            assert_eq!(letters(&commit(&rig, &table, writes).unwrap()), "wwrwr");
            assert_eq!(rig.read(GROUP, &table, 2).unwrap(), Some(Value::Int(10)));
            assert_eq!(entries(&rig), 2);
        }
    }
}

#[test]
fn an_intent_on_an_entry_holds_up_its_write_and_all_after_it() {
    let (rig, table) = start(EngineKind::Fjall, IndexKind::GlobalHash);
    let index = table.index(INDEX).unwrap();
    let entry = withy_indexer::entry_of(index, b"row", &[9.into(), 20.into()]).unwrap();
    let step = |step| {
        let operation = Operation {
            table: INDEX.0,
            table_version: 1,
            key: entry.key.clone().into(),
            action: Some(Action::Put(entry.body.clone().into())),
            ..Operation::default()
        };
        let request = request("", &table, [operation]);
        let step = Some(step);
        rig.write(GROUP, Request { step, ..request }).unwrap()
    };
    step(Step::Prepare(Attempt {
        id: 7,
        ..Attempt::default()
    }));

    let writes = [put(&table, 1, 10), put(&table, 2, 20), put(&table, 2, 30)];
    let answers = commit(&rig, &table, writes.clone()).unwrap();
    assert_eq!(letters(&answers), "waa");
    let first_is_locked = commit(&rig, &table, writes[1..].to_vec());
    assert!(matches!(first_is_locked, Err(GroupError::Locked(Some(_)))));
    assert_eq!(rig.read(GROUP, &table, 2).unwrap(), None);

    step(Step::Resolve(TxnStatus {
        attempt: 7,
        ..TxnStatus::default()
    }));
    let answers = commit(&rig, &table, writes[1..].to_vec()).unwrap();
    assert_eq!(letters(&answers), "ww");
    assert_eq!(entries(&rig), 2);
}

#[test]
fn a_group_that_has_given_up_part_of_the_index_writes_nothing() {
    for (kind, partition) in [
        (IndexKind::GlobalHash, None),
        (IndexKind::GlobalRange, Some(100_000 + INDEX.0)),
    ] {
        let (rig, table) = start(EngineKind::Fjall, kind);
        let write = put(&table, 1, 10);
        let own = rig.group(GROUP).meta().partition_of(&table, &write.key);
        let other_bucket = u32::from(own.unwrap().0 == 0);
        let split = SplitGroup {
            child: 4,
            partitions: vec![partition.unwrap_or(other_bucket)],
        };
        assert!(rig.accepts(GROUP, command::Kind::SplitGroup(split)));
        assert_eq!(letters(&commit(&rig, &table, [write]).unwrap()), "a");
        assert_eq!(rig.counted(GROUP), 0);
    }
}
