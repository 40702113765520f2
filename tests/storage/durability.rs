//! Nothing acknowledged is lost, and nothing stale is read, whatever happens to the nodes.

use std::pin::pin;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use withy_client::{Condition, Partitioning, Row, Scan, Value, Write};
use withy_proto::{DIRECT_HEADER, v1};

use crate::harness::{
    Cluster, Fault, Hold, LogSegment, Setup, Workload, add_one, check_filled, create_counter,
    create_table, ensure, eventually, fill, filler, on_both_engines, put_all, scan_values,
    send_until_answered, total_of,
};
use crate::web::metrics::scrape;

on_both_engines!(
    kills_lose_nothing,
    power_cuts_lose_nothing,
    power_cuts_lose_nothing_while_the_log_is_cut,
    a_log_that_a_start_applied_again_is_cut_only_after_a_sync,
    a_leader_that_dies_before_its_own_sync_loses_nothing,
    a_frozen_leader_serves_no_stale_read,
    a_replica_that_fell_behind_gets_a_snapshot,
);

const SMALL_LOG_BYTES: usize = 8 << 10;

/// A follower that knows of the commit may be an earlier leader, which can still be answering a
/// read with the new row.
#[tokio::test]
async fn a_leader_serves_no_read_until_it_has_applied_a_write_that_it_announced() {
    let cluster = Setup::nodes(3).faults().start().await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Range(Vec::new()),
        0,
    )
    .await;
    let holds: Vec<_> = cluster
        .nodes
        .iter()
        .map(|node| Hold::at("apply-writes", [node]))
        .collect();
    let read = async {
        join_all(holds.iter().map(Hold::reached)).await;
        let mut get = pin!(table.get(vec![Value::Int(0)]));
        assert!(
            timeout(Duration::from_millis(200), &mut get).await.is_err(),
            "it did not wait for the write"
        );
        drop(holds);
        get.await.unwrap()
    };
    let ((), row) = tokio::join!(put_all(&table, [filler(0)]), read);
    assert_eq!(row.unwrap().values(), filler(0).values());
}

async fn a_log_that_a_start_applied_again_is_cut_only_after_a_sync(engine: &str) {
    const ROWS: i64 = 1_000;
    let mut cluster = Setup::nodes(1)
        .engine(engine)
        .flag("--http", "HOST:0")
        .faults()
        .start()
        .await;
    let table = fill(
        &cluster.client().await,
        "filled",
        Partitioning::Range(Vec::new()),
        0,
    )
    .await;
    for first in (0..ROWS).step_by(50) {
        put_all(&table, (first..first + 50).map(filler)).await;
    }
    // A node notes what it has applied from time to time, which makes its log longer.
    let written_bytes = LogSegment::of(&cluster.nodes[0]).used_bytes;
    eventually("the log grows", async || {
        ensure(
            LogSegment::of(&cluster.nodes[0]).used_bytes > written_bytes,
            "it does not",
        )
    })
    .await;
    cluster.nodes[0].kill();
    cluster.nodes[0]
        .environment
        .push(("WITHY_FAULT_LOG_BYTES", SMALL_LOG_BYTES.to_string()));
    cluster.restart(&[0]).await;
    check_filled(&table, 0..ROWS).await;
    eventually("the log is cut", async || {
        let bytes = scrape(&cluster.nodes[0]).await["withy_raft_log_bytes"];
        ensure(bytes < 500_000.0, bytes)
    })
    .await;
    // Its entry is synced after the cut.
    put_all(&table, [filler(ROWS)]).await;
    cluster.nodes[0].kill();
    cluster.restart(&[0]).await;
    check_filled(&table, 0..=ROWS).await;
}

async fn kills_lose_nothing(engine: &str) {
    let mut cluster = Setup::nodes(3).engine(engine).start().await;
    let client = cluster.client().await;
    let mut workload = Workload::start(&cluster).await;
    workload.advance(10).await;

    let leader = cluster
        .leader_of(&client.table("load_counters").await.unwrap(), Value::Int(0))
        .await;
    cluster.nodes[leader].kill();
    workload.advance(10).await;
    cluster.restart(&[leader]).await;
    workload.advance(10).await;

    cluster.kill_all();
    cluster.restart(&[0, 1, 2]).await;
    workload.advance(10).await;
    workload.finish().await.check(&client).await;
}

