//! Stored expressions give PostgreSQL's results, or are refused when they are defined.

use proptest::prelude::*;
use withy_model::{
    Check, ColumnDefault, Error, Reason, Result, Table, TableId, TableSpec, Value, limits,
    parse_columns,
};

use crate::arbitrary::seeded;

/// The defaults are the row that expressions are evaluated on.
const COLUMNS: &str = r#"
    i int default 7, zero int default 0, ni int,
    hi int default 9223372036854775807, lo int default -9223372036854775808,
    d decimal(10,2) default 12.50, nd decimal(10,2),
    wide decimal(38,0) default 99999999999999999999999999999999999999,
    f float default 0.1, nan float default NaN, inf float default Infinity,
    huge float default 1e308, tiny float default 1e-308,
    s text default ' héllo ', ns text, "Odd ""name""" text default 'a%b\c',
    yes bool default true, nb bool, bin bytes default 'AP8=',
    day date default 2024-02-29, ts timestamp default 2024-02-29T12:00:00Z,
    u uuid default 0f8fad5b-d9cb-469f-a165-70867728950e, j json default 'null',
    doc json default '{"n":"12","tags":["a",{"b":1.50}],"none":null}'"#;

fn table_with(expression: &str) -> Result<Table> {
    let mut spec = TableSpec::new("t", parse_columns(COLUMNS)?, &["i"]);
    spec.checks.push(Check {
        name: String::new(),
        expression: expression.to_owned(),
    });
    Table::new(TableId(7), 1, spec)
}

/// Writes the row of defaults, with `changes`, to a table that has this check.
fn write(expression: &str, changes: &[(&str, Value)]) -> Result<()> {
    let table = table_with(expression)?;
    let mut row = Vec::new();
    for column in table.columns() {
        row.push(match &column.default {
            Some(ColumnDefault::Constant(value)) => value.clone(),
            _ => Value::Null,
        });
    }
    for (name, value) in changes {
        row[table.position(name)?] = value.clone();
    }
    table.encode_body(&row).map(drop)
}

/// The result in the words of expressions.txt.
fn outcome(expression: &str) -> String {
    let word = match write(expression, &[]) {
        Ok(()) if write(&format!("not ({expression})"), &[]).is_ok() => "null",
        Ok(()) => "true",
        Err(Error {
            reason: Reason::CheckViolation,
            ..
        }) => "false",
        Err(Error {
            reason: Reason::Overflow,
            ..
        }) => "overflow",
        Err(error) if error.message.ends_with("division by zero") => "by-zero",
        Err(_) if table_with(expression).is_err() => "refused",
        Err(error) => return error.message,
    };
    word.to_owned()
}

