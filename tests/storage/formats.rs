//! The data folders and backups that each release wrote still open with all their contents. Never
//! fix a failure here by regenerating a fixture.

use std::fs;
use std::path::{Path, PathBuf};

use withy_client::{Alteration, Partitioning, Role, Txn, Update};

use crate::harness::{
    Cluster, LEVEL, Output, Setup, alter, contents, create_sample, ensure, eventually, isolated,
    key, new_key, retype,
};
use crate::shapes::lines;

/// It has a folder for each version, and there each fixture beside the `contents` of the cluster
/// that it came from.
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");

/// Where this version's fixture goes, if it is asked for and missing.
fn to_write(name: &str) -> Option<PathBuf> {
    let path = Path::new(FIXTURES)
        .join(env!("CARGO_PKG_VERSION"))
        .join(name);
    std::env::var_os("WITHY_WRITE_FIXTURES").filter(|_| !path.exists())?;
    fs::create_dir_all(&path).unwrap();
    Some(path)
}

fn of_every_version(name: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(FIXTURES)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let all: Vec<_> = entries
        .filter(|path| path.is_dir())
        .map(|version| version.join(name))
        .collect();
    assert!(!all.is_empty());
    all
}

/// What `tests/fixtures/make.sh` made with the first release. Its node was stopped in the middle of
/// two transactions.
fn mid_commit(name: &str) -> PathBuf {
    Path::new(FIXTURES).join("0.1.0/mid-commit").join(name)
}

async fn note_contents(cluster: &Cluster, fixture: &Path) {
    fs::write(
        fixture.join("contents.txt"),
        contents(&cluster.client().await).await,
    )
    .unwrap();
}

async fn check_contents(cluster: &Cluster, fixture: &Path) {
    let expected = fs::read_to_string(fixture.join("contents.txt")).unwrap();
    assert_eq!(
        contents(&cluster.client().await).await,
        expected,
        "{}",
        fixture.display()
    );
    assert_eq!(cluster.verified().await["indexes"], 3);
}

async fn run(cluster: &Cluster, command: &str, fixture: &Path) {
    let child = cluster
        .command(command)
        .args(["--timeout", "90s"])
        .arg(fixture.join("backup"))
        .spawn()
        .unwrap();
    Output::of(child, b"").await.exits(0);
}

#[tokio::test]
async fn the_backup_of_every_version_restores_whole() {
    if let Some(fixture) = to_write("saved") {
        let cluster = Setup::nodes(1).flag("--partitions", "12").start().await;
        create_sample(&cluster.client().await).await;
        run(&cluster, "backup", &fixture).await;
        note_contents(&cluster, &fixture).await;
    }
    for fixture in of_every_version("saved")
        .into_iter()
        .chain([mid_commit("saved")])
    {
        let cluster = Setup::nodes(1).flag("--partitions", "7").start().await;
        run(&cluster, "restore", &fixture).await;
        check_contents(&cluster, &fixture).await;
    }
}

fn tar(mode: &str, cluster: &Cluster, fixture: &Path) {
    let mut tar = isolated("tar");
    assert!(
        tar.arg(mode)
            .arg(fixture.join("folder.tar.gz"))
            .arg("n0")
            .current_dir(cluster.path(""))
            .status()
            .unwrap()
            .success()
    );
}

/// The node stopped cleanly once, so that the engine has files, and then lost power, so that the
/// log has the rest.
async fn write_folder(engine: &str, fixture: &Path) {
    let mut cluster = Setup::nodes(1)
        .secure()
        .faults()
        .engine(engine)
        .flag("--partitions", "12")
        .start()
        .await;
    let client = cluster.client().await;
    create_sample(&client).await;
    cluster.nodes[0].stop().await;
    cluster.restart(&[0]).await;
    client.put("only in the log", "yes").await.unwrap();
    cluster.token(Role::Read).await;
    note_contents(&cluster, fixture).await;
    cluster.kill_all();
    tar("-czSf", &cluster, fixture);
}

