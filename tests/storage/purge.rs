//! After `withy purge`, no file of any node has a trace of what was deleted before.

use std::fs;
use std::path::{Path, PathBuf};

use withy_client::{Client, Partitioning, Role};

use crate::harness::{
    Cluster, Setup, assert_refused, check_filled, ensure, eventually, fill, on_both_engines,
};
use crate::query::answer::{ask, lines_of};

on_both_engines!(no_file_keeps_what_was_deleted_overwritten_expired_or_dropped);

/// It repeats itself, so that a search of compressed bytes would miss it.
fn marker(name: &str) -> String {
    format!("{name}-{name}-{name}-{name}@example.org")
}

/// What the bytes stand for if they begin an LZ4 block, as far as they are one. That is the engines' only compression.
fn expanded(bytes: &[u8]) -> Vec<u8> {
    fn length(nibble: u8, rest: &mut &[u8]) -> Option<usize> {
        let more = if nibble == 15 {
            rest.iter().position(|&it| it != 255)? + 1
        } else {
            0
        };
        let added: usize = rest
            .split_off(..more)?
            .iter()
            .map(|&it| usize::from(it))
            .sum();
        Some(usize::from(nibble) + added)
    }
    let (mut rest, mut text) = (bytes, Vec::new());
    let mut sequence = || {
        let token = *rest.split_off_first()?;
        let literals = length(token >> 4, &mut rest)?;
        text.extend(rest.split_off(..literals)?);
        let distance = usize::from(u16::from_le_bytes(rest.split_off(..2)?.try_into().ok()?));
        let from = text.len().checked_sub(distance).filter(|_| distance > 0)?;
        for place in from..from + length(token & 15, &mut rest)? + 4 {
            text.push(text[place]);
        }
        Some(())
    };
    while sequence().is_some() {}
    text
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let files = |path: PathBuf| {
        if path.is_dir() {
            files_in(&path)
        } else {
            vec![path]
        }
    };
    entries.flat_map(|it| files(it.path())).collect()
}

/// The files that have a marker, plain or in a compressed block at any offset.
fn traces(folder: &Path, names: &[&str]) -> Vec<(String, PathBuf)> {
    let mut found = Vec::new();
    for file in files_in(folder) {
        let mut bytes = fs::read(&file).unwrap_or_default();
        // Logs are allocated ahead.
        bytes.truncate(
            bytes
                .iter()
                .rposition(|&it| it != 0)
                .map_or(0, |last| last + 1),
        );
        let blocks = (0..bytes.len()).map(|start| expanded(&bytes[start..]));
        let texts = Vec::from_iter(blocks.filter(|it| it.contains(&b'@')));
        let text = String::from_utf8_lossy(&[bytes, texts.concat()].concat()).to_lowercase();
        let present = names.iter().filter(|it| text.contains(&marker(it)));
        found.extend(present.map(|it| (it.to_string(), file.clone())));
    }
    found
}

async fn run_all(client: &Client, statements: &[String]) {
    for statement in statements {
        ask(client, statement.as_str())
            .await
            .unwrap_or_else(|error| panic!("{statement}: {error}"));
    }
}

const GONE: [&str; 9] = [
    "deleted",
    "overwritten",
    "keyed",
    "expired",
    "dropped",
    "truncated",
    "trimmed",
    "undone",
    "late",
];

