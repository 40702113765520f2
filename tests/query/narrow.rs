//! An aggregate under a join skips the `GROUP BY` groups that cannot match, and no others.

use rand::Rng;
use withy_client::Strategy::Auto;
use withy_client::{Row, Value, parse_columns};

use super::answer::ask;
use super::case::{Case, Mismatches};
use super::layouts::{hashed, one_copy, spread};
use super::reference::Reference;
use crate::harness::{create_table, put_all, seeded_rng};

const COLUMNS: &str = "id int, k int, v int";
const NAMES: [&str; 3] = ["id", "k", "v"];

const TOTALS: &str = "(select k, sum(v) as total, count(*) as n from large group by k) g";
const FEW: &str = "(select * from small where v = 1) s";

/// Each statement, with how many joins it should run. Narrowing adds one.
fn statements() -> Vec<(String, usize)> {
    let joined = |left: &str, kind: &str, right: &str| {
        format!("select s.id, g.k, total, n from {left} {kind} join {right} on s.k = g.k")
    };
    let on = |condition: &str| {
        format!("select s.id, g.k, total from {FEW} join {TOTALS} on {condition}")
    };
    let matching = format!("select * from large where k in (select k from {FEW})");
    vec![
        (joined(FEW, "inner", TOTALS), 2),
        (joined(TOTALS, "inner", FEW), 2),
        (joined(FEW, "left", TOTALS), 2),
        (joined(TOTALS, "right", FEW), 2),
        (
            joined(
                FEW,
                "inner",
                &TOTALS.replace("by k", "by k having count(*) > 2"),
            ),
            2,
        ),
        (joined(FEW, "inner", &TOTALS.replace("by k", "by v, k")), 2),
        (
            "select id, (select count(*) from large where large.k = s.k) from small s where v = 1"
                .to_owned(),
            2,
        ),
        (
            format!(
                "select id from {FEW} where not exists (select 1 from {TOTALS} where g.k = s.k and n > 3)"
            ),
            2,
        ),
        (
            format!(
                "select l.id from large l join {FEW} on l.k = s.k join {TOTALS} on g.k = l.k where l.v < n"
            ),
            3,
        ),
        (
            format!("select l.id from ({matching}) l join {TOTALS} on g.k = l.k"),
            3,
        ),
        // Groups that match nothing are returned, or count.
        (joined(FEW, "right", TOTALS), 1),
        (joined(TOTALS, "left", FEW), 1),
        (joined(FEW, "full", TOTALS), 1),
        (
            joined(
                FEW,
                "inner",
                &TOTALS.replace("by k", "by k order by k limit 20"),
            ),
            1,
        ),
        (
            joined(FEW, "inner", &TOTALS.replace("by k", "by rollup (k, v)")),
            1,
        ),
        (
            joined(
                FEW,
                "inner",
                &TOTALS.replace("count(*)", "count(*) over (order by k)"),
            ),
            1,
        ),
        (on("s.k is not distinct from g.k"), 1),
        (on("s.k = g.n"), 1),
        (on("s.k + 1 = g.k"), 1),
        (
            format!(
                "select l.id from large l left join {FEW} on l.k = s.k join {TOTALS} on g.k = l.k"
            ),
            2,
        ),
        // Too many keys would pass.
        (joined(&FEW.replace("v = 1", "v <> 1"), "inner", TOTALS), 1),
    ]
}

#[tokio::test]
async fn narrowed_aggregates_equal_plain_datafusion() {
    let mut rng = seeded_rng();
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    let reference = Reference::new();
    for (name, count) in [("small", 60), ("large", 400)] {
        let mut below =
            |end: i64| Value::from(rng.random_bool(0.9).then(|| rng.random_range(0..end)));
        let rows: Vec<_> = (0..count)
            .map(|id| vec![Value::Int(id), below(100), below(3)])
            .collect();
        let table = create_table(&client, name, COLUMNS, &["id"], hashed(&[])).await;
        put_all(
            &table,
            rows.iter()
                .map(|row| NAMES.into_iter().zip(row.clone()).collect::<Row>()),
        )
        .await;
        reference.add_rows(name, &parse_columns(COLUMNS).unwrap(), &rows);
    }
    let mut mismatches = Mismatches::default();
    for (statement, joins) in statements() {
        let ran = ask(&client, statement.clone())
            .await
            .unwrap()
            .stats
            .strategies;
        mismatches.expect(ran.len() == joins, format_args!("{statement} ran {ran:?}"));
        let expected = reference.lines(&statement).await;
        mismatches
            .check(&client, &Case::new(statement, expected), &[Auto])
            .await;
    }
}
