//! The old versions that snapshots keep.

use withy_model::KeyRange;
use withy_proto::store::pin_change::{Kind, Tables};
use withy_proto::store::{PinChange, command};

use super::ENGINES;
use super::rig::{GROUP, Rig, counts, put, request};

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
