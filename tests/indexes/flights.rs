//! Indexes of each kind on the `nycflights13` data set give independently computed answers.

use std::path::Path;

use crate::harness::Setup;

#[tokio::test]
#[cfg_attr(not(has_data), ignore = "needs WITHY_DATA")]
async fn each_kind_of_index_finds_the_known_flights() {
    let cluster = Setup::nodes(1).start().await;
    let data =
        std::env::var("WITHY_DATA").expect("WITHY_DATA names the folder that holds nycflights13");
    let path = Path::new(&data)
        .join("nycflights13/flights.csv.gz")
        .canonicalize()
        .unwrap();
    let path = shlex::try_quote(path.to_str().unwrap()).unwrap();
    let import = format!(
        "import {path} --table flights --null NA --timeout 60s --key carrier,flight,time_hour"
    );
    assert_eq!(cluster.report(&import).await["rows"], 336_776);

    for (column, kind, lookup, filters, count) in [
        (
            "tailnum",
            "--global",
            "--eq N14228",
            "--where 'tailnum = N14228'",
            111_usize,
        ),
        ("dest", "--local", "--eq HNL", "--where 'dest = HNL'", 707),
        (
            "dep_delay",
            "--global --partition range",
            "--from -43 --to -19",
            "--where 'dep_delay >= -43' --where 'dep_delay <= -20'",
            78,
        ),
    ] {
        cluster
            .run(&format!(
                "index create by_{column} --table flights --on {column} {kind} --rate 0"
            ))
            .await
            .exits(0);
        let mut scanned = cluster
            .rows(&format!("scan --table flights {filters}"))
            .await;
        scanned.sort_by_key(|row| row[column].as_i64());
        assert_eq!(scanned.len(), count);
        assert_eq!(
            cluster
                .rows(&format!("find --index by_{column} {lookup}"))
                .await,
            scanned,
            "{column}"
        );
        assert_eq!(
            cluster
                .report(&format!("find --index by_{column} {lookup} --count"))
                .await["count"],
            count
        );
    }
    assert_eq!(
        cluster.report("find --index by_dest --count").await["count"],
        336_776
    );

    let stats = cluster
        .run("find --index by_tailnum --eq N14228 --stats --output json")
        .await
        .exits(0)
        .error();
    assert_eq!(stats["index_partitions_read"], 1, "{stats}");
}
