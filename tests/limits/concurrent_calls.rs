//! Many calls at once: those that the client batches each get their own answer, and an overloaded
//! node refuses calls without applying them.

use futures::future::{join_all, poll_immediate};
use withy_client::{Condition, Partitioning, Reason, Row, Value};
use withy_model::limits::ROW_BYTES;
use withy_proto::{error_of, v1};

use crate::harness::{Fault, Setup, create_table, ensure, eventually};

#[tokio::test]
async fn merged_calls_each_get_their_own_answer() {
    let cluster = Setup::nodes(1).flag("--partitions", "2").start().await;
    let client = cluster.client().await;
    let columns = "id int, n int not null default 7";
    let table = create_table(
        &client,
        "numbers",
        columns,
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;

    // Every key is claimed twice, and every third row is malformed.
    let row = |id: i64| match id % 3 {
        0 => Row::from([("id", Value::Int(id)), ("n", Value::from("many"))]),
        _ => Row::from([("id", Value::Int(id))]),
    };
    let puts = join_all((0..600).map(|call| table.put(row(call / 2), Condition::absent()))).await;
    let gets = join_all((0..300).map(|id| table.get(vec![Value::Int(id)]))).await;
    for ((id, pair), found) in (0..).zip(puts.chunks(2)).zip(gets) {
        let refusals: Vec<_> = pair
            .iter()
            .filter_map(|it| it.as_ref().err())
            .map(|error| error.reason)
            .collect();
        let stored = pair.iter().flatten().next().cloned();
        assert_eq!(found.unwrap(), stored, "row {id}");
        if id % 3 == 0 {
            assert_eq!(refusals, [Reason::InvalidArgument; 2], "row {id}");
        } else {
            assert_eq!(refusals, [Reason::ConditionFailed], "row {id}");
            assert_eq!(
                stored.unwrap().into_values(),
                [Value::Int(id), Value::Int(7)]
            );
        }
    }
    let deletes =
        join_all((0..300).map(|id| table.delete(vec![Value::Int(id)], Condition::default()))).await;
    assert!(
        (0..)
            .zip(deletes)
            .all(|(id, deleted)| deleted.unwrap() == (id % 3 != 0))
    );
}

#[tokio::test]
async fn merged_gets_may_be_larger_together_than_one_reply() {
    let cluster = Setup::nodes(1).flag("--partitions", "1").start().await;
    let client = cluster.client().await;
    client.put("large", vec![7u8; ROW_BYTES]).await.unwrap();
    for found in join_all((0..8).map(|_| client.get("large"))).await {
        assert_eq!(found.unwrap().unwrap().value.len(), ROW_BYTES);
    }
}

#[tokio::test]
async fn an_abandoned_call_does_not_hold_up_those_behind_it() {
    let cluster = Setup::nodes(1).flag("--partitions", "1").start().await;
    let client = cluster.client().await;
    let mut first = Box::pin(client.put("first", "1"));
    let mut second = Box::pin(client.put("second", "2"));
    assert!(
        poll_immediate(&mut first).await.is_none() && poll_immediate(&mut second).await.is_none()
    );
    drop(first);
    // The second is not polled meanwhile, so only the client's batcher can send it.
    eventually("the second put is stored", async || {
        ensure(client.get("second").await?.is_some(), "no row")
    })
    .await;
    second.await.unwrap();
}

#[tokio::test]
async fn a_node_with_no_memory_to_spare_refuses_and_applies_nothing() {
    let cluster = Setup::nodes(1)
        .flag("--memory", "64MiB")
        .faults()
        .start()
        .await;
    let client = cluster.client().await;
    let kv = cluster.nodes[0].kv().await;
    let put = async |number: usize| {
        let request = v1::PutRequest {
            key: number.to_string().into(),
            value: vec![7; 1 << 20],
            ..Default::default()
        };
        (
            number,
            kv.clone()
                .put(request)
                .await
                .err()
                .map(|status| error_of(&status).unwrap().reason),
        )
    };
    cluster.nodes[0].begin(Fault::StallLog);
    let mut puts: futures::stream::FuturesUnordered<_> = (0..6).map(put).collect();
    let (refused, reason) = futures::StreamExt::next(&mut puts).await.unwrap();
    assert_eq!(reason, Some(Reason::Overloaded));
    cluster.nodes[0].end(Fault::StallLog);

    let rest: Vec<_> = futures::StreamExt::collect(puts).await;
    assert!(rest.iter().any(|(_, reason)| reason.is_none()), "{rest:?}");
    for (number, reason) in rest.into_iter().chain([(refused, reason)]) {
        assert_eq!(
            client.get(&number.to_string()).await.unwrap().is_some(),
            reason.is_none(),
            "{number}: {reason:?}"
        );
    }
}
