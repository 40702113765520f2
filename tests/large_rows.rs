//! Small requests that touch large rows: a transaction is bounded, and a batch is not refused for what it replaces.

use withy_client::{IndexKind, IndexSpec, Partitioning, Reason, Row, Scan, Txn, Update, Value};
use withy_proto::v1;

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

#[tokio::test]
async fn the_updates_of_a_batch_return_rows_up_to_the_limit() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = create_table(&client, "big", "id int, n int, body text", &["id"], Partitioning::Hash(Vec::new())).await;
    let row = |id: i64| Row::from([("id", id.into()), ("n", id.into()), ("body", Value::Text("x".repeat(3 << 20)))]);
    put_all(&table, (0..7).map(row)).await;

    let add = |id: i64| v1::Write {
        kind: Some(v1::write::Kind::Update(v1::UpdateRequest {
            key_values: vec![Value::Int(id).into()],
            add: [("n".to_owned(), Value::Int(1).into())].into(),
            ..Default::default()
        })),
    };
    let writes = (0..7).map(add).collect();
    let batch = v1::BatchWriteRequest { table: "big".to_owned(), writes, return_rows: true, ..Default::default() };
    let mut kv = cluster.nodes[0].kv().await.max_decoding_message_size(usize::MAX);
    let results = kv.batch_write(batch).await.unwrap().into_inner().results;
    assert!(results.iter().all(|result| result.version != 0));
    let has_row: Vec<_> = results.iter().map(|result| result.row.is_some()).collect();
    assert_eq!(has_row, [true, true, true, true, true, false, false]);
}
