//! While a table is being restored, every other use of it is refused.

use std::fs;

use withy_client::{
    Client, Condition, IndexKind, IndexSpec, Partitioning, Reason, Result, Row, Scan, Txn, Update,
    Value, Write, parse_columns,
};
use withy_proto::{error_of, v1};
use withy_transfer::{RestoreOptions, restore};

use super::{Cutter, location};
use crate::harness::{
    Cluster, Hold, Setup, assert_refused, build_index, contents, create_table, find_values, key,
    put_all,
};

fn user(id: i64, email: &str) -> Row {
    Row::from([("id", Value::Int(id)), ("email", Value::from(email))])
}

/// Backs up the tables `users`, with a unique index, and `visitors`, and drops them. Returns what
/// the cluster held.
async fn save_and_drop(cluster: &Cluster) -> String {
    let client = cluster.client().await;
    for name in ["users", "visitors"] {
        let table = create_table(
            &client,
            name,
            "id int, email text",
            &["id"],
            Partitioning::Range(Vec::new()),
        )
        .await;
        put_all(&table, [user(1, "a@x"), user(2, "b@x")]).await;
    }
    let by_email = IndexSpec::new("by_email", "users", &["email"], IndexKind::GlobalHash).unique();
    build_index(&client, by_email).await.unwrap();
    let held = contents(&client).await;
    cluster.run("backup saved --timeout 90s").await.exits(0);
    for name in ["users", "visitors"] {
        client.drop_table(name).await.unwrap();
    }
    held
}

/// A cluster whose restore was cut off with the rows of `users` loaded, and what it is to hold in
/// the end.
async fn cut_restore(setup: Setup) -> (Cluster, Client, String) {
    let cluster = setup.flag("--partitions", "6").start().await;
    let expected = save_and_drop(&cluster).await;
    let client = cluster.client().await;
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
    (cluster, client, expected)
}

#[track_caller]
fn assert_hidden<T>(result: Result<T>) {
    assert_refused(result, Reason::Refused, "is being restored");
}

async fn states(cluster: &Cluster) -> Vec<String> {
    let tables = cluster.rows("table list").await;
    tables
        .iter()
        .map(|it| {
            format!(
                "{} {}",
                it["name"].as_str().unwrap(),
                it["state"].as_str().unwrap()
            )
        })
        .collect()
}

#[tokio::test]
async fn every_use_is_refused_until_the_restore_is_finished() {
    let (cluster, client, expected) = cut_restore(Setup::nodes(3)).await;
    let users = client.table("users").await.unwrap();
    assert_hidden(users.put(user(3, "a@x"), Condition::default()).await);
    assert_hidden(
        users
            .batch_write(vec![Write::Put(user(3, "a@x"), Condition::default())])
            .await
            .remove(0),
    );
    assert_hidden(
        users
            .update(
                key(2),
                Update::default().set("email", "a@x"),
                Condition::default(),
            )
            .await,
    );
    assert_hidden(users.delete(key(1), Condition::default()).await);
    assert_hidden(users.get(key(1)).await);
    assert_hidden(users.batch_get(vec![key(1)]).await);
    assert_hidden(users.count(Scan::default()).await);
    assert_hidden(users.snapshot().await);
    assert_hidden(
        client
            .txn(Txn::default().put("users", user(3, "a@x")))
            .await,
    );
    assert_hidden(
        client
            .txn(Txn::default().when("users", key(3), Condition::absent()))
            .await,
    );
    assert_hidden(
        client
            .add_column("users", parse_columns("age int").unwrap().remove(0))
            .await,
    );
    assert_hidden(client.cache_table("users", true).await);
    for node in &cluster.nodes {
        let put = v1::PutRequest {
            table: "users".to_owned(),
            row: Some(user(3, "a@x").into()),
            ..Default::default()
        };
        assert_hidden(
            node.kv()
                .await
                .put(put)
                .await
                .map_err(|status| error_of(&status).unwrap()),
        );
    }
    cluster
        .run("export --table users")
        .await
        .exits(1)
        .says("withy restore")
        .says("withy table drop");
    fs::write(cluster.path("more.csv"), "id,email\n3,a@x\n").unwrap();
    cluster
        .run("import more.csv --table users")
        .await
        .fails()
        .says("is being restored");
    #[cfg(feature = "sql")]
    for line in [
        "sql 'select count(*) from users'",
        "sql 'select * from users where id = 1'",
        "sql 'select * from users join visitors using (id)'",
        r#"sql "insert into users values (3, 'a@x')""#,
    ] {
        cluster.run(line).await.exits(1).says("is being restored");
    }
    assert_eq!(
        states(&cluster).await,
        ["kv ready", "users restoring", "visitors restoring"]
    );

    let early = client.snapshot(&[]).await.unwrap();
    cluster
        .run("restore saved --timeout 90s")
        .await
        .exits(0)
        .says("going on");
    assert_eq!(
        states(&cluster).await,
        ["kv ready", "users ready", "visitors ready"]
    );
    assert_refused(
        users.put(user(3, "a@x"), Condition::default()).await,
        Reason::UniqueViolation,
        "by_email",
    );
    // It was opened before the rows of this table were loaded.
    let visitors = client.table("visitors").await.unwrap();
    assert_refused(
        visitors.count(Scan::default().at(&early)).await,
        Reason::InvalidArgument,
        "without that table",
    );
    // The handle is from the time of the load, like that of a second restore that was slower.
    let late = users
        .load(vec![Write::Put(user(4, "d@x"), Condition::absent())])
        .await
        .remove(0);
    assert_refused(late, Reason::Refused, "is over");
    assert_eq!(contents(&client).await, expected);
}

