//! What both engines must do, and the ways in which each could lose data or show half a batch.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use withy_model::KeyRange;

use crate::engine::{self, Batch, Engine, Slice};
use crate::{Disk, EngineKind};

fn open(
    kind: EngineKind,
    folder: &tempfile::TempDir,
) -> std::io::Result<std::sync::Arc<dyn Engine>> {
    engine::open(
        kind,
        &folder.path().join("rows"),
        16 << 20,
        &Disk::open(folder.path())?,
    )
}

fn contents(engine: &dyn Engine, keys: &KeyRange, reverse: bool) -> Vec<(Vec<u8>, Vec<u8>)> {
    engine
        .view()
        .range(keys, reverse)
        .map(|pair| {
            pair.map(|(key, value)| (key.to_vec(), value.to_vec()))
                .unwrap()
        })
        .collect()
}

fn keys() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(1..4u8, 1..4)
}

/// Changes to some keys, how they are written, and a range to read afterwards.
#[derive(Clone, Debug)]
struct Step {
    changes: BTreeMap<Vec<u8>, Option<u8>>,
    /// 0 ingests and restarts, 1 commits and restarts, and the others only commit.
    action: i32,
    range: KeyRange,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let changes = prop::collection::btree_map(keys(), any::<Option<u8>>(), 1..12);
    let step = (changes, 0..8i32, keys(), keys()).prop_map(|(changes, action, start, end)| Step {
        changes,
        action,
        range: KeyRange {
            start,
            end: Some(end),
        },
    });
    prop::collection::vec(step, 1..12)
}

/// Takes the steps on an engine and on a `BTreeMap`, and compares the two after each.
fn check_against_a_map(kind: EngineKind, steps: &[Step]) -> Result<(), TestCaseError> {
    let folder = tempfile::tempdir().unwrap();
    let mut engine = open(kind, &folder).unwrap();
    let mut model: BTreeMap<Vec<u8>, Option<u8>> = BTreeMap::new();
    for step in steps {
        let Step {
            changes,
            action,
            range,
        } = step.clone();
        let batch: Batch = changes
            .iter()
            .map(|(key, value)| (key[..].into(), value.map(|it| [it].into())))
            .collect();
        if action == 0 {
            let pairs = batch
                .into_iter()
                .filter_map(|(key, value)| Some(Ok((key, value?))));
            engine.ingest(Box::new(pairs)).unwrap();
            model.extend(changes.into_iter().filter(|(_, value)| value.is_some()));
        } else {
            engine.commit(batch).unwrap();
            model.extend(changes);
        }
        if action < 2 {
            engine.sync().unwrap();
            drop(engine);
            engine = open(kind, &folder).unwrap();
        }
        let found = engine.get(&range.start).unwrap().map(|it| it[0]);
        prop_assert_eq!(found, model.get(&range.start).copied().flatten());
        let held = model.iter().filter(|(key, _)| range.contains(key));
        let mut expected: Vec<_> = held
            .filter_map(|(key, value)| Some((key.clone(), vec![(*value)?])))
            .collect();
        prop_assert_eq!(&contents(&*engine, &range, false), &expected);
        expected.reverse();
        prop_assert_eq!(contents(&*engine, &range, true), expected);
    }
    Ok(())
}

proptest! {
    #![proptest_config(Config {
        cases: 12,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn an_engine_is_an_ordered_map_across_ingestion_and_restarts(steps in steps()) {
        for kind in super::ENGINES {
            check_against_a_map(kind, &steps)?;
        }
    }
}

#[test]
fn sled_opens_once_its_last_user_has_let_go() {
    let folder = tempfile::tempdir().unwrap();
    let last = open(EngineKind::Sled, &folder).unwrap();
    last.commit(Batch::from([("a".into(), Some("1".into()))]))
        .unwrap();
    last.sync().unwrap();
    // As late as sled's own threads may be on a busy machine.
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        drop(last);
    });
    assert_eq!(
        open(EngineKind::Sled, &folder).unwrap().get(b"a").unwrap(),
        Some("1".into())
    );
}

#[test]
fn a_frozen_view_keeps_later_writes_out() {
    let folder = tempfile::tempdir().unwrap();
    let engine = open(EngineKind::Fjall, &folder).unwrap();
    engine
        .commit(Batch::from([("a".into(), Some("1".into()))]))
        .unwrap();
    let view = engine.view();
    engine
        .commit(Batch::from([
            ("a".into(), None),
            ("b".into(), Some("2".into())),
        ]))
        .unwrap();
    let seen: Vec<_> = view
        .range(
            &KeyRange {
                start: vec![1],
                end: None,
            },
            false,
        )
        .map(Result::unwrap)
        .collect();
    assert_eq!(seen, [("a".into(), "1".into())]);
}

#[test]
fn once_a_read_has_seen_part_of_a_batch_later_reads_see_the_rest() {
    for kind in super::ENGINES {
        let folder = tempfile::tempdir().unwrap();
        let engine = open(kind, &folder).unwrap();
        let key = |number: u16| Slice::from([&[1][..], &number.to_be_bytes()].concat());
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for round in 0..300u16 {
                    engine
                        .commit(
                            (0..300)
                                .map(|it| (key(it), Some(round.to_be_bytes().into())))
                                .collect(),
                        )
                        .unwrap();
                }
                is_done.store(true, Ordering::Relaxed);
            });
            while !is_done.load(Ordering::Relaxed) {
                let [first, last] = [0, 299].map(|number| engine.view().get(&key(number)).unwrap());
                assert!(first <= last, "{kind}: {first:?}, and then {last:?}");
            }
        });
    }
}

