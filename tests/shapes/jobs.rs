//! Jobs that copy a table: what carries over, and how they are steered.

use serde_json::json;
use withy_client::{Alter, Alteration, Condition, JobControl, Partitioning, Reason, Scan, Update};

use super::{HASHED, in_ranges, lines, rename_column};
use crate::harness::{
    Fault, Hold, Setup, alter, assert_refused, check_lookups, create_items, ensure, eventually,
    fill, finish_job, index_sizes, item, key, new_key, retype, start_job,
};
use crate::live::time::HOUR;

async fn any_partitioning_becomes_any_other(engine: &str) {
    let cluster = Setup::nodes(2).engine(engine).start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", HASHED, 200).await;
    index_sizes(&client, "items").await;
    table
        .put_expiring(item(5, 5), HOUR, Condition::default())
        .await
        .unwrap();
    let before = table.get(key(5)).await.unwrap().unwrap();
    let expected = lines(&table).await;

    // This walk takes each step from one kind to another once.
    for kind in "range replicated round-robin hash replicated range round-robin replicated hash round-robin range hash".split(' ') {
        let flags = match kind {
            "round-robin" => "",
            "range" => "--key id --split-at 100",
            _ => "--key id",
        };
        let job = cluster.report(&format!("table repartition items --partition {kind} {flags}")).await;
        assert_eq!(job["state"], "done");
        let table = client.fetch_table("items").await.unwrap();
        assert_eq!(table.definition().partitioning().to_string(), kind);
        assert_eq!(lines(&table).await, expected, "{kind}");
        check_lookups(&client, "items", [5]).await;
    }
    let table = client.fetch_table("items").await.unwrap();
    let after = table.get(key(5)).await.unwrap().unwrap();
    assert_eq!(
        (after.expiry(), after.version()),
        (before.expiry(), before.version())
    );
    let same = Condition::version(before.version());
    assert!(table.put(item(5, 6), same).await.unwrap().version() > before.version());
    cluster.verified().await;
}

crate::harness::on_both_engines!(any_partitioning_becomes_any_other);

#[tokio::test]
async fn a_row_that_is_deleted_while_the_indexes_are_built_stays_deleted() {
    let cluster = Setup::nodes(1).faults().start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", HASHED, 50).await;
    index_sizes(&client, "items").await;
    let building = Hold::at("build-page", &cluster.nodes);
    let job = start_job(&client, Alter::new("items", [in_ranges(&[25])])).await;
    building.reached().await;
    assert_eq!(client.table_job("items").await.unwrap().step, "indexing");
    assert!(table.delete(key(3), Condition::default()).await.unwrap());
    table.put(item(4, 3), Condition::default()).await.unwrap();
    let expected = lines(&table).await;
    drop(building);
    finish_job(&client, job).await.unwrap();
    assert_eq!(table.get(key(3)).await.unwrap(), None);
    assert_eq!(lines(&table).await, expected);
    check_lookups(&client, "items", [3, 4]).await;
    cluster.verified().await;
}

#[tokio::test]
async fn the_first_expiry_of_a_table_may_come_during_its_job() {
    let cluster = Setup::nodes(1).faults().start().await;
    let client = cluster.client().await;
    for step in ["reshape-start", "reshape-copied", "reshape-indexed"] {
        let table = create_items(&client, "items", HASHED, 5).await;
        let hold = Hold::at(step, &cluster.nodes);
        let job = start_job(&client, Alter::new("items", [in_ranges(&[])])).await;
        hold.reached().await;
        let put = table
            .put_expiring(item(1, 1), HOUR, Condition::default())
            .await
            .unwrap();
        drop(hold);
        finish_job(&client, job).await.unwrap();
        let copied = table.get(key(1)).await.unwrap().unwrap();
        assert_eq!(copied.expiry(), Some(put.expiry().unwrap()), "{step}");
        client.drop_table("items").await.unwrap();
    }
}

#[tokio::test]
async fn rows_that_trade_their_new_keys_meanwhile_do_not_collide() {
    let cluster = Setup::nodes(1).faults().start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", HASHED, 5).await;
    let copied = Hold::at("reshape-copied", &cluster.nodes);
    let job = start_job(&client, Alter::new("items", [new_key(&["size"])])).await;
    copied.reached().await;
    let trade = withy_client::Txn::default()
        .put("items", item(1, 2))
        .put("items", item(2, 1));
    assert!(client.txn(trade).await.unwrap().committed);
    let moved = Update::default().set("size", 9);
    table
        .update(key(3), moved, Condition::default())
        .await
        .unwrap();
    table.put(item(7, 3), Condition::default()).await.unwrap();
    let expected = lines(&table).await;
    drop(copied);
    finish_job(&client, job).await.unwrap();
    assert_eq!(
        lines(&client.fetch_table("items").await.unwrap()).await,
        expected
    );
}

