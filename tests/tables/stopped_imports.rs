//! An import that cannot finish: a new table leaves nothing behind, and what an index would refuse
//! is found before anything is loaded.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;
use withy_client::{IndexKind, IndexSpec, Partitioning, Reason, Scan};

use crate::harness::{
    Cluster, Fault, Hold, Output, Setup, assert_refused, build_index, create_table, ensure,
    eventually,
};

const ROWS: u64 = 20_000;
const IMPORT: &str = "import rows.csv --table rows --key id --timeout 90s";

async fn start() -> Cluster {
    let cluster = Setup::nodes(1).faults().start().await;
    let lines: String = (0..ROWS).map(|id| format!("{id},x\n")).collect();
    fs::write(cluster.path("rows.csv"), format!("id,word\n{lines}")).unwrap();
    cluster
}

/// Starts an import of which one group takes no rows, and returns once the others have some.
async fn begin_import(cluster: &Cluster) -> (Child, Hold) {
    let hold = Hold::of_group("apply-writes", 3, &cluster.nodes);
    let child = cluster.command(IMPORT).spawn().unwrap();
    hold.reached().await;
    cluster
        .view_where("some rows are stored", |view| view.bytes() > 0)
        .await;
    (child, hold)
}

async fn nothing_is_left(cluster: &Cluster) {
    let client = cluster.client().await;
    eventually("the table is gone", async || {
        let tables = client.tables().await?;
        ensure(tables.iter().all(|it| it.name() != "rows"), tables)
    })
    .await;
    cluster
        .view_where("its rows are gone", |view| view.bytes() == 0)
        .await;
}

#[tokio::test]
async fn an_interrupted_or_refused_import_leaves_no_table() {
    let cluster = start().await;
    let (child, hold) = begin_import(&cluster).await;
    let table = cluster.client().await.table("rows").await.unwrap();
    assert_eq!(table.definition().state(), "importing");
    let count = table.count(Scan::default()).await;
    assert_refused(count, Reason::Refused, "being imported");
    let spec = IndexSpec::new("by_word", "rows", &["word"], IndexKind::Local);
    let indexed = cluster.client().await.create_index(spec).await;
    assert_refused(indexed, Reason::Refused, "being imported");

    let id = Pid::from_raw(child.id().unwrap() as i32).unwrap();
    kill_process(id, Signal::INT).unwrap();
    eventually("the command has given the table up", async || {
        let found = cluster.client().await.table("rows").await;
        ensure(found.is_err(), "it is still there")
    })
    .await;
    drop(hold);
    Output::of(child, b"").await.exits(130);
    nothing_is_left(&cluster).await;

    cluster.nodes[0].begin(Fault::DiskFull);
    cluster
        .view_where("the disk is full", |view| !view.status.problems.is_empty())
        .await;
    cluster.run(IMPORT).await.fails().says("leaves no table");
    cluster.run("table describe rows").await.exits(1);
}

#[tokio::test]
async fn a_killed_import_is_replaced_by_the_next_or_dropped_by_the_cluster() {
    let cluster = start().await;
    let (mut child, hold) = begin_import(&cluster).await;
    child.kill().await.unwrap();
    drop(hold);
    assert_eq!(cluster.report(IMPORT).await["rows"], ROWS);
    let counted = cluster.report("scan --table rows --count").await;
    assert_eq!(counted["count"], ROWS);
    cluster.run("table drop rows").await.exits(0);
    nothing_is_left(&cluster).await;

    let (mut child, hold) = begin_import(&cluster).await;
    child.kill().await.unwrap();
    drop(hold);
    nothing_is_left(&cluster).await;
}

#[tokio::test]
async fn what_an_index_would_refuse_loads_nothing() {
    let cluster = Setup::nodes(1).one_group().start().await;
    let client = cluster.client().await;
    let columns = "id int, mail text, code int";
    let hashed = Partitioning::Hash(Vec::new());
    let table = create_table(&client, "users", columns, &["id"], hashed).await;
    for column in ["code", "mail"] {
        let name = format!("by_{column}");
        let spec = IndexSpec::new(name, "users", &[column], IndexKind::GlobalHash);
        build_index(&client, spec.unique()).await.unwrap();
    }
    let import = async |last: &str| {
        let lines: String = (1..7_000).map(|id| format!("{id},m{id},\n")).collect();
        let file = format!("id,mail,code\n{lines}{last}\n");
        let line = "import - --table users --format csv";
        cluster.run_with_input(line, file.as_bytes()).await
    };

    let repeated = import("7000,m5,").await.exits(1);
    repeated.says("by_mail").says("line 7001").says("of line 6");
    let long = import(&format!("7000,{},", "m".repeat(5_000))).await;
    long.exits(2).says("line 7001, index by_mail").says("4 KiB");
    assert_eq!(table.count(Scan::default()).await.unwrap(), 0);

    // Every code is NULL, and NULLs do not collide.
    import("7000,m7000,").await.exits(0);
    assert_eq!(table.count(Scan::default()).await.unwrap(), 7_000);
}
