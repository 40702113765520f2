//! What an export writes, an import reads back.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use withy_model::{Column, ColumnDefault, Decimal, Row, Table, TableId, TableSpec, Type, Value};

use super::{assert_refused, infer, load, plain, table};
use crate::atomic_file::write_file;
use crate::export::write_rows;
use crate::formats::check_extension;
use crate::{CsvWriter, Format, FormulaGuard, ImportOptions};

const TYPES: &[Type] = &[
    Type::Bool,
    Type::Int,
    Type::Float,
    Type::Decimal {
        precision: 38,
        scale: 4,
    },
    Type::Text,
    Type::Text,
    Type::Text,
    Type::Bytes,
    Type::Date,
    Type::Timestamp,
    Type::Uuid,
    Type::Json,
];
/// Fragments that a reader or a writer treats specially. Text values are made of them.
const PIECES: &[&str] = &[
    "NA", "NULL", "\\N", " ", "\"", ",", ";", "|", "\t", "\n", "\r", "=", "{", "007", "é", "\0",
    "\u{feff}", "\u{fffd}", "'", "'=", "-", "@f(", "#N/A",
];
const JSON: &[&str] = &[
    "null",
    "\"null\"",
    "\"\"",
    "\"NA\"",
    "-1.50",
    "true",
    "[]",
    r#"{"a":[null,"x, \"y\"\n"]}"#,
];

const FILES: [(Format, FormulaGuard); 5] = [
    (Format::Csv, FormulaGuard::Narrow),
    (Format::Csv, FormulaGuard::Strict),
    (Format::Csv, FormulaGuard::Off),
    (Format::Tsv, FormulaGuard::Narrow),
    (Format::Jsonl, FormulaGuard::Narrow),
];

fn exported(format: Format, guard: FormulaGuard, name: &str, values: &[Value]) -> String {
    let mut file = Vec::new();
    let rows = values
        .iter()
        .map(|value| Ok(Row::from([(name, value.clone())])));
    write_rows(&mut file, format, guard, &[name.to_owned()], rows).unwrap();
    String::from_utf8(file).unwrap()
}

