//! Types, values and tables for properties. Values crowd at the edges, and often repeat.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use uuid::Uuid;
use withy_model::{Column, Decimal, Table, TableId, TableSpec, Type, Value};

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 1_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

pub fn key_type() -> impl Strategy<Value = Type> {
    let plain = vec![
        Type::Bool,
        Type::Int,
        Type::Float,
        Type::Text,
        Type::Bytes,
        Type::Date,
        Type::Timestamp,
        Type::Uuid,
    ];
    let decimal = (1..=38u8, 0..=38u8).prop_map(|(precision, scale)| Type::Decimal {
        precision,
        scale: scale.min(precision),
    });
    prop_oneof![8 => select(plain), 1 => decimal]
}

pub fn any_type() -> impl Strategy<Value = Type> {
    prop_oneof![9 => key_type(), 1 => Just(Type::Json)]
}

/// Bytes that often look like an escape, a terminator or a long varint.
pub fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(
        prop_oneof![3 => select(vec![0u8, 1, 0x80, 0xff]), 1 => any::<u8>()],
        0..=most,
    )
}

pub fn text() -> impl Strategy<Value = String> {
    let awkward = vec!['\0', '\u{1}', 'a', ' ', '"', '\'', ',', '\\', '\u{10ffff}'];
    vec(prop_oneof![3 => select(awkward), 1 => any::<char>()], 0..5)
        .prop_map(|chars| chars.into_iter().collect::<String>())
}

fn between(low: i128, high: i128) -> impl Strategy<Value = i128> {
    let anywhere = any::<u128>()
        .prop_map(move |number| low.wrapping_add_unsigned(number % (high.abs_diff(low) + 1)));
    prop_oneof![select(vec![low, -1, 0, 1, high]), anywhere]
}

/// A value that a column of `ty` can hold, never NULL.
pub fn value(ty: Type) -> BoxedStrategy<Value> {
    match ty {
        Type::Bool => any::<bool>().prop_map(Value::Bool).boxed(),
        Type::Int => between(i64::MIN.into(), i64::MAX.into())
            .prop_map(|int| Value::Int(int as i64))
            .boxed(),
        Type::Float => {
            let edges = [
                0.0,
                f64::from_bits(1),
                1.0,
                f64::MAX,
                f64::INFINITY,
                f64::NAN,
                f64::from_bits(u64::MAX),
            ];
            let signed: Vec<f64> = edges.into_iter().flat_map(|edge| [edge, -edge]).collect();
            prop_oneof![select(signed), any::<u64>().prop_map(f64::from_bits)]
                .prop_map(Value::Float)
                .boxed()
        }
        Type::Decimal { precision, scale } => {
            let most = 10i128.pow(precision.into()) - 1;
            between(-most, most)
                .prop_map(move |units| Value::Decimal(Decimal { units, scale }))
                .boxed()
        }
        Type::Text => text().prop_map(Value::Text).boxed(),
        Type::Bytes => bytes(4).prop_map(Value::Bytes).boxed(),
        Type::Date => between(-719_162, 2_932_896)
            .prop_map(|days| Value::Date(days as i32))
            .boxed(),
        Type::Timestamp => between(-62_135_596_800_000_000, 253_402_300_799_999_999)
            .prop_map(|micros| Value::Timestamp(micros as i64))
            .boxed(),
        Type::Uuid => prop_oneof![select(vec![0, u128::MAX]), any::<u128>()]
            .prop_map(|bits| Value::Uuid(Uuid::from_u128(bits)))
            .boxed(),
        Type::Json => (text(), any::<i64>())
            .prop_map(|(text, int)| {
                Value::Json(serde_json::json!({"a": [text, int, null]}).to_string())
            })
            .boxed(),
    }
}

pub fn values(types: &[Type]) -> Vec<BoxedStrategy<Value>> {
    types.iter().copied().map(value).collect()
}

pub fn typed_value() -> impl Strategy<Value = (Type, Value)> {
    any_type().prop_flat_map(|ty| (Just(ty), value(ty)))
}

/// A table whose key is its last columns, backwards, so that no position is the same as a place in
/// the key.
pub fn table_of(key: &[Type], others: &[Type]) -> Table {
    let types = others.iter().chain(key.iter().rev());
    let columns: Vec<_> = types
        .enumerate()
        .map(|(position, &ty)| Column::new(format!("c{position}"), ty))
        .collect();
    let names: Vec<_> = columns
        .iter()
        .rev()
        .take(key.len())
        .map(|column| column.name.clone())
        .collect();
    Table::new(TableId(7), 1, TableSpec::new("t", columns, &names)).unwrap()
}

/// A table with up to 17 columns outside its key, so up to three bytes of NULL bits, and a row of
/// it.
pub fn table_and_row() -> impl Strategy<Value = (Table, Vec<Value>)> {
    (vec(key_type(), 1..3), vec(any_type(), 0..18)).prop_flat_map(|(key, others)| {
        let table = table_of(&key, &others);
        let cell = |column: &Column| match column.not_null {
            true => value(column.ty),
            false => prop_oneof![1 => Just(Value::Null), 3 => value(column.ty)].boxed(),
        };
        let row: Vec<_> = table.columns().iter().map(cell).collect();
        (Just(table), row)
    })
}
