//! Values, filters, tables and descriptors, through their messages and their bytes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use uuid::Uuid;
use withy_model::{
    Column, Decimal, Descriptor, Filter, GroupId, KeyRange, Load, LoadKind, Member, NodeId,
    PartitionId, Partitioning, RangePartition, Reason, ReplicaId, Row, Table, TableId, TableSpec,
    Type, Value, parse_columns,
};
use withy_proto::v1::{self, table::Partitioning as Kind, value::Kind as ValueKind};

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn sent<M: Message + Default>(message: M) -> M {
    M::decode(&message.encode_to_vec()[..]).unwrap()
}

fn value() -> impl Strategy<Value = Value> {
    let floats = prop::sample::select(vec![-0.0, f64::NAN, f64::NEG_INFINITY]);
    prop_oneof![
        prop::option::of(any::<bool>()).prop_map(Value::from),
        any::<i64>().prop_map(Value::Int),
        prop_oneof![floats, any::<u64>().prop_map(f64::from_bits)].prop_map(Value::Float),
        (any::<i64>(), 0..30u8).prop_map(|(units, scale)| Value::Decimal(Decimal {
            units: units.into(),
            scale
        })),
        any::<String>().prop_map(Value::Text),
        any::<Vec<u8>>().prop_map(Value::Bytes),
        (-719_162..=2_932_896i32).prop_map(Value::Date),
        (-62_135_596_800_000_000..=253_402_300_799_999_999i64).prop_map(Value::Timestamp),
        any::<u128>().prop_map(|bits| Value::Uuid(Uuid::from_u128(bits))),
        any::<i64>().prop_map(|int| Value::Json(format!("[{int}]"))),
    ]
}

fn table(key: &[&str], partitioning: Partitioning) -> Table {
    let columns =
        "a int, b uuid default uuid(), c decimal(6,2) not null default 1.5, d date default now()";
    Table::new(
        TableId(7),
        1,
        TableSpec::new("t", parse_columns(columns).unwrap(), key).partitioned(partitioning),
    )
    .unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn values_round_trip(value in value()) {
        let back = Value::try_from(sent(v1::Value::from(value.clone()))).unwrap();
        // As text, since NaN is not equal to itself and -0 is equal to 0.
        prop_assert_eq!(format!("{:?}", back), format!("{:?}", value));
    }
}

#[test]
fn the_widest_decimals_keep_their_number() {
    for (units, scale) in [
        (10i128.pow(38) - 1, 0),
        (1 - 10i128.pow(38), 38),
        (10i128.pow(37), 2),
        (0, 38),
    ] {
        let value = Value::Decimal(Decimal { units, scale });
        let back = Value::try_from(sent(v1::Value::from(value.clone()))).unwrap();
        assert_eq!(
            back.coerce(Type::Decimal {
                precision: 38,
                scale
            }),
            Ok(value)
        );
    }
}

#[test]
fn a_time_before_1970_has_positive_nanos() {
    let expected = prost_types::Timestamp {
        seconds: -1,
        nanos: 999_999_000,
    };
    assert_eq!(
        v1::Value::from(Value::Timestamp(-1)).kind,
        Some(ValueKind::TimestampValue(expected))
    );
}

#[test]
fn malformed_values_are_refused() {
    let time =
        |seconds, nanos| ValueKind::TimestampValue(prost_types::Timestamp { seconds, nanos });
    for (kind, ty) in [
        (ValueKind::DecimalValue("1,5".to_owned()), Type::Float),
        (ValueKind::DateValue("2023-02-29".to_owned()), Type::Date),
        (ValueKind::UuidValue("x".to_owned()), Type::Uuid),
        (ValueKind::JsonValue("{".to_owned()), Type::Json),
        (time(0, 1), Type::Timestamp),
        (time(0, -1_000), Type::Timestamp),
        (time(0, 1_000_000_000), Type::Timestamp),
        (time(i64::MAX, 0), Type::Timestamp),
        (time(i64::MIN, 0), Type::Timestamp),
    ] {
        let read = Value::try_from(v1::Value {
            kind: Some(kind.clone()),
        })
        .and_then(|value| value.coerce(ty));
        assert_eq!(
            read.unwrap_err().reason,
            Reason::InvalidArgument,
            "{kind:?}"
        );
    }
    assert_eq!(Value::try_from(v1::Value::default()), Ok(Value::Null));
}

#[test]
fn a_row_keeps_its_names_and_version() {
    let message = sent(v1::Row::from(
        Row::from([("b", Value::Int(1)), ("a", Value::Null)]).with_version(9),
    ));
    assert_eq!((message.version, message.columns.len()), (9, 2));
    assert_eq!(message.columns["b"].kind, Some(ValueKind::IntValue(1)));
}

#[test]
fn filters_round_trip_under_their_own_names() {
    for (text, name) in [
        ("a=1", "EQUAL"),
        ("a!=1", "NOT_EQUAL"),
        ("a<1", "LESS"),
        ("a<=1", "LESS_OR_EQUAL"),
        ("a>1", "GREATER"),
        ("a>=1", "GREATER_OR_EQUAL"),
        ("a is null", "IS_NULL"),
        ("a is not null", "IS_NOT_NULL"),
    ] {
        let filter: Filter = text.parse().unwrap();
        let message = sent(v1::Filter::from(filter.clone()));
        assert_eq!(message.comparison().as_str_name(), name);
        assert_eq!(Filter::try_from(message), Ok(filter));
    }
    for comparison in [0, 99] {
        assert!(
            Filter::try_from(v1::Filter {
                comparison,
                ..Default::default()
            })
            .is_err()
        );
    }
}