fn value(ty: Type) -> BoxedStrategy<Value> {
    let parsed = move |text: &str| Value::parse(text, ty).unwrap();
    let present = match ty {
        Type::Bool => any::<bool>().prop_map(Value::Bool).boxed(),
        Type::Int => any::<i64>().prop_map(Value::Int).boxed(),
        Type::Float => prop_oneof![
            any::<f64>(),
            select(vec![f64::NAN, -0.0, f64::INFINITY, f64::NEG_INFINITY])
        ]
        .prop_map(Value::Float)
        .boxed(),
        Type::Decimal { scale, .. } => any::<i128>()
            .prop_map(move |units| {
                Value::Decimal(Decimal {
                    units: units / 2,
                    scale,
                })
            })
            .boxed(),
        Type::Text => prop::collection::vec(select(PIECES), 0..4)
            .prop_map(|it| Value::Text(it.concat()))
            .boxed(),
        Type::Bytes => prop_oneof![
            prop::collection::vec(any::<u8>(), 0..5).prop_map(Value::Bytes),
            Just(parsed("NULL"))
        ]
        .boxed(),
        Type::Date => (-719_162..=2_932_896i32).prop_map(Value::Date).boxed(),
        Type::Timestamp => (-62_135_596_800_000_000..=253_402_300_799_999_999i64)
            .prop_map(Value::Timestamp)
            .boxed(),
        Type::Uuid => any::<u128>()
            .prop_map(move |bits| parsed(&format!("{bits:032x}")))
            .boxed(),
        Type::Json => select(JSON)
            .prop_map(|json| Value::Json(json.to_owned()))
            .boxed(),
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
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_type_comes_back((types, rows) in tables()) {
        let names: Arc<[String]> = (0..types.len()).map(|place| format!("c{place}")).collect();
        let columns = names.iter().zip(types).map(|(name, ty)| {
            let mut column = Column::new(name, ty);
            column.default = (ty == Type::Text).then(|| ColumnDefault::Constant("unset".into()));
            column
        });
        let spec = TableSpec::new("t", columns.collect(), &[] as &[&str]);
        let table = Table::new(TableId::default(), 0, spec).unwrap();
        for (format, guard) in FILES {
            let mut file = Vec::new();
            let written = rows.iter().map(|values| Row::new(names.clone(), values.clone()));
            write_rows(&mut file, format, guard, &names, written).unwrap();
            let loaded = load(&file, Some(&table), ImportOptions { guard, ..plain() }).unwrap();
            let read: Vec<_> = loaded.rows.into_iter().map(Row::into_values).collect();
            // As text, NaN equals itself and the two zeros differ.
            prop_assert_eq!(format!("{:?}", read), format!("{:?}", rows));
        }
    }
}

#[test]
fn spreadsheet_safe_disarms_text_alone() {
    let mut file = Vec::new();
    let values = [
        Value::from("=1+1"),
        "@a,b".into(),
        Value::Int(-1),
        "".into(),
        Value::Null,
        "a-b".into(),
    ];
    CsvWriter::new(&mut file, FormulaGuard::Strict)
        .row(&values)
        .unwrap();
    assert_eq!(file, b"'=1+1,\"'@a,b\",-1,\"\",,a-b\n");
}

#[test]
fn formulas_are_guarded_and_little_else() {
    let written = |text: &str| exported(Format::Csv, FormulaGuard::default(), "x", &[text.into()]);
    for text in [
        "=1+1",
        "@SUM(A1)",
        "-2+3",
        "+sum (A1)",
        "-Sheet2!A1",
        "'=1+1",
        "''@SUM(A1)",
    ] {
        assert_eq!(written(text), format!("x\n'{text}\n"));
    }
    for text in ["+cmd|' /C calc'!A0", "\t=1+1", " =1+1"] {
        assert_eq!(written(text), format!("x\n\"'{text}\"\n"));
    }
    for text in [
        "+44 20 7946 0000",
        "+1 (555) 010-0199",
        "@ann",
        "@ann thanks!",
        "-5",
        "-",
        "a=b",
        "'tis",
        "'-5",
    ] {
        assert_eq!(written(text), format!("x\n{text}\n"));
        assert_eq!(infer(written(text)).text(), text);
    }
    let base64 = Value::parse("+A==", Type::Bytes).unwrap();
    assert_eq!(
        exported(Format::Csv, FormulaGuard::Narrow, "x", &[base64]),
        "x\n+A==\n"
    );
}

#[test]
fn names_are_guarded_too_and_verbatim_is_not() {
    let file = exported(Format::Csv, FormulaGuard::Narrow, "=a", &["'=1".into()]);
    assert_eq!(file, "'=a\n''=1\n");
    let loaded = infer(&file);
    assert_eq!(loaded.columns(), "\"=a\" text");
    assert_eq!(loaded.text(), "'=1");
    assert!(loaded.notices.contains("--verbatim"));

    assert_eq!(
        exported(Format::Csv, FormulaGuard::Off, "=a", &["=1".into()]),
        "=a\n=1\n"
    );
    let loaded = load(
        &file,
        None,
        ImportOptions {
            guard: FormulaGuard::Off,
            ..plain()
        },
    )
    .unwrap();
    assert_eq!(loaded.columns(), "\"'=a\" text");
    assert_eq!(loaded.text(), "''=1");
}

#[test]
fn json_null_is_not_null() {
    let values = [Value::Json("null".to_owned()), Value::Null];
    let documents = table("doc json default '[]'", &[]);
    let lines = "{\"doc\":null,\"$json_null\":[\"doc\"]}\n{\"doc\":null}\n";
    for (format, file) in [(Format::Csv, "doc\nnull\n\\N\n"), (Format::Jsonl, lines)] {
        assert_eq!(exported(format, FormulaGuard::Narrow, "doc", &values), file);
        let rows = load(file, Some(&documents), plain()).unwrap().rows;
        assert_eq!(
            rows.into_iter()
                .flat_map(Row::into_values)
                .collect::<Vec<_>>(),
            values
        );
    }
    assert_eq!(infer(lines).columns(), "doc json");
    assert_refused(
        load("{\"doc\":1,\"$json_null\":[\"doc\"]}\n", None, plain()),
        &["line 1", "$json_null"],
    );
}

#[test]
fn an_export_does_not_take_the_name_of_another_format() {
    assert!(
        check_extension(Path::new("towns.XLSX"))
            .unwrap_err()
            .message
            .contains(".csv")
    );
    assert_eq!(check_extension(Path::new("towns.txt")), Ok(()));
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("towns.csv.gz");
    write_file(&path, |out| out.write_all(b"town\nLeeds\n")).unwrap();
    write_file(&path, |out| {
        out.write_all(b"town\n")
            .and(Err(io::Error::other("no majority")))
    })
    .unwrap_err();
    let file = fs::read(&path).unwrap();
    assert!(file.starts_with(&[0x1f, 0x8b]));
    assert_eq!(
        load(file, None, ImportOptions::default()).unwrap().text(),
        "Leeds"
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
