//! Which replicas a planner has read.

use withy_client::{Client, Partitioning};

use super::answer::ask;
use crate::harness::{Cluster, Setup, create_items, ensure, eventually};

async fn nodes_of_a_count(cluster: &Cluster, coordinator: usize) -> u32 {
    let client = Client::connect([&cluster.nodes[coordinator].address])
        .await
        .unwrap();
    let answer = ask(&client, "select count(*), count(distinct id) from items")
        .await
        .unwrap();
    assert_eq!(answer.lines, ["500|500"]);
    answer.stats.nodes_contacted
}

#[tokio::test]
async fn a_slow_node_gets_no_part_of_a_query_until_it_is_quick_again() {
    let mut cluster = Setup::nodes(3).one_group().start().await;
    create_items(
        &cluster.client().await,
        "items",
        Partitioning::Hash(Vec::new()),
        500,
    )
    .await;
    assert_eq!(nodes_of_a_count(&cluster, 0).await, 3);
    for (slowdown, nodes) in [("10", 2), ("2", 3)] {
        cluster.nodes[2].kill();
        cluster.nodes[2]
            .environment
            .push(("WITHY_FAULT_SLOWDOWN", slowdown.to_owned()));
        cluster.restart(&[2]).await;
        cluster.healthy().await;
        assert_eq!(nodes_of_a_count(&cluster, 0).await, nodes);
    }
}

#[tokio::test]
async fn a_query_reads_the_replicas_in_its_coordinators_zone() {
    let mut cluster = Setup::nodes(0).one_group().prepare();
    for zone in ["east", "west", "west"] {
        cluster.add_node(&["--zone", zone]).await;
    }
    cluster.healthy().await;
    create_items(
        &cluster.client().await,
        "items",
        Partitioning::Hash(Vec::new()),
        500,
    )
    .await;
    assert_eq!(nodes_of_a_count(&cluster, 1).await, 2);
}

#[tokio::test]
async fn a_slow_node_has_a_quick_one_coordinate_its_queries() {
    let mut cluster = Setup::nodes(3).one_group().start().await;
    create_items(
        &cluster.client().await,
        "items",
        Partitioning::Hash(Vec::new()),
        500,
    )
    .await;
    cluster.nodes[2].kill();
    cluster.nodes[2]
        .environment
        .push(("WITHY_FAULT_SLOWDOWN", "10".to_owned()));
    cluster.restart(&[2]).await;
    cluster.healthy().await;
    eventually("the slow node has no part in its query", async || {
        let (lines, stats) =
            super::calls::Call::start(&cluster.nodes[2], "select count(distinct id) from items")
                .await
                .finish()
                .await;
        assert_eq!(lines, ["500"]);
        ensure(stats.nodes_contacted == 2, stats)
    })
    .await;
    let mut flight =
        arrow_flight::sql::client::FlightSqlServiceClient::new(cluster.nodes[2].channel().await);
    for (statement, rows) in [
        ("select a.id, b.note from items a, items b", 250_000),
        ("select id from items where size + 1 < 0", 0),
    ] {
        let batches = super::flight_sql::query(&mut flight, statement)
            .await
            .unwrap();
        assert_eq!(
            batches.iter().map(|it| it.num_rows()).sum::<usize>(),
            rows,
            "{statement}"
        );
    }
    let failure = super::flight_sql::query(&mut flight, "select sum(1 / size) from items")
        .await
        .unwrap_err();
    assert!(failure.to_string().contains("by zero"), "{failure}");
}
