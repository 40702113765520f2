//! The names of a result's columns, and the wording of errors.

use super::answer::ask;
use super::case::Mismatches;
use crate::harness::Setup;

/// The names are PostgreSQL's, but for those that it would repeat.
const NAMES: [(&str, &str); 12] = [
    (
        "select count(*), sum(k), max(k) + 1 from t",
        "count sum ?column?",
    ),
    ("select 1, 'a', null", "?column? ?column?_2 ?column?_3"),
    (
        "select k::text, cast(1 as bigint), 1.5::float, date '2025-06-01', interval '1 day' from t",
        "k int8 float8 date interval",
    ),
    (
        "select case when k = 1 then 2 end, case when k = 1 then 2 else k end from t",
        "case k",
    ),
    (
        "select (select max(k) from t), exists (select from t), coalesce(1, 2)",
        "max exists coalesce",
    ),
    (
        "select trim(' a'), extract(year from now()), substring('ab' from 2), position('a' in 'b')",
        "btrim extract substring position",
    ),
    (
        "select row_number() over (), -k as k from t order by t.k",
        "row_number k",
    ),
    ("select *, k from t", "k Town k_3"),
    ("select * from t a join t b using (town)", "Town a.k b.k"),
    (
        "select * from (select count(*), min(k) from t) totals",
        "count min",
    ),
    ("select * from generate_series(1, 2) n", "n"),
    ("values (1, 2)", "column1 column2"),
];

/// Each statement, and a part of its error.
const ERRORS: [(&str, &str); 14] = [
    ("select k + town from t", "no operator for int + text"),
    ("select k = true from t", "no operator for int = bool"),
    ("select sqrt(town) from t", "no function sqrt(text)"),
    ("select sum(town) from t", "no function sum(text)"),
    ("select nope(1)", "no function nope"),
    ("select checked_add(1, 'a')", "no function checked_add"),
    (
        "select coalesce(k, now()) from t",
        "no one type holds int and timestamp",
    ),
    (
        "select k from t union select now()",
        "both int and timestamp",
    ),
    ("select town, count(*) from t group by k + 1", "GROUP BY"),
    ("select k from t where rank() over () = 1", "indow function"),
    (
        "select * from t, lateral generate_series(1, k)",
        "takes only constants",
    ),
    ("select 'x'::bigint", "'x' cannot be read as int"),
    ("select 1 / 0.0", "division by zero"),
    (
        "select (array_agg(k))[1] from t",
        "arrays can be built only",
    ),
];

#[tokio::test]
async fn columns_have_the_names_of_postgres_and_errors_the_words_of_sql() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    ask(&client, "create table t (k int primary key, Town text)")
        .await
        .unwrap();
    ask(&client, "insert into t values (1, 'York')")
        .await
        .unwrap();
    let mut mismatches = Mismatches::default();
    for (statement, expected) in NAMES {
        let names = ask(&client, statement)
            .await
            .map(|answer| answer.names().join(" "));
        if names.as_deref() != Ok(expected) {
            mismatches.add(format!("{statement}: {names:?}"));
        }
    }
    for (statement, expected) in ERRORS {
        let outcome = ask(&client, statement).await;
        if !outcome.as_ref().is_err_and(|error| {
            error.message.contains(expected) && !error.message.contains("Int64")
        }) {
            mismatches.add(format!("{statement}: {outcome:?}"));
        }
    }
}
