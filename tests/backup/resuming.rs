//! An interrupted restore resumes where it stopped, and only in the tables that it created.

use withy_client::{Client, Condition, IndexKind, IndexSpec, Partitioning, Scan, Write};
use withy_transfer::{RestoreOptions, restore};

use super::{Cutter, location};
use crate::harness::{
    Cluster, Hold, Setup, build_index, check_filled, check_lookups, create_items, fill, filler, key,
};

/// Enough for two pieces.
const ROWS: i64 = 5_000;

/// A cluster with a backup of tables that it has since dropped.
async fn emptied() -> (Cluster, Client) {
    let cluster = Setup::nodes(1)
        .flag("--partitions", "6")
        .faults()
        .start()
        .await;
    let client = cluster.client().await;
    fill(&client, "filled", Partitioning::Range(Vec::new()), ROWS).await;
    create_items(&client, "items", Partitioning::Hash(Vec::new()), 50).await;
    build_index(
        &client,
        IndexSpec::new("by_size", "items", &["size"], IndexKind::GlobalHash),
    )
    .await
    .unwrap();
    client.put("greeting", "hello").await.unwrap();
    cluster.run("backup saved --timeout 90s").await.exits(0);
    client.delete("greeting").await.unwrap();
    client.put("withy/restore/abandoned", "{}").await.unwrap();
    for name in ["filled", "items"] {
        client.drop_table(name).await.unwrap();
    }
    (cluster, client)
}

/// The same, after a restore was cut off after the first piece of `filled`.
async fn cut_restore() -> (Cluster, Client) {
    let (cluster, client) = emptied().await;
    let saved = location(&cluster, "saved");
    let cutter = Cutter::default();
    cutter
        .cut(restore(
            &client,
            &saved,
            RestoreOptions::default(),
            |event| cutter.watch(event),
        ))
        .await;
    (cluster, client)
}

#[tokio::test]
async fn a_restore_goes_on_after_cuts_while_it_loads_and_while_it_indexes() {
    let (mut cluster, client) = cut_restore().await;
    let filled = client.table("filled").await.unwrap();
    // It would come back if the first piece were loaded again.
    let deletion = Write::Delete(key(0), Condition::exists());
    // As a cut in the middle of the second piece leaves it.
    let puts = (ROWS - 10..ROWS).map(|id| Write::Put(filler(id), Condition::absent()));
    for result in filled.load(puts.chain([deletion]).collect()).await {
        result.expect("the first piece is loaded, and the second is not");
    }

    let building = Hold::at("build-start", &cluster.nodes);
    let mut second = cluster
        .command("restore saved --timeout 90s")
        .spawn()
        .unwrap();
    building.reached().await;
    second.kill().await.unwrap();
    cluster.kill_all();
    drop(building);
    cluster.restart(&[0]).await;

    cluster
        .run("restore saved --timeout 90s")
        .await
        .exits(0)
        .says("going on");
    check_filled(&filled, 1..ROWS).await;
    check_lookups(&client, "items", 0..3).await;
    assert_eq!(
        client.get("greeting").await.unwrap().unwrap().value,
        b"hello"
    );
    let kv = client.table("kv").await.unwrap();
    assert_eq!(
        kv.count(Scan::default()).await,
        Ok(2),
        "the greeting and the abandoned record alone are left"
    );
    cluster.verified().await;
    cluster
        .run("restore saved --timeout 90s")
        .await
        .exits(1)
        .says("already exists");
}

#[tokio::test]
async fn a_table_that_was_made_anew_after_the_cut_is_not_taken_for_its_own() {
    let (cluster, client) = cut_restore().await;
    client.drop_table("filled").await.unwrap();
    let other = fill(&client, "filled", Partitioning::Range(Vec::new()), 1).await;
    cluster
        .run("restore saved --timeout 90s")
        .await
        .exits(1)
        .says("table filled already exists");
    check_filled(&other, 0..1).await;

    client.drop_table("filled").await.unwrap();
    cluster.run("restore saved --timeout 90s").await.exits(0);
    check_filled(&client.table("filled").await.unwrap(), 0..ROWS).await;
}

#[tokio::test]
async fn a_restore_that_ends_leaves_the_record_of_one_that_began_meanwhile() {
    let (cluster, client) = emptied().await;
    let saved = location(&cluster, "saved");
    let cutter = Cutter::default();
    let only = |table: &str| {
        let mut options = RestoreOptions::default();
        options.tables.push(table.to_owned());
        options
    };
    let building = Hold::at("build-start", &cluster.nodes);
    let second = async {
        building.reached().await;
        cutter
            .cut(restore(&client, &saved, only("filled"), |event| {
                cutter.watch(event)
            }))
            .await;
        drop(building);
    };
    let (first, ()) = tokio::join!(
        Box::pin(restore(&client, &saved, only("items"), drop)),
        second
    );
    assert!(first.unwrap_err().message.contains("another restore"));

    cluster
        .run("restore saved --timeout 90s")
        .await
        .exits(0)
        .says("going on");
    check_filled(&client.table("filled").await.unwrap(), 0..ROWS).await;
    check_lookups(&client, "items", 0..3).await;
}
