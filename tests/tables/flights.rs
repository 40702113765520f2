//! The `nycflights13` data set loads under each partitioning, and gives independently computed
//! answers.

use std::path::Path;

use futures::TryStreamExt;
use withy_client::{Client, Scan, Value};

use crate::harness::{Cluster, Setup};

struct Source {
    file: &'static str,
    table: &'static str,
    key: &'static str,
    rows: u64,
}

const SOURCES: [Source; 5] = [
    Source {
        file: "flights.csv.gz",
        table: "flights",
        key: "carrier,flight,time_hour",
        rows: 336_776,
    },
    Source {
        file: "weather.csv",
        table: "weather",
        key: "origin,time_hour",
        rows: 26_115,
    },
    Source {
        file: "planes.csv",
        table: "planes",
        key: "tailnum",
        rows: 3_322,
    },
    Source {
        file: "airports.csv",
        table: "airports",
        key: "faa",
        rows: 1_458,
    },
    Source {
        file: "airlines.csv",
        table: "airlines",
        key: "carrier",
        rows: 16,
    },
];

#[tokio::test]
#[cfg_attr(not(has_data), ignore = "needs WITHY_DATA")]
async fn hashed_on_three_nodes_with_one_lost() {
    let mut cluster = Setup::nodes(3).start().await;
    load(&cluster, |key| format!("--key {key} --partition hash")).await;
    cluster.nodes[0].kill();
    check_answers(&cluster.client().await).await;
}

#[tokio::test]
#[cfg_attr(
    not(all(has_data, has_time)),
    ignore = "needs WITHY_DATA and WITHY_LONG"
)]
async fn hashed_on_a_leading_column() {
    load_and_check(|key| {
        format!(
            "--key {key} --partition hash:{}",
            key.split(',').next().unwrap()
        )
    })
    .await;
}

#[tokio::test]
#[cfg_attr(
    not(all(has_data, has_time)),
    ignore = "needs WITHY_DATA and WITHY_LONG"
)]
async fn in_ranges() {
    load_and_check(|key| format!("--key {key} --partition range")).await;
}

#[tokio::test]
#[cfg_attr(not(has_data), ignore = "needs WITHY_DATA")]
async fn round_robin() {
    load_and_check(|_| "--partition round-robin".to_owned()).await;
}

#[tokio::test]
#[cfg_attr(
    not(all(has_data, has_time)),
    ignore = "needs WITHY_DATA and WITHY_LONG"
)]
async fn replicated() {
    load_and_check(|key| format!("--key {key} --partition replicated")).await;
}

async fn load_and_check(layout: fn(&str) -> String) {
    let cluster = Setup::nodes(1).start().await;
    load(&cluster, layout).await;
    check_answers(&cluster.client().await).await;
}

/// `layout` makes the flags of an import from the file's key.
async fn load(cluster: &Cluster, layout: fn(&str) -> String) {
    let data =
        std::env::var("WITHY_DATA").expect("WITHY_DATA names the folder that holds nycflights13");
    for Source {
        file,
        table,
        key,
        rows,
    } in SOURCES
    {
        let path = Path::new(&data)
            .join("nycflights13")
            .join(file)
            .canonicalize()
            .unwrap();
        let path = shlex::try_quote(path.to_str().unwrap()).unwrap();
        let import = format!(
            "import {path} --table {table} --null NA --timeout 60s {}",
            layout(key)
        );
        assert_eq!(cluster.report(&import).await["rows"], rows, "{file}");
    }
}

fn matching(filters: &[&str]) -> Scan {
    filters.iter().fold(Scan::default(), |scan, filter| {
        scan.filter(filter.parse().unwrap())
    })
}

async fn count(client: &Client, table: &str, filters: &[&str]) -> u64 {
    client
        .table(table)
        .await
        .unwrap()
        .count(matching(filters))
        .await
        .unwrap()
}

/// One column of the matching rows, in any order.
async fn column(client: &Client, table: &str, name: &str, filters: &[&str]) -> Vec<Value> {
    let mut scan = matching(filters);
    scan.columns = vec![name.to_owned()];
    scan.unordered = true;
    let rows = client.table(table).await.unwrap().scan(scan);
    rows.map_ok(|row| row.into_values().remove(0))
        .try_collect()
        .await
        .unwrap()
}

async fn sum(client: &Client, table: &str, name: &str) -> i64 {
    let int = |value: Value| match value {
        Value::Int(int) => int,
        other => panic!("{table}.{name} holds {other:?}"),
    };
    column(client, table, name, &[])
        .await
        .into_iter()
        .map(int)
        .sum()
}

async fn check_answers(client: &Client) {
    for source in SOURCES {
        assert_eq!(
            count(client, source.table, &[]).await,
            source.rows,
            "{}",
            source.table
        );
    }
    assert_eq!(sum(client, "flights", "distance").await, 350_217_607);
    assert_eq!(
        count(client, "flights", &["dep_time is not null"]).await,
        328_521
    );
    assert_eq!(count(client, "flights", &["tailnum is null"]).await, 2_512);
    assert_eq!(count(client, "flights", &["tailnum = N14228"]).await, 111);
    assert_eq!(count(client, "flights", &["dest = HNL"]).await, 707);
    assert_eq!(
        count(client, "flights", &["dep_delay >= -43", "dep_delay <= -20"]).await,
        78
    );

    // The file spells this pressure 1e3.
    let pressure = column(
        client,
        "weather",
        "pressure",
        &["origin = EWR", "time_hour = 2013-12-29T20:00:00Z"],
    )
    .await;
    assert_eq!(pressure, [Value::Float(1000.0)]);
    assert_eq!(sum(client, "planes", "seats").await, 512_639);
    assert_eq!(count(client, "planes", &["speed > 0"]).await, 23);
    assert_eq!(
        column(client, "airports", "faa", &["name = Atmautluak Airport"]).await,
        [Value::from("369")]
    );
    assert_eq!(
        column(client, "airports", "name", &["faa = MVY"]).await,
        [Value::from(r"Martha\\'s Vineyard")]
    );
    assert_eq!(
        column(client, "airlines", "name", &["carrier = UA"]).await,
        [Value::from("United Air Lines Inc.")]
    );
}
