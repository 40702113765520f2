//! The life of one table on three nodes: it is imported, read, joined, indexed and moved, and a
//! node restarts.

use std::path::Path;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use withy_client::{Client, IndexKind, IndexSpec, Scan, Sql};
use withy_model::Value;

use crate::cluster::{Figures, Result, Withy, rest};
use crate::items::{ITEM_COLUMNS, ITEMS_OF_AN_OWNER, Items, JOIN, OWNER_COLUMNS};

const GETS: usize = 5_000;

pub async fn measure(binary: &Path, count: i64, figures: &mut Figures) -> Result<()> {
    let mut withy = Withy::start(binary, 3).await?;
    let items = Items { count };
    let subject = format!("{count} rows");
    let client = withy.client().await?;
    let mut add = |name: &str, figure: f64| figures.add(name, &subject, figure);
    let micros_a_row = |time: Duration| time.as_secs_f64() * 1e6 / count as f64;

    let items_file = withy.folder().join("items.csv");
    let owners_file = withy.folder().join("owners.csv");
    items.write_csv(&items_file, &owners_file)?;
    import(&withy, &owners_file, "owners", OWNER_COLUMNS).await?;
    let imported = timed(import(&withy, &items_file, "items", ITEM_COLUMNS)).await?;
    add("imported, µs a row", micros_a_row(imported));
    rest::wait(&mut withy).await?;
    let scanned = timed(scan(&client, items)).await?;
    add("scanned, µs a row", micros_a_row(scanned));
    let get = median_get(&client, items).await?;
    add("one client's get, p50, µs", get.as_secs_f64() * 1e6);
    let cold = timed(join(&client, items)).await?;
    add("joined, cold, µs a row", micros_a_row(cold));
    let warm = timed(join(&client, items)).await?;
    add("joined, warm, µs a row", micros_a_row(warm));
    let indexed = timed(index(&client)).await?;
    add("indexed, µs a row", micros_a_row(indexed));
    rest::wait(&mut withy).await?;

    withy.add_node().await?;
    rest::wait(&mut withy).await?;
    let plan = client.plan_rebalance().await?;
    let apply = ["rebalance", "apply", &plan.id, "--wait", "--rate", "0"];
    let moved = timed(withy.command(&apply)).await?;
    let copies_moved = 3.0 * plan.moved_fraction;
    add(
        "moved, µs a replica's row",
        micros_a_row(moved) / copies_moved,
    );
    rest::wait(&mut withy).await?;
    let peaks = withy
        .processes()
        .into_iter()
        .map(|it| it.peak_bytes())
        .collect::<Result<Vec<_>>>()?;
    add(
        "a node's peak resident memory, MiB",
        peaks.into_iter().max().unwrap_or(0) as f64 / f64::from(1 << 20),
    );

    let restarted = timed(withy.restart(1)).await?;
    add("a killed node serves again, s", restarted.as_secs_f64());
    scan(&client, items).await
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let began = Instant::now();
    work.await.map(|_| began.elapsed())
}

fn expect<T: PartialEq + std::fmt::Debug>(what: &str, found: T, right: T) -> Result<()> {
    if found == right {
        Ok(())
    } else {
        Err(format!("{what} gave {found:?}, not {right:?}").into())
    }
}

async fn import(withy: &Withy, file: &Path, table: &str, columns: &str) -> Result<()> {
    let file = file.to_str().ok_or("TMPDIR is not UTF-8")?;
    withy
        .command(&[
            "import",
            file,
            "--table",
            table,
            "--key",
            "id",
            "--columns",
            columns,
        ])
        .await
        .map(drop)
}

async fn scan(client: &Client, items: Items) -> Result<()> {
    let mut unordered = Scan::default();
    unordered.unordered = true;
    let mut rows = client.table("items").await?.scan(unordered);
    let mut count = 0;
    let mut total = 0;
    while let Some(row) = rows.try_next().await? {
        let Some(Value::Int(amount)) = row.get("amount") else {
            return Err("a row has no amount".into());
        };
        count += 1;
        total += *amount;
    }
    expect("a scan", (count, total), (items.count, items.total()))
}

async fn median_get(client: &Client, items: Items) -> Result<Duration> {
    let table = client.table("items").await?;
    let mut times = Vec::with_capacity(GETS);
    for id in std::iter::repeat_with(|| rand::random_range(0..items.count)).take(GETS) {
        let began = Instant::now();
        let row = table.get(vec![id.into()]).await?.unwrap_or_default();
        times.push(began.elapsed());
        expect("a get", row.values(), &items.row(id))?;
    }
    Ok(*times.select_nth_unstable(GETS / 2).1)
}

async fn join(client: &Client, items: Items) -> Result<()> {
    let mut result = client.sql(Sql::new(JOIN)).await?;
    let row = result.next().await?.unwrap_or_default();
    expect("the join", row.values(), &[items.joined_total().into()])
}

async fn index(client: &Client) -> Result<()> {
    let spec = IndexSpec::new("by_owner", "items", &["owner"], IndexKind::Local);
    client.create_index_at(spec, 0).await?;
    client.wait_for_index("by_owner").await?;
    let by_owner = client.index("by_owner").await?;
    let found = by_owner.count(Scan::default().equal(99)).await?;
    expect("a lookup", found, ITEMS_OF_AN_OWNER as u64)
}
