//! The text forms of columns, names, partitionings, filters and assignments.

use proptest::collection::vec;
use proptest::prelude::*;
use withy_model::{
    Column, ColumnDefault, Comparison, Filter, Partitioning, Reason, Table, Type, Value,
    parse_columns, parse_names, quote_name,
};

use crate::arbitrary::{seeded, text, typed_value};
use crate::{define, spelling};

fn name() -> impl Strategy<Value = String> {
    text().prop_map(|text| {
        if text.is_empty() {
            "default".to_owned()
        } else {
            text
        }
    })
}

fn column() -> impl Strategy<Value = Column> {
    (name(), typed_value(), any::<bool>(), 0..4usize).prop_map(
        |(name, (ty, value), not_null, default)| {
            let mut column = Column::new(name, ty);
            column.not_null = not_null;
            column.default = [
                ColumnDefault::Constant(value),
                ColumnDefault::Now,
                ColumnDefault::Uuid,
            ]
            .get(default)
            .cloned();
            column
        },
    )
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
    fn any_text_can_be_quoted(value in text()) {
        let quoted = format!("status = '{}'", value.replace('\'', "''"));
        let expected = Filter::new("status", Comparison::Equal, value.as_str());
        prop_assert_eq!(Filter::parse_all(&quoted, &[&orders()]), Ok(vec![expected]));
        prop_assert_eq!(orders().parse_assignment(&quoted), Ok(("status".to_owned(), value)));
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
    let columns =
        parse_columns(" price DECIMAL( 6, 2 ) DEFAULT 1.5 NOT NULL ,town text default Leeds,")
            .unwrap();
    assert_eq!(
        columns[0].ty,
        Type::Decimal {
            precision: 6,
            scale: 2
        }
    );
    let forms: Vec<_> = columns.iter().map(Column::to_string).collect();
    assert_eq!(
        forms,
        [
            "price decimal(6,2) not null default 1.50",
            "town text default 'Leeds'"
        ]
    );
    assert_eq!(
        parse_names(r#"home town, "a,b""#).unwrap(),
        ["home town", "a,b"]
    );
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
        ("town text default ‘Leeds’", "a default is"),
        ("town text default Leeds'", "a default is"),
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
        (
            "HASH:a, b",
            Partitioning::Hash(vec!["a".to_owned(), "b".to_owned()]),
        ),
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
        assert_eq!(
            cells
                .clone()
                .map(|cell| bound[0].matches(&[Value::Int(0), cell])),
            expected,
            "{text}"
        );
    }
    for text in [
        "n",
        "= 9",
        "n is",
        "n is nullish",
        "n like 9",
        "n = nine",
        "m = 9",
    ] {
        assert!(
            text.parse::<Filter>()
                .and_then(|filter| table.bind(vec![filter]))
                .is_err(),
            "{text}"
        );
    }
    assert!(
        table
            .bind(vec![Filter::new("n", Comparison::Equal, Value::Null)])
            .is_err()
    );
}

fn orders() -> Table {
    define(
        r#"id int, status text, note text, doc json, "2024" int, "a=b" text"#,
        &["id"],
    )
    .unwrap()
}

#[test]
fn a_filter_means_what_it_looks_like() {
    let unpaid = Filter::new("status", Comparison::NotEqual, "paid");
    let late = Filter::new("id", Comparison::Greater, "100");
    for text in [
        "status != 'paid'",
        r#"status!="paid""#,
        "status<>paid",
        "status <> paid;",
        "((status != paid)) ;",
    ] {
        assert_eq!(text.parse::<Filter>(), Ok(unpaid.clone()), "{text}");
    }
    for text in [
        "status != paid and id > 100",
        "status != 'paid' AND id > '100';",
        "status!=paid&&id>100",
        "(status != paid) and(id > 100)",
        "(status != paid\n\tand id > 100)",
    ] {
        assert_eq!(
            Filter::parse_all(text, &[&orders()]),
            Ok(vec![unpaid.clone(), late.clone()]),
            "{text}"
        );
        assert!(
            text.parse::<Filter>()
                .unwrap_err()
                .message
                .contains("several filters"),
            "{text}"
        );
    }
    let both = Filter::parse_all("note is not null and id > 100", &[&orders()]);
    assert_eq!(
        both,
        Ok(vec![
            Filter::new("note", Comparison::IsNotNull, Value::Null),
            late
        ])
    );
}

#[test]
fn a_value_is_plain_words_or_quoted() {
    for (column, written, value) in [
        ("note", "Stoke on  Trent ", "Stoke on  Trent"),
        ("note", "Anderson", "Anderson"),
        ("note", "OR", "OR"),
        ("note", "ann+x@example.org", "ann+x@example.org"),
        (
            "note",
            "2024-01-31 09:30:00+01:00",
            "2024-01-31 09:30:00+01:00",
        ),
        ("note", "aGk=", "aGk="),
        ("note", "'a <= b, or ''c'' d'", "a <= b, or 'c' d"),
        ("note", "''", ""),
        ("note", "'null'", "null"),
        ("note", "'status'", "status"),
        ("id", "2024", "2024"),
        ("id", "-1e-3", "-1e-3"),
        ("doc", r#"{"a": "b and c"};"#, r#"{"a": "b and c"}"#),
        ("doc", r#""1""#, r#""1""#),
        ("doc", "'[1]'", "[1]"),
    ] {
        for operator in ["=", " == "] {
            let text = format!("{column}{operator}{written}");
            let expected = vec![Filter::new(column, Comparison::Equal, value)];
            assert_eq!(
                Filter::parse_all(&text, &[&orders()]),
                Ok(expected),
                "{text}"
            );
        }
    }
}

#[test]
fn what_a_filter_cannot_mean_is_refused_with_advice() {
    for (text, advice) in [
        ("status != paid or id > 100", "once for each alternative"),
        (
            "(status != 'paid' OR id > 100)",
            "once for each alternative",
        ),
        ("status != paid||id > 100", "once for each alternative"),
        ("status != null", "`is not null`"),
        ("status = NULL and id > 1", "`is null`"),
        ("status is true", "`null`"),
        ("status in ('a', 'b')", "once for each value"),
        ("status not in ('a', 'b')", "COLUMN != A and"),
        ("status not like 'a%'", "--prefix"),
        ("id between 1 and 5", "COLUMN >= LOW"),
        ("not status = paid", "COLUMN OP VALUE"),
        ("lower(status) != paid", "COLUMN OP VALUE"),
        ("status != paid and void", "holds `and`"),
        ("status != paid and", "a column's name"),
        ("status != note", "is a column"),
        (r#"status != "Note""#, "is a column"),
        ("status != t.note", "is a column"),
        ("status != ‘paid’", "straight quotes"),
        ("status != “paid”", "straight quotes"),
        ("status != `paid`", "straight quotes"),
        ("status != 'paid", "closing '"),
        (r#"status != "paid'"#, "closing \""),
        ("(status != paid", "closing )"),
    ] {
        let error = Filter::parse_all(text, &[&orders()]).unwrap_err();
        assert!(
            error.reason == Reason::InvalidArgument && error.message.contains(advice),
            "{text}: {error}"
        );
    }
    for value in [
        "",
        "paid'",
        "'paid' 'void'",
        r"'it\'s'",
        "paid)",
        "('paid')",
        r#"["paid"]"#,
        "paid, void",
        "paid; id > 1",
        "paid & id > 1",
        "paid id > 1",
        "lower(note)",
        "note + 1",
        "not paid",
        "paid limit 5",
        "paid -- old",
        "paid::text",
        "pa%",
        "pa*",
        "$STATUS",
        "?",
        ":status",
        "= paid",
        "current_date",
    ] {
        let error = Filter::parse_all(&format!("status != {value}"), &[&orders()]).unwrap_err();
        assert!(error.message.contains("single quotes"), "{value}: {error}");
    }
}

#[test]
fn an_assignment_takes_free_text_or_a_quoted_value() {
    for (text, column, value) in [
        ("note=a=\"b", "note", "a=\"b"),
        ("\"a=b\"=", "a=b", ""),
        (
            "note=wet and cold (it's May)",
            "note",
            "wet and cold (it's May)",
        ),
        ("note=say \"hi\"", "note", "say \"hi\""),
        ("note= wet", "note", " wet"),
        ("note = wet", "note", "wet"),
        ("note='wet'", "note", "wet"),
        ("note = \"wet\";", "note", "wet"),
        ("note='null'", "note", "null"),
        ("id=2024", "id", "2024"),
        ("doc=\"wet\"", "doc", "\"wet\""),
        ("doc=null", "doc", "null"),
        ("doc='[1]'", "doc", "[1]"),
    ] {
        assert_eq!(
            orders().parse_assignment(text),
            Ok((column.to_owned(), value.to_owned())),
            "{text}"
        );
    }
}

#[test]
fn an_assignment_that_reads_as_sql_is_refused() {
    for (text, advice) in [
        ("note", "size=10"),
        ("=1", "a column's name"),
        ("id,note=1", "size=10"),
        ("note=NULL", "--unset"),
        ("note=status", "is a column"),
        ("note=\"status\"", "is a column"),
        ("note='wet", "closing '"),
        ("note=wet'", "never opened"),
        ("note=‘wet’", "straight quotes"),
        ("note='wet', status='paid'", "one column"),
        ("note=wet,status=paid", "one column"),
        ("note = wet where id = 1", "one column"),
        ("note=upper(note)", "reads as SQL"),
        ("note=note || x", "reads as SQL"),
        ("note==wet", "reads as SQL"),
        ("note=wet;", "reads as SQL"),
    ] {
        let error = orders().parse_assignment(text).unwrap_err();
        assert!(error.message.contains(advice), "{text}: {error}");
    }
}
