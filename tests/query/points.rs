//! A point statement gives what its plan would, and reads little more than it returns.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use withy_client::{Client, Partitioning, Reason, Sql, Strategy, Value, parse_columns};

use super::answer::{ask, lines_of};
use super::layouts::hashed;
use crate::harness::{Setup, create_items, create_table, seeded_rng};

const STATEMENTS: usize = 1_500;
const COLUMNS: &str = "g int, k text, Size int, name text, price decimal(6,2), day date, \
    at timestamp, flag bool, id uuid, x float";
/// For each column, values as SQL spells them: some that it holds, and some of other types.
const LITERALS: [(&str, &[&str]); 10] = [
    (
        "g",
        &["0", "1", "2", "-1", "9223372036854775807", "1.5", "'1'"],
    ),
    ("k", &["'a'", "'b'", "'ab'", "''", "'é'", "'c'", "'B'"]),
    ("size", &["0", "1", "2", "3", "2.0"]),
    ("name", &["'a'", "'b'", "'c'", "'d'", "''"]),
    ("price", &["1", "1.5", "2.25", "9999.99", "1.505", "100000"]),
    (
        "day",
        &[
            "'2025-01-01'",
            "'2025-01-02'",
            "'2025-01-03'",
            "'2025-02-30'",
        ],
    ),
    (
        "at",
        &[
            "'2025-01-01'",
            "'2025-01-01 08:00:00'",
            "'2025-01-01T09:00:00'",
        ],
    ),
    ("flag", &["true", "false", "true"]),
    ("id", &[UUIDS[0], UUIDS[1], UUIDS[2]]),
    ("x", &["0", "-0.0", "1.5"]),
];
const UUIDS: [&str; 3] = [
    "'0a000000-0000-0000-0000-000000000001'",
    "'A0000000-0000-0000-0000-00000000000F'",
    "'ff000000-0000-0000-0000-000000000000'",
];
const INDEXES: [&str; 6] = [
    "name --global --partition range",
    "size,price --global --partition range",
    "day,at --local",
    "id --global",
    "x --global --partition range",
    "k,g --global --unique",
];
const ORDERS: [&str; 8] = [
    "g,k",
    "k",
    "name,g,k",
    "size,price,g,k",
    "price,g,k",
    "day,at,g,k",
    "at,g,k",
    "x,g,k",
];

fn literal(rng: &mut StdRng, column: &str) -> &'static str {
    let (_, values) = LITERALS.iter().find(|it| it.0 == column).unwrap();
    values.choose(rng).unwrap()
}

