//! A snapshot reads the same for as long as it is open, and is an error after that.

use withy_client::{
    Client, Condition, Partitioning, Reason, Scan, Snapshot, TableClient, Txn, Update, Value, Write,
};
use withy_proto::{error_of, v1};

use crate::harness::{
    Cluster, Node, SIZES, Setup, count_found, create_items, ensure, eventually, find_values,
    index_sizes, item, key, locate_term, on_both_engines, partition_of, scan_values,
};

on_both_engines!(a_snapshot_outlasts_writes_splits_and_moves);

const ROWS: i64 = 60;
const TABLES: [&str; 2] = ["hashed", "ranged"];
/// The size that is looked up.
const SIZE: i64 = 3;

struct Scene {
    client: Client,
    tables: [TableClient; 2],
    /// Each with what plain reads gave just before it was opened.
    snapshots: Vec<(Snapshot, Vec<Reading>)>,
}

/// What was asked, the count, and the rows.
type Reading = (String, u64, Vec<Vec<Value>>);

impl Scene {
    async fn new(cluster: &Cluster) -> Self {
        let client = cluster.client().await;
        let hashed = create_items(&client, "hashed", Partitioning::Hash(Vec::new()), ROWS).await;
        let ranged = create_items(&client, "ranged", Partitioning::Range(Vec::new()), ROWS).await;
        for name in TABLES {
            index_sizes(&client, name).await;
        }
        Self {
            client,
            tables: [hashed, ranged],
            snapshots: Vec::new(),
        }
    }

    /// Scans both tables and reads every index, in small pages and both directions.
    async fn read(&self, mut start: Scan) -> Vec<Reading> {
        let mut readings = Vec::new();
        start.page_size = Some(7);
        for reverse in [false, true] {
            start.reverse = reverse;
            for (name, table) in TABLES.into_iter().zip(&self.tables) {
                let count = table.count(start.clone()).await.unwrap();
                readings.push((
                    format!("{name}, reverse: {reverse}"),
                    count,
                    scan_values(table, start.clone()).await,
                ));
                let equal = start.clone().equal(SIZE);
                let range = start.clone().from(SIZE).to(SIZE + 3);
                for (word, lookup) in [("hash", equal), ("range", range.clone()), ("local", range)]
                {
                    let index = format!("{name}_{word}");
                    let count = count_found(&self.client, &index, lookup.clone()).await;
                    let rows = find_values(&self.client, &index, lookup).await.unwrap();
                    readings.push((format!("{index}, reverse: {reverse}"), count, rows));
                }
            }
        }
        readings
    }

    async fn open(&mut self) {
        let readings = self.read(Scan::default()).await;
        self.snapshots
            .push((self.client.snapshot(&TABLES).await.unwrap(), readings));
    }

    /// Overwrites, deletes and inserts rows. What one round deletes the next puts back.
    async fn change(&self, round: i64) {
        let write = |id: i64| match (id + round).rem_euclid(4) {
            0 => Some(Write::Delete(key(id), Condition::default())),
            1 => Some(Write::Put(
                item(id, (id + round) % SIZES),
                Condition::default(),
            )),
            2 => None,
            _ => Some(Write::Put(
                item(id, id.rem_euclid(SIZES)),
                Condition::default(),
            )),
        };
        let mut txn = Txn::default();
        for (name, table) in TABLES.into_iter().zip(&self.tables) {
            for result in table
                .batch_write((-4 * round..ROWS + 4 * round).filter_map(write).collect())
                .await
            {
                result.unwrap();
            }
            let id = 1_000 + round;
            txn = txn.put(name, item(id, 0)).update(
                name,
                key(id),
                Update::default().set("size", SIZE),
            );
        }
        self.client.txn(txn).await.unwrap();
    }

    async fn check(&self) {
        let present = self.read(Scan::default()).await;
        for (snapshot, expected) in &self.snapshots {
            let found = self.read(Scan::default().at(snapshot)).await;
            for ((found, expected), present) in found.iter().zip(expected).zip(&present) {
                assert_eq!(found, expected);
                assert_ne!(present, expected, "the writes changed nothing");
            }
        }
    }

    async fn close(self, cluster: &Cluster) {
        assert!(
            cluster
                .view()
                .await
                .status
                .nodes
                .iter()
                .any(|node| node.snapshots > 0)
        );
        for (snapshot, _) in self.snapshots {
            snapshot.close().await.unwrap();
        }
        none_is_open(cluster).await;
    }
}

async fn none_is_open(cluster: &Cluster) {
    cluster
        .view_where("no snapshot is open", |it| {
            it.status.nodes.iter().all(|node| node.snapshots == 0)
        })
        .await;
}

