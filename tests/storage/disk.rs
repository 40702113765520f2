//! A disk that is full, failing or damaged gives a clear error and loses nothing, and space comes
//! back after a drop.

use std::time::Duration;

use rand::RngCore;
use withy_client::{Partitioning, Reason, Row, Value};

use crate::harness::{
    Fault, LogSegment, Setup, assert_refused, create_table, ensure, eventually, on_both_engines,
    put_all, seeded_rng, used_bytes,
};

on_both_engines!(
    a_full_disk_refuses_writes_but_not_reads_or_deletes,
    a_failed_sync_stops_the_node
);

async fn a_full_disk_refuses_writes_but_not_reads_or_deletes(engine: &str) {
    let cluster = Setup::nodes(1).engine(engine).faults().start().await;
    let client = cluster.client().await;
    client.put("kept", "yes").await.unwrap();
    client.put("spare", "yes").await.unwrap();

    cluster.nodes[0].begin(Fault::DiskFull);
    eventually("the node notices", async || {
        ensure(client.put("probe", "x").await.is_err(), "a write")
    })
    .await;
    assert_refused(client.put("kept", "no").await, Reason::DiskFull, "disk");
    assert_eq!(client.get("kept").await.unwrap().unwrap().value, b"yes");
    assert!(client.delete("spare").await.unwrap());
    assert_eq!(client.get("spare").await.unwrap(), None);

    cluster.nodes[0].end(Fault::DiskFull);
    eventually("writes go on", async || {
        Ok(client.put("later", "yes").await?)
    })
    .await;
    assert_eq!(client.get("later").await.unwrap().unwrap().value, b"yes");
}

async fn a_failed_sync_stops_the_node(engine: &str) {
    let mut cluster = Setup::nodes(1).engine(engine).faults().start().await;
    cluster.client().await.put("before", "kept").await.unwrap();
    let impatient = cluster.client_with_timeout(Duration::from_secs(2)).await;

    cluster.nodes[0].begin(Fault::FailSync);
    let refusal = impatient.put("after", "unsynced").await.unwrap_err();
    assert_eq!(refusal.reason.code(), "UNAVAILABLE", "{refusal}");
    cluster.nodes[0]
        .exited()
        .await
        .exits(3)
        .says("no space left");

    cluster.nodes[0].end(Fault::FailSync);
    cluster.restart(&[0]).await;
    assert_eq!(
        cluster
            .client()
            .await
            .get("before")
            .await
            .unwrap()
            .unwrap()
            .value,
        b"kept"
    );
}

#[tokio::test]
async fn a_corrupt_log_is_refused_and_left_as_it_is() {
    let mut cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    for number in 0..100 {
        client
            .put(&format!("key {number}"), format!("value {number}"))
            .await
            .unwrap();
    }
    cluster.nodes[0].kill();

    let segment = LogSegment::of(&cluster.nodes[0]);
    segment.flip(segment.used_bytes / 8, &[0xff; 32]);
    // A second try must not find a log that the first one cut short.
    for _ in 0..2 {
        let refusal = cluster.nodes[0]
            .start(&[])
            .await
            .unwrap_err()
            .fails()
            .says("log");
        assert!(
            refusal.stderr.contains("corrupt") || refusal.stderr.contains("damaged"),
            "{refusal:?}"
        );
    }

    segment.flip(segment.used_bytes / 8, &[0xff; 32]);
    cluster.restart(&[0]).await;
    for number in 0..100 {
        let entry = client.get(&format!("key {number}")).await.unwrap().unwrap();
        assert_eq!(entry.value, format!("value {number}").into_bytes());
    }
}

#[tokio::test]
async fn dropping_a_table_frees_its_space() {
    let mut rng = seeded_rng();
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    client.put("kept", "yes").await.unwrap();
    let blobs = create_table(
        &client,
        "blobs",
        "id int, noise bytes",
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    let rows = (0..6_000).map(|id| {
        let mut noise = vec![0u8; 30_000];
        rng.fill_bytes(&mut noise);
        Row::from([("id", Value::Int(id)), ("noise", Value::Bytes(noise))])
    });
    put_all(&blobs, rows).await;

    let folder = cluster.nodes[0].dir.join("rows");
    // A memtable of up to 32 MiB may hold the rest.
    let full_bytes = eventually("the rows are on disk", async || {
        let bytes = used_bytes(&folder);
        ensure(bytes > 145_000_000, bytes).map(|()| bytes)
    })
    .await;
    client.drop_table("blobs").await.unwrap();
    eventually("the space is free", async || {
        let bytes = used_bytes(&folder);
        ensure(bytes < full_bytes / 2, (bytes, full_bytes))
    })
    .await;
    assert_eq!(client.get("kept").await.unwrap().unwrap().value, b"yes");
}
