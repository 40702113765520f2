//! Which spans have a version, and what changes it.

use withy_proto::peer::Span;
use withy_proto::peer::span::Buckets;
use withy_proto::store::{SplitGroup, SplitRange, command};

use super::ENGINES;
use super::rig::{BUCKETS, GROUP, Rig, counts, delete, key, put, request};
use crate::SpanSource;

fn run(start: u32, end: u32) -> Span {
    Span {
        buckets: Some(Buckets { start, end }),
        ..Span::default()
    }
}

#[test]
fn every_write_gives_a_new_span_version_even_if_it_restores_the_size() {
    let table = counts(2, false);
    let other = counts(3, false);
    let rig = Rig::new(ENGINES[0], &[&table, &other]);
    let version = |rig: &Rig| {
        let source = SpanSource::new(rig.group(GROUP), table.id(), run(0, BUCKETS));
        source.unwrap().version().unwrap()
    };
    let mut seen = vec![version(&rig)];
    for (id, write) in [
        ("a", put(&table, 1, 5)),
        ("b", put(&table, 1, 6)),
        ("c", delete(&table, 1)),
    ] {
        rig.write(GROUP, request(id, &table, [write])).unwrap();
        assert!(!seen.contains(&version(&rig)), "{id}: {seen:?}");
        seen.push(version(&rig));
    }
    assert_eq!(
        seen.iter().map(|it| it.rows).collect::<Vec<_>>(),
        [0, 1, 1, 0]
    );
    rig.fill(&other, 0..10);
    assert_eq!(version(&rig.reopen()), seen[3]);
}

#[test]
fn only_whole_partitions_of_the_group_have_a_span_version() {
    let hashed = counts(2, false);
    let ranged = counts(3, true);
    let rig = Rig::new(ENGINES[0], &[&hashed, &ranged]);
    rig.fill(&hashed, 0..60);
    rig.fill(&ranged, 0..60);
    let rows = |table: &withy_model::Table, span: Span| {
        let source = SpanSource::new(rig.group(GROUP), table.id(), span)?;
        source.version().map(|it| it.rows)
    };
    let from_20 = Span {
        start: key(&ranged, 20).into(),
        ..Span::default()
    };
    assert_eq!(
        [
            rows(&hashed, run(0, BUCKETS)),
            rows(&ranged, Span::default())
        ],
        [Some(60); 2]
    );
    for part in [
        Span::default(),
        Span {
            index: 9,
            ..run(0, BUCKETS)
        },
        Span {
            keys: vec![key(&hashed, 1).into()],
            ..run(0, BUCKETS)
        },
        Span {
            start: key(&hashed, 20).into(),
            ..run(0, BUCKETS)
        },
    ] {
        assert_eq!(rows(&hashed, part.clone()), None, "{part:?}");
    }
    assert_eq!(
        [
            rows(&ranged, from_20.clone()),
            rows(&counts(4, false), run(0, 1))
        ],
        [None; 2]
    );

    let cut = SplitRange {
        table: 3,
        at: key(&ranged, 20).into(),
        id: 100_009,
    };
    assert!(rig.accepts(GROUP, command::Kind::SplitRange(cut)));
    assert!(rig.accepts(
        GROUP,
        command::Kind::SplitGroup(SplitGroup {
            child: 4,
            partitions: vec![7]
        })
    ));
    assert_eq!(
        [rows(&ranged, from_20), rows(&ranged, Span::default())],
        [Some(40), None]
    );
    assert_eq!(
        [7, 8].map(|end| rows(&hashed, run(0, end)).is_some()),
        [true, false]
    );
}
