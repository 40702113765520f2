//! A lock has one holder at a time, and passes on in order with a rising fence.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures::future::{join, join_all};
use withy_client::{Client, Condition, LockOptions, Reason, Scan, Txn, Update, Value};
use withy_model::LOCK_TABLE;
use withy_proto::{encode_duration, v1};

use super::hashed;
use super::time::{HOUR, patiently};
use crate::harness::{
    Node, Setup, assert_refused, create_items, ensure, eventually, key, stored_size,
};

/// No busy machine makes a holder lose a lock with these.
pub(super) fn lasting() -> LockOptions {
    LockOptions::default().ttl(HOUR)
}

/// Takes a new place, or with a fence renews one. It does not wait.
pub(super) fn request(name: &str, fence: u64, ttl: Duration) -> v1::LockRequest {
    v1::LockRequest {
        name: name.to_owned(),
        ttl: Some(encode_duration(ttl)),
        fence,
        ..Default::default()
    }
}

/// Takes a free lock that nobody will renew, and returns its fence.
pub(super) async fn take_unrenewed(node: &Node, name: &str, ttl: Duration) -> u64 {
    let mut kv = node.kv().await;
    // On a busy machine a brief place can be lost before the call is answered.
    eventually("the lock is taken", async || {
        let place = kv.lock(request(name, 0, ttl)).await?.into_inner();
        ensure(place.held, "it is not free")?;
        Ok(place.fence)
    })
    .await
}

/// The key of a place in the table of locks.
pub(super) fn place(name: &str, fence: u64) -> Vec<Value> {
    vec![Value::from(name), Value::Int(fence as i64)]
}

async fn until_queued(client: &Client, name: &str, places: u64) {
    let table = client.table(LOCK_TABLE).await.unwrap();
    eventually(&format!("the queue has {places} places"), async || {
        let found = table.count(Scan::default().equal(name).from(0)).await?;
        ensure(found == places, found)
    })
    .await;
}

#[tokio::test]
async fn a_lock_has_one_holder_at_a_time_and_passes_on_in_order() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    check_order(&client).await;
    check_giving_up(&client).await;
    check_fenced_writes(&client).await;
    let dropped = client.drop_table(LOCK_TABLE).await;
    assert_refused(dropped, Reason::InvalidArgument, "holds the locks");

    let ttl = Duration::from_secs(1);
    let began = Instant::now();
    let dead = take_unrenewed(&cluster.nodes[0], "orphan", ttl).await;
    let heir = patiently(client.lock_with("orphan", lasting())).await;
    assert!(began.elapsed() >= ttl, "the lock passed on early");
    assert!(heir.unwrap().fence() > dead);
}

/// A waiter that polled would ask again only after a third of an hour.
async fn check_order(client: &Client) {
    const WAITERS: u64 = 5;
    let first = client.lock_with("queue", lasting()).await.unwrap();
    let turns = RefCell::new(vec![0]);
    let fences = RefCell::new(vec![first.fence()]);
    let wait = async |turn: u64| {
        until_queued(client, "queue", turn).await;
        let lock = client.lock_with("queue", lasting()).await.unwrap();
        turns.borrow_mut().push(turn);
        fences.borrow_mut().push(lock.fence());
        lock.unlock().await.unwrap();
    };
    let release = async {
        until_queued(client, "queue", WAITERS + 1).await;
        assert_eq!(turns.borrow().len(), 1, "a waiter got a lock that is held");
        first.unlock().await.unwrap();
    };
    let waiters = join_all((1..=WAITERS).map(|turn| Box::pin(wait(turn))));
    patiently(join(waiters, release)).await;
    assert_eq!(turns.take(), Vec::from_iter(0..=WAITERS));
    let fences = fences.take();
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

/// Neither a caller that will not wait nor one that stops waiting stays in the queue.
async fn check_giving_up(client: &Client) {
    let at_once = lasting().no_wait();
    let holder = client.lock_with("busy", at_once).await.unwrap();
    let refused = client.lock_with("busy", at_once).await;
    assert_refused(refused, Reason::LockHeld, "busy");
    let other = client.lock_with("busy/other", at_once).await.unwrap();
    assert!(holder.is_held() && other.is_held());

    let queued = until_queued(client, "busy", 2);
    let cancelled = patiently(client.lock_until("busy", lasting(), queued)).await;
    assert!(cancelled.unwrap().is_none());
    until_queued(client, "busy", 1).await;
    drop(holder);
    until_queued(client, "busy", 0).await;
    let next = client.lock_with("busy", at_once).await.unwrap();
    next.unlock().await.unwrap();
}

async fn check_fenced_writes(client: &Client) {
    let table = create_items(client, "items", hashed(), 1).await;
    let add = |txn: Txn| txn.update("items", key(0), Update::default().plus("size", 1));
    let lock = client.lock_with("writer", lasting()).await.unwrap();
    let fenced = add(Txn::default().holding(&lock));
    let own_place = place("writer", lock.fence());
    let spelled_out = add(Txn::default().when(LOCK_TABLE, own_place, Condition::exists()));
    assert_eq!(fenced, spelled_out);
    assert!(client.txn(fenced.clone()).await.unwrap().committed);
    lock.unlock().await.unwrap();
    let late = client.txn(fenced).await.unwrap();
    assert_eq!(late.failed_condition, Some(0));
    assert_eq!(stored_size(&table, 0).await, Some(1));
}
