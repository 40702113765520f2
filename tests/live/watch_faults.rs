//! A watch misses nothing when history is cut, a node lags, or a group splits.

use std::time::Duration;

use futures::future::join_all;
use withy_client::{Condition, History, Partitioning, Reason, TableUpdate, Write};
use withy_proto::v1::watch_event::Op;

use super::node_watch::{Event, NodeWatch};
use super::{hashed, put_item};
use crate::harness::{
    Fault, Hold, Setup, WorkerPool, create_items, ensure, eventually, key, partition_of,
};

#[tokio::test]
async fn a_watch_that_resumes_where_history_is_cut_gets_the_delete_or_cursor_expired() {
    let cluster = Setup::nodes(3).one_group().start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", hashed(), 1).await;
    let brief = TableUpdate::default().history(History::Kept(Duration::from_secs(1)));
    client.set_table("items", brief).await.unwrap();
    let mut first = NodeWatch::begin(&cluster.nodes[0], "items").await;
    let put_version = put_item(&table, 0, 1).await;
    first.until(put_version).await.unwrap();
    let cursor = first.cursor();
    drop(first);
    // Once the put is cut, the delete is the first change that the history has.
    eventually("the put is cut", async || {
        let histories = client.histories().await?;
        ensure(histories[0].bytes == 0, &histories)
    })
    .await;
    let delete = vec![Write::Delete(key(0), Condition::exists())];
    let deleted = Event {
        version: table.batch_write(delete).await.remove(0).unwrap(),
        id: 0,
        op: Op::Delete,
    };

    // This node's feed begins after the delete, so each watch has to read the history.
    let node = &cluster.nodes[1];
    eventually("the delete is cut", async || {
        let mut resumed = NodeWatch::after(node, "items", &cursor).await;
        match resumed.until(deleted.version).await {
            Ok(events) => {
                assert_eq!(events, [deleted]);
                Err("the history still has it".into())
            }
            Err(reason) => {
                assert_eq!(reason, Reason::CursorExpired);
                Ok(())
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_mark_follows_all_that_it_covers_even_at_a_node_that_lags() {
    let cluster = Setup::nodes(3).faults().start().await;
    let table = create_items(&cluster.client().await, "items", hashed(), 1).await;
    let mut watch = NodeWatch::begin(&cluster.nodes[2], "items").await;
    let laggard = &cluster.nodes[2];
    laggard.begin(Fault::SlowApply);

    let mut written = Vec::new();
    let mut seen = Vec::new();
    let pool = WorkerPool::default();
    let writer = pool.repeat(async || {
        let id = written.len() as i64 % 50;
        let version = put_item(&table, id, 1).await;
        written.push(Event::put(version, id));
    });
    // The watch itself checks each mark against all that follows it.
    let roaming = async {
        for node in cluster.nodes.iter().cycle().take(12) {
            watch.move_to(node).await;
            pool.advance(3).await;
            seen.extend(watch.next().await.unwrap());
        }
    };
    pool.during(writer, roaming).await;

    // The watch gets ahead of a node that stands still, and moves there as it wakes.
    watch.move_to(&cluster.nodes[0]).await;
    laggard.freeze();
    let version = put_item(&table, 0, 2).await;
    written.push(Event::put(version, 0));
    seen.extend(watch.until(version).await.unwrap());
    laggard.resume();
    watch.move_to(laggard).await;
    written.push(Event::put(put_item(&table, 0, 3).await, 0));

    written.sort();
    let newest = written.last().unwrap().version;
    seen.extend(watch.until(newest).await.unwrap());
    assert_eq!(seen, written);
}

#[tokio::test]
async fn a_watch_that_connects_while_a_group_splits_misses_no_range() {
    const BOUNDARY: i64 = 100;
    let cluster = Setup::nodes(4).faults().start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", Partitioning::Range(Vec::new()), 200).await;
    table.split(key(BOUNDARY)).await.unwrap();
    let leaving = partition_of(&table, 0).await;
    let staying = partition_of(&table, BOUNDARY).await;
    let view = cluster.quiescent().await;
    assert_eq!(view.group_of(leaving), view.group_of(staying));
    let early = NodeWatch::begin(&cluster.nodes[0], "items").await;
    let cursor = early.cursor();
    let splitting = Hold::at("split", &cluster.nodes);
    cluster.begin_move(leaving, "n0", "n3").await;
    splitting.reached().await;

    let mut watches = vec![early];
    let mut written = Vec::new();
    let pool = WorkerPool::default();
    let writer = pool.repeat(async || {
        for id in [0, BOUNDARY] {
            let version = put_item(&table, id, 1).await;
            written.push(Event::put(version, id));
        }
    });
    let connecting = async {
        pool.advance(2).await;
        drop(splitting);
        let nodes = cluster.nodes[1..3].iter();
        watches.extend(join_all(nodes.map(|node| NodeWatch::begin(node, "items"))).await);
        cluster
            .view_where("the group has split", |view| {
                view.group_of(leaving) != view.group_of(staying)
            })
            .await;
        pool.advance(3).await;
    };
    pool.during(writer, connecting).await;

    // This one reads the time before the split from history.
    watches.push(NodeWatch::after(&cluster.nodes[3], "items", &cursor).await);
    written.sort();
    let newest = written.last().unwrap().version;
    for mut watch in watches {
        let start = written.partition_point(|it| it.version <= watch.complete_version);
        let expected = &written[start..];
        for id in [0, BOUNDARY] {
            assert!(expected.iter().any(|it| it.id == id), "it began too late");
        }
        assert_eq!(watch.until(newest).await.unwrap(), expected);
    }
}
