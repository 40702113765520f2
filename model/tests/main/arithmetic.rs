//! Sums, conversions and comparisons are exact or refused.

use proptest::prelude::*;
use withy_model::{Comparison, Decimal, Filter, Reason, Type, Value};

use crate::arbitrary::{seeded, value};
use crate::define;

fn add(a: &str, b: &str, ty: &str) -> Result<String, Reason> {
    let ty: Type = ty.parse().unwrap();
    let sum = Value::parse(a, ty)
        .unwrap()
        .add(&Value::parse(b, ty).unwrap(), ty);
    sum.map(|sum| sum.to_string()).map_err(|error| error.reason)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn int_sums_equal_wider_ones(a in value(Type::Int), b in value(Type::Int)) {
        let wide = |value: &Value| value.to_string().parse::<i128>().unwrap();
        let expected = i64::try_from(wide(&a) + wide(&b)).map(Value::Int).map_err(|_| Reason::Overflow);
        prop_assert_eq!(a.add(&b, Type::Int).map_err(|error| error.reason), expected);
    }

    #[test]
    fn decimal_sums_stay_within_their_digits(a in -999..=999i64, b in -999..=999i64) {
        let cents = |units: i64| Value::Decimal(Decimal { units: units.into(), scale: 2 });
        let expected = if (a + b).abs() <= 999 { Ok(cents(a + b)) } else { Err(Reason::Overflow) };
        let sum = cents(a).add(&cents(b), Type::decimal(3, 2).unwrap());
        prop_assert_eq!(sum.map_err(|error| error.reason), expected);
    }
}

#[test]
fn sums_at_the_edges() {
    let nines = "9".repeat(38);
    let negative = format!("-{nines}");
    assert_eq!(add(&nines, "1", "decimal(38,0)"), Err(Reason::Overflow));
    assert_eq!(add(&nines, &nines, "decimal(38,0)"), Err(Reason::Overflow));
    assert_eq!(
        add(&negative, &negative, "decimal(38,0)"),
        Err(Reason::Overflow)
    );
    assert_eq!(add(&nines, &negative, "decimal(38,0)").unwrap(), "0");
    assert_eq!(add("0.1", "0.2", "decimal(3,2)").unwrap(), "0.30");
    assert_eq!(add("1e308", "1e308", "float"), Err(Reason::Overflow));
    assert_eq!(add("Infinity", "1", "float").unwrap(), "Infinity");
    assert_eq!(
        Value::Null.add(&Value::Int(-4), Type::Int),
        Ok(Value::Int(-4))
    );
    assert_eq!(
        Value::from("a")
            .add(&"b".into(), Type::Text)
            .unwrap_err()
            .reason,
        Reason::InvalidArgument
    );
}

#[test]
fn a_decimal_that_does_not_fit_is_none() {
    let long = "9".repeat(40);
    for text in [
        long.as_str(),
        "1e39",
        "1e-256",
        "1e2147483647",
        "1e-2147483648",
        ".",
        "--1",
        "1.2.3",
    ] {
        assert_eq!(Decimal::parse(text), None, "{text}");
    }
    assert_eq!(
        Decimal {
            units: i128::MIN,
            scale: 0
        }
        .fit(38, 0),
        None
    );
    assert_eq!(Decimal { units: 1, scale: 0 }.fit(38, 38), None);
    assert_eq!(
        Decimal {
            units: 1_250,
            scale: 3
        }
        .fit(3, 2),
        Some(Decimal {
            units: 125,
            scale: 2
        })
    );
}

#[test]
fn a_number_changes_kind_only_if_it_stays_the_same() {
    assert_eq!(
        Value::Int(1 << 53).coerce(Type::Float),
        Ok(Value::Float(9_007_199_254_740_992.0))
    );
    assert_eq!(Value::Float(-3.0).coerce(Type::Int), Ok(Value::Int(-3)));
    for (value, ty) in [
        (Value::Int((1 << 53) + 1), Type::Float),
        (Value::Int(i64::MAX), Type::Float),
        (
            Value::Int(100),
            Type::Decimal {
                precision: 4,
                scale: 2,
            },
        ),
        (Value::Float(0.5), Type::Int),
        (Value::Float(1e19), Type::Int),
        (Value::Float(f64::NAN), Type::Int),
        (Value::Bool(true), Type::Int),
    ] {
        assert!(value.clone().coerce(ty).is_err(), "{value} as {ty}");
    }
}

/// Checks every comparison of `operand` with `cells`, which rise. `below` of them are less, and
/// `equal` the same.
#[track_caller]
fn check_place(ty: &str, cells: &[&str], operand: &Value, below: usize, equal: usize) {
    let table = define(&format!("id int, n {ty}"), &["id"]).unwrap();
    let cells: Vec<_> = cells
        .iter()
        .map(|text| Value::parse(text, ty.parse().unwrap()).unwrap())
        .collect();
    let above = below + equal;
    for comparison in [
        Comparison::Equal,
        Comparison::NotEqual,
        Comparison::Less,
        Comparison::LessOrEqual,
        Comparison::Greater,
        Comparison::GreaterOrEqual,
    ] {
        let filters = table
            .normalize(vec![Filter::new("n", comparison, operand.clone())])
            .unwrap();
        // A value of the column's own type means the same to every release.
        assert_eq!(
            Value::parse(&filters[0].value.to_string(), ty.parse().unwrap()).as_ref(),
            Ok(&filters[0].value)
        );
        let bound = table.bind(filters).unwrap();
        assert!(!bound[0].matches(&[Value::Int(0), Value::Null]));
        for (place, cell) in cells.iter().enumerate() {
            let expected = match comparison {
                Comparison::Equal => (below..above).contains(&place),
                Comparison::NotEqual => !(below..above).contains(&place),
                Comparison::Less => place < below,
                Comparison::LessOrEqual => place < above,
                Comparison::Greater => place >= above,
                _ => place >= below,
            };
            assert_eq!(
                bound[0].matches(&[Value::Int(0), cell.clone()]),
                expected,
                "{cell} {comparison:?} {operand}"
            );
        }
    }
}

