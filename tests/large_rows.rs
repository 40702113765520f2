//! Small requests that touch large rows: a transaction is bounded, and a batch is not refused for what it replaces.

use withy_client::{IndexKind, IndexSpec, Partitioning, Reason, Row, Scan, Txn, Update, Value};

use crate::harness::{Setup, assert_refused, create_table, put_all};

#[tokio::test]
async fn large_rows_bound_a_transaction_but_not_a_batch() {
    let cluster = Setup::nodes(1).flag("--partitions", "1").start().await;
    let client = cluster.client().await;
    let table = create_table(&client, "big", "id int, n int, body text", &["id"], Partitioning::Hash(Vec::new())).await;
    let row =
        |id: i64, bytes| Row::from([("id", id.into()), ("n", id.into()), ("body", Value::Text("x".repeat(bytes)))]);
    client
        .create_index(IndexSpec::new("by_n", "big", &["n"], IndexKind::GlobalHash).unique().include("body"))
        .await
        .unwrap();
    client.wait_for_index("by_n").await.unwrap();
    put_all(&table, (0..6).map(|id| row(id, 3 << 20))).await;

    let add = |txn: Txn, _| txn.update("big", vec![Value::Int(0)], Update::default().plus("n", 100));
    assert_refused(client.txn((0..10_000).fold(Txn::default(), add)).await, Reason::LimitExceeded, "16 MiB");

    put_all(&table, (0..6).map(|id| row(id, 1))).await;
    let index = client.index("by_n").await.unwrap();
    assert_eq!(index.count(Scan::default().equal(0).filter("body = x".parse().unwrap())).await.unwrap(), 1);
}
