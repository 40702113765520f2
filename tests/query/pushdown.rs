//! Pushdown: a query reads only the rows that it needs, and sends as little as it can between
//! nodes.

use withy_client::Strategy::{Auto, Lookup};
use withy_client::{Client, IndexKind, IndexSpec, Join, Partitioning, Row, Sql, Value};

use super::answer::{ask, lines_of};
use super::case::{Case, Mismatches};
use super::layouts::{hashed, one_copy};
use crate::harness::{build_index, create_table, put_all};

const ROWS: i64 = 20_000;
/// Far fewer than the rows, and more than the partial results of any number of threads.
const FEW: u64 = ROWS as u64 / 5;

/// Whether the row with this serial number meets a condition.
type Test = fn(i64) -> bool;

#[tokio::test]
async fn conditions_limits_and_aggregates_run_at_the_data() {
    let cluster = one_copy(3).start().await;
    let client = cluster.client().await;
    create_visits(&client, "hashed", hashed(&["town"])).await;
    create_visits(
        &client,
        "ranged",
        Partitioning::Range([50, 100, 150].map(Value::Int).to_vec()),
    )
    .await;
    for (column, kind) in [
        ("near", IndexKind::Local),
        ("far", IndexKind::GlobalHash),
        ("serial", IndexKind::GlobalRange),
    ] {
        build_index(
            &client,
            IndexSpec::new(format!("by_{column}"), "hashed", &[column], kind),
        )
        .await
        .unwrap();
    }
    cluster.rebalance().await;

    // The bounds below would mean nothing if the stats counted too little.
    let stats = ask(&client, "select * from hashed").await.unwrap().stats;
    assert_eq!(
        (stats.rows_read, stats.nodes_contacted),
        (ROWS as u64, 3),
        "{stats:?}"
    );
    assert!(
        stats.rows_transferred > FEW && stats.rows_shuffled == 0,
        "{stats:?}"
    );

    let listed = Sql::new("select serial from hashed where town in ($1)")
        .bind(Value::Json("[7]".to_owned()));
    let error = ask(&client, listed).await.unwrap_err();
    assert!(error.message.contains("= any($1)"), "{error}");

    let mut mismatches = Mismatches::default();
    for case in pruned()
        .into_iter()
        .chain(indexed())
        .chain(reduced(&client).await)
    {
        mismatches.check(&client, &case, &[Auto]).await;
    }
    lines_of(
        &client,
        "create table wanted (id int primary key, number int)",
    )
    .await;
    lines_of(
        &client,
        "insert into wanted values (1, 7), (2, 150), (3, -1), (4, null)",
    )
    .await;
    for (column, matches) in [("town", 200u64), ("far", 10)] {
        let join = Join::new("wanted", "hashed")
            .on("number", column)
            .count_only();
        let case = Case::new(join, [matches.to_string()]).reading(2 * matches + 10);
        mismatches.check(&client, &case, &[Auto, Lookup]).await;
    }
}

async fn create_visits(client: &Client, name: &str, partitioning: Partitioning) {
    let columns = "town int, day int, serial int, near int, far int, kind int";
    let table = create_table(client, name, columns, &["town", "day"], partitioning).await;
    let visit = |n: i64| {
        let cells = [
            ("town", n / 100),
            ("day", n % 100),
            ("serial", n),
            ("near", n % 2_000),
            ("far", n % 4_000),
            ("kind", n % 5),
        ];
        Row::from(cells.map(|(name, int)| (name, Value::Int(int))))
    };
    put_all(&table, (0..ROWS).map(visit)).await;
}

/// A read through an index counts each entry and its row.
fn selective(table: &str, condition: &str, test: Test) -> Case {
    let expected: Vec<String> = (0..ROWS)
        .filter(|&n| test(n))
        .map(|n| format!("{n}|{}", n % 5))
        .collect();
    let most_read = 2 * expected.len() as u64 + 10;
    Case::new(
        format!("select serial, kind from {table} where {condition}"),
        expected,
    )
    .reading(most_read)
}

