//! The text forms of columns, names, partitionings and filters.

use proptest::collection::vec;
use proptest::prelude::*;
use withy_model::{
    Column, ColumnDefault, Comparison, Filter, Partitioning, Reason, Type, Value, parse_columns, parse_names,
    quote_name,
};

use crate::arbitrary::{seeded, text, typed_value};
use crate::{define, spelling};

fn name() -> impl Strategy<Value = String> {
    text().prop_map(|text| if text.is_empty() { "default".to_owned() } else { text })
}

fn column() -> impl Strategy<Value = Column> {
    (name(), typed_value(), any::<bool>(), 0..4usize).prop_map(|(name, (ty, value), not_null, default)| {
        let mut column = Column::new(name, ty);
        column.not_null = not_null;
        column.default =
            [ColumnDefault::Constant(value), ColumnDefault::Now, ColumnDefault::Uuid].get(default).cloned();
        column
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn columns_round_trip(columns in vec(column(), 1..4)) {
        let text = columns.iter().map(Column::to_string).collect::<Vec<_>>().join(", ");
        prop_assert_eq!(spelling(&parse_columns(&text).unwrap()), spelling(&columns));
    }

    #[test]
    fn any_name_can_be_hashed_or_filtered_on(names in vec(name(), 1..4)) {
        let filter = [&*quote_name(&names[0]), "<=1"].concat();
        prop_assert_eq!(filter.parse::<Filter>(), Ok(Filter::new(names[0].clone(), Comparison::LessOrEqual, "1")));
        let partitioning = Partitioning::Hash(names);
        prop_assert_eq!(partitioning.to_string().parse::<Partitioning>(), Ok(partitioning));
    }

    #[test]
    fn any_text_parses_or_is_invalid(text in r#"(é|a| |,|"|'|\(|\)|=|<|hash:|int|decimal|not|null|default|is){0,10}"#) {
        let errors = [
            parse_columns(&text).err(),
            parse_names(&text).err(),
            text.parse::<Filter>().err(),
            text.parse::<Partitioning>().err(),
        ];
        prop_assert!(errors.into_iter().flatten().all(|error| error.reason == Reason::InvalidArgument));
    }
}

#[test]
fn columns_may_be_written_loosely() {
    let columns = parse_columns(" price DECIMAL( 6, 2 ) DEFAULT 1.5 NOT NULL ,town text default Leeds,").unwrap();
    assert_eq!(columns[0].ty, Type::Decimal { precision: 6, scale: 2 });
    let forms: Vec<_> = columns.iter().map(Column::to_string).collect();
    assert_eq!(forms, ["price decimal(6,2) not null default 1.50", "town text default 'Leeds'"]);
    assert_eq!(parse_names(r#"home town, "a,b""#).unwrap(), ["home town", "a,b"]);
}

#[test]
fn a_malformed_column_says_what_is_wrong() {
    for (text, cause) in [
        ("", "a column's name"),
        ("town", "needs a type"),
        ("town varchar", "is not a type"),
        ("price decimal(39,2)", "1 to 38 digits"),
        ("price decimal(2,3)", "no more places"),
        ("price decimal(6,2", "closing )"),
        ("\"town text", "closing \""),
        ("id int primary key", "`not null`, `default` or a comma"),
        ("id int default random()", "a default is"),
        ("id int default many", "not a valid int"),
    ] {
        let error = parse_columns(text).unwrap_err();
        assert!(error.message.contains(cause), "{text}: {error}");
    }
}

#[test]
fn partitionings_have_their_documented_names() {
    for (text, partitioning) in [
        ("hash", Partitioning::Hash(Vec::new())),
        ("HASH:a, b", Partitioning::Hash(vec!["a".to_owned(), "b".to_owned()])),
        ("range", Partitioning::Range(Vec::new())),
        ("round-robin", Partitioning::RoundRobin),
        (" Replicated ", Partitioning::Replicated),
    ] {
        assert_eq!(text.parse::<Partitioning>(), Ok(partitioning));
    }
    for text in ["", "hash:", "range:a", "random"] {
        assert!(text.parse::<Partitioning>().is_err(), "{text}");
    }
}

#[test]
fn filters_compare_as_the_column_and_never_with_null() {
    let table = define("id int, n int", &["id"]).unwrap();
    let cells = [Value::Int(-1), Value::Int(9), Value::Int(10), Value::Null];
    for (text, expected) in [
        ("n = 9", [false, true, false, false]),
        ("N!=9", [true, false, true, false]),
        ("n<9", [true, false, false, false]),
        ("n <= 9", [true, true, false, false]),
        ("n > 9", [false, false, true, false]),
        ("n>=-1", [true, true, true, false]),
        ("n is null", [false, false, false, true]),
        ("n IS NOT NULL", [true, true, true, false]),
    ] {
        let bound = table.bind(vec![text.parse().unwrap()]).unwrap();
        assert_eq!(cells.clone().map(|cell| bound[0].matches(&[Value::Int(0), cell])), expected, "{text}");
    }
    for text in ["n", "= 9", "n is", "n is nullish", "n like 9", "n = nine", "m = 9"] {
        assert!(text.parse::<Filter>().and_then(|filter| table.bind(vec![filter])).is_err(), "{text}");
    }
    assert!(table.bind(vec![Filter::new("n", Comparison::Equal, Value::Null)]).is_err());
}

#[test]
fn the_rest_of_a_filter_is_its_value() {
    assert_eq!("town = a <= b, c".parse::<Filter>(), Ok(Filter::new("town", Comparison::Equal, "a <= b, c")));
}
