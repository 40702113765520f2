//! Which definitions are refused, the one form of those that are not, and the defaults of a put.

use uuid::Uuid;
use withy_model::{
    Column, Load, LoadKind, Origin, Partitioning, Reason, RequestId, Result, Table, TableId,
    TableSpec, Type, Value, parse_columns,
};

use crate::define;

fn partitioned(columns: &str, key: &[&str], partitioning: Partitioning) -> Result<Table> {
    Table::new(
        TableId(7),
        1,
        TableSpec::new("t", parse_columns(columns)?, key).partitioned(partitioning),
    )
}

#[test]
fn a_bad_definition_is_refused_with_its_cause() {
    for (columns, key, partitioning, cause) in [
        ("a int, A text", "a", "hash", "two columns"),
        ("_ID int", "", "round-robin", "reserved"),
        ("a int, _version int", "a", "hash", "reserved"),
        ("\" a\" int", "", "round-robin", "space around"),
        ("a int", "b", "hash", "no column"),
        ("a int", "a A", "hash", "named twice"),
        ("a json", "a", "hash", "json cannot"),
        ("a int", "", "range", "give it a key"),
        ("a int", "a", "round-robin", "leave the key out"),
        ("a int, b int", "a b", "hash:b", "first ones"),
        ("a int default now()", "", "round-robin", "now() needs"),
        ("a text default uuid()", "", "round-robin", "uuid() needs"),
        (
            "a varchar(3) default abcd",
            "",
            "round-robin",
            "too many for varchar(3)",
        ),
        ("a varchar(0)", "", "round-robin", "from 1 to"),
        ("a varchar(10485761)", "", "round-robin", "from 1 to"),
        ("a varchar(3,1)", "", "round-robin", "from 1 to"),
        (
            "a int not null default null",
            "",
            "round-robin",
            "cannot be null",
        ),
        (
            "a int, b timestamp default now()",
            "a b",
            "hash",
            "decides the partition",
        ),
        (
            "a int, b timestamp default now()",
            "a b",
            "range",
            "decides the partition",
        ),
    ] {
        let key: Vec<_> = key.split_whitespace().collect();
        let error = partitioned(columns, &key, partitioning.parse().unwrap()).unwrap_err();
        assert!(error.message.contains(cause), "{columns}: {error}");
    }
    assert!(
        partitioned(
            "a int, b timestamp default now()",
            &["a", "b"],
            "hash:a".parse().unwrap()
        )
        .is_ok()
    );
    assert!(partitioned("a int", &["a"], Partitioning::Range(vec!["x".into()])).is_err());
    assert!(Table::new(TableId(7), 1, TableSpec::new("t", Vec::new(), &["a"])).is_err());
}

#[test]
fn each_limit_is_exact() {
    let wide = |count: usize| {
        define(
            &(0..count)
                .map(|it| format!("c{it} int,"))
                .collect::<Vec<_>>()
                .concat(),
            &[],
        )
    };
    let named = |bytes: usize| define(&format!("{} int", "n".repeat(bytes)), &[]);
    let defaulted = |bytes: usize| define(&format!("a text default '{}'", "d".repeat(bytes)), &[]);
    let split = |points: i64| {
        partitioned(
            "a int",
            &["a"],
            Partitioning::Range((0..points).map(Value::Int).collect()),
        )
    };
    for (within, beyond) in [
        (wide(1_024), wide(1_025)),
        (named(255), named(256)),
        (defaulted(1_024), defaulted(1_025)),
        (split(1_024), split(1_025)),
    ] {
        assert_eq!(within.err(), None);
        assert_eq!(beyond.unwrap_err().reason, Reason::LimitExceeded);
    }
}

#[test]
fn a_definition_comes_to_one_form() {
    let loose = partitioned(
        "Town text, n int",
        &["TOWN", "N"],
        "hash:town,n".parse().unwrap(),
    );
    assert_eq!(
        loose.unwrap(),
        define("Town text not null, n int not null", &["Town", "n"]).unwrap()
    );
    let ranged = partitioned(
        "a int",
        &["a"],
        Partitioning::Range(vec!["10".into(), (-2).into(), 10.into()]),
    )
    .unwrap();
    assert_eq!(
        *ranged.partitioning(),
        Partitioning::Range(vec![Value::Int(-2), Value::Int(10)])
    );
}

#[test]
fn a_column_that_old_rows_cannot_read_is_not_added() {
    let table = define("a int", &["a"]).unwrap();
    for (column, cause) in [
        ("A text", "already a column"),
        ("b int not null", "needs a default"),
        ("b uuid default uuid()", "cannot default"),
        ("b varchar(1) default ab", "too many for varchar(1)"),
    ] {
        let error = table
            .with_column(parse_columns(column).unwrap().remove(0), 0)
            .unwrap_err();
        assert!(error.message.contains(cause), "{column}: {error}");
    }
}

