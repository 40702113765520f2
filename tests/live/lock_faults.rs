//! A lock lasts exactly as long as it is renewed, whatever becomes of leaders and holders.

use std::time::Duration;

use tokio::time::timeout;
use withy_client::{Client, Condition, Reason, Txn, Update, Value};
use withy_model::LOCK_TABLE;
use withy_proto::error_of;

use super::hashed;
use super::locks::{lasting, place, request, take_unrenewed};
use super::time::{HOUR, has_passed, now_micros, patiently, until_passed};
use crate::harness::{
    Cluster, Fault, Node, Setup, assert_refused, create_items, eventually, key, stored_size,
};

/// Renews a place. Returns false if it was lost.
async fn renew(node: &Node, name: &str, fence: u64, ttl: Duration) -> bool {
    let mut kv = node.kv().await;
    // The node may be waiting for a leader that is frozen.
    let attempt_time = Duration::from_secs(2);
    eventually("the renewal is answered", async || {
        match timeout(attempt_time, kv.lock(request(name, fence, ttl))).await? {
            Ok(reply) => {
                assert!(reply.into_inner().held);
                Ok(true)
            }
            Err(status) if error_of(&status).is_some_and(|it| it.reason == Reason::LockLost) => {
                Ok(false)
            }
            Err(status) => Err(status.into()),
        }
    })
    .await
}

/// When a place ends, unless it is gone.
async fn expiry_of(client: &Client, name: &str, fence: u64) -> Option<i64> {
    let locks = client.table(LOCK_TABLE).await.unwrap();
    let row = locks.get(place(name, fence)).await.unwrap()?;
    Some(row.expiry().expect("a place expires"))
}

async fn leader_of_lock(cluster: &Cluster, client: &Client, name: &str) -> usize {
    let locks = client.table(LOCK_TABLE).await.unwrap();
    cluster.leader_of(&locks, Value::from(name)).await
}

#[tokio::test]
async fn a_deposed_leader_that_wakes_sweeps_no_lock_that_was_renewed_with_its_successor() {
    let cluster = Setup::nodes(3).faults().start().await;
    let client = cluster.client().await;
    // The failover must fit into the time to live, so a busy machine gets a longer one.
    for seconds in [5, 15, 45] {
        let name = format!("job {seconds}");
        let ttl = Duration::from_secs(seconds);
        let fence = take_unrenewed(&cluster.nodes[0], &name, ttl).await;
        let Some(first_expiry) = expiry_of(&client, &name, fence).await else {
            continue;
        };
        let leader = leader_of_lock(&cluster, &client, &name).await;
        let stalled = &cluster.nodes[leader];
        stalled.begin(Fault::StallLog);
        stalled.freeze();
        let is_renewed = renew(&cluster.nodes[(leader + 1) % 3], &name, fence, HOUR).await;
        until_passed(first_expiry).await;

        // It wakes with the place due in its own replica, and can log nothing newer as yet.
        stalled.resume();
        until_passed(now_micros()).await;
        stalled.end(Fault::StallLog);
        cluster.healthy().await;
        if is_renewed {
            assert!(renew(stalled, &name, fence, HOUR).await, "it was swept");
            let rival = client.lock_with(&name, lasting().no_wait()).await;
            assert_refused(rival, Reason::LockHeld, &name);
            return;
        }
    }
    panic!("no renewal got through in time");
}

#[tokio::test]
async fn an_abandoned_lock_ends_on_time_however_often_its_leader_changes() {
    let mut cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    let fence = take_unrenewed(&cluster.nodes[0], "job", HOUR).await;
    renew(&cluster.nodes[0], "job", fence, Duration::from_secs(3)).await;
    let expiry = expiry_of(&client, "job", fence).await;
    let end = expiry.unwrap_or_else(now_micros);

    let mut changes = 0;
    while changes < 3 || !has_passed(end) {
        let leader = leader_of_lock(&cluster, &client, "job").await;
        cluster.nodes[leader].stop().await;
        match expiry_of(&client, "job", fence).await {
            None => assert!(now_micros() >= end, "the lock ended early"),
            found => assert_eq!(found, expiry, "a new leader moved the end"),
        }
        cluster.restart(&[leader]).await;
        cluster.healthy().await;
        changes += 1;
    }
    let heir = client.lock_with("job", lasting().no_wait()).await.unwrap();
    assert!(heir.fence() > fence);
}

#[tokio::test]
async fn a_holder_that_was_cut_off_cannot_write_once_its_lock_has_passed_on() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    let node = &cluster.nodes[0];
    let table = create_items(&client, "items", hashed(), 1).await;
    let write = async |fence: u64, size: i64| {
        let txn = Txn::default()
            .when(LOCK_TABLE, place("job", fence), Condition::exists())
            .update("items", key(0), Update::default().set("size", size));
        client.txn(txn).await.unwrap().committed
    };
    let old = take_unrenewed(node, "job", HOUR).await;
    assert!(write(old, 1).await);
    // This is the last that the cluster hears of the holder for a while.
    renew(node, "job", old, Duration::from_secs(1)).await;

    let heir = patiently(client.lock_with("job", lasting())).await.unwrap();
    assert!(heir.fence() > old);
    assert!(write(heir.fence(), 2).await);
    assert!(!write(old, 3).await);
    assert!(!renew(node, "job", old, HOUR).await);
    // Nor does the lock come back to it when it is free again.
    heir.unlock().await.unwrap();
    assert!(!write(old, 4).await);
    assert_eq!(stored_size(&table, 0).await, Some(2));
}
