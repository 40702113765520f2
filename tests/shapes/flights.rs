//! The flights go from round-robin to a hash key and then to ranges, under writers, readers and SQL.

use std::cell::Cell;
use std::path::Path;

use futures::future::join4;
use serde_json::json;
use withy_client::{Client, Condition, Reason, Result, Row, Scan, Sql, Value};

use crate::harness::{Setup, WorkerPool};
use crate::query::answer::{ask, lines_of};

const KEY: &str = "origin,time_hour,carrier,flight";
const JOIN: &str = "join flights weather --on origin --on time_hour";

/// A flight of a carrier and a year that the data set does not have.
fn extra(carrier: &str, number: i64) -> Row {
    Row::from([
        ("origin", Value::from("JFK")),
        ("time_hour", Value::from("2030-01-01T00:00:00Z")),
        ("carrier", Value::from(carrier)),
        ("flight", Value::Int(number)),
    ])
}

async fn count(client: &Client, filter: &str) -> Result<u64> {
    let scan = Scan::default().filter(filter.parse()?);
    client.table("flights").await?.count(scan).await
}

#[tokio::test]
#[cfg_attr(not(has_data), ignore = "needs WITHY_DATA")]
async fn the_flights_get_a_key_and_then_ranges_while_they_serve() {
    let cluster = Setup::nodes(3).start().await;
    let data = Path::new(&std::env::var("WITHY_DATA").unwrap()).join("nycflights13");
    for (file, flags) in [
        ("flights.csv.gz", "--table flights --partition round-robin"),
        ("weather.csv", "--table weather --key origin,time_hour"),
    ] {
        let path = data.join(file).canonicalize().unwrap();
        let path = shlex::try_quote(path.to_str().unwrap()).unwrap();
        cluster
            .run(&format!("import {path} --null NA --timeout 60s {flags}"))
            .await
            .exits(0);
    }
    let is_colocated = async || {
        let forced = cluster
            .run(&format!("{JOIN} --explain --strategy colocated"))
            .await;
        let chosen = cluster.report(&format!("{JOIN} --explain")).await["strategy"].clone();
        assert_eq!(forced.code == Some(0), chosen == "colocated", "{chosen}");
        chosen == "colocated"
    };
    assert!(!is_colocated().await);

    let client = cluster.client().await;
    let table = client.table("flights").await.unwrap();
    let [put, inserted] = [Cell::new(0), Cell::new(0)];
    let pool = WorkerPool::default();
    let workers = join4(
        pool.repeat(async || {
            table.put(extra("XP", put.get()), Condition::default()).await.unwrap();
            put.set(put.get() + 1);
        }),
        pool.repeat(async || {
            let insert = "insert into flights (origin, time_hour, carrier, flight) values ('LGA', '2030-01-01', 'XS', $1)";
            client.execute(Sql::new(insert).bind(inserted.get())).await.unwrap();
            inserted.set(inserted.get() + 1);
        }),
        pool.repeat(async || {
            let least = put.get() as u64;
            let seen = count(&client, "carrier = XP").await.unwrap();
            assert!((least..=put.get() as u64 + 1).contains(&seen), "{seen} after {least}");
        }),
        pool.repeat(async || {
            match ask(&client, "select count(*) from flights where dest = 'HNL'").await {
                Ok(answer) => assert_eq!(answer.lines, ["707"]),
                Err(error) => assert_eq!(error.reason, Reason::TableChanged, "{error}"),
            }
        }),
    );
    let changing = async {
        pool.advance(1).await;
        let hashed =
            format!("table repartition flights --key {KEY} --partition hash:origin,time_hour");
        cluster.run(&hashed).await.exits(0).says("will copy 33");
        assert!(is_colocated().await);
        let stats = ask(
            &client,
            "select count(*) from flights join weather using (origin, time_hour)",
        )
        .await
        .unwrap();
        assert_eq!(
            (stats.lines, stats.stats.rows_shuffled),
            (vec!["335220".to_owned()], 0)
        );
        cluster
            .run("table repartition flights --split-at JFK --split-at LGA")
            .await
            .exits(0);
        pool.advance(1).await;
    };
    pool.during(workers, changing).await;

    let described = cluster.report("table describe flights").await;
    assert_eq!(described["split_at"], json!(["JFK", "LGA"]));
    let original = "select count(*), sum(distance), count(dep_time) from flights where year = 2013";
    assert_eq!(
        lines_of(&client, original).await,
        ["336776|350217607|328521"]
    );
    let added = "select carrier, count(*), count(distinct flight), max(flight) + 1 from flights where year is null group by 1";
    let expected =
        [("XP", put.get()), ("XS", inserted.get())].map(|(name, n)| format!("{name}|{n}|{n}|{n}"));
    assert_eq!(lines_of(&client, added).await, expected);
    assert_eq!(
        cluster.report(&format!("{JOIN} --count")).await["count"],
        335_220
    );
    cluster.verified().await;
}
