//! Queries that other distributed stores have answered wrongly.

use withy_client::Strategy::{Auto, Colocated, Lookup};
use withy_client::{Condition, Decimal, Partitioning, Row, Value};

use super::answer::ask;
use super::case::{Case, Mismatches, STRATEGIES};
use super::layouts::{hashed, one_copy, spread};
use crate::harness::{create_items, create_table, item, key, put_all};

/// Equal numbers of different types hash apart, so they lie in different partitions.
#[tokio::test]
async fn keys_of_different_number_types_meet_under_every_strategy() {
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    let half = |halves: i128| {
        Value::Decimal(Decimal {
            units: halves * 50,
            scale: 2,
        })
    };
    let tables: [(&str, &str, Vec<Value>); 3] = [
        ("wholes", "k int", (-20..=20).map(Value::Int).collect()),
        ("halves", "k decimal(8,2)", (-60..=60).map(half).collect()),
        (
            "quarters",
            "k float",
            (-40..=40)
                .map(|quarters: i32| Value::Float(f64::from(quarters) / 4.0))
                .collect(),
        ),
    ];
    for (name, columns, keys) in tables {
        let table = create_table(&client, name, columns, &["k"], hashed(&[])).await;
        put_all(&table, keys.into_iter().map(|k| Row::from([("k", k)]))).await;
    }

    // All matches, and the negative ones.
    let pairs = [
        ("wholes", "halves", "41|20"),
        ("wholes", "quarters", "21|10"),
        ("halves", "quarters", "41|20"),
    ];
    let mut mismatches = Mismatches::default();
    for (one, other, expected) in pairs {
        for (left, right) in [(one, other), (other, one)] {
            let statement = format!(
                "select count(*), count(case when l.k < 0 then 1 end) from {left} l join {right} r on l.k = r.k"
            );
            let case = Case::new(statement, [expected])
                .refusing(&[Colocated])
                .perhaps_refusing(&[Lookup]);
            mismatches.check(&client, &case, &STRATEGIES).await;
        }
    }
}

#[tokio::test]
async fn not_in_is_empty_when_one_partition_alone_holds_a_null() {
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    // Its sizes are 0 to 9.
    let taken = create_items(&client, "taken", hashed(&[]), 100).await;
    let spread_out = create_items(&client, "spread_out", hashed(&[]), 60).await;
    create_items(&client, "everywhere", Partitioning::Replicated, 60).await;
    let not_in = |table: &str, column: &str, subquery: &str, count: &str| {
        let statement = format!("select count(*) from {table} where {column} not in ({subquery})");
        Case::new(statement, [count]).perhaps_refusing(&STRATEGIES[1..])
    };

    let mut mismatches = Mismatches::default();
    for table in ["spread_out", "everywhere"] {
        mismatches
            .check(
                &client,
                &not_in(table, "id", "select size from taken", "50"),
                &STRATEGIES,
            )
            .await;
    }
    for (index, node) in cluster.nodes.iter().enumerate() {
        let mut id = 1_000;
        while cluster.leader_of(&taken, Value::Int(id)).await != index {
            id += 1;
        }
        taken
            .put(item(id, Value::Null), Condition::absent())
            .await
            .unwrap();
        mismatches.setting = format!("a NULL on {},", node.name);
        for table in ["spread_out", "everywhere"] {
            mismatches
                .check(
                    &client,
                    &not_in(table, "id", "select size from taken", "0"),
                    &STRATEGIES,
                )
                .await;
        }
        taken.delete(key(id), Condition::default()).await.unwrap();
    }

    // A NULL on the left is kept only if the whole subquery is empty, not if the part of it on one
    // node is.
    mismatches.setting = "NULLs on the left,".to_owned();
    put_all(&spread_out, (100..130).map(|id| item(id, Value::Null))).await;
    for (subquery, count) in [
        ("select size from taken where id = 3", "54"),
        ("select size from taken where id < 0", "90"),
    ] {
        mismatches
            .check(
                &client,
                &not_in("spread_out", "size", subquery, count),
                &STRATEGIES,
            )
            .await;
    }
}

#[tokio::test]
async fn a_union_that_is_left_with_one_input_keeps_its_columns() {
    let cluster = one_copy(1).start().await;
    let client = cluster.client().await;
    create_items(&client, "items", hashed(&[]), 3).await;
    let some =
        "select distinct on (n) * from (select id as n, id + 10 as m from items) x order by 1";
    let none = "select id as m, id as n from items where false";
    let mut mismatches = Mismatches::default();
    for (first, second, condition) in [(some, none, "n = 1"), (none, some, "m = 1")] {
        let query = format!("select * from (({first}) union all ({second})) u where {condition}");
        let case = Case::new(query, ["1|11"]);
        mismatches.check(&client, &case, &[Auto]).await;
    }
}

/// Tokio lets a task poll 128 times before it must yield, and one poll goes through every join of a
/// chain.
#[tokio::test]
async fn a_chain_of_joins_longer_than_a_tasks_budget_is_answered() {
    let cluster = one_copy(1).start().await;
    let client = cluster.client().await;
    create_items(&client, "single", hashed(&[]), 1).await;
    let mut mismatches = Mismatches::default();
    for (joins, operator) in [(127, "="), (140, "="), (70, "<=")] {
        let link = |number: usize| {
            format!(
                " join single t{number} on t{number}.id {operator} t{}.id",
                number - 1
            )
        };
        let chain: String = (1..=joins).map(link).collect();
        let case = Case::new(format!("select count(*) from single t0{chain}"), ["1"]);
        mismatches.check(&client, &case, &[Auto]).await;
    }
}

#[tokio::test]
async fn only_a_column_whose_name_is_taken_gets_another() {
    let cluster = one_copy(1).start().await;
    let client = cluster.client().await;
    create_items(&client, "single", hashed(&[]), 1).await;
    for (statement, names) in [
        ("select *, id from single", "id size note id_4"),
        (
            "select a.id, b.id, a.size, 1 as size from single a, single b",
            "a.id b.id size size_4",
        ),
        (
            "select count(*), (select count(*) from single) from single order by 1",
            "count count_2",
        ),
    ] {
        assert_eq!(
            ask(&client, statement).await.unwrap().names().join(" "),
            names,
            "{statement}"
        );
    }
}

#[tokio::test]
async fn a_condition_over_a_chain_of_doubling_expressions_is_answered() {
    let cluster = one_copy(1).start().await;
    let client = cluster.client().await;
    let chain = (0..30).fold("select 1 as x".to_owned(), |inner, _| {
        format!("select x + x as x from ({inner}) q")
    });
    assert_eq!(
        ask(&client, format!("select x from ({chain}) q where x > 0"))
            .await
            .unwrap()
            .lines,
        ["1073741824"]
    );
}
