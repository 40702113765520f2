//! Queries read columns from the cache where they can, and give the answer that the rows would.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use withy_client::{Client, Condition, Partitioning, Txn, Update, parse_columns};

use super::answer::{ask, lines_of};
use super::calls::Call;
use super::layouts::{hashed, one_copy};
use crate::harness::{
    Cluster, Hold, Setup, create_items, ensure, eventually, fill, item, key, put_all,
};

const ROWS: i64 = 1_000;
const TOTALS: &str =
    "select count(*), sum(size) from (select size from hashed union all select size from ranged)";

/// The files of all units in a node's `columns` folder.
pub fn column_files(folder: &Path) -> Vec<PathBuf> {
    let list = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        Vec::from_iter(entries.map(|entry| entry.path()))
    };
    let mut files: Vec<_> = list(folder).iter().flat_map(|unit| list(unit)).collect();
    files.sort();
    files
}

/// Asks until all rows come from memory. Every answer on the way must be right.
async fn warm(client: &Client, statement: &str, expected: &str) {
    eventually("all rows are cached", async || {
        let answer = ask(client, statement).await.unwrap();
        assert_eq!(answer.lines, [expected], "{statement}: {:?}", answer.stats);
        ensure(
            answer.stats.rows_cached == answer.stats.rows_read,
            answer.stats,
        )
    })
    .await;
}

async fn start_warm(setup: Setup) -> (Cluster, Client) {
    let cluster = setup.start().await;
    let client = cluster.client().await;
    create_items(&client, "hashed", hashed(&[]), ROWS).await;
    create_items(&client, "ranged", Partitioning::Range(key(ROWS / 2)), ROWS).await;
    assert_eq!(ask(&client, TOTALS).await.unwrap().stats.rows_cached, 0);
    warm(&client, TOTALS, "2000|9000").await;
    (cluster, client)
}

#[tokio::test]
async fn every_kind_of_change_shows_in_the_next_query() {
    let (cluster, client) = start_warm(Setup::nodes(3)).await;
    let mut sum = 9_000;
    for name in ["hashed", "ranged"] {
        let table = client.table(name).await.unwrap();
        table.put(item(1, 2), Condition::default()).await.unwrap();
        warm(&client, TOTALS, &format!("2000|{}", sum + 1)).await;
        table.delete(key(1), Condition::default()).await.unwrap();
        warm(&client, TOTALS, &format!("1999|{}", sum - 1)).await;
        table.put(item(1, 5), Condition::absent()).await.unwrap();
        sum += 4;
        warm(&client, TOTALS, &format!("2000|{sum}")).await;
    }
    client
        .add_column(
            "hashed",
            parse_columns("late int default 2").unwrap().remove(0),
        )
        .await
        .unwrap();
    warm(
        &client,
        "select sum(late), sum(id * size) from hashed",
        "2000|2256004",
    )
    .await;

    client.drop_table("hashed").await.unwrap();
    create_items(&client, "hashed", hashed(&[]), 10).await;
    warm(&client, TOTALS, "1010|4549").await;
    for name in ["hashed", "ranged"] {
        client.drop_table(name).await.unwrap();
    }
    cluster
        .activity_where("the cache is empty", |all| {
            all.iter().all(|it| it.cache_bytes == 0)
        })
        .await;
}

#[tokio::test]
async fn a_query_neither_sees_a_later_write_nor_hides_it_from_the_next() {
    let (cluster, client) = start_warm(Setup::nodes(3).faults()).await;
    let hold = Hold::at("query-scan", &cluster.nodes);
    let early = Call::start(&cluster.nodes[0], TOTALS).await;
    hold.reached().await;
    for name in ["hashed", "ranged"] {
        put_all(
            &client.table(name).await.unwrap(),
            (0..ROWS).map(|id| item(id, 1)),
        )
        .await;
    }
    drop(hold);
    assert_eq!(early.finish().await.0, ["2000|9000"]);
    warm(&client, TOTALS, "2000|2000").await;
}

#[tokio::test]
async fn a_few_writes_leave_the_columns_cached() {
    let (_cluster, client) = start_warm(Setup::nodes(3)).await;
    for round in 1..=5 {
        for name in ["hashed", "ranged"] {
            let table = client.table(name).await.unwrap();
            put_all(&table, [item(10 * round, 100), item(ROWS + round, 1)]).await;
            table
                .delete(key(10 * round + 1), Condition::default())
                .await
                .unwrap();
        }
        let answer = ask(&client, TOTALS).await.unwrap();
        assert_eq!(answer.lines, [format!("2000|{}", 9_000 + 200 * round)]);
        assert_eq!(answer.stats.rows_cached, 2_000);
    }
}

#[tokio::test]
async fn a_scan_whose_range_is_split_midway_goes_on_with_the_rows() {
    let cluster = Setup::nodes(1)
        .faults()
        .flag("--memory", "64MiB")
        .start()
        .await;
    let client = cluster.client().await;
    let table = fill(&client, "ranged", Partitioning::Range(Vec::new()), 2_000).await;
    let statement = "select count(noise), sum(id) from ranged";
    warm(&client, statement, "2000|1999000").await;
    let hold = Hold::at("query-scan-later", &cluster.nodes);
    let meanwhile = async {
        hold.reached().await;
        for id in 0..40 {
            table
                .delete(key(id * 50), Condition::default())
                .await
                .unwrap();
        }
        table.split(key(1_500)).await.unwrap();
        drop(hold);
    };
    let answer = tokio::join!(ask(&client, statement), meanwhile).0.unwrap();
    assert_eq!(answer.lines, ["2000|1999000"]);
    assert!(
        (1..2_000).contains(&answer.stats.rows_cached),
        "{:?}",
        answer.stats
    );
    warm(&client, statement, "1960|1960000").await;
}