#[test]
fn a_decimal_compares_with_any_number() {
    let cells = [
        "-99999999.99",
        "-1.01",
        "-1",
        "0",
        "1",
        "1.01",
        "99999999.99",
    ];
    let barely_over_one = format!("1.{}1", "0".repeat(60));
    for (operand, below, equal) in [
        (Value::from("1000000000"), 7, 0),
        (Value::Int(-1_000_000_000), 0, 0),
        (Value::from(" 1.005 "), 5, 0),
        (Value::Float(-1.005), 2, 0),
        (Value::Float(1.01), 5, 1),
        (
            Value::Decimal(Decimal {
                units: -1,
                scale: 3,
            }),
            3,
            0,
        ),
        (Value::from("99999999.991"), 7, 0),
        (Value::from(barely_over_one), 5, 0),
        (Value::from("1e-300"), 4, 0),
        (Value::from("0e300"), 3, 1),
        (Value::Float(1e300), 7, 0),
        (Value::Float(f64::NEG_INFINITY), 0, 0),
    ] {
        check_place("decimal(10,2)", &cells, &operand, below, equal);
    }
}

#[test]
fn ints_and_floats_compare_with_any_number() {
    let ints = ["-9223372036854775808", "-1", "0", "9223372036854775807"];
    for (operand, below) in [
        (Value::from("-9223372036854775809"), 0),
        (Value::Float(-0.5), 2),
        (Value::from("2.5"), 3),
        (Value::Float(2f64.powi(63)), 4),
        (Value::from("Infinity"), 4),
    ] {
        check_place("int", &ints, &operand, below, 0);
    }
    let floats = [
        "-inf",
        "0.1",
        "9007199254740992",
        "9007199254740994",
        "9007199254740996",
        "1e308",
        "inf",
        "NaN",
    ];
    let decimal = |text: &str| Value::Decimal(Decimal::parse(text).unwrap());
    for (operand, below) in [
        (Value::from("-1e999"), 1),
        (decimal("0.09999999999999999999999"), 1),
        (decimal("0.10000000000000000000001"), 2),
        (Value::Int((1 << 53) + 1), 3),
        (Value::Int((1 << 53) + 3), 4),
        (Value::from("1e999"), 6),
    ] {
        check_place("float", &floats, &operand, below, 0);
    }
}

#[test]
fn dates_and_timestamps_compare_with_each_other() {
    let days = ["0001-01-01", "1969-12-31", "1970-01-01", "9999-12-31"];
    for (operand, below, equal) in [
        (Value::Timestamp(i64::MIN), 0, 0),
        (Value::Timestamp(-1), 2, 0),
        (Value::Timestamp(0), 2, 1),
        (Value::from("1970-01-01 09:30:00"), 3, 0),
        (Value::from("1970-01-01T00:00:00.000000001Z"), 3, 0),
    ] {
        check_place("date", &days, &operand, below, equal);
    }
    let times = [
        "1969-12-31T23:59:59.999999Z",
        "1970-01-01T00:00:00Z",
        "1970-01-01T00:00:00.000001Z",
    ];
    for (operand, below, equal) in [
        (Value::Date(0), 1, 1),
        (Value::from("1969-12-31T23:59:59.9999995Z"), 1, 0),
        (Value::from("1970-01-01T01:00:00.0000005+01:00"), 2, 0),
        (Value::Timestamp(i64::MAX), 3, 0),
    ] {
        check_place("timestamp", &times, &operand, below, equal);
    }
}

#[test]
fn what_has_no_place_in_the_order_is_refused() {
    let table = define("id int, price decimal(10,2), day date", &["id"]).unwrap();
    for (column, operand) in [
        ("price", Value::Float(f64::NAN)),
        ("price", Value::from("1,5")),
        ("price", Value::Null),
        ("id", Value::Bool(true)),
        ("day", Value::Int(20_240_131)),
        ("day", Value::from("2023-02-29")),
    ] {
        let error = table
            .normalize(vec![Filter::new(column, Comparison::Less, operand)])
            .unwrap_err();
        assert!(
            error.reason == Reason::InvalidArgument && error.message.contains(column),
            "{error}"
        );
    }
}

#[test]
fn json_null_is_a_value() {
    for written in [Value::from(" null "), Value::Json("null".to_owned())] {
        assert!(written.coerce(Type::Json).unwrap().is_json_null());
    }
    assert_eq!(Value::from_json("null", Type::Json), Ok(Value::Null));
}
