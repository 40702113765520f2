//! Join reordering changes the cost of inner joins and not their answer.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use withy_client::Strategy::Auto;
use withy_client::{Partitioning, Row, Value, parse_columns};

use super::answer::ask;
use super::case::{Case, Mismatches};
use super::layouts::{hashed, one_copy, spread};
use super::reference::Reference;
use crate::harness::{create_items, create_table, put_all, seeded_rng};

const COLUMNS: &str = "id int, a int, b int";
const NAMES: [&str; 3] = ["id", "a", "b"];
const TABLES: usize = 6;

#[tokio::test]
async fn a_small_table_that_is_named_last_narrows_the_others_first() {
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    create_items(&client, "large", hashed(&[]), 3_000).await;
    create_items(&client, "small", hashed(&[]), 10).await;

    // As written, the first join has 900,000 rows, and moves both of its sides.
    let tables = "large a join large b on a.size = b.size join small s on s.id = b.id";
    let answer = ask(
        &client,
        format!("select count(*) from {tables} where s.note = 'item 3'"),
    )
    .await
    .unwrap();
    assert_eq!(answer.lines, ["300"]);
    assert!(answer.stats.rows_shuffled <= 10, "{:?}", answer.stats);
}

#[tokio::test]
async fn the_start_of_a_key_is_looked_up_for_fewer_rows_than_a_whole_key() {
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    create_items(&client, "small", hashed(&[]), 10).await;
    for (name, key, is_looked_up) in [("whole", &["id"][..], true), ("start", &["id", "a"], false)]
    {
        let table = create_table(&client, name, COLUMNS, key, hashed(&["id"])).await;
        put_all(
            &table,
            (0..2_000).map(|id| Row::from(NAMES.map(|name| (name, Value::Int(id))))),
        )
        .await;
        let answer = ask(
            &client,
            format!("select count(*) from small join {name} t on t.id = size"),
        )
        .await
        .unwrap();
        assert_eq!(answer.lines, ["10"]);
        assert_eq!(
            answer.stats.strategies == ["lookup"],
            is_looked_up,
            "{:?}",
            answer.stats
        );
    }
}

/// Each table after the first is tied to an earlier one by its key, so that results stay small.
fn random_statement(rng: &mut StdRng) -> String {
    let count = rng.random_range(3..=6);
    let column = |rng: &mut StdRng, below: usize| {
        format!(
            "x{}.{}",
            rng.random_range(0..below),
            NAMES.choose(rng).unwrap()
        )
    };
    let mut from = format!("t{} x0", rng.random_range(0..TABLES));
    for place in 1..count {
        let mut conditions = vec![format!("x{place}.id = {}", column(rng, place))];
        for comparison in ["=", "<=", "<> 1 +", "= 1 +"] {
            if rng.random_bool(if comparison.starts_with('=') {
                0.1
            } else {
                0.3
            }) {
                conditions.push(format!(
                    "x{place}.{} {comparison} {}",
                    NAMES[rng.random_range(1..3)],
                    column(rng, place)
                ));
            }
        }
        let table = rng.random_range(0..TABLES);
        let conditions = conditions.join(" and ");
        from += &match rng.random_range(0..10) {
            0 => format!(" left join t{table} x{place} on {conditions}"),
            1 => format!(" cross join t0 x{place}"),
            _ => format!(" join t{table} x{place} on {conditions}"),
        };
    }
    let shown: Vec<_> = (0..rng.random_range(0..4))
        .map(|it| format!("{} as c{it}", column(rng, count)))
        .collect();
    let shown = if shown.is_empty() {
        "count(*)".to_owned()
    } else {
        shown.join(", ")
    };
    format!(
        "select {shown} from {from} where {} < 3 or {} <> 2",
        column(rng, count),
        column(rng, count)
    )
}

#[tokio::test]
async fn random_joins_of_many_tables_equal_plain_datafusion() {
    let mut rng = seeded_rng();
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    let reference = Reference::new();
    let layouts: [_; TABLES] = [
        (3, hashed(&[])),
        (8, Partitioning::Replicated),
        (20, hashed(&[])),
        (40, Partitioning::Range(vec![Value::Int(4)])),
        (150, hashed(&[])),
        (500, hashed(&[])),
    ];
    for (number, (count, partitioning)) in layouts.into_iter().enumerate() {
        let mut cell = || Value::from(rng.random_bool(0.9).then(|| rng.random_range(0..6i64)));
        let rows: Vec<_> = (0..count)
            .map(|id| vec![Value::Int(id), cell(), cell()])
            .collect();
        let name = format!("t{number}");
        let table = create_table(&client, &name, COLUMNS, &["id"], partitioning).await;
        put_all(
            &table,
            rows.iter()
                .map(|row| NAMES.into_iter().zip(row.clone()).collect::<Row>()),
        )
        .await;
        reference.add_rows(&name, &parse_columns(COLUMNS).unwrap(), &rows);
    }
    let mut mismatches = Mismatches::default();
    for _ in 0..60 {
        let statement = random_statement(&mut rng);
        let expected = reference.lines(&statement).await;
        mismatches
            .check(&client, &Case::new(statement, expected), &[Auto])
            .await;
    }
}
