//! A transaction takes effect once or not at all, when its coordinator dies or its groups split and
//! move at any step of two-phase commit.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::timeout;
use withy_client::{Condition, Filter, Partitioning, TableClient, Value};
use withy_proto::v1::{self, txn_request};

use crate::harness::{
    Cluster, Hold, Node, Setup, create_items, eventually, item, key, stored_size,
};

/// In the order of a commit.
const STEPS: [&str; 3] = ["prepared", "committed", "settled"];
/// An election and a round of the clean-up, with room for a busy machine.
const UNLOCK_TIME: Duration = Duration::from_secs(15);
/// Time for a read to meet its intent.
const UNDER_WAY: Duration = Duration::from_millis(200);

/// The places of the rows in a [`Trio`].
const HOME: usize = 0;
const HASHED: usize = 1;
const RANGED: usize = 2;

/// Three items in three groups. Their sizes count the transactions that took effect.
struct Trio(Vec<(TableClient, i64)>);

async fn create_tables(cluster: &Cluster) -> [TableClient; 2] {
    let client = cluster.client().await;
    let hashed = create_items(&client, "hashed", Partitioning::Hash(Vec::new()), 0).await;
    [
        hashed,
        create_items(&client, "ranged", Partitioning::Range(Vec::new()), 0).await,
    ]
}

impl Trio {
    /// Each round has rows of its own.
    async fn new([hashed, ranged]: &[TableClient; 2], round: i64) -> Self {
        let mut id = round * 1_000;
        let mut groups = vec![ranged.locate(key(id)).await.unwrap().group];
        let mut rows = vec![(ranged.clone(), id)];
        while rows.len() < 3 {
            let group = hashed.locate(key(id)).await.unwrap().group;
            if !groups.contains(&group) {
                groups.push(group);
                rows.insert(0, (hashed.clone(), id));
            }
            id += 1;
        }
        for (table, id) in &rows {
            table.put(item(*id, 0), Condition::absent()).await.unwrap();
        }
        Self(rows)
    }

    /// Adds 1 to each size, under a new request id.
    fn add_one(&self) -> v1::TxnRequest {
        let add = |(table, id): &(TableClient, i64)| txn_request::Operation {
            kind: Some(txn_request::operation::Kind::Update(v1::UpdateRequest {
                table: table.definition().name().to_owned(),
                key_values: vec![Value::Int(*id).into()],
                add: [("size".to_owned(), Value::Int(1).into())].into(),
                ..Default::default()
            })),
        };
        let request_id = uuid::Builder::from_random_bytes(rand::random())
            .into_uuid()
            .to_string();
        v1::TxnRequest {
            conditions: Vec::new(),
            operations: self.0.iter().map(add).collect(),
            request_id,
        }
    }

    /// The same, if every size is `size`.
    fn add_one_at(&self, size: i64) -> v1::TxnRequest {
        let filter: Filter = format!("size = {size}").parse().unwrap();
        let check = |(table, id): &(TableClient, i64)| txn_request::Check {
            table: table.definition().name().to_owned(),
            key_values: vec![Value::Int(*id).into()],
            condition: Some(v1::Condition {
                filters: vec![filter.clone().into()],
                ..Default::default()
            }),
            ..Default::default()
        };
        v1::TxnRequest {
            conditions: self.0.iter().map(check).collect(),
            ..self.add_one()
        }
    }

    /// Waits until the leaders stay where they are, which needs a cluster of three.
    async fn coordinator(&self, cluster: &Cluster) -> usize {
        cluster
            .quiescent_where("the leaders are spread", |it| {
                it.status.nodes.iter().all(|node| node.leaders == 2)
            })
            .await;
        let (table, id) = &self.0[HOME];
        cluster.leader_of(table, Value::Int(*id)).await
    }

    async fn size(&self, place: usize) -> Option<i64> {
        let (table, id) = &self.0[place];
        stored_size(table, *id).await
    }

    async fn check(&self, size: i64) {
        assert_eq!(
            [
                self.size(HOME).await,
                self.size(HASHED).await,
                self.size(RANGED).await
            ],
            [Some(size); 3]
        );
    }
}

/// By plain gRPC, so that no client repeats it. The task gives the answer, if there is one.
async fn send_once(node: &Node, request: &v1::TxnRequest) -> JoinHandle<Option<v1::TxnResponse>> {
    let mut kv = node.kv().await;
    let request = request.clone();
    tokio::spawn(async move { Some(kv.txn(request).await.ok()?.into_inner()) })
}

async fn send_until_answered(node: &Node, request: &v1::TxnRequest) -> v1::TxnResponse {
    let mut kv = node.kv().await;
    eventually("the transaction is answered", async || {
        Ok(kv.txn(request.clone()).await?.into_inner())
    })
    .await
}

/// Sends a request again, and checks that it commits with the answer that it may have had before.
async fn repeat(node: &Node, request: &v1::TxnRequest, before: Option<v1::TxnResponse>) {
    let answer = send_until_answered(node, request).await;
    assert!(
        answer.committed && before.as_ref().is_none_or(|before| *before == answer),
        "{before:?}, then {answer:?}"
    );
}