async fn power_cuts_lose_nothing(engine: &str) {
    cut_the_power(Setup::nodes(3).engine(engine).faults().start().await, 10).await;
}

async fn power_cuts_lose_nothing_while_the_log_is_cut(engine: &str) {
    cut_the_power(
        Setup::nodes(3)
            .engine(engine)
            .small_log(SMALL_LOG_BYTES)
            .start()
            .await,
        60,
    )
    .await;
}

async fn cut_the_power(mut cluster: Cluster, steps_between: i64) {
    let mut workload = Workload::start(&cluster).await;
    workload.advance(steps_between).await;
    cluster.kill_all();
    cluster.restart(&[0, 1, 2]).await;
    workload.advance(steps_between).await;

    // Any two disks must be enough.
    cluster.kill_all();
    cluster.restart(&[1, 2]).await;
    workload.advance(2).await;
    workload.finish().await.check(&cluster.client().await).await;
}

async fn a_leader_that_dies_before_its_own_sync_loses_nothing(engine: &str) {
    let mut cluster = Setup::nodes(3).engine(engine).faults().start().await;
    let counter = create_counter(&cluster.client().await).await;
    let mut workload = Workload::start(&cluster).await;
    workload.advance(5).await;

    let leader = cluster.leader_of(&counter, Value::Int(1)).await;
    let mut kv = cluster.nodes[leader].kv().await;
    cluster.nodes[leader].begin(Fault::StallLog);
    // The two followers are a majority, so the leader may answer or not.
    let request = add_one(1);
    let early = timeout(Duration::from_secs(1), kv.update(request.clone())).await;
    cluster.nodes[leader].kill();
    cluster.nodes[leader].end(Fault::StallLog);
    // Back before the others elect, it might still think that it leads, with a log shorter than
    // theirs.
    cluster.restart(&[leader]).await;

    let answer = send_until_answered(&cluster.nodes[leader], &request).await;
    if let Ok(Ok(early)) = early {
        assert_eq!(early.into_inner(), answer);
    }
    workload.advance(5).await;
    workload.finish().await.check_replicas(&mut cluster).await;
    assert_eq!(total_of(&counter).await, Value::Int(1));
}

async fn a_frozen_leader_serves_no_stale_read(engine: &str) {
    let cluster = Setup::nodes(3).engine(engine).start().await;
    let client = cluster.client().await;
    client.put("colour", "old").await.unwrap();
    let leader = &cluster.nodes[cluster
        .leader_of(&client.table("kv").await.unwrap(), "colour".into())
        .await];
    let mut kv = leader.kv().await;
    let get = v1::GetRequest {
        key: "colour".into(),
        ..Default::default()
    };
    assert_eq!(
        kv.get(get.clone()).await.unwrap().into_inner().value,
        b"old"
    );

    leader.freeze();
    client.put("colour", "new").await.unwrap();
    // These wait in the socket, so the node meets them before it hears of the new leader.
    let mut reads = pin!(join_all((0..16).map(|number| {
        let mut kv = kv.clone();
        let mut request = tonic::Request::new(get.clone());
        if number % 2 == 0 {
            request
                .metadata_mut()
                .insert(DIRECT_HEADER, "1".parse().unwrap());
        }
        async move { kv.get(request).await }
    })));
    assert!(
        timeout(Duration::from_millis(200), &mut reads)
            .await
            .is_err(),
        "a frozen node answered"
    );
    leader.resume();

    for reply in reads.await.into_iter().flatten() {
        assert_eq!(reply.into_inner().value, b"new");
    }
    let reply = eventually("the node answers again", async || {
        Ok(kv.get(get.clone()).await?)
    })
    .await;
    assert_eq!(reply.into_inner().value, b"new");
}