#[tokio::test]
async fn a_job_says_what_it_copies_and_is_paused_resumed_and_cancelled() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = fill(&client, "t", HASHED, 1_000).await;
    let size = cluster
        .view_where("the rows are counted", |it| it.bytes() > 1_000_000)
        .await
        .bytes();
    let dry = cluster
        .run("table repartition t --partition range --dry-run")
        .await
        .exits(0)
        .text();
    assert!(
        dry.starts_with("the job would copy 1000 rows of table t (99"),
        "{dry}"
    );
    cluster
        .refuses("table job t", "JOB_NOT_FOUND", "table t")
        .await;

    let started = cluster
        .report("table repartition t --partition range --rate 25 --no-wait")
        .await;
    assert_eq!(
        (&started["rows_total"], &started["rate"]),
        (&json!(1_000), &json!(25))
    );
    eventually("the job makes progress", async || {
        let job = client.table_job("t").await?;
        ensure((1..500).contains(&job.rows_done), job)
    })
    .await;
    cluster.run("table pause t").await.exits(0);
    assert_eq!(cluster.report("table job t").await["state"], "paused");
    cluster
        .run("table describe t")
        .await
        .exits(0)
        .says("paused, copying");
    let other = alter(&client, "t", [rename_column("noise", "n")]).await;
    assert_refused(other, Reason::Refused, "withy table cancel");
    cluster.run("table cancel t").await.exits(0);
    cluster
        .refuses("table job t --wait", "REFUSED", "cancelled")
        .await;
    assert_eq!(
        cluster.report("table describe t").await["partition"],
        "hash"
    );
    cluster
        .view_where("the copy is gone", |it| it.bytes() <= size + 1_000)
        .await;

    let job = start_job(&client, Alter::new("t", [in_ranges(&[])]).rate(1)).await;
    client
        .control_table_job("t", JobControl::Pause)
        .await
        .unwrap();
    cluster.run("table resume t --rate 0").await.exits(0);
    finish_job(&client, job).await.unwrap();
    assert_eq!(table.count(Scan::default()).await.unwrap(), 1_000);
    cluster.refuses("table pause t", "REFUSED", "no job").await;
}

#[tokio::test]
async fn a_job_with_no_room_is_refused_and_one_ends_with_its_table() {
    let cluster = Setup::nodes(1).faults().start().await;
    let client = cluster.client().await;
    fill(&client, "t", HASHED, 100).await;
    cluster.nodes[0].begin(Fault::DiskFull);
    eventually("the copy is refused", async || {
        let outcome = client
            .alter_table(Alter::new("t", [in_ranges(&[])]).dry_run())
            .await;
        ensure(
            outcome
                .as_ref()
                .is_err_and(|it| it.reason == Reason::DiskFull && it.message.contains("n0")),
            outcome,
        )
    })
    .await;
    cluster.nodes[0].end(Fault::DiskFull);

    let slow = Alter::new("t", [Alteration::SetPartitioning(Partitioning::Replicated)]).rate(1);
    let job = eventually("there is room", async || {
        Ok(client.alter_table(slow.clone()).await?)
    })
    .await;
    client.drop_table("t").await.unwrap();
    assert_refused(
        finish_job(&client, job.job.unwrap().id).await,
        Reason::Refused,
        "cancelled",
    );
    cluster
        .view_where("nothing is left", |it| it.bytes() < 1_000)
        .await;
}

#[tokio::test]
async fn a_new_type_casts_rows_defaults_and_index_entries() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    cluster
        .run("table create t --columns 'id int, price text default 7' --key id")
        .await
        .exits(0);
    for row in [
        json!({"id": 1, "price": "10.005"}),
        json!({"id": 2, "price": "9"}),
        json!({"id": 3}),
    ] {
        cluster
            .run(&format!("put -t t --row '{row}'"))
            .await
            .exits(0);
    }
    cluster
        .run("index create by_price -t t --on price --global --partition range")
        .await
        .exits(0);
    let table = alter(
        &client,
        "t",
        [retype("price decimal(6,2)"), retype("id text")],
    )
    .await
    .unwrap();
    cluster.run(r#"put -t t --row '{"id":"x"}'"#).await.exits(0);
    assert_eq!(
        lines(&table).await,
        ["1|10.01", "2|9.00", "3|7.00", "x|7.00"]
    );
    let dear = cluster
        .rows("find --index by_price --from 8 --columns id")
        .await;
    assert_eq!(dear, [json!({"id": "2"}), json!({"id": "1"})]);
    assert_refused(
        alter(&client, "t", [retype("price uuid")]).await,
        Reason::InvalidArgument,
        "cannot be cast",
    );
    cluster.verified().await;
}
