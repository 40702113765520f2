//! Every client adds to one column of one row. With a global index on that column each add is a
//! transaction.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use withy_client::{Client, Condition, IndexKind, Scan, TableClient, Update, Value};

use crate::cluster::Result;
use crate::{CLIENTS, rows};

/// How many adds each client makes.
const ADDS: usize = 25;

pub struct HotRow {
    pub per_second: f64,
    pub slowest: Duration,
}

/// Creates the table `name`, with an index of `kind` if one is given, and measures adds to its row.
pub async fn measure(client: &Client, name: &str, kind: Option<IndexKind>) -> Result<HotRow> {
    let indexes = kind
        .into_iter()
        .map(|kind| rows::index("by_tag", name, kind))
        .collect();
    let table = rows::create(client, name, indexes, 1).await?;

    eprintln!("adding to one row");
    let began = Instant::now();
    let mut clients = JoinSet::new();
    let mut slowest = Duration::ZERO;
    for _ in 0..CLIENTS {
        clients.spawn(keep_adding(table.clone()));
    }
    while let Some(joined) = clients.join_next().await {
        slowest = slowest.max(joined??);
    }
    let per_second = (CLIENTS * ADDS) as f64 / began.elapsed().as_secs_f64();

    let sum = rows::tag(0) + (CLIENTS * ADDS) as i64;
    let row = table
        .get(vec![Value::Int(0)])
        .await?
        .ok_or("the row is gone")?;
    if row.get("tag") != Some(&Value::Int(sum)) {
        return Err(format!("the adds came to {:?}, not {sum}", row.get("tag")).into());
    }
    if kind.is_some() {
        let index = client.index("by_tag").await?;
        rows::only_row(index.find(Scan::default().equal(sum))).await?;
    }
    Ok(HotRow {
        per_second,
        slowest,
    })
}

/// Returns the time of its slowest add.
async fn keep_adding(table: TableClient) -> withy_client::Result<Duration> {
    let mut slowest = Duration::ZERO;
    for _ in 0..ADDS {
        let began = Instant::now();
        let key = vec![Value::Int(0)];
        let add = Update::default().plus("tag", 1);
        table.update(key, add, Condition::default()).await?;
        slowest = slowest.max(began.elapsed());
    }
    Ok(slowest)
}
