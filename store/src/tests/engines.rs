//! What both engines must do, and fjall's ways of losing data in silence.

use std::collections::BTreeMap;
use std::fs;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use withy_model::KeyRange;

use crate::EngineKind;
use crate::engine::{self, Batch, Engine};

fn open(kind: EngineKind, folder: &tempfile::TempDir) -> std::io::Result<std::sync::Arc<dyn Engine>> {
    engine::open(kind, folder.path(), "rows", 16 << 20)
}

fn contents(engine: &dyn Engine, keys: &KeyRange, reverse: bool) -> Vec<(Vec<u8>, Vec<u8>)> {
    engine
        .view()
        .range(keys, reverse)
        .map(|pair| pair.map(|(key, value)| (key.to_vec(), value.to_vec())).unwrap())
        .collect()
}

fn keys() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(1..4u8, 1..4)
}

proptest! {
    #![proptest_config(Config { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_engine_is_an_ordered_map_across_ingestion_and_restarts(
        steps in prop::collection::vec((prop::collection::btree_map(keys(), any::<Option<u8>>(), 1..12), 0..8, keys(), keys()), 1..12),
    ) {
        for kind in super::ENGINES {
            let folder = tempfile::tempdir().unwrap();
            let (mut engine, mut model) = (open(kind, &folder).unwrap(), BTreeMap::new());
            for (changes, action, start, end) in steps.clone() {
                let batch: Batch = changes.iter().map(|(key, value)| (key[..].into(), value.map(|it| [it].into()))).collect();
                if action == 0 {
                    engine.ingest(Box::new(batch.into_iter().filter_map(|(key, value)| Some(Ok((key, value?)))))).unwrap();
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
                prop_assert_eq!(engine.get(&start).unwrap().map(|it| it[0]), model.get(&start).copied().flatten());
                let range = KeyRange { start, end: Some(end) };
                let held = model.iter().filter(|(key, _)| range.contains(key));
                let mut expected: Vec<_> = held.filter_map(|(key, value)| Some((key.clone(), vec![(*value)?]))).collect();
                prop_assert_eq!(&contents(&*engine, &range, false), &expected);
                expected.reverse();
                prop_assert_eq!(contents(&*engine, &range, true), expected);
            }
        }
    }
}

#[test]
fn sled_opens_once_its_last_user_has_let_go() {
    let folder = tempfile::tempdir().unwrap();
    let last = open(EngineKind::Sled, &folder).unwrap();
    last.commit(Batch::from([("a".into(), Some("1".into()))])).unwrap();
    last.sync().unwrap();
    // As late as sled's own threads may be on a busy machine.
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        drop(last);
    });
    assert_eq!(open(EngineKind::Sled, &folder).unwrap().get(b"a").unwrap(), Some("1".into()));
}

#[test]
fn a_frozen_view_keeps_later_writes_out() {
    let folder = tempfile::tempdir().unwrap();
    let engine = open(EngineKind::Fjall, &folder).unwrap();
    engine.commit(Batch::from([("a".into(), Some("1".into()))])).unwrap();
    let view = engine.view();
    engine.commit(Batch::from([("a".into(), None), ("b".into(), Some("2".into()))])).unwrap();
    let seen: Vec<_> = view.range(&KeyRange { start: vec![1], end: None }, false).map(Result::unwrap).collect();
    assert_eq!(seen, [("a".into(), "1".into())]);
}

#[test]
fn damage_anywhere_in_a_journal_is_refused_or_harmless() {
    let (folder, all) = (tempfile::tempdir().unwrap(), KeyRange { start: vec![1], end: None });
    let engine = open(EngineKind::Fjall, &folder).unwrap();
    for number in 1..4u8 {
        engine.commit(Batch::from([([number].into(), Some([number; 9].into()))])).unwrap();
        engine.sync().unwrap();
    }
    let expected = contents(&*engine, &all, false);
    // Opening again cuts off the zeros that the journal was made with.
    drop(engine);
    drop(open(EngineKind::Fjall, &folder).unwrap());
    let journal = folder.path().join("rows/0.jnl");
    let sound = fs::read(&journal).unwrap();
    let mut refusals = 0;
    for place in (0..sound.len()).step_by(3) {
        let mut damaged = sound.clone();
        damaged[place] ^= 0x04;
        fs::write(&journal, &damaged).unwrap();
        match open(EngineKind::Fjall, &folder) {
            Ok(engine) => assert_eq!(contents(&*engine, &all, false), expected, "byte {place}"),
            Err(_) => {
                assert_eq!(fs::read(&journal).unwrap(), damaged, "a refusal changed the journal");
                refusals += 1;
            }
        }
    }
    assert!(refusals > 50, "only {refusals} refusals");
}