#[tokio::test]
async fn columns_outlast_a_restart_and_their_files_may_be_damaged_or_deleted() {
    let mut cluster = Setup::nodes(1).flag("--partitions", "2").start().await;
    let client = cluster.client().await;
    let table = fill(&client, "items", hashed(&[]), 500).await;
    let statement = "select count(noise), sum(id) from items";
    warm(&client, statement, "500|124750").await;
    let folder = cluster.nodes[0].dir.join("columns");
    let manifests = || {
        let mut files = column_files(&folder);
        files.retain(|file| file.ends_with("manifest"));
        Vec::from_iter(files.iter().map(|it| fs::read(it).unwrap_or_default()))
    };
    let before = manifests();
    table.delete(key(250), Condition::default()).await.unwrap();
    eventually("the write is in a manifest", async || {
        let now = manifests();
        let is_whole = now.len() == before.len() && now.iter().all(|it| !it.is_empty());
        ensure(is_whole && now != before, "not yet")
    })
    .await;

    let spoil: [fn(&Path); 3] = [
        |_| {},
        |file| fs::write(file, "x".repeat(1 << 20)).unwrap(),
        |file| fs::remove_file(file).unwrap(),
    ];
    for (spoil, rows_cached) in spoil.into_iter().zip([499, 0, 0]) {
        cluster.nodes[0].stop().await;
        let files = column_files(&folder);
        files
            .iter()
            .filter(|it| !it.ends_with("manifest"))
            .for_each(|it| spoil(it));
        cluster.restart(&[0]).await;
        let answer = ask(&client, statement).await.unwrap();
        assert_eq!(answer.lines, ["499|124500"]);
        assert_eq!(answer.stats.rows_cached, rows_cached);
    }
    client.drop_table("items").await.unwrap();
    eventually("the files are gone", async || {
        let files = column_files(&folder);
        ensure(files.is_empty(), files)
    })
    .await;
}

#[tokio::test]
async fn a_transaction_that_is_committed_and_not_yet_settled_shows_whole() {
    let (cluster, client) = start_warm(Setup::nodes(3).faults()).await;
    let raise = |txn: Txn, id| {
        let plus_one = || Update::default().plus("size", 1);
        txn.update("hashed", key(id), plus_one())
            .update("ranged", key(id), plus_one())
    };
    let hold = Hold::at("committed", &cluster.nodes);
    let meanwhile = async {
        hold.reached().await;
        let call = Call::start(&cluster.nodes[0], TOTALS).await;
        let has_begun =
            |all: &[withy_proto::v1::Activity]| all.iter().any(|it| it.running_tasks > 0);
        cluster
            .activity_where("the query reads", |all| {
                call.is_finished() || has_begun(all)
            })
            .await;
        drop(hold);
        call.finish().await.0
    };
    let (outcome, lines) = tokio::join!(client.txn((0..20).fold(Txn::default(), raise)), meanwhile);
    outcome.unwrap();
    assert_eq!(lines, ["2000|9040"]);
    warm(&client, TOTALS, "2000|9040").await;
}

#[tokio::test]
async fn partitions_that_leave_and_return_are_read_as_they_are_now() {
    let (cluster, client) = start_warm(one_copy(2)).await;
    cluster
        .run("partition split --table ranged --at 200")
        .await
        .exits(0);
    warm(&client, TOTALS, "2000|9000").await;
    cluster.rebalance().await;
    for name in ["hashed", "ranged"] {
        put_all(
            &client.table(name).await.unwrap(),
            (0..ROWS).map(|id| item(id, 3)),
        )
        .await;
    }
    cluster.run("node drain n1 --wait").await.exits(0);
    warm(&client, TOTALS, "2000|6000").await;
}

#[tokio::test]
async fn a_kept_table_outlasts_a_scan_of_more_than_fits() {
    let cluster = Setup::nodes(1).flag("--memory", "64MiB").start().await;
    let client = cluster.client().await;
    for (name, rows) in [("kept", 3_000), ("passing", 3_000), ("large", 20_000)] {
        fill(&client, name, hashed(&[]), rows).await;
    }
    assert_eq!(
        cluster.report("table cache kept on").await["cached"],
        json!(true)
    );
    let whole = |name: &str| format!("select count(noise) from {name}");
    warm(&client, &whole("kept"), "3000").await;
    warm(&client, &whole("passing"), "3000").await;

    assert_eq!(lines_of(&client, whole("large")).await, ["20000"]);
    let activity = &cluster.idle().await[0];
    assert!(
        (activity.memory_limit_bytes / 2..=activity.memory_limit_bytes)
            .contains(&activity.cache_bytes)
    );
    fs::remove_dir_all(cluster.nodes[0].dir.join("columns")).unwrap();
    let cached = async |name| ask(&client, whole(name)).await.unwrap().stats.rows_cached;
    assert_eq!([cached("kept").await, cached("passing").await], [3_000, 0]);

    let folder = cluster.path("backup");
    cluster
        .run(&format!("backup {}", folder.display()))
        .await
        .exits(0);
    assert_eq!(
        cluster.report("table cache kept OFF").await["cached"],
        json!(false)
    );
    let restored = Setup::nodes(1).start().await;
    restored
        .run(&format!("restore {}", folder.display()))
        .await
        .exits(0);
    assert_eq!(
        restored.report("table describe kept").await["cached"],
        json!(true)
    );
}
