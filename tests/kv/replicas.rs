//! Reads at followers, and reads with a bound on their staleness.

use std::time::Duration;

use withy_client::{Client, IndexKind, IndexSpec, Options, Partitioning, Reason, Scan, Value};
use withy_proto::v1::{GetRequest, ScanRequest};

use crate::harness::{
    PATIENCE, Setup, assert_refused, build_index, create_items, ensure, eventually, key,
};

const HOUR: Duration = Duration::from_secs(3_600);

#[tokio::test]
async fn a_follower_answers_from_its_own_replica_with_every_acknowledged_write() {
    let cluster = Setup::nodes(3).one_group().start().await;
    let client = cluster.client().await;
    let mut nodes = Vec::new();
    for node in &cluster.nodes {
        nodes.push(node.kv().await);
    }
    for round in 0..100_u8 {
        client.put("k", [round]).await.unwrap();
        let request = GetRequest {
            key: b"k".to_vec(),
            ..GetRequest::default()
        };
        let found = nodes[usize::from(round) % 3].get(request).await.unwrap();
        assert_eq!(found.into_inner().value, [round]);
    }
    eventually("each node reads a page by itself", async || {
        let mut readers = Vec::new();
        for node in &mut nodes {
            readers.extend(node.scan(ScanRequest::default()).await?.into_inner().nodes);
        }
        readers.sort_unstable();
        ensure(readers == [1, 2, 3], readers)
    })
    .await;
}

#[tokio::test]
async fn a_replica_answers_alone_within_the_bound_and_refuses_past_it() {
    let mut cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    let items = create_items(&client, "items", Partitioning::Hash(Vec::new()), 50).await;
    build_index(
        &client,
        IndexSpec::new("by_size", "items", &["size"], IndexKind::GlobalRange),
    )
    .await
    .unwrap();
    client.put_expiring("k", "v", HOUR).await.unwrap();
    let survivor = (cluster.leader_of(&items, Value::Int(1)).await + 1) % 3;
    let address = cluster.nodes[survivor].address.clone();
    let run = |line: &str| format!("{line} --endpoints {address}");
    let reads = [
        ("get k", "v"),
        ("scan --table items --count", "50\n"),
        ("find --index by_size --count", "50\n"),
    ];
    // A stale read is promised only what its replica has heard of.
    let mut own = cluster.nodes[survivor].kv().await;
    for table in ["kv", "items"] {
        let request = ScanRequest {
            table: table.to_owned(),
            ..ScanRequest::default()
        };
        eventually("the survivor has caught up", async || {
            let page = own.scan(request.clone()).await?.into_inner();
            ensure(page.nodes == [survivor as u64 + 1], page.nodes)
        })
        .await;
    }
    for (read, answer) in reads {
        assert_eq!(cluster.run(&run(read)).await.exits(0).text(), answer);
    }
    for other in (0..3).filter(|&it| it != survivor) {
        cluster.nodes[other].kill();
    }

    for (read, answer) in reads {
        let output = cluster
            .run(&run(&format!("{read} --max-staleness 1h")))
            .await;
        assert_eq!(output.exits(0).text(), answer);
    }
    let options = Options::default().timeout(Duration::from_secs(2));
    let alone = Client::connect_with([&address], options).await.unwrap();
    assert_refused(alone.get("k").await, Reason::NoMajority, "no majority");
    let strict = alone
        .with_max_staleness(Duration::from_secs(1))
        .await
        .unwrap();
    assert_refused(strict.get("k").await, Reason::NoMajority, "within 1s");
    let stale = alone.with_max_staleness(HOUR).await.unwrap();
    assert!(
        stale
            .table("items")
            .await
            .unwrap()
            .get(key(1))
            .await
            .unwrap()
            .is_some()
    );
    assert!(stale.put("k", "w").await.is_err());
    cluster
        .run(&run("scan --snapshot --max-staleness 1h"))
        .await
        .exits(2);
}

#[tokio::test]
async fn a_client_reads_elsewhere_once_its_own_zone_is_down() {
    let mut cluster = Setup::nodes(0).one_group().prepare();
    for zone in ["a", "b", "c"] {
        cluster.add_node(&["--zone", zone]).await;
    }
    cluster.healthy().await;
    create_items(
        &cluster.client().await,
        "items",
        Partitioning::Range(Vec::new()),
        20,
    )
    .await;
    let options = Options::default().zone("c").timeout(PATIENCE);
    let near = Client::connect_with(cluster.endpoints(), options)
        .await
        .unwrap();
    let items = near.table("items").await.unwrap();
    assert_eq!(items.count(Scan::default()).await, Ok(20));
    cluster.nodes[2].kill();
    assert_eq!(items.count(Scan::default()).await, Ok(20));
}