#[test]
fn results_are_those_of_postgresql() {
    let lines = include_str!("expressions.txt").lines();
    let mut wrong = Vec::new();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (expected, expression) = line.split_once(' ').unwrap();
        let found = outcome(expression);
        if found != expected {
            wrong.push(format!("{line}: got {found}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_integer_has_64_bits() {
    assert_eq!(outcome("2000000000 + 2000000000 = 4000000000"), "true");
}

#[test]
fn what_postgresql_has_beyond_them_is_refused_by_name() {
    for (expression, name) in [
        ("ts < now()", "\"now\""),
        ("f < random()", "\"random\""),
        ("day < current_date", "CURRENT_DATE"),
        ("s <> user", "USER"),
        ("i in (select 1)", "subquery"),
        ("exists (select 1)", "subquery"),
        ("i = any (array[1])", "\"any\""),
        ("initcap(s) = s", "\"initcap\""),
        ("s not ilike 'a'", "ILIKE"),
        ("s similar to 'a'", "SIMILAR"),
        ("s ~ 'a'", "\"~\""),
        ("s like 'a' escape '!'", "ESCAPE"),
        ("s like ns", "not constant"),
        (r"s like 'a\'", "backslash"),
        ("s < 'a' collate \"C\"", "COLLATE"),
        ("s = E'a'", "E'..'"),
        ("trim(both 'x' from s) = s", "BOTH"),
        ("btrim(s, 'x') = s", "btrim with 2"),
        ("s || i = s", "|| needs text"),
        ("d / 2 > 1", "/ on decimal"),
        ("d % 2 > 1", "% on decimal"),
        ("i ^ 2 > 1", "\"^\""),
        ("day + 1 > day", "date and int"),
        ("ts > interval '1 day'", "interval"),
        ("ts > timestamp '2024-01-01 00:00+02'", "TIMESTAMPTZ"),
        ("ts > 'now'", "not a valid timestamp"),
        ("i::text = s", "cast"),
        ("cast(i as text) = s", "cast"),
        ("j = j", "json"),
        ("t.i > 0", "qualified"),
        ("i between symmetric 1 and 2", "SYMMETRIC"),
        ("i > 0 -- why", "comment"),
        ("d < 1e39", "38 digits"),
        ("i + 1", "needs bool"),
        ("other > 0", "no column"),
    ] {
        let error = table_with(expression).expect_err(expression);
        let (_, cause) = error.message.split_once("\": ").unwrap();
        assert!(cause.contains(name), "{error}");
    }
}

#[test]
fn size_is_bounded() {
    let product = ["wide"; 8].join("*");
    for expression in [
        format!("s = '{}'", "x".repeat(limits::EXPRESSION_BYTES)),
        format!("{}yes{}", "(".repeat(2_000), ")".repeat(2_000)),
        format!("{}yes", "not ".repeat(1_000)),
        format!("i{} > 0", "+i".repeat(2_000)),
        format!("yes{}", " is null".repeat(500)),
        format!("({}) > 0", [product.as_str(); 9].join(")*(")),
        format!("s like '{}'", "_".repeat(limits::PATTERN_CHARS + 1)),
    ] {
        let error = table_with(&expression).unwrap_err();
        assert_eq!(error.reason, Reason::LimitExceeded, "{error}");
    }
    assert_eq!(outcome(&["i = 0"; 400].join(" or ")), "false");
    let deepest = limits::EXPRESSION_DEPTH - 1;
    assert_eq!(outcome(&format!("{}yes", "not ".repeat(deepest))), "false");

    let long = [("s", Value::Text("a".repeat(3 << 20)))];
    let error = write("s || s || s <> ''", &long).unwrap_err();
    assert_eq!(error.reason, Reason::LimitExceeded);
    // Backtracking would never finish this.
    let pattern = "%a_".repeat(limits::PATTERN_CHARS / 3);
    assert_eq!(write(&format!("s not like '{pattern}b'"), &long), Ok(()));
}

fn is_like(text: &[char], pattern: &[char]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        (['%', rest @ ..], _) => (0..=text.len()).any(|taken| is_like(&text[taken..], rest)),
        (_, []) => false,
        (['_', rest @ ..], [_, after @ ..]) => is_like(after, rest),
        (['\\', wanted, rest @ ..] | [wanted, rest @ ..], [found, after @ ..]) => {
            wanted == found && is_like(after, rest)
        }
    }
}

fn token() -> impl Strategy<Value = &'static str> {
    let tokens = "i hi lo d nan s nb day j 0 1.5 1e 'x' '1' ' \" é null ( ) , - + * / % || = < :: . \
                  not and or is in like between case when then else end abs( coalesce( date";
    prop::sample::select(tokens.split(' ').collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn like_agrees_with_backtracking(
        text in "[aé%]{0,6}",
        pattern in r"(a|é|%|_|\\%|\\a){0,6}",
    ) {
        let chars = |text: &str| text.chars().collect::<Vec<_>>();
        let expected = is_like(&chars(&text), &chars(&pattern));
        let written = write(&format!("s like '{pattern}'"), &[("s", text.into())]);
        prop_assert_eq!(written.is_ok(), expected);
    }

    #[test]
    fn a_product_of_ints_overflows_just_if_it_does_not_fit(a: i64, shift in 0..64, b: i32) {
        let a: i64 = a >> shift;
        let product = i128::from(a) * i128::from(b);
        let row = [("hi", a.into()), ("lo", b.into())];
        prop_assert_eq!(write(&format!("hi * 1.0 * lo = {product}"), &row), Ok(()));
        let written = write(&format!("hi * lo = {product}"), &row).map_err(|it| it.reason);
        prop_assert_eq!(written, i64::try_from(product).map(drop).map_err(|_| Reason::Overflow));
    }

    #[test]
    fn any_tokens_give_a_result_or_a_refusal(tokens in prop::collection::vec(token(), 1..7)) {
        let found = outcome(&format!("({}) is null", tokens.join(" ")));
        prop_assert!(["true", "false", "overflow", "by-zero", "refused"].contains(&&*found), "{}", found);
    }
}
