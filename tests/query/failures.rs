//! A query survives a node that dies or freezes. Once rows were sent it may fail, but a partial
//! result is never reported as complete.

use futures::future::select_all;
use tokio::time::timeout;
use withy_client::{Reason, Sql, TableClient, Value};

use super::answer::{Answer, ask};
use super::calls::Call;
use super::layouts::hashed;
use crate::harness::{Cluster, Hold, PATIENCE, Setup, create_items, fill, item, put_all};

const ROWS: i64 = 5_000;
/// Each size is the id of an item, so each item finds one partner.
const JOIN: &str =
    "select count(*), sum(a.id), sum(b.id) from items a join items b on a.size = b.id";
const ANSWER: &str = "5000|12497500|22500";

async fn start() -> (Cluster, TableClient) {
    let cluster = Setup::nodes(3).faults().start().await;
    let items = create_items(&cluster.client().await, "items", hashed(&[]), ROWS).await;
    (cluster, items)
}

/// Starts the join, and returns once it is held on a node other than its coordinator, with that
/// node's index.
async fn start_held(cluster: &Cluster, items: &TableClient) -> (Call, Vec<Hold>, usize) {
    let leader = cluster.leader_of(items, Value::Int(0)).await;
    let coordinator = (leader + 1) % 3;
    let workers = [leader, (leader + 2) % 3];
    let holds = Vec::from(workers.map(|index| Hold::at("query-scan", [&cluster.nodes[index]])));
    let call = Call::start(&cluster.nodes[coordinator], JOIN).await;
    let place = select_all(holds.iter().map(|hold| Box::pin(hold.reached())))
        .await
        .1;
    (call, holds, workers[place])
}

/// Changes every partition, so that any part of a query that read a later snapshot would show.
async fn change(items: &TableClient) {
    put_all(items, (0..2 * ROWS).map(|id| item(id, 1))).await;
}

#[tokio::test]
async fn a_query_runs_again_at_the_same_snapshot_when_a_node_dies() {
    let (mut cluster, items) = start().await;
    let (call, holds, victim) = start_held(&cluster, &items).await;
    change(&items).await;
    cluster.nodes[victim].kill();
    drop(holds);

    let (lines, stats) = call.finish().await;
    assert_eq!(lines, [ANSWER]);
    assert!(stats.attempts > 1, "{stats:?}");
    // A new query needs only the nodes that are left, and sees the change.
    assert_eq!(
        ask(&cluster.client().await, JOIN).await.unwrap().lines,
        ["10000|49995000|10000"]
    );
    cluster.restart(&[victim]).await;
    cluster.idle().await;
}

#[tokio::test]
async fn a_query_runs_again_at_the_same_snapshot_when_a_node_freezes() {
    let (cluster, items) = start().await;
    let (call, holds, victim) = start_held(&cluster, &items).await;
    change(&items).await;
    cluster.nodes[victim].freeze();
    drop(holds);

    let (lines, stats) = call.finish().await;
    assert_eq!(lines, [ANSWER]);
    assert!(stats.attempts > 1, "{stats:?}");
    cluster.nodes[victim].resume();
    cluster.idle().await;
}

#[tokio::test]
async fn the_client_asks_another_node_when_the_coordinator_dies_before_the_first_row() {
    let (mut cluster, _) = start().await;
    let client = cluster.client().await;
    let hold = Hold::at("query-scan", &cluster.nodes);
    let kill = async {
        hold.reached().await;
        let coordinator = cluster.coordinator().await;
        cluster.nodes[coordinator].kill();
        drop(hold);
        coordinator
    };
    let (answer, victim) = tokio::join!(ask(&client, JOIN), kill);
    assert_eq!(answer.unwrap().lines, [ANSWER]);
    // The other nodes give up the tasks of the query that lost its coordinator.
    cluster.restart(&[victim]).await;
    cluster.idle().await;
}

#[tokio::test]
async fn a_result_that_loses_a_node_midway_is_whole_or_fails_plainly() {
    const FILLERS: i64 = 30_000;
    let mut cluster = Setup::nodes(3).faults().start().await;
    fill(&cluster.client().await, "filled", hashed(&[]), FILLERS).await;

    for (role, distance) in [("a worker", 1), ("the coordinator", 0)] {
        let client = cluster.client().await;
        let hold = Hold::at("query-scan-later", &cluster.nodes);
        // It returns once the first rows have come.
        let begun = timeout(
            PATIENCE,
            client.sql(Sql::new("select id, noise from filled")),
        )
        .await;
        let result = begun.expect("rows come before the scans end").unwrap();
        let victim = (cluster.coordinator().await + distance) % 3;
        cluster.nodes[victim].kill();
        drop(hold);

        match timeout(PATIENCE, Answer::read(result))
            .await
            .expect("the result ends")
        {
            Ok(answer) => {
                let id = |line: &String| line.split('|').next().unwrap().parse::<i64>().unwrap();
                let mut ids: Vec<i64> = answer.lines.iter().map(id).collect();
                ids.sort_unstable();
                assert!(
                    ids.iter().copied().eq(0..FILLERS),
                    "without {role}, {} rows passed for whole",
                    ids.len()
                );
            }
            Err(error) => assert_eq!(
                error.reason,
                Reason::QueryInterrupted,
                "without {role}: {error}"
            ),
        }
        cluster.restart(&[victim]).await;
        cluster.healthy().await;
        cluster.idle().await;
    }
}