#[test]
fn sled_keeps_large_values_and_long_keys_out_of_the_files_that_it_never_syncs() {
    let folder = tempfile::tempdir().unwrap();
    let engine = open(EngineKind::Sled, &folder).unwrap();
    let mut model = BTreeMap::new();
    for step in 0..300usize {
        let key = vec![1 + (step % 60) as u8; 8 << 10];
        let value = (step % 7 > 0)
            .then(|| vec![step as u8; [8 << 10, 16 << 10, 70_000, 1 << 20][step % 9 % 4]]);
        engine
            .commit(Batch::from([(
                key[..].into(),
                value.as_deref().map(Slice::new),
            )]))
            .unwrap();
        model.insert(key, value);
        assert_eq!(
            fs::read_dir(folder.path().join("rows/blobs"))
                .unwrap()
                .count(),
            0,
            "after step {step}"
        );
    }
    engine.sync().unwrap();
    drop(engine);
    let engine = open(EngineKind::Sled, &folder).unwrap();
    let expected: Vec<_> = model
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect();
    assert!(contents(&*engine, &KeyRange::default(), false) == expected);
}

#[test]
fn giving_space_back_changes_no_key_under_writes_and_across_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let mut engine = open(EngineKind::Fjall, &folder).unwrap();
    let mut model = BTreeMap::new();
    let key = |number: u32| [&[1][..], &number.to_be_bytes()].concat();
    let mut change =
        |engine: &dyn Engine, numbers: &mut dyn Iterator<Item = u32>, fill: Option<u8>| {
            for number in numbers {
                engine
                    .commit(Batch::from([(
                        key(number).into(),
                        fill.map(|it| [it; 500].into()),
                    )]))
                    .unwrap();
                model.insert(key(number), fill);
            }
        };
    let stored_bytes = || {
        let tables = fs::read_dir(folder.path().join("rows/tables"))
            .unwrap()
            .flatten();
        tables
            .map(|file| file.metadata().map_or(0, |it| it.len()))
            .sum::<u64>()
    };
    change(&*engine, &mut (0..20_000), Some(1));
    change(&*engine, &mut (0..20_000).step_by(7), Some(2));
    engine.sync().unwrap();
    let early = engine.view();
    change(
        &*engine,
        &mut (0..20_000).filter(|number| number % 5 > 0),
        None,
    );
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(engine.reclaim(u64::MAX, &|| true).unwrap()));
        change(&*engine, &mut (0..20_000).step_by(50), Some(3));
        change(&*engine, &mut (5..20_000).step_by(50), None);
    });
    assert_eq!(
        early
            .range(&KeyRange::default(), false)
            .map(Result::unwrap)
            .count(),
        20_000
    );
    drop(early);
    engine.sync().unwrap();
    assert!(engine.reclaim(u64::MAX, &|| true).unwrap());
    drop(engine);
    engine = open(EngineKind::Fjall, &folder).unwrap();
    let expected: Vec<_> = model
        .into_iter()
        .filter_map(|(key, fill)| Some((key, vec![fill?; 500])))
        .collect();
    assert!(contents(&*engine, &KeyRange::default(), false) == expected);
    assert!(
        stored_bytes() < 3_000_000,
        "{} bytes hold 3,600 rows",
        stored_bytes()
    );
}

#[test]
fn a_row_shows_among_many_that_were_deleted_and_an_older_view_still_has_those() {
    let folder = tempfile::tempdir().unwrap();
    let engine = open(EngineKind::Fjall, &folder).unwrap();
    let key = |number: u32| Slice::from([&[7][..], &number.to_be_bytes()].concat());
    let write = |numbers: std::ops::Range<u32>, value: Option<&str>| {
        let batch = numbers.map(|number| (key(number), value.map(Slice::from)));
        engine.commit(batch.collect()).unwrap();
    };
    let all = KeyRange::prefix(&[7]);
    let ends = |view: &dyn engine::View| {
        [false, true].map(|reverse| view.range(&all, reverse).next().unwrap().unwrap().0)
    };
    write(0..60_000, Some("row"));
    let before = engine.view();
    write(0..29_000, None);
    write(31_000..60_000, None);
    for (first, last) in [(29_000, 30_999), (20_000, 40_000), (3, 59_000)] {
        write(first..first + 1, Some("again"));
        write(last..last + 1, Some("again"));
        // The first scan steps over the tombstones, and the second jumps.
        for _ in 0..2 {
            assert_eq!(ends(&*engine.view()), [key(first), key(last)]);
        }
    }
    assert_eq!(ends(&*before), [key(0), key(59_999)]);
    let pairs = [Ok((key(1), Slice::from("ingested")))];
    engine.ingest(Box::new(pairs.into_iter())).unwrap();
    assert_eq!(ends(&*engine.view())[0], key(1));
}
