//! Sending and installing snapshots, and removing replicas.

use std::fs;

use withy_model::{ReplicaId, Value};

use super::ENGINES;
use super::rig::{GROUP, Rig, add, counts, delete, request};

#[test]
fn a_snapshot_replaces_older_rows_and_carries_request_ids() {
    for (from, to) in [(0, 1), (1, 0), (0, 0)] {
        let hashed = counts(2, false);
        let ranged = counts(3, true);
        let source = Rig::new(ENGINES[from], &[&hashed, &ranged]);
        let target = Rig::empty(ENGINES[to]);
        source.fill(&hashed, 0..9_000);
        source.fill(&ranged, 0..100);
        target.install(GROUP, target.receive(&source, GROUP));
        source
            .write(GROUP, request("gone", &hashed, [delete(&hashed, 5)]))
            .unwrap();
        let once = request("once", &ranged, [add(&ranged, 1, 10)]);
        let answer = source.write(GROUP, once.clone());
        target.install(GROUP, target.receive(&source, GROUP));

        target.store.engine.reclaim(u64::MAX, &|| true).unwrap();
        let target = target.reopen();
        assert_eq!(target.group(GROUP).applied(), source.group(GROUP).applied());
        assert_eq!(
            (target.stored_rows(), target.counted(GROUP)),
            (9_099, 9_099)
        );
        assert_eq!(target.read(GROUP, &hashed, 5).unwrap(), None);
        assert_eq!(target.write(GROUP, once), answer);
        assert_eq!(
            target.read(GROUP, &ranged, 1).unwrap(),
            Some(Value::Int(11))
        );
    }
}

#[test]
fn a_snapshot_holds_nothing_that_was_written_while_it_was_sent() {
    for engine in ENGINES {
        let table = counts(2, false);
        let source = Rig::new(engine, &[&table]);
        let target = Rig::empty(engine);
        source.fill(&table, 0..100);
        let mut export = source
            .store
            .export(&source.group(GROUP))
            .unwrap()
            .map(Result::unwrap);
        source.fill(&table, 100..200);
        target.store.place(GROUP, ReplicaId(1)).unwrap();
        target.install(
            GROUP,
            target
                .store
                .spool(export.next().unwrap())
                .unwrap()
                .fill(export)
                .unwrap(),
        );
        assert_eq!(target.stored_rows(), 100);
    }
}

#[test]
fn a_snapshot_that_is_cut_off_is_refused() {
    let table = counts(2, false);
    let rig = Rig::new(ENGINES[0], &[&table]);
    rig.fill(&table, 0..10_000);
    let mut export = rig
        .store
        .export(&rig.group(GROUP))
        .unwrap()
        .map(Result::unwrap);
    assert!(
        rig.store
            .spool(export.next().unwrap())
            .unwrap()
            .fill(export.take(1))
            .is_err()
    );
}

#[test]
fn an_install_that_a_crash_cut_short_is_done_again() {
    for engine in ENGINES {
        let table = counts(2, false);
        let source = Rig::new(engine, &[&table]);
        let target = Rig::new(engine, &[&table]);
        source.fill(&table, 0..300);
        target.fill(&table, 200..700);
        let spool = target.receive(&source, GROUP);
        let received = fs::read_dir(&target.store.snapshots.path)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        fs::copy(&received, received.with_file_name("3.ready")).unwrap();
        fs::copy(&received, received.with_file_name("partial")).unwrap();
        drop(spool);
        let target = target.reopen();
        assert_eq!((target.stored_rows(), target.counted(GROUP)), (300, 300));
        assert_eq!(
            fs::read_dir(&target.store.snapshots.path).unwrap().count(),
            0
        );
    }
}

#[test]
fn a_removed_replica_leaves_no_rows_and_never_comes_back() {
    for engine in ENGINES {
        let table = counts(2, false);
        let rig = Rig::new(engine, &[&table]);
        rig.fill(&table, 0..2_500);
        rig.store.remove(&rig.group(GROUP)).unwrap();
        let rig = rig.reopen();
        assert_eq!((rig.stored_rows(), rig.store.groups().len()), (0, 0));
        assert!(!rig.store.place(GROUP, ReplicaId(1)).unwrap());
        assert!(rig.store.place(GROUP, ReplicaId(2)).unwrap());
        assert!(rig.group(GROUP).meta().is_blank());
    }
}
