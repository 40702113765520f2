//! Backup and restore overwrite nothing, and an incomplete or damaged backup is refused before
//! anything is written.

use std::fs;
use std::path::PathBuf;

use withy_client::{IndexKind, IndexSpec, Partitioning};
use withy_transfer::backup;

use super::{Cutter, location};
use crate::harness::contents;
use crate::harness::{Cluster, Setup, build_index, check_lookups, create_items, fill};

/// Checks that a restore fails with `status` and `words`, and leaves the cluster as it was.
async fn check_refused(cluster: &Cluster, arguments: &str, status: i32, words: &str) {
    let client = cluster.client().await;
    let before = contents(&client).await;
    cluster
        .run(&format!("restore {arguments} --timeout 90s"))
        .await
        .exits(status)
        .says(words);
    assert_eq!(contents(&client).await, before);
}

#[tokio::test]
async fn no_table_index_value_or_file_is_overwritten() {
    let cluster = Setup::nodes(1).flag("--partitions", "6").start().await;
    let client = cluster.client().await;
    let by_size = |table: &str| IndexSpec::new("by_size", table, &["size"], IndexKind::Local);
    for name in ["first", "second"] {
        create_items(&client, name, Partitioning::Hash(Vec::new()), 5).await;
    }
    build_index(&client, by_size("second")).await.unwrap();
    client.put("greeting", "hello").await.unwrap();
    cluster.run("backup saved --timeout 90s").await.exits(0);
    cluster
        .run("backup saved")
        .await
        .exits(1)
        .says("already holds a backup");
    cluster.run("backup .").await.exits(1).says("not empty");

    client.drop_table("first").await.unwrap();
    client.put("greeting", "changed").await.unwrap();
    check_refused(&cluster, "saved", 1, "table kv already holds rows").await;
    check_refused(
        &cluster,
        "saved --table first --table second",
        1,
        "table second already exists",
    )
    .await;
    check_refused(&cluster, "saved --table third", 1, "has no table third").await;

    cluster
        .run("table create First --columns 'id int'")
        .await
        .exits(0);
    check_refused(
        &cluster,
        "saved --table first",
        1,
        "table First already exists",
    )
    .await;
    client.drop_table("First").await.unwrap();

    client.drop_table("second").await.unwrap();
    create_items(&client, "other", Partitioning::Hash(Vec::new()), 0).await;
    build_index(&client, by_size("other")).await.unwrap();
    check_refused(
        &cluster,
        "saved --table second",
        1,
        "already an index by_size",
    )
    .await;

    client.drop_table("other").await.unwrap();
    assert_eq!(
        cluster
            .report("restore saved --table second --timeout 90s")
            .await["rows"],
        5
    );
    check_lookups(&client, "second", 0..5).await;
    assert!(client.table("first").await.is_err());
    assert_eq!(
        client.get("greeting").await.unwrap().unwrap().value,
        b"changed"
    );
}

#[tokio::test]
async fn a_damaged_or_unfinished_backup_writes_nothing() {
    let cluster = Setup::nodes(1).flag("--partitions", "6").start().await;
    let client = cluster.client().await;
    for name in ["first", "second"] {
        fill(&client, name, Partitioning::Hash(Vec::new()), 20).await;
    }
    let expected = contents(&client).await;
    cluster.run("backup saved --timeout 90s").await.exits(0);
    let unfinished = location(&cluster, "cut");
    let cutter = Cutter::default();
    cutter
        .cut(backup(&client, &unfinished, |event| cutter.watch(event)))
        .await;
    for name in ["first", "second"] {
        client.drop_table(name).await.unwrap();
    }
    check_refused(&cluster, "cut", 2, "unfinished").await;
    check_refused(&cluster, "nowhere", 2, "there is no backup").await;

    let files = fs::read_dir(cluster.path("saved"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let manifest = cluster.path("saved/manifest.json");
    // The piece that would be loaded last.
    let piece: PathBuf = files.filter(|path| *path != manifest).max().unwrap();
    let text = fs::read_to_string(&manifest).unwrap();
    let rows = fs::read(&piece).unwrap();
    let mut flipped = rows.clone();
    flipped[rows.len() / 2] ^= 1;
    let damages = [
        (&piece, Some(flipped), "does not match its checksum"),
        (
            &piece,
            Some(rows[..rows.len() - 1].to_vec()),
            "does not have its size",
        ),
        (&piece, None, "is missing"),
        (
            &manifest,
            Some(text.replace("noise", "voice").into_bytes()),
            "manifest.json does not match its checksum",
        ),
        (
            &manifest,
            Some(text.as_bytes()[..text.len() / 2].to_vec()),
            "manifest.json cannot be read",
        ),
        (
            &manifest,
            Some(text.replace(r#""format":1"#, r#""format":3"#).into_bytes()),
            "has format 3",
        ),
        (&manifest, None, "unfinished"),
    ];
    for (file, damaged, words) in damages {
        let whole = fs::read(file).unwrap();
        match damaged {
            Some(bytes) => fs::write(file, bytes).unwrap(),
            None => fs::remove_file(file).unwrap(),
        }
        check_refused(&cluster, "saved", 2, words).await;
        fs::write(file, whole).unwrap();
    }
    cluster.run("restore saved --timeout 90s").await.exits(0);
    assert!(
        contents(&client).await == expected,
        "the mended backup restores other rows"
    );
}
