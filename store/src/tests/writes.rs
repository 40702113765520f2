//! Applying writes and catalog changes.

use withy_model::{Column, Type, Value};
use withy_proto::store::{CatalogChange, Writes, catalog_change, command};

use super::ENGINES;
use super::rig::{GROUP, Rig, add, counts, delete, put, request};
use crate::GroupError;

#[test]
fn a_repeated_request_gets_its_first_answer_in_the_same_entry_a_later_one_and_after_a_restart() {
    for engine in ENGINES {
        let table = counts(2, false);
        let rig = Rig::new(engine, &[&table]);
        rig.fill(&table, 0..2);
        let once = request("once", &table, [add(&table, 1, 5), add(&table, 9, 5)]);
        let first = rig.entry(
            GROUP,
            Writes {
                requests: vec![once.clone(), once.clone()],
                ..Writes::default()
            },
        );
        assert_eq!(first[0], first[1]);
        assert_eq!(
            first[0].as_ref().unwrap()[1]
                .refusal
                .as_ref()
                .unwrap()
                .reason,
            "ROW_NOT_FOUND"
        );
        rig.fill(&table, 9..10);
        assert_eq!(rig.write(GROUP, once.clone()), first[0]);
        let rig = rig.reopen();
        assert_eq!(rig.write(GROUP, once), first[0]);
        assert_eq!(
            [1, 9].map(|id| rig.read(GROUP, &table, id).unwrap()),
            [Some(Value::Int(6)), Some(Value::Int(9))]
        );
    }
}

#[test]
fn an_id_that_is_used_again_for_another_row_does_not_swallow_the_write() {
    let table = counts(2, false);
    let rig = Rig::new(ENGINES[0], &[&table]);
    for id in [1, 2] {
        rig.write(GROUP, request("same", &table, [put(&table, id, 7)]))
            .unwrap();
    }
    assert_eq!(rig.read(GROUP, &table, 2).unwrap(), Some(Value::Int(7)));
}

#[test]
fn ids_age_only_by_the_time_that_their_own_leaders_logged() {
    let table = counts(2, false);
    let rig = Rig::new(ENGINES[0], &[&table]);
    rig.fill(&table, 0..1);
    let retry_after = |elapsed_ms, term, now_micros| {
        let requests = vec![request("once", &table, [add(&table, 0, 1)])];
        rig.entry(
            GROUP,
            Writes {
                promised: None,
                requests,
                now_micros,
                elapsed_ms,
                term,
            },
        );
        rig.read(GROUP, &table, 0).unwrap().unwrap()
    };
    assert_eq!(retry_after(0, 1, 0), Value::Int(1));
    assert_eq!(
        retry_after(60_000, 1, u64::MAX / 2),
        Value::Int(1),
        "a wall clock that jumps"
    );
    assert_eq!(
        retry_after(60_000, 0, 0),
        Value::Int(1),
        "time from another term"
    );
    assert_eq!(retry_after(1, 1, 0), Value::Int(2));
}

#[test]
fn versions_rise_even_if_the_wall_clock_goes_back() {
    let table = counts(2, false);
    let rig = Rig::new(ENGINES[0], &[&table]);
    let ticks = [500, 100, 900].map(|now_micros| {
        let requests = vec![request(
            &format!("at {now_micros}"),
            &table,
            [put(&table, 1, 1)],
        )];
        rig.entry(
            GROUP,
            Writes {
                requests,
                now_micros,
                ..Writes::default()
            },
        )[0]
        .as_ref()
        .unwrap()[0]
            .tick
    });
    assert_eq!(ticks, [500, 501, 900]);
}

#[test]
fn counts_are_exact_across_restarts_and_forgotten_records() {
    for engine in ENGINES {
        let table = counts(2, false);
        let mut rig = Rig::new(engine, &[&table]);
        rig.fill(&table, 0..50);
        rig.fill(&table, 40..60);
        rig.write(
            GROUP,
            request(
                "drop",
                &table,
                [delete(&table, 3), delete(&table, 3), delete(&table, 99)],
            ),
        )
        .unwrap();
        // Each row has a key, a tick, its table's version, the bits for NULL, and a number below
        // 64.
        let expected = (59, 59 * (8 + 8 + 1 + 1 + 1));
        for elapsed_ms in [0, 61_000, 0] {
            rig.entry(
                GROUP,
                Writes {
                    elapsed_ms,
                    term: 1,
                    ..Writes::default()
                },
            );
            rig = rig.reopen();
            assert_eq!((rig.counted(GROUP), rig.group(GROUP).bytes()), expected);
        }
        assert!(!rig.group(GROUP).remembers_requests());
    }
}

#[test]
fn a_request_on_another_definition_is_turned_away() {
    let table = counts(2, false);
    let rig = Rig::new(ENGINES[0], &[&table]);
    let wider = table
        .with_column(Column::new("more", Type::Int), 0)
        .unwrap();
    rig.change_catalog(
        GROUP,
        catalog_change::Kind::Define((&wider).into()),
        Vec::new(),
    );
    let error = rig
        .write(GROUP, request("old", &table, [put(&table, 1, 1)]))
        .unwrap_err();
    assert_eq!((error, rig.stored_rows()), (GroupError::OtherDefinition, 0));
}

#[test]
fn a_drop_clears_only_its_table_and_a_repeated_change_does_nothing() {
    for engine in ENGINES {
        let tables = [counts(2, false), counts(3, true), counts(4, false)];
        let rig = Rig::new(engine, &tables.each_ref());
        for table in &tables {
            rig.fill(table, 0..1_500);
        }
        for id in [2, 3] {
            rig.change_catalog(GROUP, catalog_change::Kind::Drop(id), Vec::new());
        }
        let repeat = CatalogChange {
            floor: 0,
            waits: false,
            number: 1,
            kind: Some(catalog_change::Kind::Drop(4)),
            ranges: Vec::new(),
        };
        assert!(!rig.accepts(GROUP, command::Kind::Catalog(repeat)));
        let rig = rig.reopen();
        assert_eq!((rig.stored_rows(), rig.counted(GROUP)), (1_500, 1_500));
        assert_eq!(rig.read(GROUP, &tables[2], 7).unwrap(), Some(Value::Int(7)));
    }
}
