//! A job that meets a row which does not fit fails, names the row, and leaves the table as it was.

use withy_client::{
    Alter, Alteration, Check, Client, Condition, IndexKind, IndexSpec, JobControl, Partitioning,
    Reason, Row, Value,
};

use super::{HASHED, lines};
use crate::harness::{
    Cluster, Hold, Setup, alter, assert_refused, build_index, create_items, create_table, ensure,
    eventually, finish_job, item, new_key, put_all, retype, start_job,
};

async fn assert_fails(
    cluster: &Cluster,
    client: &Client,
    change: Alteration,
    reason: Reason,
    mention: &str,
) {
    let before = client.fetch_table("t").await.unwrap();
    let rows = lines(&before).await;
    let size = cluster.quiescent().await.bytes();
    assert_refused(alter(client, "t", [change]).await, reason, mention);
    let after = client.fetch_table("t").await.unwrap();
    assert_eq!(after.definition().spec(), before.definition().spec());
    assert_eq!(after.definition().indexes(), before.definition().indexes());
    assert_eq!(lines(&after).await, rows);
    assert_eq!(cluster.report("table job t").await["state"], "failed");
    cluster
        .view_where("the copy is gone", |it| it.bytes() == size)
        .await;
}

#[tokio::test]
async fn a_stored_row_that_does_not_fit_is_named() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "t", HASHED, 10).await;
    let odd = Row::from([("id", Value::Int(77)), ("size", Value::Int(3))]);
    table.put(odd, Condition::default()).await.unwrap();
    for (change, reason, mention) in [
        (new_key(&["size"]), Reason::UniqueViolation, "(size) = (3)"),
        (new_key(&["note"]), Reason::InvalidArgument, "(id) = (77)"),
        (
            Alteration::SetNotNull("note".to_owned()),
            Reason::InvalidArgument,
            "(id) = (77)",
        ),
        (
            Alteration::AddCheck(Check::from("id < 50")),
            Reason::CheckViolation,
            "(id) = (77)",
        ),
        (retype("id decimal(1,0)"), Reason::Overflow, "(id) = (77)"),
        (retype("note int"), Reason::InvalidArgument, "column note"),
        (
            retype("note varchar(3)"),
            Reason::InvalidArgument,
            "column note",
        ),
    ] {
        assert_fails(&cluster, &client, change, reason, mention).await;
    }
    cluster.verified().await;
}

#[tokio::test]
async fn a_narrower_decimal_that_makes_two_keys_or_unique_values_equal_fails() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = create_table(
        &client,
        "t",
        "k decimal(6,2), u decimal(6,2)",
        &["k"],
        HASHED,
    )
    .await;
    let row = |(k, u): (&str, &str)| Row::from([("k", Value::from(k)), ("u", Value::from(u))]);
    put_all(
        &table,
        [("1.21", "5.51"), ("1.24", "7.00"), ("3.00", "5.54")].map(row),
    )
    .await;
    build_index(
        &client,
        IndexSpec::new("one_u", "t", &["u"], IndexKind::GlobalHash).unique(),
    )
    .await
    .unwrap();
    assert_fails(
        &cluster,
        &client,
        retype("k decimal(6,1)"),
        Reason::UniqueViolation,
        "1.2",
    )
    .await;
    assert_fails(
        &cluster,
        &client,
        retype("u decimal(6,1)"),
        Reason::UniqueViolation,
        "5.5",
    )
    .await;
    assert_eq!(client.indexes().await.unwrap().len(), 1);
    cluster.verified().await;
}

#[tokio::test]
async fn two_rows_with_one_key_are_found_in_different_stretches() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "t", Partitioning::Range(Vec::new()), 0).await;
    put_all(&table, (0..300).map(|id| item(id, id % 299))).await;
    // At this rate a stretch ends after some 200 rows.
    let job = start_job(&client, Alter::new("t", [new_key(&["size"])]).rate(10)).await;
    eventually("the first stretch is being loaded", async || {
        let job = client.table_job("t").await?;
        ensure(job.rows_done > 125, job)
    })
    .await;
    client
        .control_table_job("t", JobControl::Resume(Some(0)))
        .await
        .unwrap();
    assert_refused(
        finish_job(&client, job).await,
        Reason::UniqueViolation,
        "(id) = (299)",
    );
}

#[tokio::test]
async fn a_write_that_does_not_fit_succeeds_and_fails_the_job() {
    let cluster = Setup::nodes(1).faults().start().await;
    let client = cluster.client().await;
    for (change, size, reason) in [
        (new_key(&["size"]), Value::Int(2), Reason::UniqueViolation),
        (
            Alteration::SetNotNull("size".to_owned()),
            Value::Null,
            Reason::InvalidArgument,
        ),
    ] {
        let table = create_items(&client, "t", HASHED, 5).await;
        let indexed = Hold::at("reshape-indexed", &cluster.nodes);
        let job = start_job(&client, Alter::new("t", [change])).await;
        indexed.reached().await;
        table
            .put(item(40, size), Condition::default())
            .await
            .unwrap();
        drop(indexed);
        assert_refused(finish_job(&client, job).await, reason, "(id) = (40)");
        assert_eq!(lines(&table).await.len(), 6);
        client.drop_table("t").await.unwrap();
    }
}

#[tokio::test]
async fn a_constraint_holds_once_its_job_is_done() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "t", HASHED, 5).await;
    alter(&client, "t", [Alteration::SetNotNull("size".to_owned())])
        .await
        .unwrap();
    let put = || table.put(item(9, Value::Null), Condition::default());
    assert_refused(put().await, Reason::InvalidArgument, "size");
    alter(&client, "t", [Alteration::DropNotNull("size".to_owned())])
        .await
        .unwrap();
    put().await.unwrap();
}