/// Starts a node on the fixture's folder, and checks that it has every row, index and token, and
/// raises its level.
async fn open_whole(fixture: &Path) -> Cluster {
    let mut cluster = Setup::nodes(1).start().await;
    let certs = cluster.create_certs("certs").await;
    cluster.nodes[0].wipe();
    tar("-xzf", &cluster, fixture);
    cluster.nodes[0]
        .start(&["--certs-dir", &certs])
        .await
        .unwrap();
    cluster.healthy().await;
    check_contents(&cluster, fixture).await;

    // The folder is migrated by now, and must open in that form too.
    cluster.reaches_level(LEVEL).await;
    cluster.nodes[0].stop().await;
    cluster.restart(&[0]).await;
    assert_eq!(cluster.healthy().await.level, LEVEL);
    check_contents(&cluster, fixture).await;

    let client = cluster.client().await;
    let tokens = client.tokens().await.unwrap();
    assert_eq!(
        tokens
            .iter()
            .map(|it| (&*it.name, &*it.role))
            .collect::<Vec<_>>(),
        [("admin", "admin"), ("read-token", "read")]
    );
    let old = client.get("greeting").await.unwrap().unwrap().version;
    assert!(client.put("greeting", "again").await.unwrap() > old);
    cluster
}

async fn the_folder_of_every_version_opens_whole(engine: &str) {
    if let Some(fixture) = to_write(engine) {
        write_folder(engine, &fixture).await;
    }
    for fixture in of_every_version(engine) {
        open_whole(&fixture).await;
    }
}

/// The expected contents have all of the transaction that had committed, and nothing of the
/// undecided one.
async fn the_intents_in_an_old_folder_end_as_their_transactions_did(engine: &str) {
    let cluster = open_whole(&mid_commit(engine)).await;
    let client = cluster.client().await;
    eventually("no intent is left", async || {
        ensure(client.status().await?.nodes[0].intents == 0, "an intent")
    })
    .await;

    // The rows that had the intents, and their index entries, can be written again.
    let raise = |txn: Txn, id| txn.update("hashed", key(id), Update::default().plus("size", 1_000));
    let txn = (1..=4).fold(Txn::default(), raise);
    assert!(client.txn(txn).await.unwrap().committed);
    cluster.verified().await;
}

async fn the_tables_of_the_first_release_change_shape(engine: &str) {
    let cluster = open_whole(&Path::new(FIXTURES).join("0.1.0").join(engine)).await;
    let client = cluster.client().await;
    let name = |name: &str| name.to_owned();
    let layout = Alteration::SetPartitioning;
    for (table, change) in [
        (
            "every type",
            Alteration::RenameColumn {
                column: name("odd, name"),
                name: name("plain"),
            },
        ),
        (
            "every type",
            Alteration::SetDefault {
                column: name("late"),
                default: None,
            },
        ),
        ("every type", Alteration::DropNotNull(name("late"))),
        ("every type", Alteration::SetNotNull(name("since"))),
        ("every type", retype("late text")),
        ("every type", layout(Partitioning::Range(Vec::new()))),
        ("towns", new_key(&["code"])),
        ("towns", Alteration::Rename(name("places"))),
        ("log", retype("size decimal(4,0)")),
        ("visits", layout(Partitioning::RoundRobin)),
        ("visits", new_key(&["day"])),
        ("everywhere", layout(Partitioning::Hash(Vec::new()))),
    ] {
        let before = lines(&client.fetch_table(table).await.unwrap()).await;
        assert!(!before.is_empty());
        let changed = alter(&client, table, [change.clone()]).await.unwrap();
        assert_eq!(lines(&changed).await, before, "{table}: {change}");
    }
    let places = alter(&client, "places", [Alteration::DropColumn(name("region"))])
        .await
        .unwrap();
    assert_eq!(
        lines(&places).await,
        ["Bath|4", "Ely|1", "Hull|2", "York|3"]
    );
    cluster
        .run("index create one_day -t visits --on day,guest --global --unique")
        .await
        .exits(0);
    assert_eq!(cluster.verified().await["indexes"], 4);
}

crate::harness::on_both_engines!(
    the_tables_of_the_first_release_change_shape,
    the_folder_of_every_version_opens_whole,
    the_intents_in_an_old_folder_end_as_their_transactions_did,
);