async fn a_snapshot_outlasts_writes_splits_and_moves(engine: &str) {
    // With one copy, every read is of the replica that moved.
    let cluster = Setup::nodes(2)
        .engine(engine)
        .flag("--replicas", "1")
        .flag("--partitions", "12")
        .start()
        .await;
    let mut scene = Scene::new(&cluster).await;
    scene.open().await;
    scene.change(1).await;
    scene.check().await;
    scene.open().await;

    scene.tables[1].split(key(ROWS / 2)).await.unwrap();
    scene.change(2).await;
    scene.check().await;

    let mut moving = vec![locate_term(&scene.client, SIZE).await.id];
    for table in &scene.tables {
        moving.push(partition_of(table, ROWS / 2).await);
    }
    moving.dedup();
    for partition in moving {
        cluster.move_partition(partition, "n0", "n1").await;
    }
    cluster.quiescent().await;
    scene.change(3).await;
    scene.check().await;

    // The older one goes, and must not take the versions that the younger reads.
    scene.snapshots.remove(0).0.close().await.unwrap();
    scene.change(4).await;
    scene.check().await;
    scene.close(&cluster).await;
}

#[tokio::test]
async fn a_snapshot_outlasts_a_failover() {
    let mut cluster = Setup::nodes(3)
        .flag("--partitions", "12")
        .faults()
        .start()
        .await;
    let mut scene = Scene::new(&cluster).await;
    scene.open().await;
    scene.change(1).await;

    let leader = cluster.leader_of(&scene.tables[1], Value::Int(0)).await;
    cluster.nodes[leader].kill();
    scene.change(2).await;
    scene.check().await;
    cluster.restart(&[leader]).await;
    cluster.healthy().await;
    scene.check().await;
    scene.close(&cluster).await;
    cluster.intents_resolved().await;
}

fn reason_of<T>(reply: Result<T, tonic::Status>) -> Option<Reason> {
    reply.err().map(|status| {
        error_of(&status)
            .unwrap_or_else(|| panic!("{status:?} has no reason"))
            .reason
    })
}

/// Why a scan and a find at the snapshot of this id fail, if they do.
async fn refusals(node: &Node, id: &str) -> [Option<Reason>; 2] {
    let mut kv = node.kv().await;
    let scan = v1::ScanRequest {
        table: "items".to_owned(),
        snapshot: id.to_owned(),
        ..Default::default()
    };
    let find = v1::FindRequest {
        index: "items_range".to_owned(),
        scan: Some(scan.clone()),
    };
    [
        reason_of(kv.scan(scan).await),
        reason_of(kv.find(find).await),
    ]
}

#[tokio::test]
async fn a_snapshot_ends_when_it_is_closed_or_its_lease_runs_out() {
    const EXPIRED: Option<Reason> = Some(Reason::SnapshotExpired);
    let cluster = Setup::nodes(1).start().await;
    let node = &cluster.nodes[0];
    let client = cluster.client().await;
    create_items(&client, "items", Partitioning::Hash(Vec::new()), ROWS).await;
    index_sizes(&client, "items").await;
    let mut kv = node.kv().await;

    let closed = client.snapshot(&["items"]).await.unwrap();
    let id = closed.id().to_owned();
    assert_eq!(refusals(node, &id).await, [None; 2]);
    closed.close().await.unwrap();
    assert_eq!(refusals(node, &id).await, [EXPIRED; 2]);
    none_is_open(&cluster).await;

    let request = v1::OpenSnapshotRequest {
        tables: Vec::new(),
        lease_seconds: 1,
    };
    let lapsed = kv
        .open_snapshot(request.clone())
        .await
        .unwrap()
        .into_inner();
    let lasting = kv
        .open_snapshot(v1::OpenSnapshotRequest {
            lease_seconds: 60,
            ..request
        })
        .await;
    let lasting = lasting.unwrap().into_inner();
    eventually("the short lease runs out", async || {
        let refusals = refusals(node, &lapsed.id).await;
        ensure(refusals == [EXPIRED; 2], refusals)
    })
    .await;
    assert_eq!(reason_of(kv.renew_snapshot(lapsed).await), EXPIRED);
    kv.renew_snapshot(lasting.clone()).await.unwrap();
    assert_eq!(refusals(node, &lasting.id).await, [None; 2]);

    // An id whose tick is damaged is of no snapshot, and leaves the group's clock alone.
    let mut parts: Vec<_> = lasting.id.split('-').collect();
    parts[1] = "7fffffffffffffff";
    let mut damaged = lasting.clone();
    damaged.id = parts.join("-");
    assert_eq!(refusals(node, &damaged.id).await, [EXPIRED; 2]);
    assert_eq!(reason_of(kv.renew_snapshot(damaged).await), EXPIRED);

    // The second time is no error.
    for _ in 0..2 {
        kv.close_snapshot(lasting.clone()).await.unwrap();
    }
    none_is_open(&cluster).await;
}
