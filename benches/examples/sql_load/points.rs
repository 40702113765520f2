//! The median time of one client's point statements, beside that of its gets.
//!
//! The kinds of request take turns in short blocks, so all meet the machine in the same state, and
//! what one kind leaves running in the background falls mostly on itself. Every answer is checked.

use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use withy_client::{
    Client, Condition, IndexKind, IndexSpec, Row, Sql, TableClient, TableSpec, Value, Write,
    parse_columns,
};

use crate::Result;

const ROWS: i64 = 20_000;
const BLOCK_REQUESTS: usize = 25;
const PAGE_ROWS: i64 = 20;

#[derive(Clone, Copy)]
enum Kind {
    Get,
    Prepared,
    Literal,
    Unique,
    Page,
}

const KINDS: [(Kind, &str); 5] = [
    (Kind::Get, "A get"),
    (Kind::Prepared, "A prepared SELECT by key"),
    (Kind::Literal, "A SELECT by a literal key"),
    (Kind::Unique, "A prepared SELECT by a unique index"),
    (Kind::Page, "A prepared ORDER BY, LIMIT 20 on a range index"),
];

/// Prints an object of the medians in milliseconds, with that of a get first.
pub async fn measure(client: &Client, duration: Duration) -> Result<()> {
    let table = create(client).await?;
    let mut random = SmallRng::seed_from_u64(1);
    let mut times = KINDS.map(|_| Vec::new());
    let began = Instant::now();
    // The first block of each kind is a warm-up.
    while times[0].len() <= BLOCK_REQUESTS || began.elapsed() < duration {
        for ((kind, _), times) in KINDS.iter().zip(&mut times) {
            for _ in 0..BLOCK_REQUESTS {
                let id = random.random_range(0..=ROWS - PAGE_ROWS);
                times.push(time(client, &table, *kind, id).await?);
            }
        }
    }
    let mut medians = serde_json::Map::new();
    for ((_, label), times) in KINDS.iter().zip(&mut times) {
        let counted = &mut times[BLOCK_REQUESTS..];
        counted.sort_unstable();
        let median_ms = counted[counted.len() / 2].as_secs_f64() * 1e3;
        medians.insert((*label).to_owned(), median_ms.into());
    }
    println!("{}", serde_json::Value::Object(medians));
    Ok(())
}

async fn time(client: &Client, table: &TableClient, kind: Kind, id: i64) -> Result<Duration> {
    let statement = statement(kind, id);
    let mut found = Vec::new();
    let began = Instant::now();
    if let Some(statement) = statement {
        let mut result = client.sql(statement).await?;
        while let Some(row) = result.next().await? {
            found.push(row);
        }
    } else {
        found.extend(table.get(vec![Value::Int(id)]).await?);
    }
    let time = began.elapsed();

    let count = match kind {
        Kind::Page => PAGE_ROWS,
        _ => 1,
    };
    let wanted = (id..id + count).map(|id| account(id).into_values());
    if !found.into_iter().map(Row::into_values).eq(wanted) {
        return Err(format!("the answer for account {id} is wrong").into());
    }
    Ok(time)
}

/// A get has none.
fn statement(kind: Kind, id: i64) -> Option<Sql> {
    let select = |rest: &str| {
        Sql::new(format!(
            "select id, email, opened, balance from accounts where {rest}"
        ))
    };
    match kind {
        Kind::Get => None,
        Kind::Prepared => Some(select("id = $1").bind(id)),
        Kind::Literal => Some(select(&format!("id = {id}"))),
        Kind::Unique => Some(select("email = $1").bind(email(id))),
        Kind::Page => {
            let page = format!("opened >= $1 order by opened limit {PAGE_ROWS}");
            Some(select(&page).bind(opened(id)))
        }
    }
}

async fn create(client: &Client) -> Result<TableClient> {
    let columns = parse_columns("id int, email text, opened int, balance int")?;
    let spec = TableSpec::new("accounts", columns, &["id"]);
    let table = client.create_table(spec).await?;
    let puts = (0..ROWS).map(|id| Write::Put(account(id), Condition::default()));
    for result in table.batch_write(puts.collect()).await {
        result?;
    }
    for spec in [
        IndexSpec::new("by_email", "accounts", &["email"], IndexKind::GlobalHash).unique(),
        IndexSpec::new("by_opened", "accounts", &["opened"], IndexKind::GlobalRange),
    ] {
        let status = client.create_index(spec).await?;
        client.wait_for_index(&status.spec.name).await?;
    }
    Ok(client.table("accounts").await?)
}

fn account(id: i64) -> Row {
    Row::from([
        ("id", Value::Int(id)),
        ("email", email(id)),
        ("opened", opened(id)),
        ("balance", Value::Int(id * 7_919 % 100_000)),
    ])
}

fn email(id: i64) -> Value {
    Value::Text(format!("user-{id}@example.com"))
}

/// It rises with the id, so a page holds accounts with consecutive ids.
fn opened(id: i64) -> Value {
    Value::Int(1_700_000_000 + 60 * id)
}
