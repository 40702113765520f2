//! Size limits: a request at a limit is accepted, and one past it is refused with the limit named.

use withy_client::{Condition, Partitioning, Reason, Row, Update, Value};
use withy_model::limits::{BATCH_ROWS, JSON_DEPTH, KEY_BYTES, REQUEST_BYTES, ROW_BYTES};
use withy_proto::{error_of, v1};

use crate::harness::{Setup, assert_refused, create_table};

/// The error that the node sent. One from the transport fails the test.
fn from_node<T>(reply: Result<T, tonic::Status>) -> withy_client::Result<T> {
    reply.map_err(|status| error_of(&status).unwrap_or_else(|| panic!("{status:?} has no reason")))
}

#[tokio::test]
async fn a_node_enforces_the_limits_on_plain_requests() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let mut kv = cluster.nodes[0].kv().await;
    let put = |key_bytes: usize, value_bytes: usize| v1::PutRequest {
        key: vec![b'k'; key_bytes],
        value: vec![7; value_bytes],
        ..Default::default()
    };

    kv.put(put(KEY_BYTES, ROW_BYTES)).await.unwrap();
    assert_refused(
        from_node(kv.put(put(KEY_BYTES + 1, 1)).await),
        Reason::LimitExceeded,
        "4 KiB",
    );
    assert_refused(
        from_node(kv.put(put(1, ROW_BYTES + 1)).await),
        Reason::LimitExceeded,
        "4 MiB",
    );
    assert_refused(
        from_node(kv.put(put(1, REQUEST_BYTES + 1)).await),
        Reason::LimitExceeded,
        "16 MiB",
    );
    assert_refused(
        client.put("k", vec![7u8; REQUEST_BYTES + 1]).await,
        Reason::LimitExceeded,
        "16 MiB",
    );
    let batch = v1::BatchGetRequest {
        keys: vec![b"k".to_vec(); BATCH_ROWS + 1],
        ..Default::default()
    };
    assert_refused(
        from_node(kv.batch_get(batch).await),
        Reason::LimitExceeded,
        "limit",
    );

    assert_eq!(client.get("k").await.unwrap(), None);
    let largest = client.get(&"k".repeat(KEY_BYTES)).await.unwrap().unwrap();
    assert!(
        largest.value == vec![7u8; ROW_BYTES],
        "the largest row came back changed"
    );
}

#[tokio::test]
async fn typed_rows_keep_within_the_limits() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let columns = "id int, tree json, head text, tail text";
    let table = create_table(
        &client,
        "documents",
        columns,
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    let nested = |depth: usize| Value::Json("[".repeat(depth) + &"]".repeat(depth));
    let row = |depth: usize| Row::from([("id", Value::Int(1)), ("tree", nested(depth))]);

    table
        .put(row(JSON_DEPTH), Condition::default())
        .await
        .unwrap();
    for depth in [JSON_DEPTH + 1, 100_000] {
        assert_refused(
            table.put(row(depth), Condition::default()).await,
            Reason::LimitExceeded,
            "64",
        );
    }

    // Each update is small enough, but the row that they make together is not.
    let fill = |column: &str| Update::default().set(column, "x".repeat(ROW_BYTES / 2));
    table
        .update(vec![Value::Int(1)], fill("head"), Condition::default())
        .await
        .unwrap();
    let grown = table
        .update(vec![Value::Int(1)], fill("tail"), Condition::default())
        .await;
    assert_refused(grown, Reason::LimitExceeded, "4 MiB");

    let stored = table.get(vec![Value::Int(1)]).await.unwrap().unwrap();
    assert_eq!(
        (stored.get("tree"), stored.get("tail")),
        (Some(&nested(JSON_DEPTH)), Some(&Value::Null))
    );
}