#[test]
fn tables_round_trip_with_their_added_columns() {
    for mut table in [
        Table::kv(),
        table(&["a", "b"], Partitioning::Hash(vec!["a".to_owned()])),
        table(
            &["c", "a"],
            Partitioning::Range(vec![Value::Int(-1), Value::Int(3)]),
        ),
        table(&["b"], Partitioning::Replicated),
        table(&[], Partitioning::RoundRobin),
    ] {
        for column in
            parse_columns("e text, f timestamp default now(), g decimal(38,38) default 0.5")
                .unwrap()
        {
            assert_eq!(
                Table::try_from(sent(v1::Table::from(&table))).unwrap(),
                table
            );
            table = table.with_column(column, 42).unwrap();
        }
        let message = sent(v1::Table::from(&table));
        assert_eq!(Table::try_from(message.clone()).unwrap(), table);
        assert!(
            TableSpec::try_from(message)
                .unwrap()
                .columns
                .iter()
                .all(|column| column.added.is_none())
        );
    }
}

#[test]
fn checks_and_serial_columns_round_trip() {
    let columns = parse_columns("a int default serial(), b int default identity()").unwrap();
    let mut spec = TableSpec::new("t", columns, &["a"]);
    spec.checks = vec!["a > 0".into(), "ordered: a < b".into()];
    let table = Table::new(TableId(7), 1, spec).unwrap();
    assert_eq!(Table::try_from(sent(v1::Table::from(&table))), Ok(table));
}

#[test]
fn a_varchar_is_sent_as_text_and_may_be_asked_for_by_name() {
    let column = Column::declare("a", "varchar(3)").unwrap();
    let message = sent(v1::Column::from(column.clone()));
    assert_eq!(
        (message.r#type.as_str(), message.max_chars),
        ("text", Some(3))
    );
    assert_eq!(Column::try_from(message.clone()), Ok(column.clone()));

    let both = v1::Column {
        r#type: "varchar(3)".to_owned(),
        ..message
    };
    assert!(Column::try_from(both.clone()).is_err());
    assert_eq!(
        Column::try_from(v1::Column {
            max_chars: None,
            ..both
        }),
        Ok(column)
    );
}

#[test]
fn a_hidden_table_round_trips_and_an_unknown_load_is_refused() {
    let mut spec = table(&["a"], Partitioning::Replicated).spec().clone();
    spec.load = Some(Load {
        kind: LoadKind::Restore,
        id: "b1".to_owned(),
    });
    let hidden = Table::new(TableId(7), 1, spec).unwrap();
    assert_eq!(Table::try_from(sent(v1::Table::from(&hidden))), Ok(hidden));
    for kind in [0, 99] {
        assert!(
            Load::try_from(v1::Load {
                kind,
                id: "b1".to_owned()
            })
            .is_err()
        );
    }
}

#[test]
fn a_partitioning_is_inferred_or_must_agree_with_its_fields() {
    let read = |partitioning: i32, key: &[&str], hashed: &[&str], split_at: Vec<v1::Value>| {
        let owned = |names: &[&str]| {
            names
                .iter()
                .map(|&name| name.to_owned())
                .collect::<Vec<_>>()
        };
        let message = v1::Table {
            partitioning,
            key: owned(key),
            hash_columns: owned(hashed),
            split_at,
            ..Default::default()
        };
        TableSpec::try_from(message)
            .map(|spec| spec.partitioning)
            .ok()
    };
    assert_eq!(
        read(0, &[], &[], Vec::new()),
        Some(Partitioning::RoundRobin)
    );
    assert_eq!(
        read(0, &["a"], &[], Vec::new()),
        Some(Partitioning::Hash(Vec::new()))
    );
    assert_eq!(read(Kind::Range.into(), &["a"], &["a"], Vec::new()), None);
    assert_eq!(
        read(Kind::Hash.into(), &["a"], &[], vec![Value::Int(1).into()]),
        None
    );
    assert_eq!(read(99, &["a"], &[], Vec::new()), None);
}

#[test]
fn a_date_outside_the_calendar_is_not_sent_as_its_last_day() {
    let back = |days| {
        Value::try_from(sent(v1::Value::from(Value::Date(days)))).map_err(|error| error.reason)
    };
    assert_eq!(back(2_932_896), Ok(Value::Date(2_932_896)));
    for days in [i32::MIN, -719_163, 2_932_897, i32::MAX] {
        assert_eq!(back(days), Err(Reason::InvalidArgument));
    }
}

#[test]
fn descriptors_round_trip_and_an_empty_end_is_not_an_open_one() {
    let range = |id, end| RangePartition {
        id: PartitionId(id),
        table: TableId(7),
        keys: KeyRange {
            start: vec![1],
            end,
        },
    };
    let member = |replica, voter| Member {
        replica: ReplicaId(replica),
        node: NodeId(replica + 10),
        voter,
    };
    let descriptor = Descriptor {
        group: GroupId(3),
        epoch: 4,
        catalog_number: 5,
        members: vec![member(1, true), member(2, false)],
        buckets: vec![PartitionId(0), PartitionId(255)],
        ranges: vec![
            range(100_000, Some(Vec::new())),
            range(100_001, Some(vec![2])),
            range(100_002, None),
        ],
    };
    assert_eq!(
        Descriptor::from(sent(v1::Descriptor::from(descriptor.clone()))),
        descriptor
    );
}
