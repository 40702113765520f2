//! Joins on the `nycflights13` data set give independently computed answers, however they are run.

use std::path::Path;

use withy_client::Strategy::{Auto, Broadcast, Colocated, Lookup, Repartition};
use withy_client::{Join, JoinType};

use super::case::{Case, Mismatches, STRATEGIES};
use super::layouts::one_copy;

const FLIGHTS: u64 = 336_776;

/// A file, its table, and its layout.
const SOURCES: [(&str, &str, &str); 5] = [
    (
        "flights.csv.gz",
        "flights",
        "--key carrier,flight,time_hour --partition hash:carrier",
    ),
    ("weather.csv", "weather", "--key origin,time_hour"),
    ("planes.csv", "planes", "--key tailnum"),
    (
        "airports.csv",
        "airports",
        "--key faa --partition replicated",
    ),
    ("airlines.csv", "airlines", "--key carrier"),
];

#[tokio::test]
#[cfg_attr(
    not(all(has_data, has_time)),
    ignore = "needs WITHY_DATA and WITHY_LONG"
)]
async fn every_strategy_gives_the_known_answers_on_one_three_and_five_nodes() {
    let mut cluster = one_copy(1).start().await;
    let data =
        std::env::var("WITHY_DATA").expect("WITHY_DATA names the folder that holds nycflights13");
    for (file, table, layout) in SOURCES {
        let path = Path::new(&data)
            .join("nycflights13")
            .join(file)
            .canonicalize()
            .unwrap();
        let path = shlex::try_quote(path.to_str().unwrap()).unwrap();
        cluster
            .run(&format!(
                "import {path} --table {table} --null NA --timeout 60s {layout}"
            ))
            .await
            .exits(0);
    }

    let mut mismatches = Mismatches::default();
    for nodes in [1, 3, 5] {
        cluster.grow_to(nodes).await;
        let client = cluster.client().await;
        mismatches.setting = format!("{nodes} nodes,");
        // Auto only repeats one of the others, so it runs where the choice matters most.
        let strategies = if nodes == 5 {
            &STRATEGIES[..]
        } else {
            &STRATEGIES[1..]
        };
        for case in cases() {
            mismatches.check(&client, &case, strategies).await;
        }
    }
}

fn cases() -> [Case; 8] {
    let makers =
        "select manufacturer, count(*) as flown, sum(count(*)) over () as total, sum(sum(seats)) over () as seated
        from flights join planes on flights.tailnum = planes.tailnum group by manufacturer order by flown desc limit 3";
    let top_makers = ["BOEING|82912", "EMBRAER|66068", "AIRBUS|47302"]
        .map(|maker| format!("{maker}|284170|38851317"));
    let top_airline = "select name, count(*) as flown, count(distinct tailnum)
        from flights join airlines on flights.carrier = airlines.carrier group by name order by flown desc limit 1";
    let with_planes = Join::new("flights", "planes")
        .on("tailnum", "tailnum")
        .count_only();
    let no_plane = with_planes
        .join_type(JoinType::Left)
        .filter("planes.tailnum is null".parse().unwrap());
    let with_flights = Join::new("planes", "flights")
        .on("tailnum", "tailnum")
        .count_only();
    let not_united = with_flights
        .join_type(JoinType::Anti)
        .filter("carrier = UA".parse().unwrap());
    let with_weather = Join::new("flights", "weather")
        .on("origin", "origin")
        .on("time_hour", "time_hour")
        .count_only();
    let with_airports = Join::new("flights", "airports")
        .on("dest", "faa")
        .count_only();
    let not_in_united = "select count(*) from planes where tailnum not in (select tailnum from flights where carrier = 'UA')";
    let not_in_planes =
        "select count(*) from flights where tailnum not in (select tailnum from planes)";
    [
        Case::new(makers, top_makers)
            .ordered()
            .refusing(&[Colocated])
            .shuffling(FLIGHTS, &[Repartition]),
        Case::new(no_plane, ["52606"])
            .refusing(&[Colocated])
            .shuffling(FLIGHTS, &[Repartition]),
        Case::new(not_united, ["2724"])
            .refusing(&[Colocated, Lookup])
            .shuffling(58_665, &[Repartition]),
        Case::new(not_in_united, ["0"]).perhaps_refusing(&STRATEGIES[1..]),
        Case::new(not_in_planes, ["50094"]).perhaps_refusing(&STRATEGIES[1..]),
        Case::new(with_weather, ["335220"])
            .refusing(&[Colocated])
            .shuffling(FLIGHTS, &[Repartition]),
        Case::new(with_airports, ["329174"]).shuffling(0, &[Auto, Broadcast]),
        Case::new(top_airline, ["United Air Lines Inc.|58665|620"])
            .shuffling(0, &[Auto])
            .shuffling(16, &[Repartition]),
    ]
}