#[test]
fn a_put_gets_defaults_and_a_retry_gets_the_same_ids() {
    let table = define(
        "name text not null, u uuid default uuid(), n int default 5, day date default now()",
        &[],
    )
    .unwrap();
    let origin = Origin {
        request: RequestId(Uuid::from_u128(1)),
        number: 0,
        now_micros: -1,
    };
    let fill = |origin: Origin| table.fill(&[1], vec!["a".into()], &origin).unwrap().values;
    let row = fill(origin);
    assert_eq!(row[3..], [Value::Int(5), Value::Date(-1)]);
    assert_eq!(
        fill(Origin {
            now_micros: 9,
            ..origin
        })[..3],
        row[..3]
    );
    for other in [
        fill(Origin {
            number: 1,
            ..origin
        }),
        fill(Origin {
            request: RequestId(Uuid::from_u128(2)),
            ..origin
        }),
    ] {
        assert!(other[0] != row[0] && other[2] != row[2]);
    }
    let unset = table
        .fill(&[1, 3], vec!["a".into(), Value::Null], &origin)
        .unwrap();
    assert!(unset.values[3].is_null() && unset.used_clock);
    assert!(table.fill(&[], Vec::new(), &origin).is_err());
}

#[test]
fn a_varchar_is_text_with_a_limit_and_is_printed_as_it_is_read() {
    let column = parse_columns("a VarChar ( 10485760 ) not null default x")
        .unwrap()
        .remove(0);
    assert_eq!(
        (column.ty, column.max_chars),
        (Type::Text, Some(10_485_760))
    );
    assert_eq!(
        column.to_string(),
        "a varchar(10485760) not null default 'x'"
    );
    assert_eq!(
        column.newest_feature(),
        Some(withy_model::levels::MAX_CHARS)
    );

    let mut number = Column::new("a", Type::Int);
    number.max_chars = Some(3);
    let error = Table::new(TableId(7), 1, TableSpec::new("t", vec![number], &["a"])).unwrap_err();
    assert!(error.message.contains("only text"), "{error}");
}

#[test]
fn a_varchar_counts_the_code_points_of_what_is_stored() {
    let table = define("a varchar(3), b varchar(3)", &["a"]).unwrap();
    let origin = Origin {
        request: RequestId(Uuid::from_u128(1)),
        number: 0,
        now_micros: 0,
    };
    let fits = |a: &str, b: &str| {
        table
            .fill(&[0, 1], vec![a.into(), b.into()], &origin)
            .is_ok()
    };
    for text in ["", "abc", "a  ", "\u{1f600}\u{e9}\u{65e5}"] {
        assert!(fits(text, text), "{text:?}");
    }
    for text in ["abcd", "abc ", "abe\u{301}"] {
        assert!(!fits(text, "") && !fits("", text), "{text:?}");
    }
    assert_eq!(table.columns()[1].admit(Value::Null), Ok(Value::Null));
    let error = table.columns()[1].admit("abcd".into()).unwrap_err();
    assert_eq!(
        error.message,
        r#"column b: "abcd" has 4 characters, too many for varchar(3)"#
    );
}

#[test]
fn keys_and_bounds_may_be_longer_than_their_varchar() {
    let table = partitioned(
        "a varchar(3)",
        &["a"],
        Partitioning::Range(vec!["abcd".into()]),
    )
    .unwrap();
    let stored = table.encode_key(vec!["abc".into()]).unwrap();
    assert!(stored < table.encode_key(vec!["abcd".into()]).unwrap());
    assert!(
        !table
            .key_range(&[], Some("abcd".into()), &[], &[])
            .unwrap()
            .contains(&stored)
    );
    assert!(
        table
            .key_range(&[], None, &[], &["abcd".into()])
            .unwrap()
            .contains(&stored)
    );
}

#[test]
fn a_hidden_table_is_refused_until_its_next_version_publishes_it() {
    let mut spec = define("a int", &["a"]).unwrap().spec().clone();
    assert_eq!(spec.newest_feature(), None);
    spec.load = Some(Load {
        kind: LoadKind::Restore,
        id: "b1".to_owned(),
    });
    assert_eq!(
        spec.newest_feature(),
        Some(withy_model::levels::HIDDEN_TABLES)
    );
    let hidden = Table::new(TableId(7), 1, spec).unwrap();
    assert_eq!(hidden.state(), "restoring");
    assert_eq!(
        hidden.check_published().unwrap_err().reason,
        Reason::Refused
    );

    let published = hidden.published();
    assert_eq!((published.state(), published.version()), ("ready", 2));
    assert_eq!(published.check_published(), Ok(()));
}
