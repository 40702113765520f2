//! A key's hash partition is part of the stored format, and depends on its partition columns alone.

use proptest::prelude::*;
use withy_model::{Origin, RequestId, Table, Value};
use withy_router::{bucket_of, uses_buckets};

use crate::{define, seeded};

fn bucket(table: &Table, key: &[Value], count: u32) -> Option<u32> {
    bucket_of(table, &table.encode_key_prefix(key).unwrap(), count).map(|partition| partition.0)
}

/// The hashes are those that the reference implementation of XXH3 gives for the encoded keys.
#[test]
fn buckets_of_format_1() {
    let kv = Table::kv();
    let ints = define("k int", &["k"], "hash");
    let flights = |partitioning: &str| {
        define(
            "carrier text, flight int",
            &["carrier", "flight"],
            partitioning,
        )
    };
    let pinned: [(&Table, Vec<Value>, u64); 8] = [
        (&kv, vec!["".into()], 0xd664_5fc3_051a_9457),
        (&kv, vec!["Leeds".into()], 0x3ca7_e210_3ed5_ae54),
        (&kv, vec!["a\0b".into()], 0xd714_4e7d_d067_41a0),
        (&kv, vec!["x".repeat(300).into()], 0xa34f_a9a0_17cd_26c8),
        (&ints, vec![1.into()], 0xce5e_29c5_f1ee_5d11),
        (&ints, vec![(-1).into()], 0xf832_fc1d_899f_e591),
        (
            &flights("hash"),
            vec!["UA".into(), 1545.into()],
            0xf3ac_4cf2_1dee_45d4,
        ),
        (
            &flights("hash:carrier"),
            vec!["UA".into(), 1545.into()],
            0x4b5d_b7c2_4500_732e,
        ),
    ];
    for (table, key, hash) in pinned {
        for count in [1, 256, 1_000, 16_384] {
            assert_eq!(
                bucket(table, &key, count).map(u64::from),
                Some(hash % u64::from(count)),
                "{key:?}"
            );
        }
    }
    let dealt = define("a int", &[], "round-robin");
    assert_eq!(
        bucket(
            &dealt,
            &["ffffffff-ffff-8fff-bfff-ffff000004d2".into()],
            1_000
        ),
        Some(234)
    );
}

#[test]
fn equal_values_have_one_bucket() {
    let pairs: [(&str, Value, Value); 4] = [
        ("k float", 0.0.into(), (-0.0).into()),
        ("k float", f64::NAN.into(), f64::from_bits(u64::MAX).into()),
        ("k int", (-7).into(), "-7.0".into()),
        ("k decimal(6,2)", "1.5".into(), "1.500".into()),
    ];
    for (column, a, b) in pairs {
        let table = define(column, &["k"], "hash");
        assert_eq!(
            bucket(&table, &[a], 16_384).unwrap(),
            bucket(&table, &[b], 16_384).unwrap(),
            "{column}"
        );
    }
}

#[test]
fn ranges_and_short_keys_have_no_bucket() {
    for (partitioning, is_hashed) in [("hash", true), ("range", false), ("replicated", false)] {
        let table = define("a text, b int", &["a", "b"], partitioning);
        assert_eq!(uses_buckets(&table), is_hashed);
        assert_eq!(
            bucket(&table, &["x".into(), 1.into()], 256).is_some(),
            is_hashed
        );
        assert_eq!(bucket(&table, &["x".into()], 256), None);
    }
}

#[test]
fn rising_keys_spread_evenly() {
    let table = define("k int", &["k"], "hash");
    let mut counts = [0; 16];
    for key in 0..16_000 {
        counts[bucket(&table, &[Value::Int(key)], 16).unwrap() as usize] += 1;
    }
    assert!(
        counts.iter().all(|count| (850..1_150).contains(count)),
        "{counts:?}"
    );
}

#[test]
fn round_robin_deals_a_batch_in_turn() {
    let table = define("a int", &[], "round-robin");
    let dealt = |number: u32| {
        let origin = Origin {
            request: RequestId::default(),
            number,
            now_micros: 0,
        };
        bucket(
            &table,
            &table.fill(&[], Vec::new(), &origin).unwrap().values[..1],
            10,
        )
        .unwrap()
    };
    for number in 0..100 {
        assert_eq!(dealt(number), (dealt(0) + number) % 10);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn equal_partition_columns_lie_together_in_any_table(town in "[a\\x00\\x01é]{0,6}", id in any::<i64>()) {
        let visits = define("id int, town text", &["town", "id"], "hash:town");
        let home = bucket(&Table::kv(), &[town.as_str().into()], 256).unwrap();
        prop_assert_eq!(bucket(&visits, &[town.as_str().into()], 256), Some(home));
        prop_assert_eq!(bucket(&visits, &[town.as_str().into(), id.into()], 256), Some(home));
    }
}
