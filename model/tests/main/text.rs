//! Values as text and as JSON: what is written reads back, and what would lose something is
//! refused.

use proptest::prelude::*;
use withy_model::{Reason, Row, Type, Value};

use crate::arbitrary::{any_type, seeded, table_and_row, typed_value};
use crate::{define, spelling};

fn parse(text: &str, ty: &str) -> withy_model::Result<Value> {
    Value::parse(text, ty.parse().unwrap())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn values_round_trip_as_text((ty, value) in typed_value()) {
        prop_assert_eq!(ty.to_string().parse::<Type>(), Ok(ty));
        prop_assert_eq!(spelling(&Value::parse(&value.to_string(), ty).unwrap()), spelling(&value));
    }

    #[test]
    fn rows_round_trip_as_json((table, values) in table_and_row()) {
        let row: Row = table.columns().iter().map(|column| column.name.clone()).zip(values).collect();
        let json = serde_json::to_string(&row).unwrap();
        prop_assert_eq!(spelling(&Row::from_json(&json, &table).unwrap()), spelling(&row));
    }

    #[test]
    fn any_text_is_refused_or_suits_its_type(ty in any_type(), text in r#"[-+.:eETZ0-9" é\[\]\\]{0,12}|[0-9]{30,45}"#) {
        for read in [Value::parse(&text, ty), Value::from_json(&text, ty)] {
            match read {
                Ok(value) => prop_assert_eq!(value.clone().coerce(ty), Ok(value)),
                Err(error) => prop_assert_eq!(error.reason, Reason::InvalidArgument),
            }
        }
    }
}

#[test]
fn other_spellings_come_to_one_form() {
    for (ty, text, form) in [
        ("bool", " YES ", "true"),
        ("int", "1e3", "1000"),
        ("float", "-inf", "-Infinity"),
        ("decimal(5,2)", "-.5", "-0.50"),
        ("text", " a ", " a "),
        ("date", "2024-02-29T00:00:00Z", "2024-02-29"),
        (
            "timestamp",
            "2024-01-31 09:30:00+01:00",
            "2024-01-31T08:30:00Z",
        ),
        ("timestamp", "2024-01-31", "2024-01-31T00:00:00Z"),
        (
            "json",
            r#"{ "a b" : [ 1.10, "\" " ] }"#,
            r#"{"a b":[1.10,"\" "]}"#,
        ),
        ("json", " null ", "null"),
        ("float", "0.0e-400", "0.0"),
        (
            "timestamp",
            "2024-01-31 09:30:00.000000000 +0000 UTC",
            "2024-01-31T09:30:00Z",
        ),
        (
            "timestamp",
            "2024-01-31 09:30:00.2500000 -08:00",
            "2024-01-31T17:30:00.25Z",
        ),
        (
            "timestamp",
            "2024-01-31T09:30:00.000000000000+14:00",
            "2024-01-30T19:30:00Z",
        ),
        (
            "timestamp",
            "1960-01-31T23:59:59.60Z",
            "1960-01-31T23:59:59.6Z",
        ),
    ] {
        assert_eq!(parse(text, ty).unwrap().to_string(), form);
    }
}

#[test]
fn text_that_would_be_misread_is_refused() {
    for (ty, text) in [
        ("bool", "maybe"),
        ("int", ""),
        ("int", "1.5"),
        ("int", "9223372036854775808"),
        ("float", "1e999"),
        ("float", "1,5"),
        ("decimal(5,2)", "0.125"),
        ("decimal(5,2)", "1000"),
        ("bytes", "not base64"),
        ("date", "2023-02-29"),
        ("date", "03/04/2021"),
        ("date", "0000-12-31"),
        ("date", "2024-01-31T09:30:00"),
        ("timestamp", "2024-01-31T09:30:00.0000001Z"),
        ("timestamp", "2024-01-31T09:30:00[Europe/London]"),
        ("timestamp", "9999-12-31T23:30:00-01:00"),
        ("uuid", "1234"),
        ("json", "1 2"),
    ] {
        assert_eq!(
            parse(text, ty).unwrap_err().reason,
            Reason::InvalidArgument,
            "{ty} {text}"
        );
    }
}

#[test]
fn a_refusal_names_its_cause() {
    for (ty, text, cause) in [
        ("float", "1e-400", "too close to zero"),
        ("float", "-1e400", "too large"),
        (
            "decimal(10,2)",
            "19.989999999999998",
            "more places after the point",
        ),
        ("decimal(5,2)", "1000.000", "more digits before the point"),
        ("decimal(5,2)", "$1.50", "expected a number such as"),
        ("date", "2024-01-31T09:30:00", "time of day"),
        ("timestamp", "2024-01-31T09:30:00+25:00", "offset"),
        ("timestamp", "2024-01-31T09:30:00-16:00", "offset"),
        ("timestamp", "2016-12-31T23:59:60Z", "leap second"),
        ("timestamp", "20161231T235960.5Z", "leap second"),
        ("timestamp", "2024-01-31T09:30:00.0000001Z", "microsecond"),
    ] {
        let error = parse(text, ty).unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn json_has_numbers_only_for_ints_and_finite_floats() {
    let values = [
        Value::Null,
        Value::Int(i64::MAX),
        Value::Float(1.5),
        Value::Float(f64::NAN),
        parse("1.5", "decimal(5,2)").unwrap(),
        Value::Bytes(b"hi".to_vec()),
        Value::Date(0),
        Value::Json("[1.10]".to_owned()),
    ];
    let expected = r#"[null,9223372036854775807,1.5,"NaN","1.50","aGk=","1970-01-01",[1.10]]"#;
    assert_eq!(serde_json::to_string(&values).unwrap(), expected);
}

#[test]
fn json_may_be_nested_to_the_limit() {
    let nested = |depth: usize| {
        parse(
            &format!("{}{}", "[".repeat(depth), "]".repeat(depth)),
            "json",
        )
    };
    assert!(nested(64).is_ok());
    assert_eq!(nested(65).unwrap_err().reason, Reason::LimitExceeded);
}

#[test]
fn a_json_row_that_does_not_suit_is_refused() {
    let table = define("id int", &["id"]).unwrap();
    for (json, cause) in [
        (r#"{"id":1,"id":2}"#, "twice"),
        (r#"{"di":1}"#, "no column"),
        (r#"{"id":true}"#, "column id"),
        (r#"{"id":1} x"#, "not a JSON object"),
        ("[1]", "not a JSON object"),
    ] {
        let error = Row::from_json(json, &table).unwrap_err();
        assert!(error.message.contains(cause), "{json}: {error}");
    }
}

#[test]
fn a_condition_that_the_first_release_logged_means_what_it_did() {
    use withy_model::{Comparison, Filter, Table, TableId, TableSpec, parse_columns};
    let spec = TableSpec::new(
        "t",
        parse_columns("at timestamp, x float").unwrap(),
        &["at"],
    );
    let table = Table::new(TableId(2), 1, spec).unwrap();
    let row = [
        parse("2016-12-31T23:59:59Z", "timestamp").unwrap(),
        Value::Float(0.0),
    ];
    for (column, text) in [
        ("at", "2016-12-31T23:59:60Z"),
        ("at", "2017-01-02T00:59:59+25:00"),
        ("x", "1e-400"),
    ] {
        let filters = vec![Filter::new(column, Comparison::Equal, text)];
        assert!(table.bind(filters).unwrap()[0].matches(&row), "{text}");
    }
}
