//! Sums and conversions are exact or refused.

use proptest::prelude::*;
use withy_model::{Decimal, Reason, Type, Value};

use crate::arbitrary::{seeded, value};

fn add(a: &str, b: &str, ty: &str) -> Result<String, Reason> {
    let ty: Type = ty.parse().unwrap();
    let sum = Value::parse(a, ty).unwrap().add(&Value::parse(b, ty).unwrap(), ty);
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
    assert_eq!(add(&negative, &negative, "decimal(38,0)"), Err(Reason::Overflow));
    assert_eq!(add(&nines, &negative, "decimal(38,0)").unwrap(), "0");
    assert_eq!(add("0.1", "0.2", "decimal(3,2)").unwrap(), "0.30");
    assert_eq!(add("1e308", "1e308", "float"), Err(Reason::Overflow));
    assert_eq!(add("Infinity", "1", "float").unwrap(), "Infinity");
    assert_eq!(Value::Null.add(&Value::Int(-4), Type::Int), Ok(Value::Int(-4)));
    assert_eq!(Value::from("a").add(&"b".into(), Type::Text).unwrap_err().reason, Reason::InvalidArgument);
}

#[test]
fn a_decimal_that_does_not_fit_is_none() {
    let long = "9".repeat(40);
    for text in [long.as_str(), "1e39", "1e-256", "1e2147483647", "1e-2147483648", ".", "--1", "1.2.3"] {
        assert_eq!(Decimal::parse(text), None, "{text}");
    }
    assert_eq!(Decimal { units: i128::MIN, scale: 0 }.fit(38, 0), None);
    assert_eq!(Decimal { units: 1, scale: 0 }.fit(38, 38), None);
    assert_eq!(Decimal { units: 1_250, scale: 3 }.fit(3, 2), Some(Decimal { units: 125, scale: 2 }));
}

#[test]
fn a_number_changes_kind_only_if_it_stays_the_same() {
    assert_eq!(Value::Int(1 << 53).coerce(Type::Float), Ok(Value::Float(9_007_199_254_740_992.0)));
    assert_eq!(Value::Float(-3.0).coerce(Type::Int), Ok(Value::Int(-3)));
    for (value, ty) in [
        (Value::Int((1 << 53) + 1), Type::Float),
        (Value::Int(i64::MAX), Type::Float),
        (Value::Int(100), Type::Decimal { precision: 4, scale: 2 }),
        (Value::Float(0.5), Type::Int),
        (Value::Float(1e19), Type::Int),
        (Value::Float(f64::NAN), Type::Int),
        (Value::Bool(true), Type::Int),
    ] {
        assert!(value.clone().coerce(ty).is_err(), "{value} as {ty}");
    }
}
