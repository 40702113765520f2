//! A global index agrees with its table when a write is interrupted or slow, and when rows move
//! during a lookup.

use std::pin::pin;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use withy_client::{Client, IndexKind, IndexSpec, Partitioning, Scan, TableClient, Value};
use withy_proto::v1;

use crate::harness::{
    Cluster, Hold, Node, SIZES, Setup, build_index, check_lookups, create_items, create_table,
    ensure, eventually, find_values, index_sizes, item, key, locate_term, partition_of,
    stored_size,
};

const ROWS: i64 = 100;
/// The clean-up runs once a second.
const SEVERAL_CLEAN_UPS: Duration = Duration::from_secs(3);
/// Time for a lookup to read the index and to ask for the rows.
const UNDER_WAY: Duration = Duration::from_millis(200);

async fn start() -> (Cluster, Client, TableClient) {
    let cluster = Setup::nodes(1).faults().start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", Partitioning::Hash(Vec::new()), ROWS).await;
    index_sizes(&client, "items").await;
    cluster.intents_resolved().await;
    (cluster, client, table)
}

/// A size of the row's own, whose entry in a hash index lies in another group than the row.
async fn distant_size(client: &Client, table: &TableClient, id: i64) -> i64 {
    let home = table.locate(key(id)).await.unwrap().group;
    let mut size = 1_000 * (id + 1);
    while locate_term(client, size).await.group == home {
        size += 1;
    }
    size
}

#[tokio::test]
async fn a_crash_between_the_index_write_and_the_row_write() {
    let (mut cluster, client, table) = start().await;
    for (id, step) in (0..).zip(["prepared", "committed", "settled"]) {
        println!("-- at {step}");
        let size = distant_size(&client, &table, id).await;
        let hold = Hold::at(step, &cluster.nodes);
        let sent = cluster.nodes[0].resize_once("items", id, size).await;
        hold.reached().await;
        cluster.nodes[0].kill();
        drop(hold);
        assert!(
            !sent.await.unwrap() || step == "settled",
            "the write was answered too soon"
        );

        cluster.restart(&[0]).await;
        check_lookups(&client, "items", [size, id]).await;
        assert_eq!(
            stored_size(&table, id).await,
            Some(if step == "prepared" { id } else { size })
        );
        cluster.intents_resolved().await;
    }
    assert_eq!(cluster.verified().await["entries"], 3 * ROWS);
}

#[tokio::test]
async fn the_clean_up_spares_a_write_that_is_merely_slow() {
    let (cluster, client, table) = start().await;
    let size = distant_size(&client, &table, 0).await;
    let hold = Hold::at("prepared", &cluster.nodes);
    let sent = cluster.nodes[0].resize_once("items", 0, size).await;
    hold.reached().await;

    let lookup = || find_values(&client, "items_hash", Scan::default().equal(size));
    let early = timeout(SEVERAL_CLEAN_UPS, lookup()).await;
    assert!(
        early.is_err(),
        "a lookup did not wait for the write: {early:?}"
    );
    assert!(
        cluster.view().await.node("n0").intents > 0,
        "the intents were removed"
    );
    drop(hold);

    assert!(sent.await.unwrap(), "the write failed");
    assert_eq!(lookup().await.unwrap(), [item(0, size).into_values()]);
    check_lookups(&client, "items", [size, 0]).await;
    cluster.intents_resolved().await;
    cluster.verified().await;
}

/// The keys of the items of size 0, by plain gRPC, so that no client repeats what fails.
async fn find_ids(node: &Node, columns: &[&str], reverse: bool) -> Vec<Value> {
    let columns = columns.iter().map(|&name| name.to_owned()).collect();
    let mut scan = v1::ScanRequest {
        equal: vec![Value::Int(0).into()],
        columns,
        reverse,
        ..Default::default()
    };
    let mut kv = node.kv().await;
    let mut ids = Vec::new();
    loop {
        let request = v1::FindRequest {
            index: "by_size".to_owned(),
            scan: Some(scan.clone()),
        };
        let page = kv.find(request).await.unwrap().into_inner();
        ids.extend(
            page.rows
                .iter()
                .map(|row| Value::try_from(row.columns["id"].clone()).unwrap()),
        );
        if page.next_page_token.is_empty() {
            return ids;
        }
        scan.page_token = page.next_page_token;
    }
}

#[tokio::test]
async fn a_split_between_reading_the_index_and_fetching_its_rows() {
    let cluster = Setup::nodes(2)
        .flag("--replicas", "1")
        .faults()
        .start()
        .await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", Partitioning::Range(Vec::new()), ROWS).await;
    table.split(key(ROWS / 2)).await.unwrap();
    build_index(
        &client,
        IndexSpec::new("by_size", "items", &["size"], IndexKind::GlobalHash),
    )
    .await
    .unwrap();
    cluster
        .move_partition(locate_term(&client, 0).await.id, "n0", "n1")
        .await;
    cluster.quiescent().await;
    cluster.intents_resolved().await;
    let gateway = &cluster.nodes[1];
    let mut ids: Vec<Value> = (0..ROWS).step_by(SIZES as usize).map(Value::Int).collect();
    assert_eq!(find_ids(gateway, &["id", "note"], false).await, ids);

    // The fetches are routed to the parent, where they wait for the split that is committed.
    let applying = Hold::at("apply-split", [&cluster.nodes[0]]);
    cluster
        .begin_move(partition_of(&table, ROWS / 2).await, "n0", "n1")
        .await;
    applying.reached().await;
    assert_eq!(
        find_ids(gateway, &["id"], false).await,
        ids,
        "the index alone"
    );
    let mut lookups = pin!(join_all([false, true].map(|reverse| find_ids(
        gateway,
        &["id", "note"],
        reverse
    ))));
    assert!(
        timeout(UNDER_WAY, &mut lookups).await.is_err(),
        "a fetch did not wait for a committed entry"
    );
    drop(applying);

    let found = lookups.await;
    assert_eq!(found[0], ids);
    ids.reverse();
    assert_eq!(found[1], ids);
    cluster.quiescent().await;
    check_lookups(&client, "items", 0..SIZES).await;
}

#[tokio::test]
async fn writes_go_on_while_a_drop_waits_for_a_group_that_they_do_not_need() {
    let mut cluster = Setup::nodes(2).flag("--replicas", "1").start().await;
    let client = cluster.client().await;
    let ranged = Partitioning::Range(Vec::new());
    let table = create_table(&client, "t", "id int, n int", &["id"], ranged).await;
    client
        .create_index(IndexSpec::new("by_n", "t", &["n"], IndexKind::GlobalRange))
        .await
        .unwrap();
    client.wait_for_index("by_n").await.unwrap();
    // The ranges stay behind when one hash partition gets a group of its own.
    cluster.move_partition(0, "n0", "n1").await;
    cluster.nodes[1].kill();

    let impatient = cluster.client_with_timeout(Duration::from_secs(2)).await;
    impatient.drop_index("by_n").await.unwrap_err();
    assert_eq!(client.index_status("by_n").await.unwrap().state, "dropping");
    table
        .put(
            [("id", 1.into()), ("n", 2.into())].into(),
            Default::default(),
        )
        .await
        .unwrap();

    cluster.restart(&[1]).await;
    eventually("the drop ends", async || {
        ensure(client.indexes().await?.is_empty(), "an index")
    })
    .await;
}
