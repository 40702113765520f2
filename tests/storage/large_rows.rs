//! Large rows: the size limit bounds a transaction, a batch is not refused for the size of the rows
//! that it replaces, and the engines keep such rows through restarts.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use withy_client::{IndexKind, IndexSpec, Partitioning, Reason, Row, Scan, Txn, Update, Value};
use withy_proto::v1;

use crate::harness::{
    Setup, assert_refused, create_table, ensure, eventually, put_all, scan_values,
};

#[tokio::test]
async fn large_rows_bound_a_transaction_but_not_a_batch() {
    let cluster = Setup::nodes(1).flag("--partitions", "1").start().await;
    let client = cluster.client().await;
    let table = create_table(
        &client,
        "big",
        "id int, n int, body text",
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    let row = |id: i64, bytes| {
        Row::from([
            ("id", id.into()),
            ("n", id.into()),
            ("body", Value::Text("x".repeat(bytes))),
        ])
    };
    client
        .create_index(
            IndexSpec::new("by_n", "big", &["n"], IndexKind::GlobalHash)
                .unique()
                .include("body"),
        )
        .await
        .unwrap();
    client.wait_for_index("by_n").await.unwrap();
    put_all(&table, (0..6).map(|id| row(id, 3 << 20))).await;

    let add =
        |txn: Txn, _| txn.update("big", vec![Value::Int(0)], Update::default().plus("n", 100));
    assert_refused(
        client.txn((0..10_000).fold(Txn::default(), add)).await,
        Reason::LimitExceeded,
        "16 MiB",
    );

    put_all(&table, (0..6).map(|id| row(id, 1))).await;
    let index = client.index("by_n").await.unwrap();
    assert_eq!(
        index
            .count(Scan::default().equal(0).filter("body = x".parse().unwrap()))
            .await
            .unwrap(),
        1
    );
}

#[tokio::test]
async fn the_updates_of_a_batch_return_rows_up_to_the_limit() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = create_table(
        &client,
        "big",
        "id int, n int, body text",
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    let row = |id: i64| {
        Row::from([
            ("id", id.into()),
            ("n", id.into()),
            ("body", Value::Text("x".repeat(3 << 20))),
        ])
    };
    put_all(&table, (0..7).map(row)).await;

    let add = |id: i64| v1::Write {
        kind: Some(v1::write::Kind::Update(v1::UpdateRequest {
            key_values: vec![Value::Int(id).into()],
            add: [("n".to_owned(), Value::Int(1).into())].into(),
            ..Default::default()
        })),
    };
    let writes = (0..7).map(add).collect();
    let batch = v1::BatchWriteRequest {
        table: "big".to_owned(),
        writes,
        return_rows: true,
        ..Default::default()
    };
    let mut kv = cluster.nodes[0]
        .kv()
        .await
        .max_decoding_message_size(usize::MAX);
    let results = kv.batch_write(batch).await.unwrap().into_inner().results;
    assert!(results.iter().all(|result| result.version != 0));
    let has_row: Vec<_> = results.iter().map(|result| result.row.is_some()).collect();
    assert_eq!(has_row, [true, true, true, true, true, false, false]);
}

/// A row of 16 KiB that does not compress, and that follows from its key.
fn noisy(id: i64) -> Row {
    let mut noise = vec![0u8; 16 << 10];
    StdRng::seed_from_u64(id as u64).fill_bytes(&mut noise);
    Row::from([("id", Value::Int(id)), ("noise", Value::Bytes(noise))])
}

/// The files that lie in a folder called `name`, at any depth below `root`.
fn files_in(root: &Path, name: &str) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    for entry in fs::read_dir(root).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_in(&path, name));
        } else if root.ends_with(name) {
            files.insert(path);
        }
    }
    files
}

/// sled never syncs the files in `blobs`, so a power cut may take those that it made since the node
/// last stopped.
#[tokio::test]
async fn a_power_cut_on_sled_loses_no_large_row() {
    const ROWS: i64 = 800;
    // With the fault hooks, the first release gives sled no write before a sync.
    let mut cluster = Setup::nodes(1).engine("sled").start().await;
    let client = cluster.client().await;
    let table = create_table(
        &client,
        "big",
        "id int, noise bytes",
        &["id"],
        Partitioning::Range(Vec::new()),
    )
    .await;
    put_all(&table, (0..ROWS).step_by(4).map(noisy)).await;
    cluster.nodes[0].stop().await;
    cluster.restart(&[0]).await;
    let folder = cluster.nodes[0].dir.join("rows");
    let synced = files_in(&folder, "blobs");

    // These go between the synced rows, so that sled replaces their pages.
    for first in 1..4 {
        put_all(&table, (first..ROWS).step_by(4).map(noisy)).await;
    }
    cluster.nodes[0].kill();
    for file in files_in(&folder, "blobs").difference(&synced) {
        fs::remove_file(file).unwrap();
    }
    cluster.restart(&[0]).await;
    let found = scan_values(&table, Scan::default()).await;
    assert_eq!(found.len(), ROWS as usize);
    assert!(
        found
            .into_iter()
            .eq((0..ROWS).map(|id| noisy(id).into_values())),
        "a row has changed"
    );
}

#[tokio::test]
async fn a_restart_with_less_memory_flushes_rows_sooner() {
    let mut cluster = Setup::nodes(1).flag("--memory", "2GiB").start().await;
    let client = cluster.client().await;
    let table = create_table(
        &client,
        "big",
        "id int, noise bytes",
        &["id"],
        Partitioning::Range(Vec::new()),
    )
    .await;
    cluster.nodes[0].stop().await;
    cluster.nodes[0]
        .start(&["--memory", "64MiB"])
        .await
        .unwrap();

    // These 12 MiB fit the memtable of the first start, and are twice that of the second.
    for batch in 0..6_i64 {
        put_all(&table, (batch * 128..(batch + 1) * 128).map(noisy)).await;
    }
    let folder = cluster.nodes[0].dir.join("rows");
    eventually("a memtable is flushed", async || {
        let files = files_in(&folder, "tables");
        let bytes: u64 = files
            .iter()
            .filter_map(|file| file.metadata().ok())
            .map(|file| file.len())
            .sum();
        ensure(bytes > 2 << 20, bytes)
    })
    .await;
}
