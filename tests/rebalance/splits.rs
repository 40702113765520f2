//! Splitting a group is safe for a replica that is away or slow when it happens.

use std::collections::BTreeSet;
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;
use withy_client::{Condition, Partitioning, TableClient, Value};

use crate::harness::{
    Cluster, Fault, Hold, Setup, check_filled, ensure, eventually, fill, filler, partition_of,
};

/// The keys below this go to the child, and the others stay in the parent.
const BOUNDARY: i64 = 100;
const ROWS: i64 = 200;
/// Nothing shows from outside when a log is cut, so a test tries with more writes until it finds
/// the log cut.
const WRITES_AWAY: [i64; 3] = [200, 800, 3_200];

/// A group on `n0` to `n2` that is split, because one of its two ranges is to move to `n3`.
struct Scene {
    cluster: Cluster,
    table: TableClient,
    /// The keys that the table must hold.
    ids: BTreeSet<i64>,
    parent: u64,
    child: u64,
    /// The parent's two followers.
    laggard: usize,
    bystander: usize,
    /// Keeps the move from going past the split.
    adding: Option<Hold>,
}

impl Scene {
    /// The parent's leader proposes the split once the hold is dropped.
    async fn before_the_split() -> (Self, Hold) {
        let cluster = Setup::nodes(4).small_log(8 << 10).start().await;
        let table = fill(
            &cluster.client().await,
            "filled",
            Partitioning::Range(Vec::new()),
            ROWS,
        )
        .await;
        cluster
            .run(&format!("partition split --table filled --at {BOUNDARY}"))
            .await
            .exits(0);
        let leaving = partition_of(&table, 0).await;
        let staying = partition_of(&table, BOUNDARY).await;
        let view = cluster
            .quiescent_where("the leaders are spread", |it| {
                it.status.nodes[..3].iter().all(|node| node.leaders == 2)
            })
            .await;
        let parent = view.group_of(staying);
        let child = view.data_groups().into_iter().max().unwrap() + 1;
        assert_eq!(view.group_of(leaving), parent);

        let splitting = Hold::at("split", &cluster.nodes);
        let adding = Some(Hold::at("add", &cluster.nodes));
        cluster.begin_move(leaving, "n0", "n3").await;
        splitting.reached().await;
        let leader = cluster.leader_of(&table, Value::Int(BOUNDARY)).await;
        let laggard = (leader + 1) % 3;
        let bystander = (leader + 2) % 3;
        (
            Self {
                cluster,
                table,
                ids: (0..ROWS).collect(),
                parent,
                child,
                laggard,
                bystander,
                adding,
            },
            splitting,
        )
    }

    async fn child_reports(&self) {
        self.cluster
            .view_where("the child reports", |view| {
                view.data_groups().contains(&self.child)
            })
            .await;
    }

    /// Leaves both halves on the nodes of the parent.
    async fn cancel_move(&mut self) {
        self.cluster.run("rebalance cancel").await.exits(0);
        drop(self.adding.take());
    }

    /// Each row is a log entry of its own.
    async fn put(&mut self, ids: Range<i64>) {
        for id in ids {
            self.table
                .put(filler(id), Condition::absent())
                .await
                .unwrap();
            self.ids.insert(id);
        }
    }

    async fn delete(&mut self, ids: Range<i64>) {
        for id in ids {
            assert!(
                self.table
                    .delete(vec![Value::Int(id)], Condition::exists())
                    .await
                    .unwrap()
            );
            self.ids.remove(&id);
        }
    }

    fn laggard_installed(&self, group: u64) -> bool {
        self.cluster.nodes[self.laggard].has_installed(group)
    }

    /// Goes on with the laggard alone, so that every row is read from its replicas.
    async fn check_laggard(&mut self) {
        self.cluster.copies_agree().await;
        let mut dead = Vec::new();
        for (index, node) in self.cluster.nodes.iter_mut().enumerate() {
            if index != self.laggard {
                node.kill();
                dead.push(node.name.clone());
            }
        }
        self.cluster.recover(&dead.join(",")).await;
        check_filled(&self.table, self.ids.iter().copied()).await;
    }
}

#[tokio::test]
async fn a_replica_that_missed_the_split_drops_the_rows_that_left() {
    for writes in WRITES_AWAY {
        let (mut scene, splitting) = Scene::before_the_split().await;
        scene.cluster.nodes[scene.laggard].stop().await;
        drop(splitting);
        scene.child_reports().await;
        scene.cancel_move().await;
        scene.delete(0..20).await;
        scene.put(-10..0).await;
        scene.put(ROWS..ROWS + writes).await;

        scene.cluster.restart(&[scene.laggard]).await;
        scene.cluster.quiescent().await;
        if scene.laggard_installed(scene.parent) {
            assert!(
                scene.laggard_installed(scene.child),
                "the child did not start blank"
            );
            scene.check_laggard().await;
            return;
        }
    }
    panic!("the parent never sent a snapshot");
}