async fn a_replica_that_fell_behind_gets_a_snapshot(engine: &str) {
    let mut cluster = Setup::nodes(3)
        .engine(engine)
        .small_log(SMALL_LOG_BYTES)
        .start()
        .await;
    let client = cluster.client().await;
    let table = create_table(
        &client,
        "notes",
        "id int, note text",
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    let note = |id: i64| {
        Row::from([
            ("id", Value::Int(id)),
            ("note", Value::Text(format!("note {id} ").repeat(50))),
        ])
    };

    // Nothing shows from outside when the others cut their logs, so the node stays away longer
    // until it finds them cut.
    let mut steps_away = 0;
    let mut workload = Workload::start(&cluster).await;
    eventually("the node installs a snapshot", async || {
        put_all(&table, (0..200).map(note)).await;
        cluster.nodes[2].stop().await;
        let deletes = (0..100)
            .map(|id| Write::Delete(vec![Value::Int(id)], Condition::exists()))
            .collect();
        assert!(table.batch_write(deletes).await.iter().all(Result::is_ok));
        steps_away += 60;
        workload.advance(steps_away).await;
        cluster.restart(&[2]).await;
        cluster.healthy().await;
        ensure(
            cluster.nodes[2].log().contains("installed a snapshot"),
            steps_away,
        )
    })
    .await;
    let acknowledged = workload.finish().await;

    // What it installed must be on its disk, and it must lead some of it for reads to show it.
    cluster.nodes[2].kill();
    cluster.restart(&[2]).await;
    eventually("the node leads some of the table", async || {
        let partitions = table.partitions().await?;
        ensure(
            partitions
                .iter()
                .any(|partition| partition.leader.as_deref() == Some("n2")),
            "other leaders",
        )
    })
    .await;
    let kept: Vec<_> = (100..200).map(|id| note(id).into_values()).collect();
    assert_eq!(scan_values(&table, Scan::default()).await, kept);
    acknowledged.check_replicas(&mut cluster).await;
    assert_eq!(scan_values(&table, Scan::default()).await, kept);
}

#[tokio::test]
async fn without_a_majority_requests_fail_and_status_answers() {
    let mut cluster = Setup::nodes(3).start().await;
    assert_eq!(cluster.healthy().await.can_lose, 1);
    cluster.run("put colour green").await.exits(0);
    cluster.nodes[0].kill();
    cluster.nodes[1].kill();

    let refusal = cluster
        .run("put colour red --timeout 2s --output json")
        .await
        .exits(3)
        .error();
    assert!(
        refusal["reason"] == "NO_MAJORITY" || refusal["reason"] == "OUTCOME_UNKNOWN",
        "{refusal}"
    );
    cluster.run("get colour --timeout 2s").await.exits(3);

    let status = cluster.run("status --output json").await.exits(1).report();
    assert_eq!(status["healthy"], false);
    assert_eq!(status["can_lose"], 0);
    assert!(
        status["unavailable_groups"].as_u64().unwrap() > 0,
        "{status}"
    );
    let states: Vec<_> = status["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["state"].clone())
        .collect();
    assert_eq!(states, ["down", "down", "up"]);

    cluster.restart(&[0]).await;
    let value = cluster
        .client()
        .await
        .get("colour")
        .await
        .unwrap()
        .unwrap()
        .value;
    assert!(
        value == b"green" || (value == b"red" && refusal["reason"] == "OUTCOME_UNKNOWN"),
        "{value:?}, {refusal}"
    );
}

#[tokio::test]
async fn nodes_that_join_under_load_get_all_rows() {
    let mut cluster = Setup::nodes(1).start().await;
    let mut workload = Workload::start(&cluster).await;
    workload.advance(10).await;
    cluster.add_node(&[]).await;
    cluster.add_node(&["--engine", "sled"]).await;
    assert_eq!(cluster.healthy().await.can_lose, 1);

    cluster.nodes[0].wipe();
    workload.advance(10).await;
    workload.finish().await.check(&cluster.client().await).await;
}
