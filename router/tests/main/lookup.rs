//! The lookup table gives each key one route at most, and believes the higher epoch.

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use withy_model::{Descriptor, GroupId, KeyRange, PartitionId, RangePartition, Table, TableId};
use withy_router::{Lookup, Route};

use crate::{TABLE, define, seeded};

fn with_buckets(group: u64, epoch: u64, buckets: &[u32]) -> Descriptor {
    let buckets = buckets.iter().copied().map(PartitionId).collect();
    Descriptor {
        group: GroupId(group),
        epoch,
        buckets,
        ..Descriptor::default()
    }
}

/// A group with one range of one-byte keys. A start of 0 is no bound.
fn with_range(group: u64, epoch: u64, start: u8, end: Option<u8>) -> Descriptor {
    let keys = KeyRange {
        start: if start == 0 { Vec::new() } else { vec![start] },
        end: end.map(|end| vec![end]),
    };
    let ranges = vec![RangePartition {
        id: PartitionId(100_000 + group as u32),
        table: TABLE,
        keys,
    }];
    Descriptor {
        ranges,
        ..with_buckets(group, epoch, &[])
    }
}

fn owner(lookup: &Lookup, key: u8) -> Option<u64> {
    lookup
        .route(&define("k bytes", &["k"], "range"), &[key])
        .map(|route| route.group.0)
}

#[test]
fn the_higher_epoch_owns_a_bucket_in_either_order() {
    let parent = with_buckets(3, 1, &[0, 1, 99]);
    let child = with_buckets(4, 2, &[1, 2]);
    for descriptors in [
        [parent.clone(), child.clone()],
        [child.clone(), parent.clone()],
    ] {
        let lookup = Lookup::new(4, descriptors);
        let owners = [0, 1, 2, 3, 99].map(|bucket| {
            lookup
                .bucket_owner(PartitionId(bucket))
                .map(|group| group.0)
        });
        assert_eq!(owners, [Some(3), Some(4), Some(4), None, None]);
        assert_eq!(lookup.groups().collect::<Vec<_>>(), [&parent, &child]);
    }
}

#[test]
fn a_hashed_key_goes_to_the_owner_of_its_bucket() {
    let kv = Table::kv();
    let route = |key: &str| {
        Lookup::new(256, [with_buckets(3, 1, &[84])])
            .route(&kv, &kv.encode_key(vec![key.into()]).unwrap())
    };
    assert_eq!(
        route("Leeds"),
        Some(Route {
            partition: PartitionId(84),
            group: GroupId(3)
        })
    );
    assert_eq!(route("greeting"), None);
}

#[test]
fn a_stale_range_gives_way_to_its_halves() {
    let stale = with_range(3, 1, 0, None);
    let low = with_range(4, 2, 0, Some(5));
    let high = with_range(5, 2, 5, None);
    let lookup = Lookup::new(1, [stale, high, low]);
    assert_eq!(
        [0, 4, 5, 255].map(|key| owner(&lookup, key)),
        [Some(4), Some(4), Some(5), Some(5)]
    );
    assert_eq!(lookup.ranges(TABLE).len(), 2);
    assert!(lookup.ranges(TableId(8)).is_empty());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn routes_and_first_ranges_equal_brute_force(
        cuts in btree_set(1..12u8, 0..6),
        start in 0..12u8,
        length in proptest::option::of(1..6u8),
    ) {
        let starts: Vec<u8> = [0].into_iter().chain(cuts).collect();
        let group = |at: usize| with_range(at as u64, 1, starts[at], starts.get(at + 1).copied());
        let lookup = Lookup::new(1, (0..starts.len()).rev().map(group));
        let holder = |key: u8| starts.iter().rposition(|&start| start <= key).map(|at| at as u64);
        for key in 0..14 {
            prop_assert_eq!(owner(&lookup, key), holder(key));
        }
        let end = length.map(|length| start + length);
        let scanned = KeyRange { start: vec![start], end: end.map(|end| vec![end]) };
        let first = |reverse| lookup.first_range(TABLE, &scanned, reverse).map(|route| route.group.0);
        prop_assert_eq!(first(false), holder(start));
        prop_assert_eq!(first(true), holder(end.map_or(u8::MAX, |end| end - 1)));
    }

    #[test]
    fn overlapping_claims_leave_disjoint_ranges_with_the_newest_whole(claims in vec((0..10u8, 1..6u8), 1..7)) {
        let claim = |at: usize| with_range(at as u64, at as u64, claims[at].0, Some(claims[at].0 + claims[at].1));
        let lookup = Lookup::new(1, (0..claims.len()).map(claim));
        for pair in lookup.ranges(TABLE).windows(2) {
            prop_assert!(pair[0].0.keys.end.as_ref().is_some_and(|end| *end <= pair[1].0.keys.start));
        }
        let newest = claims.len() - 1;
        for key in 0..16u8 {
            let claims_key = |at: usize| claim(at).ranges[0].keys.contains(&[key]);
            let found = owner(&lookup, key);
            prop_assert!(found.is_none_or(|group| claims_key(group as usize)));
            prop_assert_eq!(found == Some(newest as u64), claims_key(newest));
        }
    }
}
