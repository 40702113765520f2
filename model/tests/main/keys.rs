//! Keys sort as their values do, and equal values have one encoding.

use std::cmp::Ordering;

use proptest::collection::vec;
use proptest::prelude::*;
use withy_model::{Reason, Table, Type, Value, key};

use crate::arbitrary::{any_type, bytes, key_type, seeded, table_of, value, values};
use crate::define;

/// The documented order. For floats it shares no code with the encoding.
fn order(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Float(a), Value::Float(b)) => a
            .partial_cmp(b)
            .unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())),
        _ => a.compare(b).unwrap(),
    }
}

fn order_all(a: &[Value], b: &[Value]) -> Ordering {
    a.iter()
        .zip(b)
        .fold(a.len().cmp(&b.len()), |so_far, (a, b)| {
            so_far.then(order(a, b))
        })
}

/// Types, and two keys of them that agree in some leading columns.
fn two_keys() -> impl Strategy<Value = (Vec<Type>, Vec<Value>, Vec<Value>)> {
    vec(key_type(), 1..5)
        .prop_flat_map(|types| (values(&types), values(&types), 0..types.len(), Just(types)))
        .prop_map(|(a, mut b, shared, types)| {
            b[..shared].clone_from_slice(&a[..shared]);
            (types, a, b)
        })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn one_column_keeps_order((ty, column) in key_type().prop_flat_map(|ty| (Just(ty), vec(value(ty), 8)))) {
        let table = table_of(&[ty], &[]);
        let keyed: Vec<_> = column.iter().map(|it| (it, table.encode_key(vec![it.clone()]).unwrap())).collect();
        for (a, a_key) in &keyed {
            for (b, b_key) in &keyed {
                prop_assert_eq!(a_key.cmp(b_key), order(a, b));
                prop_assert_eq!(a.compare(b), Some(order(a, b)));
                prop_assert_eq!(a_key.starts_with(b_key), a_key == b_key);
            }
        }
    }

    #[test]
    fn composite_keys_keep_order((types, a, b) in two_keys()) {
        let table = table_of(&types, &[]);
        let expected = order_all(&a, &b);
        prop_assert_eq!(table.encode_key(a).unwrap().cmp(&table.encode_key(b).unwrap()), expected);
    }

    #[test]
    fn keys_and_their_prefixes_round_trip((types, whole, _) in two_keys()) {
        let table = table_of(&types, &[]);
        let encoded = table.encode_key(whole.clone()).unwrap();
        for columns in 0..=whole.len() {
            let prefix = table.encode_key_prefix(&whole[..columns]).unwrap();
            prop_assert!(encoded.starts_with(&prefix));
            prop_assert_eq!(order_all(&table.decode_key_prefix(&prefix), &whole[..columns]), Ordering::Equal);
        }
    }

    #[test]
    fn only_a_whole_key_has_a_partition_key((types, whole, _) in two_keys()) {
        let table = table_of(&types, &[]);
        let encoded = table.encode_key(whole).unwrap();
        prop_assert_eq!(table.partition_key(&encoded), Some(&encoded[..]));
        for end in 0..encoded.len() {
            prop_assert!(table.partition_key(&encoded[..end]).is_none());
        }
    }

    #[test]
    fn any_bytes_decode_to_the_type_or_to_nothing(ty in any_type(), input in bytes(24)) {
        let mut rest = &input[..];
        if let Some(value) = key::decode(&mut rest, ty) {
            let mut again = Vec::new();
            key::encode(&value, &mut again);
            prop_assert_eq!(again.len() + rest.len(), input.len());
        }
    }
}

#[test]
fn every_spelling_of_a_number_is_one_key() {
    let spellings: [(&str, Vec<Value>); 4] = [
        (
            "k float",
            vec![0.0.into(), (-0.0).into(), 0.into(), "-0".into()],
        ),
        (
            "k float",
            vec![
                f64::NAN.into(),
                (-f64::NAN).into(),
                f64::from_bits(u64::MAX).into(),
                "nan".into(),
            ],
        ),
        (
            "k int",
            vec![(-20).into(), (-20.0).into(), "-20".into(), "-2e1".into()],
        ),
        (
            "k decimal(6,2)",
            vec!["1.5".into(), "1.500".into(), 1.5.into(), "15e-1".into()],
        ),
    ];
    for (column, values) in spellings {
        let table = define(column, &["k"]).unwrap();
        let keys: Vec<_> = values
            .into_iter()
            .map(|value| table.encode_key(vec![value]).unwrap())
            .collect();
        assert!(keys.iter().all(|key| *key == keys[0]), "{column}: {keys:?}");
    }
}

#[test]
fn a_key_that_does_not_suit_is_refused() {
    let table = define("a int, b text", &["a", "b"]).unwrap();
    let wrong: [Vec<Value>; 4] = [
        vec![1.into()],
        vec![1.into(), "x".into(), 2.into()],
        vec![1.into(), Value::Null],
        vec!["x".into(), "x".into()],
    ];
    for key in wrong {
        assert_eq!(
            table.encode_key(key).unwrap_err().reason,
            Reason::InvalidArgument
        );
    }
}

#[test]
fn the_key_limit_counts_values_not_escapes() {
    let zeros = |count: usize| Table::kv().encode_key(vec!["\0".repeat(count).into()]);
    assert!(zeros(4_096).is_ok());
    let error = zeros(4_097).unwrap_err();
    assert_eq!(error.reason, Reason::LimitExceeded);
    assert!(error.message.contains("4 KiB"), "{error}");
}
