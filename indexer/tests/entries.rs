//! Entries kept by `changes` and found by `key_range` give just the rows that a test of each one
//! would pick.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use withy_indexer::{Bounds, changes, entry_of, key_range, owner_of, row_of};
use withy_model::{IndexKind, IndexSpec, Table, TableId, TableSpec, Value, parse_columns};

fn table(spec: IndexSpec) -> Table {
    let columns = parse_columns("id int, a text, b int, c float").unwrap();
    Table::new(TableId(2), 1, TableSpec::new("t", columns, &["id"]))
        .unwrap()
        .with_index(TableId(3), spec)
        .unwrap()
}

fn text() -> impl Strategy<Value = &'static str> {
    select(vec!["", "\0", "\0\u{1}", "a", "a\0", "ab", "b"])
}

fn row() -> impl Strategy<Value = Vec<Value>> {
    (
        0..12i64,
        prop::option::of(text()),
        prop::option::of(-1..2i64),
    )
        .prop_map(|(id, a, b)| vec![id.into(), a.into(), b.into(), Value::Float(id as f64)])
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn lookups_equal_filters(writes in prop::collection::vec((row(), any::<bool>()), 0..40), a in text(), bound in -1..2i64) {
        let table = table(IndexSpec::new("i", "t", &["a", "b"], IndexKind::GlobalRange).include("c"));
        let index = &table.indexes()[0];
        let mut rows = BTreeMap::<_, Vec<Value>>::new();
        let mut entries = BTreeMap::new();
        for (row, is_kept) in writes {
            let key = table.row_key(&row).unwrap();
            let new = is_kept.then_some(row);
            for change in changes(&table, &key, rows.get(&key).map(Vec::as_slice), new.as_deref()) {
                match change.body {
                    Some(body) => entries.insert(change.key, body),
                    None => entries.remove(&change.key),
                };
            }
            rows.remove(&key);
            rows.extend(new.map(|row| (key, row)));
        }
        let text = |row: &[Value]| if let Value::Text(text) = &row[1] { Some(text.clone()) } else { None };
        let int = |row: &[Value]| if let Value::Int(int) = row[2] { Some(int) } else { None };
        let only_a = || Bounds { equal: vec![a.into()], ..Bounds::default() };
        type Test<'a> = Box<dyn Fn(&str, Option<i64>) -> bool + 'a>;
        let lookups: [(Bounds, Test); 6] = [
            (only_a(), Box::new(|x, _| x == a)),
            (Bounds { equal: vec![a.into(), bound.into()], ..only_a() }, Box::new(|x, y| x == a && y == Some(bound))),
            (Bounds { to: vec![bound.into()], ..only_a() }, Box::new(|x, y| x == a && y.is_some_and(|y| y < bound))),
            (Bounds { from: vec![bound.into()], ..only_a() }, Box::new(|x, y| x == a && y >= Some(bound))),
            (Bounds { prefix: Some(a.into()), ..Bounds::default() }, Box::new(|x, _| x.starts_with(a))),
            (Bounds { to: vec![a.into()], ..Bounds::default() }, Box::new(|x, _| x < a)),
        ];
        for (bounds, passes) in lookups {
            let keys = key_range(index, &bounds).unwrap();
            let found = entries.iter().filter(|(key, _)| keys.contains(key));
            let found: Vec<_> = found.map(|(key, body)| row_of(&table, index, key, body).unwrap()).collect();
            let mut expected: Vec<_> = rows.values().filter(|row| text(row).is_some_and(|x| passes(&x, int(row)))).cloned().collect();
            expected.sort_by_key(|row| (text(row), int(row)));
            prop_assert_eq!(found, expected, "{:?}", bounds);
        }
    }
}

/// A change of these bytes needs a new format.
#[test]
fn equal_terms_of_a_unique_global_index_meet_at_one_key_unless_they_hold_a_null() {
    let table = table(IndexSpec::new("i", "t", &["a", "b"], IndexKind::GlobalRange).unique());
    let index = &table.indexes()[0];
    let entry = |key: u8, b: Option<i64>| {
        entry_of(
            index,
            &[key],
            &[0.into(), "x".into(), b.into(), Value::Null],
        )
        .unwrap()
    };
    assert_eq!(entry(7, Some(-1)).key, entry(8, Some(-1)).key);
    assert_eq!(
        entry(7, Some(-1)).key,
        b"\x01x\0\xff\x01\x01\x7f\xff\xff\xff\xff\xff\xff\xff\0\x01\0\x01"
    );
    assert_eq!(entry(7, Some(-1)).body, b"\x01\0\x01\x07\x01x\x01");
    assert_eq!(entry(7, None).key, b"\x01x\0\xff\x01\0\xff\0\x01\x07\0\x01");
    for entry in [entry(7, Some(-1)), entry(7, None)] {
        assert_eq!(owner_of(index, &entry.key, &entry.body).unwrap(), [7]);
    }
}
