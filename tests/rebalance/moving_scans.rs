//! A scan returns every key exactly once, in either direction, whenever its partitions split or
//! move.

use std::pin::pin;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use withy_client::{Partitioning, TableClient, Value};
use withy_proto::v1;

use crate::harness::{Cluster, Hold, Node, Setup, fill, partition_of};

const ROWS: i64 = 200;
const PAGE_ROWS: i32 = 25;
/// Time for a request to reach its node and be routed.
const UNDER_WAY: Duration = Duration::from_millis(200);

/// A scan by plain gRPC, so that no client repeats what fails.
struct Cursor {
    request: v1::ScanRequest,
    found: Vec<Value>,
    has_ended: bool,
}

impl Cursor {
    fn both_ways(table: &str) -> [Self; 2] {
        [false, true].map(|reverse| Self {
            request: v1::ScanRequest {
                table: table.to_owned(),
                reverse,
                page_size: PAGE_ROWS,
                ..Default::default()
            },
            found: Vec::new(),
            has_ended: false,
        })
    }

    async fn turn(&mut self, node: &Node) {
        assert!(
            !self.has_ended && self.found.len() <= ROWS as usize,
            "{:?} gave {:?}",
            self.request,
            self.found
        );
        let page = node
            .kv()
            .await
            .scan(self.request.clone())
            .await
            .unwrap()
            .into_inner();
        self.accept(page);
    }

    fn accept(&mut self, page: v1::ScanResponse) {
        self.found.extend(
            page.rows
                .iter()
                .map(|row| Value::try_from(row.columns["id"].clone()).unwrap()),
        );
        self.has_ended = page.next_page_token.is_empty();
        self.request.page_token = page.next_page_token;
    }

    async fn finish(mut self, node: &Node) {
        while !self.has_ended {
            self.turn(node).await;
        }
        if self.request.reverse {
            self.found.reverse();
        }
        assert_eq!(
            self.found,
            (0..ROWS).map(Value::Int).collect::<Vec<_>>(),
            "{:?}",
            self.request
        );
    }
}

/// There is one copy, on `n0`, so a scan that asked the wrong node would find nothing.
async fn start() -> (Cluster, TableClient, TableClient) {
    let cluster = Setup::nodes(3)
        .flag("--replicas", "1")
        .flag("--partitions", "12")
        .faults()
        .start()
        .await;
    let client = cluster.client().await;
    let hashed = fill(&client, "hashed", Partitioning::Hash(Vec::new()), ROWS).await;
    let ranged = fill(&client, "ranged", Partitioning::Range(Vec::new()), ROWS).await;
    (cluster, hashed, ranged)
}

#[tokio::test]
async fn partitions_split_and_move_between_two_pages() {
    let (cluster, hashed, ranged) = start().await;
    let mut cursors: Vec<Cursor> = ["hashed", "ranged"]
        .into_iter()
        .flat_map(Cursor::both_ways)
        .collect();

    turn_all(&mut cursors, &cluster.nodes[2]).await;
    // The first two cuts lie just where the cursors stand.
    for at in [25, 175, 100] {
        cluster
            .run(&format!("partition split --table ranged --at {at}"))
            .await
            .exits(0);
    }
    turn_all(&mut cursors, &cluster.nodes[2]).await;
    cluster
        .move_partition(partition_of(&ranged, 50).await, "n0", "n1")
        .await;
    cluster
        .move_partition(partition_of(&hashed, 50).await, "n0", "n1")
        .await;
    turn_all(&mut cursors, &cluster.nodes[0]).await;
    cluster
        .move_partition(partition_of(&ranged, 124).await, "n0", "n2")
        .await;
    turn_all(&mut cursors, &cluster.nodes[1]).await;
    cluster.run("node drain n0 --wait").await.exits(0);
    for cursor in cursors {
        cursor.finish(&cluster.nodes[0]).await;
    }
}

async fn turn_all(cursors: &mut [Cursor], node: &Node) {
    for cursor in cursors {
        cursor.turn(node).await;
    }
}

#[tokio::test]
async fn partitions_split_and_move_between_routing_and_running() {
    let (cluster, hashed, ranged) = start().await;
    let gateway = &cluster.nodes[2];
    cluster
        .run("partition split --table ranged --at 100")
        .await
        .exits(0);

    for (name, table) in [("hashed", &hashed), ("ranged", &ranged)] {
        let partition = partition_of(table, 150).await;

        // The scans are routed to the parent, where they wait for the split that is committed.
        let applying = Hold::at("apply-split", &cluster.nodes);
        cluster.begin_move(partition, "n0", "n1").await;
        applying.reached().await;
        let mut scans = pin!(join_all(
            Cursor::both_ways(name).map(|cursor| cursor.finish(gateway))
        ));
        assert!(
            timeout(UNDER_WAY, &mut scans).await.is_err(),
            "a scan did not wait for a committed entry"
        );
        drop(applying);
        scans.await;
        cluster
            .quiescent_where("the move is finished", |view| {
                view.holders(partition) == ["n1"]
            })
            .await;

        // These wait in the socket, so the node meets them before it hears of the move.
        let mut kv = gateway.kv().await;
        kv.scan(v1::ScanRequest {
            table: name.to_owned(),
            ..Default::default()
        })
        .await
        .unwrap();
        gateway.freeze();
        let mut pages = pin!(join_all(Cursor::both_ways(name).map(|cursor| {
            let mut kv = kv.clone();
            let request = v1::ScanRequest {
                page_size: 1_000,
                ..cursor.request.clone()
            };
            async move { (cursor, kv.scan(request).await.unwrap().into_inner()) }
        })));
        assert!(
            timeout(UNDER_WAY, &mut pages).await.is_err(),
            "a frozen node answered"
        );
        cluster.move_partition(partition, "n1", "n0").await;
        gateway.resume();
        for (mut cursor, page) in pages.await {
            cursor.accept(page);
            cursor.finish(gateway).await;
        }
        cluster.quiescent().await;
    }
}
