//! Splits and moves during a query change nothing in its answer.

use withy_client::Partitioning;

use super::answer::lines_of;
use super::calls::Call;
use super::layouts::{hashed, one_copy};
use crate::harness::{Hold, fill, filler, put_all};

/// Enough for each scan to have many pages.
const ROWS: i64 = 16_000;
const JOIN: &str = "select count(*), sum(h.id), min(h.noise) = min(r.noise) from hashed h join ranged r on h.id = r.id";

fn answer(rows: i64) -> String {
    format!("{rows}|{}|true", rows * (rows - 1) / 2)
}

#[tokio::test]
async fn partitions_split_and_move_under_a_query() {
    let cluster = one_copy(3).faults().start().await;
    let client = cluster.client().await;
    let tables = [
        fill(&client, "hashed", hashed(&[]), ROWS).await,
        fill(&client, "ranged", Partitioning::Range(Vec::new()), ROWS).await,
    ];

    // First the scans are under way on the one node that has rows, and then they are placed but
    // have read nothing.
    let rounds = [
        ("query-scan-later", "rebalance apply --wait --rate 0"),
        ("query-scan", "node drain n0 --wait"),
    ];
    let mut rows = ROWS;
    for (point, command) in rounds {
        let hold = Hold::at(point, &cluster.nodes);
        let call = Call::start(&cluster.nodes[2], JOIN).await;
        hold.reached().await;
        for table in &tables {
            put_all(table, (rows..rows + 500).map(filler)).await;
        }
        for at in [rows / 3, 2 * rows / 3] {
            cluster
                .run(&format!("partition split --table ranged --at {at}"))
                .await
                .exits(0);
        }
        cluster.run(command).await.exits(0);
        cluster.quiescent().await;
        assert!(
            !call.is_finished(),
            "the query ended while it was held at {point}"
        );
        drop(hold);

        assert_eq!(call.finish().await.0, [answer(rows)], "held at {point}");
        rows += 500;
    }
    assert_eq!(lines_of(&client, JOIN).await, [answer(rows)]);
    cluster.idle().await;
}
