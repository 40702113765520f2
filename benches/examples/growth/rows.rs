//! The life of one table on three nodes: it is imported, read, joined, indexed and moved, and a node restarts.

use std::path::Path;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use withy_client::{Client, IndexKind, IndexSpec, Scan, Sql};
use withy_model::Value;

use crate::cluster::{Figures, Result, Withy, rest};
use crate::items::{ITEM_COLUMNS, ITEMS_OF_AN_OWNER, Items, JOIN, OWNER_COLUMNS};

const GETS: usize = 5_000;

pub async fn measure(binary: &Path, count: i64, figures: &mut Figures) -> Result<()> {
    let (mut withy, items, subject) = (Withy::start(binary, 3).await?, Items { count }, format!("{count} rows"));
    let client = withy.client().await?;
    let mut add = |name: &str, figure: f64| figures.add(name, &subject, figure);
    let each = |time: Duration| time.as_secs_f64() * 1e6 / count as f64;

    let files = [withy.folder().join("items.csv"), withy.folder().join("owners.csv")];
    items.write_csv(&files[0], &files[1])?;
    import(&withy, &files[1], "owners", OWNER_COLUMNS).await?;
    add("imported, µs a row", each(timed(import(&withy, &files[0], "items", ITEM_COLUMNS)).await?));
    rest::wait(&mut withy).await?;
    add("scanned, µs a row", each(timed(scan(&client, items)).await?));
    add("one client's get, p50, µs", median_get(&client, items).await?.as_secs_f64() * 1e6);
    add("joined, cold, µs a row", each(timed(join(&client, items)).await?));
    add("joined, warm, µs a row", each(timed(join(&client, items)).await?));
    add("indexed, µs a row", each(timed(index(&client)).await?));
    rest::wait(&mut withy).await?;

    withy.add_node().await?;
    rest::wait(&mut withy).await?;
    let plan = client.plan_rebalance().await?;
    let apply = ["rebalance", "apply", &plan.id, "--wait", "--rate", "0"];
    add("moved, µs a replica's row", each(timed(withy.command(&apply)).await?) / (3.0 * plan.moved_fraction));
    rest::wait(&mut withy).await?;
    let peaks = withy.processes().into_iter().map(|it| it.peak_bytes()).collect::<Result<Vec<_>>>()?;
    add("a node's peak resident memory, MiB", peaks.into_iter().max().unwrap_or(0) as f64 / f64::from(1 << 20));

    add("a killed node serves again, s", timed(withy.restart(1)).await?.as_secs_f64());
    scan(&client, items).await
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let began = Instant::now();
    work.await.map(|_| began.elapsed())
}

fn expect<T: PartialEq + std::fmt::Debug>(what: &str, found: T, right: T) -> Result<()> {
    if found == right { Ok(()) } else { Err(format!("{what} gave {found:?}, not {right:?}").into()) }
}

async fn import(withy: &Withy, file: &Path, table: &str, columns: &str) -> Result<()> {
    let file = file.to_str().ok_or("TMPDIR is not UTF-8")?;
    withy.command(&["import", file, "--table", table, "--key", "id", "--columns", columns]).await.map(drop)
}

async fn scan(client: &Client, items: Items) -> Result<()> {
    let mut unordered = Scan::default();
    unordered.unordered = true;
    let (mut rows, mut found) = (client.table("items").await?.scan(unordered), (0, 0));
    while let Some(row) = rows.try_next().await? {
        let Some(Value::Int(amount)) = row.get("amount") else { return Err("a row has no amount".into()) };
        found = (found.0 + 1, found.1 + amount);
    }
    expect("a scan", found, (items.count, items.total()))
}

async fn median_get(client: &Client, items: Items) -> Result<Duration> {
    let (table, mut times) = (client.table("items").await?, Vec::with_capacity(GETS));
    for id in std::iter::repeat_with(|| rand::random_range(0..items.count)).take(GETS) {
        let began = Instant::now();
        let row = table.get(vec![id.into()]).await?.unwrap_or_default();
        times.push(began.elapsed());
        expect("a get", row.values(), &items.row(id))?;
    }
    Ok(*times.select_nth_unstable(GETS / 2).1)
}

async fn join(client: &Client, items: Items) -> Result<()> {
    let row = client.sql(Sql::new(JOIN)).await?.next().await?.unwrap_or_default();
    expect("the join", row.values(), &[items.joined_total().into()])
}

async fn index(client: &Client) -> Result<()> {
    client.create_index_at(IndexSpec::new("by_owner", "items", &["owner"], IndexKind::Local), 0).await?;
    client.wait_for_index("by_owner").await?;
    let found = client.index("by_owner").await?.count(Scan::default().equal(99)).await?;
    expect("a lookup", found, ITEMS_OF_AN_OWNER as u64)
}
