//! What an export writes, an import reads back.

use std::fs;
use std::io;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use withy_model::{Column, ColumnDefault, Decimal, Row, Table, TableId, TableSpec, Type, Value};

use super::load;
use crate::draft::write_file;
use crate::export::write_rows;
use crate::{CsvWriter, Format, ImportOptions};

const TYPES: &[Type] = &[
    Type::Bool,
    Type::Int,
    Type::Float,
    Type::Decimal { precision: 38, scale: 4 },
    Type::Text,
    Type::Text,
    Type::Text,
    Type::Bytes,
    Type::Date,
    Type::Timestamp,
    Type::Uuid,
    Type::Json,
];
const PIECES: &[&str] = &[
    "NA", "NULL", "\\N", " ", "\"", ",", ";", "|", "\t", "\n", "\r", "=", "{", "007", "é", "\0", "\u{feff}", "\u{fffd}",
];
const JSON: &[&str] = &["\"\"", "\"NA\"", "-1.50", "true", "[]", r#"{"a":[null,"x, \"y\"\n"]}"#];

fn value(ty: Type) -> BoxedStrategy<Value> {
    let parsed = move |text: &str| Value::parse(text, ty).unwrap();
    let present = match ty {
        Type::Bool => any::<bool>().prop_map(Value::Bool).boxed(),
        Type::Int => any::<i64>().prop_map(Value::Int).boxed(),
        Type::Float => prop_oneof![any::<f64>(), select(vec![f64::NAN, -0.0, f64::INFINITY, f64::NEG_INFINITY])]
            .prop_map(Value::Float)
            .boxed(),
        Type::Decimal { scale, .. } => {
            any::<i128>().prop_map(move |units| Value::Decimal(Decimal { units: units / 2, scale })).boxed()
        }
        Type::Text => prop::collection::vec(select(PIECES), 0..4).prop_map(|it| Value::Text(it.concat())).boxed(),
        Type::Bytes => {
            prop_oneof![prop::collection::vec(any::<u8>(), 0..5).prop_map(Value::Bytes), Just(parsed("NULL"))].boxed()
        }
        Type::Date => (-719_162..=2_932_896i32).prop_map(Value::Date).boxed(),
        Type::Timestamp => (-62_135_596_800_000_000..=253_402_300_799_999_999i64).prop_map(Value::Timestamp).boxed(),
        Type::Uuid => any::<u128>().prop_map(move |bits| parsed(&format!("{bits:032x}"))).boxed(),
        Type::Json => select(JSON).prop_map(parsed).boxed(),
    };
    prop_oneof![1 => Just(Value::Null), 2 => present].boxed()
}

fn tables() -> impl Strategy<Value = (Vec<Type>, Vec<Vec<Value>>)> {
    prop::collection::vec(select(TYPES), 1..5).prop_flat_map(|types| {
        let row: Vec<_> = types.iter().copied().map(value).collect();
        (Just(types), prop::collection::vec(row, 0..8))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_type_comes_back((types, rows) in tables()) {
        let names: Arc<[String]> = (0..types.len()).map(|place| format!("c{place}")).collect();
        let columns = names.iter().zip(types).map(|(name, ty)| {
            let mut column = Column::new(name, ty);
            column.default = (ty == Type::Text).then(|| ColumnDefault::Constant("unset".into()));
            column
        });
        let table = Table::new(TableId::default(), 0, TableSpec::new("t", columns.collect(), &[] as &[&str])).unwrap();
        for format in [Format::Csv, Format::Tsv, Format::Jsonl] {
            let mut file = Vec::new();
            let written = rows.iter().map(|values| Row::new(names.clone(), values.clone()));
            write_rows(&mut file, format, false, &names, written).unwrap();
            let loaded = load(&file, Some(&table), ImportOptions::default()).unwrap();
            let read: Vec<_> = loaded.rows.into_iter().map(Row::into_values).collect();
            // As text, NaN equals itself and the two zeros differ.
            prop_assert_eq!(format!("{:?}", read), format!("{:?}", rows));
        }
    }
}

#[test]
fn spreadsheet_safe_disarms_text_alone() {
    let mut file = Vec::new();
    let values = [Value::from("=1+1"), "@a,b".into(), Value::Int(-1), "".into(), Value::Null, "a-b".into()];
    CsvWriter::new(&mut file, true).row(&values).unwrap();
    assert_eq!(file, b"'=1+1,\"'@a,b\",-1,\"\",,a-b\n");
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("towns.csv.gz");
    write_file(&path, |out| out.write_all(b"town\nLeeds\n")).unwrap();
    write_file(&path, |out| out.write_all(b"town\n").and(Err(io::Error::other("no majority")))).unwrap_err();
    let file = fs::read(&path).unwrap();
    assert!(file.starts_with(&[0x1f, 0x8b]));
    assert_eq!(load(file, None, ImportOptions::default()).unwrap().text(), "Leeds");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
