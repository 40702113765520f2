//! A write that is sent again with its request id takes effect once, and gets the same answer.

use std::time::Duration;

use withy_client::{Partitioning, Row, Scan, Sql, Value};
use withy_proto::v1;

use crate::harness::{
    Relay, Setup, add_one, create_counter, create_table, ensure, eventually, on_both_engines,
    request_id, send_until_answered, total_of,
};

on_both_engines!(a_repeated_request_counts_once);

async fn a_repeated_request_counts_once(engine: &str) {
    let mut cluster = Setup::nodes(3).engine(engine).faults().start().await;
    let counter = create_counter(&cluster.client().await).await;
    let first = send_until_answered(&cluster.nodes[0], &add_one(1)).await;
    assert_eq!(
        first.row.as_ref().unwrap().columns["total"],
        v1::Value::from(Value::Int(1))
    );
    // After this, the first answer differs from the stored row.
    send_until_answered(&cluster.nodes[0], &add_one(2)).await;

    for node in &cluster.nodes {
        assert_eq!(
            send_until_answered(node, &add_one(1)).await,
            first,
            "through {}",
            node.name
        );
    }

    let leader = cluster.leader_of(&counter, Value::Int(1)).await;
    cluster.nodes[leader].kill();
    assert_eq!(
        send_until_answered(&cluster.nodes[(leader + 1) % 3], &add_one(1)).await,
        first,
        "after a failover"
    );

    cluster.kill_all();
    cluster.restart(&[0, 1, 2]).await;
    assert_eq!(
        send_until_answered(&cluster.nodes[leader], &add_one(1)).await,
        first,
        "after a power cut"
    );
    assert_eq!(total_of(&counter).await, Value::Int(2));
}

#[tokio::test]
async fn a_repeated_put_generates_the_same_row() {
    let cluster = Setup::nodes(1).start().await;
    let columns = "what text, tag uuid default uuid(), at timestamp default now()";
    let events = create_table(
        &cluster.client().await,
        "events",
        columns,
        &[],
        Partitioning::RoundRobin,
    )
    .await;
    let mut kv = cluster.nodes[0].kv().await;
    let row = v1::Row::from(Row::from([("what", Value::from("rain"))]));
    let put = v1::PutRequest {
        row: Some(row),
        ..Default::default()
    };

    let single = v1::PutRequest {
        table: "events".to_owned(),
        request_id: request_id(1),
        ..put.clone()
    };
    let first = kv.put(single.clone()).await.unwrap().into_inner();
    assert_eq!(kv.put(single).await.unwrap().into_inner(), first);

    let batch = v1::BatchWriteRequest {
        table: "events".to_owned(),
        writes: vec![
            v1::Write {
                kind: Some(v1::write::Kind::Put(put))
            };
            300
        ],
        request_id: request_id(2),
        ..Default::default()
    };
    let first = kv.batch_write(batch.clone()).await.unwrap().into_inner();
    assert_eq!(kv.batch_write(batch).await.unwrap().into_inner(), first);
    assert_eq!(events.count(Scan::default()).await.unwrap(), 301);
}

#[tokio::test]
#[cfg_attr(not(feature = "sql"), ignore = "needs the feature sql")]
async fn a_node_that_is_slower_than_the_first_attempt_gets_its_answer_through() {
    let mut cluster = Setup::nodes(1).start().await;
    let slow = Relay::to(&cluster.nodes[0])
        .await
        .delaying(&["/CreateTable", "/Sql"], Duration::from_millis(5_500));
    // A retry would go round the relay if the client knew the node's own address.
    let node = &mut cluster.nodes[0];
    let address = slow.serve().await;
    node.stop().await;
    node.launch(&["--advertise", &address]);
    node.address = address;
    node.serving().await.unwrap();
    cluster.healthy().await;
    let client = cluster.client().await;
    let read = async {
        client
            .sql(Sql::new("select 7"))
            .await
            .unwrap()
            .next()
            .await
            .unwrap()
            .unwrap()
    };
    let (counter, row) = tokio::join!(create_counter(&client), read);
    assert_eq!(
        (total_of(&counter).await, row.into_values()),
        (Value::Int(0), vec![Value::Int(7)])
    );
    assert!(slow.calls("/CreateTable") > 1 && slow.calls("/Sql") > 1);
}

#[tokio::test]
async fn another_request_under_an_id_is_refused_and_changes_nothing() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let counter = create_counter(&client).await;
    let mut kv = cluster.nodes[0].kv().await;
    let is_refused = |status: tonic::Status| {
        assert_eq!(status.code(), tonic::Code::InvalidArgument, "{status}");
        assert!(
            status.message().contains("used for another request"),
            "{status}"
        );
    };

    let first = kv.update(add_one(1)).await.unwrap().into_inner();
    let add_five = [("total".to_owned(), Value::Int(5).into())].into();
    is_refused(
        kv.update(v1::UpdateRequest {
            add: add_five,
            ..add_one(1)
        })
        .await
        .unwrap_err(),
    );
    let v1::UpdateRequest {
        table,
        key_values,
        request_id: id,
        ..
    } = add_one(1);
    let delete = v1::DeleteRequest {
        table,
        key_values,
        request_id: id.clone(),
        ..Default::default()
    };
    is_refused(kv.delete(delete.clone()).await.unwrap_err());
    let operation = v1::txn_request::Operation {
        kind: Some(v1::txn_request::operation::Kind::Delete(delete)),
    };
    let txn = v1::TxnRequest {
        operations: vec![operation],
        request_id: id,
        ..Default::default()
    };
    is_refused(kv.txn(txn).await.unwrap_err());
    assert_eq!(kv.update(add_one(1)).await.unwrap().into_inner(), first);
    assert_eq!(total_of(&counter).await, Value::Int(1));

    let mut catalog = v1::catalog_client::CatalogClient::new(cluster.nodes[0].channel().await);
    let cache = v1::CacheTableRequest {
        table: "counter".to_owned(),
        cached: true,
        request_id: request_id(2),
    };
    for _ in 0..2 {
        catalog.cache_table(cache.clone()).await.unwrap();
    }
    let drop = v1::DropTableRequest {
        name: "counter".to_owned(),
        request_id: request_id(2),
        hidden_table_id: None,
    };
    is_refused(catalog.drop_table(drop).await.unwrap_err());
}

#[tokio::test]
async fn a_write_that_lay_in_a_frozen_node_until_its_id_was_forgotten_is_not_applied_again() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    let counter = create_counter(&client).await;
    let leader = cluster.leader_of(&counter, Value::Int(1)).await;
    let frozen = &cluster.nodes[(leader + 1) % 3];
    let mut kv = frozen.kv().await;
    kv.update(add_one(1)).await.unwrap();

    frozen.freeze();
    let late = tokio::spawn(async move { kv.update(add_one(2)).await });
    send_until_answered(&cluster.nodes[leader], &add_one(2)).await;
    let probe = send_until_answered(&cluster.nodes[leader], &add_one(3)).await;
    eventually("the group has forgotten the ids", async || {
        ensure(
            send_until_answered(&cluster.nodes[leader], &add_one(3)).await != probe,
            "the first answer",
        )
    })
    .await;
    frozen.resume();
    let answer = late.await.unwrap();

    cluster.healthy().await;
    assert_eq!(
        total_of(&counter).await,
        Value::Int(4),
        "the frozen node answered {answer:?}"
    );
    send_until_answered(frozen, &add_one(4)).await;
}
