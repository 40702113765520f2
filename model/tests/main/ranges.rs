//! Key ranges hold just the keys that a test of each one would pick.

use std::cmp::Ordering;

use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use withy_model::{KeyRange, Reason, Value};

use crate::arbitrary::{bytes, seeded};
use crate::define;

const INTS: [i64; 4] = [i64::MIN, -1, 255, i64::MAX];
const BYTES: [&[u8]; 9] = [
    b"",
    b"\0",
    b"\0\0",
    b"\0\x01",
    b"\0\xff",
    b"a",
    b"a\0",
    b"\xff",
    b"\xff\xff",
];

fn every_key() -> Vec<Vec<Value>> {
    let mut keys = Vec::new();
    for a in INTS {
        for b in BYTES {
            keys.extend(INTS.map(|c| vec![Value::Int(a), Value::from(b), Value::Int(c)]));
        }
    }
    keys
}

/// Compares as many columns as `bound` has.
fn against(columns: &[Value], bound: &[Value]) -> Ordering {
    columns
        .iter()
        .zip(bound)
        .fold(Ordering::Equal, |so_far, (a, b)| {
            so_far.then(a.compare(b).unwrap())
        })
}

fn range() -> impl Strategy<Value = KeyRange> {
    (bytes(2), option::of(bytes(2))).prop_map(|(start, end)| KeyRange { start, end })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn without_leaves_just_the_keys_in_no_other_range(whole in range(), a in range(), b in range(), key in bytes(3)) {
        let holding = whole.without([&a, &b]).iter().filter(|part| part.contains(&key)).count();
        prop_assert_eq!(holding, usize::from(whole.contains(&key) && !a.contains(&key) && !b.contains(&key)));
    }

    #[test]
    fn key_range_equals_brute_force(
        (equal, fixed) in (select(every_key()), select(vec![0usize, 1, 1, 2, 3])),
        prefix in option::of(select(BYTES.to_vec())),
        (from, from_columns) in (select(every_key()), 0..=3usize),
        (to, to_columns) in (select(every_key()), 0..=3usize),
    ) {
        let table = define("a int, b bytes, c int", &["a", "b", "c"]).unwrap();
        let equal = &equal[..fixed];
        let from = &from[fixed..from_columns.max(fixed)];
        let to = &to[fixed..to_columns.max(fixed)];
        let prefix = prefix.filter(|_| fixed == 1);
        let range = table.key_range(equal, prefix.map(Value::from), from, to).unwrap();
        for key in every_key() {
            let expected = against(&key, equal).is_eq()
                && prefix.is_none_or(|prefix| matches!(&key[1], Value::Bytes(bytes) if bytes.starts_with(prefix)))
                && against(&key[fixed..], from).is_ge()
                && (to.is_empty() || against(&key[fixed..], to).is_lt());
            prop_assert_eq!(range.contains(&table.encode_key(key.clone()).unwrap()), expected, "{:?}", key);
        }
    }

    #[test]
    fn operations_on_ranges_agree_with_their_keys(a in range(), b in range(), prefix in bytes(2), key in bytes(3)) {
        prop_assert_eq!(KeyRange::prefix(&prefix).contains(&key), key.starts_with(&prefix));
        prop_assert_eq!(a.intersect(&b).contains(&key), a.contains(&key) && b.contains(&key));
        prop_assert_eq!(a.is_empty(), !a.contains(&a.start));
        let inner = key.strip_prefix(&prefix[..]);
        prop_assert_eq!(a.under(&prefix).contains(&key), inner.is_some_and(|inner| a.contains(inner)));
    }

    #[test]
    fn a_scan_resumes_at_its_next_row(all in range(), next in bytes(2), key in bytes(3), reverse in any::<bool>()) {
        let left = all.resumed(&KeyRange::cut_before(&next, reverse), reverse);
        let is_to_come = if reverse { key <= next } else { key >= next };
        prop_assert_eq!(left.contains(&key), all.contains(&key) && is_to_come);
    }
}

#[test]
fn a_prefix_is_for_text_or_bytes() {
    let table = define("a text, b int", &["a", "b"]).unwrap();
    let range = table.key_range(&[], Some("Le".into()), &[], &[]).unwrap();
    let holds =
        |town: &str| range.contains(&table.encode_key(vec![town.into(), 1.into()]).unwrap());
    assert_eq!(
        ["L", "Le", "Leeds", "Lf"].map(holds),
        [false, true, true, false]
    );
    let error = table
        .key_range(&["Leeds".into()], Some("1".into()), &[], &[])
        .unwrap_err();
    assert_eq!(error.reason, Reason::InvalidArgument);
}
