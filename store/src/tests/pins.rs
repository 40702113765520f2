//! The old versions that snapshots keep.

use withy_model::{GroupId, KeyRange, SnapshotId, Table, Value, stored};
use withy_proto::peer;
use withy_proto::store::pin_change::{Kind, Tables};
use withy_proto::store::{Pin, PinChange, Promised, SplitGroup, Writes, command};

use super::ENGINES;
use super::rig::{BUCKETS, GROUP, Rig, counts, key, put, request};

#[test]
fn old_versions_go_with_the_last_pin() {
    for engine in ENGINES {
        let table = counts(2, false);
        let rig = Rig::new(engine, &[&table]);
        rig.fill(&table, 0..10);
        let kept_after = |id, kind| {
            assert!(rig.accepts(
                GROUP,
                command::Kind::Pin(PinChange {
                    id,
                    lease_ms: 1_000,
                    kind: Some(kind)
                })
            ));
            rig.store.clearing.finish().unwrap();
            rig.store
                .engine
                .view()
                .range(&KeyRange::prefix(b"o"), false)
                .count()
        };
        let open = || {
            Kind::Open(Tables {
                ids: vec![table.id().0],
            })
        };
        for round in ["first", "second"] {
            assert_eq!(kept_after(1, open()), 0);
            rig.write(
                GROUP,
                request(round, &table, (0..4).map(|id| put(&table, id, -1))),
            )
            .unwrap();
            let changes = [(2, open()), (1, Kind::Close(true)), (2, Kind::Close(true))];
            assert_eq!(changes.map(|(id, kind)| kept_after(id, kind)), [4, 4, 0]);
        }
    }
}

/// Sets the rows 0 to 3 to `n` in an entry that brings a snapshot of the present, and closes others.
fn overwrite(rig: &Rig, table: &Table, n: i64, closed: &[u64]) -> SnapshotId {
    let tick = rig.group(GROUP).clock();
    let pin = Pin {
        id: n as u64,
        tables: vec![table.id().0],
        tick,
        expires_ms: 1_000,
        ..Pin::default()
    };
    let writes = Writes {
        requests: vec![request(
            &n.to_string(),
            table,
            (0..4).map(|id| put(table, id, n)),
        )],
        promised: Some(Promised {
            open: vec![pin],
            closed: closed.to_vec(),
            ..Promised::default()
        }),
        ..Writes::default()
    };
    rig.entry(GROUP, writes);
    SnapshotId {
        number: n as u64,
        tick: Some(tick),
    }
}

fn read_at(rig: &Rig, group: GroupId, table: &Table, snapshot: SnapshotId) -> Option<Value> {
    let get = peer::Get {
        table: table.id().0,
        table_version: table.version(),
        keys: vec![key(table, 1).into()],
        snapshot: snapshot.number,
        snapshot_tick: snapshot.tick?,
        ..peer::Get::default()
    };
    let row = rig.group(group).get(&get).ok()?.rows.remove(0);
    let (_, body) = stored::split(&row).unwrap();
    Some(table.decode_row(&get.keys[0], body).unwrap().remove(1))
}

#[test]
fn while_snapshots_overlap_only_the_versions_that_they_read_stay() {
    for engine in ENGINES {
        let table = counts(2, false);
        let rig = Rig::new(engine, &[&table]);
        rig.fill(&table, 0..10);
        let lasting = overwrite(&rig, &table, 100, &[]);
        let mut last = overwrite(&rig, &table, 101, &[]);
        for n in 102..120 {
            let next = overwrite(&rig, &table, n, &[last.number]);
            rig.store.sweep_old_versions(&rig.group(GROUP)).unwrap();
            let view = rig.store.engine.view();
            assert_eq!(view.range(&KeyRange::prefix(b"o"), false).count(), 8);
            let read = [lasting, last, next].map(|it| read_at(&rig, GROUP, &table, it));
            assert_eq!(read, [Some(Value::Int(1)), None, Some(Value::Int(n - 1))]);
            last = next;
        }
    }
}

#[test]
fn the_new_half_of_a_split_keeps_what_its_parent_may_have_promised() {
    let table = counts(2, false);
    let rig = Rig::new(ENGINES[0], &[&table]);
    rig.fill(&table, 0..10);
    overwrite(&rig, &table, 100, &[]);
    let unlogged = SnapshotId {
        number: 7,
        tick: Some(rig.group(GROUP).clock()),
    };
    let split = SplitGroup {
        child: 4,
        partitions: (0..BUCKETS).collect(),
    };
    assert!(rig.accepts(GROUP, command::Kind::SplitGroup(split)));
    let child = GroupId(4);
    let later = request("later", &table, [put(&table, 1, 200)]);
    rig.write(child, later).unwrap();
    assert_eq!(
        read_at(&rig, child, &table, unlogged),
        Some(Value::Int(100))
    );
}