#[tokio::test]
async fn a_repeated_request_gets_the_same_answer() {
    let cluster = Setup::nodes(1).start().await;
    let node = &cluster.nodes[0];
    let trio = Trio::new(&create_tables(&cluster).await, 0).await;
    let timely = trio.add_one_at(0);
    let early = trio.add_one_at(2);
    let committed = send_until_answered(node, &timely).await;
    let failed = send_until_answered(node, &early).await;
    assert!(
        committed.committed && committed.results.len() == 3,
        "{committed:?}"
    );
    assert_eq!(
        (failed.committed, failed.failed_condition),
        (false, Some(0))
    );

    // After this, each would be answered the other way.
    send_until_answered(node, &trio.add_one()).await;
    assert_eq!(send_until_answered(node, &timely).await, committed);
    assert_eq!(send_until_answered(node, &early).await, failed);
    trio.check(2).await;
    cluster.intents_resolved().await;
}

#[tokio::test]
async fn the_coordinator_dies_after_each_step() {
    let mut cluster = Setup::nodes(3).faults().start().await;
    let tables = create_tables(&cluster).await;
    for (round, step) in (0..).zip(STEPS) {
        println!("-- at {step}");
        let trio = Trio::new(&tables, round).await;
        let coordinator = trio.coordinator(&cluster).await;
        let request = trio.add_one();
        let hold = Hold::at(step, &cluster.nodes);
        let sent = send_once(&cluster.nodes[coordinator], &request).await;
        hold.reached().await;
        cluster.nodes[coordinator].kill();
        drop(hold);
        let answer = sent.await.unwrap();
        assert!(
            answer.is_none() || step == "settled",
            "answered too soon: {answer:?}"
        );

        // A reader meets one intent, and the other is left to the clean-up.
        let size = i64::from(step != "prepared");
        assert_eq!(
            timeout(UNLOCK_TIME, trio.size(HASHED))
                .await
                .expect("the key is unlocked"),
            Some(size)
        );
        timeout(UNLOCK_TIME, Box::pin(cluster.intents_resolved()))
            .await
            .expect("every key is unlocked");
        trio.check(size).await;

        repeat(&cluster.nodes[(coordinator + 1) % 3], &request, answer).await;
        trio.check(1).await;
        cluster.restart(&[coordinator]).await;
        cluster.healthy().await;
        cluster.intents_resolved().await;
    }
    cluster.verified().await;
}

#[tokio::test]
async fn a_coordinator_that_was_replaced_cannot_commit_what_was_aborted() {
    let cluster = Setup::nodes(3).faults().start().await;
    let trio = Trio::new(&create_tables(&cluster).await, 0).await;
    let coordinator = trio.coordinator(&cluster).await;
    let request = trio.add_one();
    let sleeper = &cluster.nodes[coordinator];
    let other = &cluster.nodes[(coordinator + 1) % 3];
    let hold = Hold::at("prepared", &cluster.nodes);
    let sent = send_once(sleeper, &request).await;
    hold.reached().await;
    sleeper.freeze();
    drop(hold);

    assert!(
        send_until_answered(other, &trio.add_one_at(0))
            .await
            .committed
    );
    sleeper.resume();
    repeat(other, &request, sent.await.unwrap()).await;
    trio.check(2).await;
    cluster.healthy().await;
    cluster.intents_resolved().await;
}

#[tokio::test]
async fn a_group_splits_and_moves_in_the_middle_of_a_commit() {
    // With one copy, only what moved is left.
    let cluster = Setup::nodes(2)
        .flag("--replicas", "1")
        .faults()
        .start()
        .await;
    let tables = create_tables(&cluster).await;
    let cases = [
        ("prepared", HASHED),
        ("prepared", RANGED),
        ("prepared", HOME),
        ("committed", HOME),
        ("settled", HOME),
    ];
    for (round, (step, place)) in (0..).zip(cases) {
        println!("-- row {place} moves at {step}");
        let trio = Trio::new(&tables, round).await;
        let (table, id) = &trio.0[place];
        let request = trio.add_one();
        let hold = Hold::at(step, &cluster.nodes);
        let sent = send_once(&cluster.nodes[0], &request).await;
        hold.reached().await;

        if place == RANGED {
            table.split(key(*id)).await.unwrap();
        }
        // The first move of a partition splits its group.
        let partition = table.locate(key(*id)).await.unwrap();
        let (from, to) = if partition.nodes == ["n0"] {
            ("n0", "n1")
        } else {
            ("n1", "n0")
        };
        cluster.move_partition(partition.id, from, to).await;
        let moved = cluster
            .quiescent_where("the move is finished", |it| {
                it.holders(partition.id) == [to]
            })
            .await;
        if place != HOME {
            assert!(moved.node(to).intents > 0, "the intent stayed behind");
            assert!(
                timeout(UNDER_WAY, trio.size(place)).await.is_err(),
                "the key is no longer locked"
            );
        } else if step != "prepared" {
            trio.check(1).await;
        }

        drop(hold);
        repeat(&cluster.nodes[1], &request, sent.await.unwrap()).await;
        trio.check(1).await;
        cluster.intents_resolved().await;
    }
}
