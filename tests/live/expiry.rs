//! How writes set a row's expiry, and which times are refused.

use std::time::Duration;

use tonic::Code;
use withy_client::{Client, Condition, Reason, Scan, TableClient, TableUpdate, Txn, Update, Write};
use withy_proto::v1::catalog_client::CatalogClient;
use withy_proto::v1::{self, set_table_request, update_request};

use super::time::{HOUR, assert_lasts, now_micros, until_passed};
use super::{expiring_at, hashed, put_item, stored_rows};
use crate::harness::{Node, Setup, assert_refused, create_items, ensure, eventually, item, key};

async fn expiry_of(table: &TableClient, id: i64) -> Option<i64> {
    let row = table.get(key(id)).await.unwrap();
    row.expect("the row is there").expiry()
}

#[tokio::test]
async fn a_put_replaces_the_expiry_and_an_update_keeps_it_unless_told() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    check_row_ttl(&client).await;
    check_table_ttl(&client).await;
    check_kv(&client).await;
}

async fn check_row_ttl(client: &Client) {
    let table = create_items(client, "items", hashed(), 1).await;
    let update = async |update: Update| {
        let updated = table.update(key(1), update, Condition::default()).await;
        updated.unwrap().expiry()
    };
    let sent = now_micros();
    let stored = table.put_expiring(item(1, 1), HOUR, Condition::default());
    let expiry = stored.await.unwrap().expiry();
    assert_lasts(expiry, sent, HOUR);
    assert_eq!(expiry_of(&table, 1).await, expiry);
    assert_eq!(expiry_of(&table, 0).await, None);

    assert_eq!(update(Update::default().plus("size", 1)).await, expiry);
    assert_eq!(update(Update::default().no_ttl()).await, None);
    let renewed = update(Update::default().ttl(2 * HOUR)).await;
    assert_lasts(renewed, sent, 2 * HOUR);
    put_item(&table, 1, 1).await;
    assert_eq!(expiry_of(&table, 1).await, None);

    let txn = Txn::default()
        .put_expiring("items", item(2, 2), HOUR)
        .update("items", key(1), Update::default().ttl(3 * HOUR));
    assert!(client.txn(txn).await.unwrap().committed);
    assert_lasts(expiry_of(&table, 2).await, sent, HOUR);
    assert_lasts(expiry_of(&table, 1).await, sent, 3 * HOUR);
}

async fn check_table_ttl(client: &Client) {
    let always = Condition::default;
    let table = create_items(client, "sessions", hashed(), 1).await;
    let hourly = TableUpdate::default().ttl(HOUR);
    client.set_table("sessions", hourly).await.unwrap();
    let sent = now_micros();
    put_item(&table, 1, 1).await;
    let longer = table.put_expiring(item(2, 2), 2 * HOUR, always());
    assert_lasts(longer.await.unwrap().expiry(), sent, 2 * HOUR);
    let never = table.put(expiring_at(item(3, 3), None), always());
    assert_eq!(never.await.unwrap().expiry(), None);
    let older = table.update(key(0), Update::default().plus("size", 1), always());
    assert_eq!(older.await.unwrap().expiry(), None);

    let lasting = TableUpdate::default().no_ttl();
    client.set_table("sessions", lasting).await.unwrap();
    put_item(&table, 4, 4).await;
    assert_eq!(expiry_of(&table, 4).await, None);
    assert_lasts(expiry_of(&table, 1).await, sent, HOUR);
}

async fn check_kv(client: &Client) {
    let sent = now_micros();
    client.put_expiring("long", "on", HOUR).await.unwrap();
    let brief = Duration::from_millis(1);
    client.put_expiring("brief", "on", brief).await.unwrap();
    until_passed(now_micros() + 300_000).await;
    assert_eq!(client.get("brief").await, Ok(None));
    let entry = client.get("long").await.unwrap().unwrap();
    assert_eq!(entry.value, b"on");
    assert_lasts(entry.expiry, sent, HOUR);
}

#[tokio::test]
async fn space_comes_back_with_nobody_reading() {
    const ROWS: i64 = 10_000;
    let cluster = Setup::nodes(1).start().await;
    let table = create_items(&cluster.client().await, "items", hashed(), 10).await;
    let ttl = Duration::from_millis(500);
    let put = |id: i64| Write::PutExpiring(item(id, 1), ttl, Condition::default());
    let results = table.batch_write((10..ROWS).map(put).collect()).await;
    assert!(results.iter().all(Result::is_ok));
    eventually("only the lasting rows take space", async || {
        let rows = stored_rows(&table).await;
        ensure(rows == 10, rows)
    })
    .await;
    assert_eq!(table.count(Scan::default()).await, Ok(10));
}

#[tokio::test]
async fn a_time_to_live_that_is_zero_negative_or_absurd_is_refused() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    client.put("key", "old").await.unwrap();
    for ttl in [Duration::ZERO, Duration::from_micros(999), Duration::MAX] {
        let refused = client.put_expiring("key", "new", ttl).await;
        assert_refused(refused, Reason::InvalidArgument, "1 ms and 100 years");
    }
    // The node refuses them too, for a client that does not check.
    let century_seconds = 36_525 * 86_400;
    for (seconds, nanos) in [
        (0, 0),
        (0, 999_999),
        (0, -1),
        (-5, 0),
        (i64::MIN, 0),
        (century_seconds + 1, 0),
        (i64::MAX, 0),
    ] {
        check_node_refuses(&cluster.nodes[0], prost_types::Duration { seconds, nanos }).await;
    }
    let items = create_items(&client, "items", hashed(), 1).await;
    let invalid = Update::default().set("id", 5).ttl(HOUR);
    let refused = items.update(key(0), invalid, Condition::default()).await;
    assert_refused(refused, Reason::InvalidArgument, "part of the key");
    let items = client.fetch_table("items").await.unwrap();
    assert_eq!(items.definition().expiry_position(), None);

    let entry = client.get("key").await.unwrap().unwrap();
    assert_eq!(entry.value, b"old");
    assert_eq!(entry.expiry, None);
    let kv = client.fetch_table("kv").await.unwrap();
    assert_eq!(kv.definition().spec().ttl, None);
}

async fn check_node_refuses(node: &Node, ttl: prost_types::Duration) {
    let put = v1::PutRequest {
        key: "key".into(),
        ttl: Some(ttl),
        ..Default::default()
    };
    let update = v1::UpdateRequest {
        key_values: vec![withy_client::Value::from("key").into()],
        expiry: Some(update_request::Expiry::Ttl(ttl)),
        ..Default::default()
    };
    let set = v1::SetTableRequest {
        expiry: Some(set_table_request::Expiry::Ttl(ttl)),
        ..Default::default()
    };
    let lock = v1::LockRequest {
        name: "job".into(),
        ttl: Some(ttl),
        ..Default::default()
    };
    let mut kv = node.kv().await;
    let mut catalog = CatalogClient::new(node.channel().await);
    for refusal in [
        kv.put(put).await.unwrap_err(),
        kv.update(update).await.unwrap_err(),
        catalog.set_table(set).await.unwrap_err(),
        kv.lock(lock).await.unwrap_err(),
    ] {
        assert_eq!(refusal.code(), Code::InvalidArgument, "{ttl:?}: {refusal}");
    }
}