/// One key lies on one node, and another may coordinate.
fn pruned() -> Vec<Case> {
    let mut cases = Vec::new();
    for table in ["hashed", "ranged"] {
        let bound = Sql::new(format!(
            "select serial from {table} where town = $1 and day = $2"
        ))
        .bind(7)
        .bind(3);
        let listed = Sql::new(format!(
            "select serial from {table} where town = any($1) and day = 3"
        ));
        cases.extend([
            selective(table, "town = 7 and day = 3", |n| n == 703).contacting(2),
            selective(table, "town = 7", |n| n / 100 == 7).contacting(2),
            selective(table, "7 = town and day > 89", |n| (790..800).contains(&n)).contacting(2),
            selective(table, "town = 7 and day between 10 and 12", |n| {
                (710..=712).contains(&n)
            })
            .contacting(2),
            selective(table, "town in (3, 150, 151, 199, 999)", |n| {
                [3, 150, 151, 199].contains(&(n / 100))
            }),
            selective(table, "town = 3 or town = 150", |n| {
                [3, 150].contains(&(n / 100))
            }),
            selective(table, "town = -1", |_| false).contacting(2),
            Case::new(bound, ["703"]).reading(10).contacting(2),
            Case::new(
                listed.clone().bind(Value::Json("[7, 150, -1]".to_owned())),
                ["703", "15003"],
            )
            .reading(10),
            Case::new(
                listed.bind(Value::Json("[]".to_owned())),
                Vec::<String>::new(),
            )
            .reading(0),
        ]);
    }
    cases.push(selective("ranged", "town >= 48 and town < 52", |n| {
        (4_800..5_200).contains(&n)
    }));
    cases.push(selective("ranged", "town > 197", |n| n >= 19_800).contacting(2));
    cases
}

fn indexed() -> [Case; 6] {
    [
        selective("hashed", "near = 123", |n| n % 2_000 == 123),
        selective("hashed", "far = 123", |n| n % 4_000 == 123),
        selective("hashed", "far in (5, 3999)", |n| {
            [5, 3_999].contains(&(n % 4_000))
        }),
        selective("hashed", "far = -1", |_| false),
        selective("hashed", "serial = 12345", |n| n == 12_345),
        selective("hashed", "serial > 9990 and serial <= 10010", |n| {
            (9_991..=10_010).contains(&n)
        }),
    ]
}

async fn reduced(client: &Client) -> [Case; 7] {
    for statement in [
        "create table kinds (kind int primary key, label text) with (partition = 'replicated')",
        "insert into kinds values (0, 'a'), (1, 'a'), (2, 'b'), (3, 'b'), (4, 'b')",
        "create table days (day int primary key, half int) with (partition = 'replicated')",
        "insert into days select day, day / 50 from hashed where town = 0",
    ] {
        lines_of(client, statement).await;
    }
    let star = "select label, half, count(*) from hashed
        join kinds on kinds.kind = hashed.kind join days on days.day = hashed.day group by label, half";
    let each_kind = |rest: &str| {
        (0..5)
            .map(|kind| format!("{kind}|{rest}"))
            .collect::<Vec<_>>()
    };
    [
        Case::new(
            "select serial from hashed where serial * 2 + kind = 16",
            ["7"],
        ),
        Case::new("select kind - kind from hashed limit 3", ["0"; 3]),
        Case::new(
            "select serial from hashed order by serial desc limit 2",
            ["19999", "19998"],
        )
        .ordered(),
        Case::new(
            "select kind, count(*) from hashed group by kind",
            each_kind("4000"),
        ),
        Case::new("select count(distinct day) from hashed", ["100"]),
        Case::new(
            "select kind, count(distinct day), count(*) from hashed group by kind",
            each_kind("20|4000"),
        ),
        Case::new(star, ["a|0|4000", "a|1|4000", "b|0|6000", "b|1|6000"]).shuffling(0, &[Auto]),
    ]
    .map(|case| case.transferring(FEW))
}