async fn no_file_keeps_what_was_deleted_overwritten_expired_or_dropped(engine: &str) {
    let mut cluster = Setup::nodes(3)
        .engine(engine)
        .flag("--partitions", "6")
        .start()
        .await;
    let client = cluster.client().await;
    let [
        deleted,
        overwritten,
        keyed,
        expired,
        dropped,
        truncated,
        trimmed,
        undone,
        late,
    ] = GONE.map(marker);
    let kept = marker("kept");
    let bulk = fill(&client, "bulk", Partitioning::Hash(Vec::new()), 100).await;
    run_all(&client, &[
        "create table people (id int primary key, email text unique, old text)".to_owned(),
        "create index on people (upper(email))".to_owned(),
        "create table by_email (email text primary key)".to_owned(),
        "create table scratch (id int primary key, email text)".to_owned(),
        "create table emptied (id int primary key, email text)".to_owned(),
        format!("insert into people values (1, '{deleted}', null), (2, '{overwritten}', null), (3, '{kept}', '{trimmed}')"),
        format!("insert into by_email values ('{keyed}')"),
        format!("insert into scratch values (1, '{dropped}')"),
        format!("insert into emptied values (1, '{truncated}')"),
    ]).await;
    cluster
        .run(&format!("put session {expired} --ttl 2s"))
        .await
        .exits(0);
    eventually("the columns are cached", async || {
        let stats = ask(
            &client,
            "select max(email), max(old) from people where id + 0 > 0",
        )
        .await?
        .stats;
        ensure(stats.rows_cached > 0, stats)
    })
    .await;
    // The engines then have the rows in their own files.
    for node in &mut cluster.nodes {
        node.stop().await;
    }
    cluster.restart(&[0, 1, 2]).await;
    cluster.healthy().await;
    run_all(
        &client,
        &[
            "delete from people where id = 1 returning email".to_owned(),
            "update people set email = 'new' where id = 2".to_owned(),
            "alter table people drop column old".to_owned(),
            format!("delete from by_email where email = '{keyed}'"),
            "drop table scratch".to_owned(),
            "truncate emptied".to_owned(),
            format!("insert into people values (4, '{late}')"),
            "delete from people where id = 4".to_owned(),
        ],
    )
    .await;
    cluster
        .run(&format!(
            "sql \"begin; insert into people values (5, '{undone}'); rollback\""
        ))
        .await
        .exits(0);
    eventually("the row has expired", async || {
        ensure(client.get("session").await?.is_none(), ())
    })
    .await;
    let folders = Vec::from_iter(cluster.nodes.iter().map(|it| it.dir.clone()));
    let all_traces =
        |names: &[&str]| Vec::from_iter(folders.iter().flat_map(|it| traces(it, names)));
    let before = all_traces(&GONE);
    assert!(
        GONE.iter()
            .all(|name| *name == "undone" || before.iter().any(|it| it.0 == *name)),
        "{before:?}"
    );

    cluster.run("purge").await.exits(0);

    assert_eq!(all_traces(&GONE), []);
    for folder in &folders {
        assert_ne!(
            traces(folder, &["kept"]),
            [],
            "the search finds a row that is there"
        );
    }
    cluster.kill_all();
    cluster.restart(&[0, 1, 2]).await;
    assert_eq!(
        lines_of(&client, "select * from people").await,
        ["2|new".to_owned(), format!("3|{kept}")]
    );
    check_filled(&bulk, 0..100).await;
    cluster.verified().await;
    assert_eq!(all_traces(&GONE), []);
}

#[test]
fn the_search_reads_compressed_blocks() {
    let folder = tempfile::tempdir().unwrap();
    // Five literals and a match of fourteen bytes, and then 31 literals.
    let block = b"head\x5akept-\x05\x00\xf0\x10@example.org and some more text";
    fs::write(folder.path().join("table"), block).unwrap();
    assert_eq!(traces(folder.path(), &["kept", "other"]).len(), 1);
}

async fn waits_for(cluster: &Cluster, holder: &str) {
    eventually(&format!("a purge waits for {holder}"), async || {
        let output = cluster.run("purge --timeout 3s").await.fails();
        ensure(
            output
                .stderr
                .lines()
                .last()
                .is_some_and(|it| it.contains(holder)),
            output,
        )
    })
    .await;
}

#[tokio::test]
async fn a_purge_names_the_snapshot_and_the_node_that_hold_it_up() {
    let mut cluster = Setup::nodes(3).one_group().start().await;
    let client = cluster.client().await;
    let table = fill(&client, "held", Partitioning::Hash(Vec::new()), 10).await;
    let snapshot = table.snapshot().await.unwrap();
    run_all(&client, &["delete from held where id = 1".to_owned()]).await;
    waits_for(&cluster, " of held").await;
    snapshot.close().await.unwrap();
    cluster.nodes[2].kill();
    waits_for(&cluster, "node n2, which does not answer").await;
    cluster.restart(&[2]).await;
    cluster.run("purge").await.exits(0);
}

#[tokio::test]
async fn only_an_admin_purges() {
    let cluster = Setup::nodes(1).secure().start().await;
    let options = cluster.options(&cluster.token(Role::Write).await);
    let writer = Client::connect_with(cluster.endpoints(), options)
        .await
        .unwrap();
    assert_refused(
        writer.purge(|_| ()).await,
        withy_client::Reason::PermissionDenied,
        "admin",
    );
}

#[tokio::test]
async fn a_removed_node_empties_its_folder() {
    let mut cluster = Setup::nodes(4).flag("--partitions", "12").start().await;
    cluster.rebalance().await;
    let client = cluster.client().await;
    run_all(
        &client,
        &[
            "create table people (id int primary key, email text)".to_owned(),
            format!(
                "insert into people select value, '{}' from generate_series(1, 100)",
                marker("moved")
            ),
        ],
    )
    .await;
    let folder = cluster.nodes[3].dir.clone();
    eventually("the node has rows", async || {
        ensure(!traces(&folder, &["moved"]).is_empty(), ())
    })
    .await;
    let mut removed = cluster.remove_node("n3").await;
    assert_eq!(traces(&folder, &["moved"]), []);
    removed.check_turned_away().await;
    assert_eq!(
        lines_of(&client, "select count(*) from people").await,
        ["100"]
    );
}