#[tokio::test]
async fn a_replica_with_the_split_in_its_log_applies_it_before_a_snapshot() {
    for writes in WRITES_AWAY {
        let (mut scene, splitting) = Scene::before_the_split().await;
        let applying = Hold::of_group(
            "apply-split",
            scene.parent,
            [&scene.cluster.nodes[scene.laggard]],
        );
        // Now the split commits only once it is on the laggard's disk.
        scene.cluster.nodes[scene.bystander].begin(Fault::StallLog);
        drop(splitting);
        applying.reached().await;
        scene.cluster.nodes[scene.bystander].end(Fault::StallLog);
        scene.cluster.nodes[scene.laggard].kill();
        drop(applying);
        scene.child_reports().await;
        scene.cancel_move().await;
        scene.put(ROWS..ROWS + writes).await;

        // The old leader knows that the laggard has the split, and its heartbeat would say that it
        // is committed.
        let leader = scene
            .cluster
            .leader_of(&scene.table, Value::Int(BOUNDARY))
            .await;
        scene.cluster.nodes[leader].stop().await;
        scene.cluster.restart(&[leader]).await;
        scene.cluster.restart(&[scene.laggard]).await;
        scene.cluster.quiescent().await;
        if scene.laggard_installed(scene.parent) {
            assert!(
                !scene.laggard_installed(scene.child),
                "it dropped rows that it had helped to commit"
            );
            scene.check_laggard().await;
            return;
        }
    }
    panic!("the parent never sent a snapshot");
}

/// Its followers have applied the split by then, so their halves could take writes that it knows
/// nothing of.
#[tokio::test]
async fn a_leader_serves_no_read_until_it_has_applied_a_committed_split() {
    let (scene, splitting) = Scene::before_the_split().await;
    let leader = &scene.cluster.nodes[3 - scene.laggard - scene.bystander];
    let applying = Hold::of_group("apply-split", scene.parent, [leader]);
    drop(splitting);
    applying.reached().await;
    let mut get = pin!(scene.table.get(vec![Value::Int(0)]));
    assert!(
        timeout(Duration::from_millis(200), &mut get).await.is_err(),
        "it was read from the parent"
    );
    drop(applying);
    assert_eq!(get.await.unwrap().unwrap().values(), filler(0).values());
}

#[tokio::test]
async fn a_snapshot_that_overlaps_another_group_is_refused() {
    let (mut scene, splitting) = Scene::before_the_split().await;
    let laggard = &scene.cluster.nodes[scene.laggard];
    laggard.begin(Fault::EagerPlace);
    let applying = Hold::of_group("apply-split", scene.parent, [laggard]);
    drop(splitting);
    applying.reached().await;
    eventually("the child's snapshot is refused", async || {
        ensure(laggard.has_refused_snapshot(), "no refusal")
    })
    .await;

    scene.cancel_move().await;
    scene.delete(BOUNDARY - 10..BOUNDARY + 10).await;
    scene.put(-10..0).await;
    assert!(
        !scene.laggard_installed(scene.child),
        "two groups on one node owned the same rows"
    );
    drop(applying);
    scene.cluster.quiescent().await;
    scene.check_laggard().await;
}

#[tokio::test]
async fn a_parent_keeps_its_replicas_until_its_child_has_committed() {
    let (mut scene, splitting) = Scene::before_the_split().await;
    let parent = scene.parent;
    let child = scene.child;
    let starting = Hold::of_group("start", child, &scene.cluster.nodes);
    drop(splitting);
    starting.reached().await;
    scene.cancel_move().await;

    scene.cluster.run("cluster set --replicas 2").await.exits(0);
    scene
        .cluster
        .view_where("the other groups have two voters", |view| {
            let groups = view.data_groups();
            groups
                .iter()
                .all(|&group| group == parent || group == child || view.voters(group).len() == 2)
        })
        .await;
    // The parent works meanwhile, and has as long again to do the same.
    scene.put(ROWS..ROWS + 100).await;
    assert_eq!(
        scene.cluster.view().await.voters(parent),
        ["n0", "n1", "n2"]
    );

    drop(starting);
    scene
        .cluster
        .quiescent_where("both halves have two voters", |it| {
            it.voters(parent).len() == 2 && it.voters(child).len() == 2
        })
        .await;
    check_filled(&scene.table, scene.ids.iter().copied()).await;
}