#[tokio::test]
async fn all_tables_stay_hidden_until_the_last_index_is_built() {
    let cluster = Setup::nodes(1)
        .flag("--partitions", "6")
        .faults()
        .start()
        .await;
    let expected = save_and_drop(&cluster).await;
    let client = cluster.client().await;
    let saved = location(&cluster, "saved");
    let building = Hold::at("build-start", &cluster.nodes);
    let others = async {
        building.reached().await;
        let users = client.table("users").await.unwrap();
        assert_hidden(users.put(user(3, "a@x"), Condition::default()).await);
        assert_hidden(find_values(&client, "by_email", Scan::default().equal("a@x")).await);
        assert_hidden(client.table("visitors").await.unwrap().get(key(1)).await);
        drop(building);
    };
    let restoring = Box::pin(restore(&client, &saved, RestoreOptions::default(), drop));
    let (restored, ()) = tokio::join!(restoring, others);
    assert_eq!(restored.unwrap().indexes, 1);
    assert_eq!(contents(&client).await, expected);
}

#[tokio::test]
async fn a_hidden_table_is_left_out_of_backups_and_can_be_dropped() {
    let (cluster, client, expected) = cut_restore(Setup::nodes(1)).await;
    let backup = cluster
        .run("--output json backup partial --timeout 90s")
        .await
        .exits(0);
    assert_eq!(backup.says("table users is left out").report()["tables"], 1);

    // A load's writes do not follow the name to another table.
    let dropped = client.table("users").await.unwrap();
    cluster.run("table drop users").await.exits(0);
    client
        .create_table(dropped.definition().spec().clone())
        .await
        .unwrap();
    let stray = dropped
        .load(vec![Write::Put(user(4, "d@x"), Condition::absent())])
        .await
        .remove(0);
    assert_refused(stray, Reason::Refused, "is over");

    // The new table is as a cut leaves one that was just created: it has the mark, but the record
    // lacks its id.
    cluster.run("restore saved --timeout 90s").await.exits(0);
    assert_eq!(contents(&client).await, expected);
}

#[tokio::test]
async fn the_tables_of_another_backups_restore_are_not_taken_over() {
    let (cluster, client, _) = cut_restore(Setup::nodes(1)).await;
    let mut spec = client
        .table("visitors")
        .await
        .unwrap()
        .definition()
        .spec()
        .clone();
    spec.load.as_mut().unwrap().id = "another".to_owned();
    client.drop_table("visitors").await.unwrap();
    client.create_table(spec).await.unwrap();
    cluster
        .run("restore saved --timeout 90s")
        .await
        .exits(1)
        .says(r#"restored from the backup "another""#);
    assert_eq!(
        states(&cluster).await,
        ["kv ready", "users restoring", "visitors restoring"]
    );
}

#[tokio::test]
async fn a_restore_that_the_first_release_began_goes_on() {
    let cluster = Setup::nodes(1).flag("--partitions", "6").start().await;
    save_and_drop(&cluster).await;
    let client = cluster.client().await;
    let create = async |name: &str| {
        create_table(
            &client,
            name,
            "id int, email text",
            &["id"],
            Partitioning::Range(Vec::new()),
        )
        .await
    };
    // That release hid nothing, so a client could write a second a@x. It noted a table before it
    // created it.
    let users = create("users").await;
    put_all(&users, [user(1, "a@x"), user(3, "a@x")]).await;
    let visitors = create("visitors").await;
    let claims = serde_json::json!({
        "users": {"id": users.definition().id().0, "pieces": 0},
        "visitors": {"id": null, "pieces": 0},
    });
    let manifest: serde_json::Value =
        serde_json::from_slice(&fs::read(cluster.path("saved/manifest.json")).unwrap()).unwrap();
    let backup_id = manifest["contents"]["id"].as_str().unwrap();
    let record_key = format!(
        "withy/restore/{}/{backup_id}",
        client.status().await.unwrap().cluster_id
    );
    client
        .put(
            &record_key,
            serde_json::json!({"format": 1, "tables": claims}).to_string(),
        )
        .await
        .unwrap();

    let stuck = cluster.run("restore saved --timeout 90s").await.exits(1);
    stuck
        .says("going on")
        .says("not hidden")
        .says("--skip-index by_email");
    cluster
        .run("restore saved --skip-index by_name")
        .await
        .exits(1)
        .says("no index by_name");
    assert_eq!(
        cluster
            .report("restore saved --skip-index by_email --timeout 90s")
            .await["indexes"],
        0
    );
    assert_eq!(users.count(Scan::default()).await, Ok(3));
    assert_eq!(visitors.count(Scan::default()).await, Ok(2));
    assert_eq!(client.get(&record_key).await.unwrap(), None);
}
