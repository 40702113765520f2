//! Queries read columns from memory where they can, and give the answer that the rows would.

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
async fn a_scan_whose_columns_are_freed_midway_goes_on_with_the_rows() {
    let cluster = Setup::nodes(1)
        .faults()
        .flag("--memory", "64MiB")
        .flag("--partitions", "4")
        .start()
        .await;
    let client = cluster.client().await;
    for (name, layout) in [
        ("ranged", Partitioning::Range(Vec::new())),
        ("hashed", hashed(&[])),
    ] {
        fill(&client, name, layout, 2_000).await;
        let statement = format!("select count(noise), sum(id) from {name}");
        warm(&client, &statement, "2000|1999000").await;
        let hold = Hold::at("query-scan-later", &cluster.nodes);
        let meanwhile = async {
            hold.reached().await;
            let table = client.table(name).await.unwrap();
            for id in 0..40 {
                table
                    .delete(key(id * 50), Condition::default())
                    .await
                    .unwrap();
            }
            cluster
                .activity_where("the cache is empty", |all| all[0].cache_bytes == 0)
                .await;
            drop(hold);
        };
        let answer = tokio::join!(ask(&client, statement), meanwhile).0.unwrap();
        assert_eq!(answer.lines, ["2000|1999000"]);
        assert!(
            (1..2_000).contains(&answer.stats.rows_cached),
            "{:?}",
            answer.stats
        );
    }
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