fn insert(rng: &mut StdRng, table: &str) -> String {
    let mut rows = Vec::new();
    for g in LITERALS[0].1.iter().take(5) {
        for k in LITERALS[1].1 {
            let cell = |(_, values): &(&str, &[&'static str])| match rng.random_range(0..4) {
                3 => "null",
                place => values[place],
            };
            let cells: Vec<_> = LITERALS[2..].iter().map(cell).collect();
            rows.push(format!("({g}, {k}, {})", cells.join(", ")));
        }
    }
    format!("insert into {table} values {}", rows.join(", "))
}

/// A statement whose rows and their order are determined, if it has an ORDER BY.
fn statement(rng: &mut StdRng, table: &str) -> String {
    let order: Vec<_> = ORDERS.choose(rng).unwrap().split(',').collect();
    let mut conditions = Vec::new();
    let fixed: &[&str] = match order[0] {
        "k" => &["g"],
        "price" => &["size"],
        "at" => &["day"],
        "g" => [&["g", "k"][..], &["id"], &["name"], &[]]
            .choose(rng)
            .unwrap(),
        _ => &[],
    };
    for column in fixed {
        conditions.push(format!("{column} = {}", literal(rng, column)));
    }
    for _ in 0..rng.random_range(0..3) {
        let column = if rng.random() {
            order[0]
        } else {
            LITERALS.choose(rng).unwrap().0
        };
        let [one, other] = [(); 2].map(|()| literal(rng, column));
        conditions.push(
            match *["=", "<>", "<", "<=", ">", ">=", "b", "n"]
                .choose(rng)
                .unwrap()
            {
                "b" => format!("{column} between {one} and {other}"),
                "n" => format!("{column} is {}null", ["", "not "].choose(rng).unwrap()),
                operator => format!("{column} {operator} {one}"),
            },
        );
    }
    let items = [
        "*",
        "k, \"SIZE\", price p",
        "t.id, x as NAME2, at",
        "k as g, day",
    ];
    let mut text = format!("select {} from {table} t", items.choose(rng).unwrap());
    if !conditions.is_empty() {
        text += &format!(" where {}", conditions.join(" and "));
    }
    let direction = [" desc", "", " asc"].choose(rng).unwrap();
    let order: Vec<_> = order
        .iter()
        .map(|it| format!("t.{it}{direction}"))
        .collect();
    let limit = [0, 1, 3, 50].choose(rng).unwrap();
    let offset = ["", "", " offset 2"].choose(rng).unwrap();
    format!("{text} order by {} limit {limit}{offset}", order.join(", "))
}

#[tokio::test]
async fn random_point_statements_give_what_their_plans_do() {
    let cluster = Setup::nodes(1).flag("--partitions", "6").start().await;
    let client = cluster.client().await;
    let mut rng = seeded_rng();
    let tables = [
        ("hashed", hashed(&["g"])),
        ("ranged", Partitioning::Range(vec![1.into()])),
    ];
    for (name, layout) in tables.clone() {
        create_table(&client, name, COLUMNS, &["g", "k"], layout).await;
        ask(&client, insert(&mut rng, name)).await.unwrap();
        for (number, index) in INDEXES.iter().enumerate() {
            let index = index.replace("size", "Size");
            let command = format!("index create {name}{number} --table {name} --on {index}");
            cluster.run(&command).await.exits(0);
        }
    }
    let mut shortened = 0;
    for _ in 0..STATEMENTS {
        let table = tables.choose(&mut rng).unwrap().0;
        let text = statement(&mut rng, table);
        // Forcing a strategy has a statement planned, and changes nothing else for one table.
        let planned = ask(&client, Sql::new(&text).strategy(Strategy::Broadcast)).await;
        match (ask(&client, &*text).await, planned) {
            (Ok(point), Ok(planned)) => {
                assert_eq!(point.lines, planned.lines, "{text}");
                assert_eq!(point.columns, planned.columns, "{text}");
                shortened += usize::from(point.stats.rows_read < planned.stats.rows_read);
            }
            (point, planned) => assert_eq!(point.err(), planned.err(), "{text}"),
        }
    }
    assert!(shortened > STATEMENTS / 10, "{shortened}");
}

async fn rows_read(client: &Client, sql: Sql, rows: usize) -> u64 {
    let answer = ask(client, sql).await.unwrap();
    assert_eq!(answer.lines.len(), rows);
    answer.stats.rows_read
}

#[tokio::test]
async fn the_first_rows_in_the_order_of_an_index_are_all_that_is_read() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    create_items(&client, "items", hashed(&[]), 5_000).await;
    let command = "index create by_note --table items --on note --global --partition range";
    cluster.run(command).await.exits(0);
    let first = Sql::new("select * from items order by note limit 20");
    assert_eq!(rows_read(&client, first, 20).await, 40, "entries and rows");
    let page = Sql::new("select id from items where note < $1 order by note desc limit $2");
    assert_eq!(
        rows_read(&client, page.bind("item 3").bind(20), 20).await,
        20
    );
    let by_key = Sql::new("select note from items where id = ?").bind(7);
    assert_eq!(rows_read(&client, by_key, 1).await, 1);
}

#[tokio::test]
async fn a_repeated_statement_follows_its_table_on_every_node() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    let mut clients = Vec::new();
    for node in &cluster.nodes {
        clients.push(Client::connect([&node.address]).await.unwrap());
    }
    let sql = || Sql::new("select * from items where id = $1").bind(Value::Int(1));
    let all_give = async |line: &str| {
        for client in &clients {
            assert_eq!(lines_of(client, sql()).await, [line]);
        }
    };
    create_items(&client, "items", hashed(&[]), 2).await;
    all_give("1|1|item 1").await;
    let column = parse_columns("late int default 5").unwrap().remove(0);
    client.add_column("items", column).await.unwrap();
    all_give("1|1|item 1|5").await;

    client.drop_table("items").await.unwrap();
    let refusal = ask(&clients[1], sql()).await.unwrap_err();
    assert_eq!(refusal.reason, Reason::TableNotFound);
    ask(
        &client,
        "create table items (word text primary key, id int)",
    )
    .await
    .unwrap();
    ask(&client, "insert into items values ('one', 1)")
        .await
        .unwrap();
    all_give("one|1").await;
}

#[tokio::test]
async fn a_crowd_of_range_statements_stays_within_the_limit_of_snapshots() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    create_items(&client, "items", Partitioning::Range(Vec::new()), 400).await;
    let sql = || Sql::new("-- a page\nselect id from items where id > 5 order by id limit 300");
    let crowd = (0..800).map(|_| rows_read(&client, sql(), 300));
    assert_eq!(futures::future::join_all(crowd).await, [300; 800]);
}
