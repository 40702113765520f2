//! Rolling upgrades. A cluster's *level* is the protocol version that all its members speak. It
//! stays down while one member is behind, features that need more are refused, and then it rises by
//! itself.
//!
//! A fault hook makes one node report the previous level. `tests/upgrade.sh` runs the real release.

use std::fs;

use withy_client::{
    Client, Condition, History, Partitioning, Reason, Row, Sql, TableUpdate, Update, Value, Watch,
};
use withy_proto::encode_duration;
use withy_proto::v1::{self, catalog_client::CatalogClient};

use crate::harness::{Node, Setup, assert_refused, create_table, ensure, eventually};
use crate::live::time::HOUR;

#[tokio::test]
async fn new_features_wait_for_the_last_node_and_name_it() {
    let mut cluster = Setup::nodes(0).faults().prepare();
    cluster.spare_node("n0").set_fault("level", "1");
    for _ in 0..2 {
        cluster.add_node(&[]).await;
    }
    let status = cluster.healthy().await;
    assert_eq!(
        (status.level, status.nodes[0].level, status.nodes[1].level),
        (1, 1, 2)
    );
    assert_eq!(
        cluster.report("status").await["nodes"][1]["version"],
        env!("CARGO_PKG_VERSION")
    );

    let client = cluster.client().await;
    let notes = create_table(
        &client,
        "notes",
        "id int, body json",
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    notes
        .put(Row::from([("id", Value::Int(1))]), Condition::default())
        .await
        .unwrap();
    let set_null = async || {
        let update = Update::default().set("body", Value::Json("null".to_owned()));
        notes
            .update(vec![Value::Int(1)], update, Condition::default())
            .await
    };
    assert_refused(set_null().await, Reason::Refused, "upgrade n0 first");
    let create = "table create codes --columns 'code varchar(3)' --key code";
    cluster.run(create).await.fails().says("upgrade n0 first");
    // The node refuses it too, for a client that does not look at the level.
    let column = v1::Column {
        name: "code".into(),
        r#type: "text".into(),
        max_chars: Some(3),
        ..Default::default()
    };
    let add = v1::AddColumnRequest {
        table: "notes".into(),
        column: Some(column),
        ..Default::default()
    };
    let mut catalog = CatalogClient::new(cluster.nodes[1].channel().await);
    let refusal = catalog.add_column(add.clone()).await.unwrap_err();
    assert!(
        refusal
            .message()
            .contains("varchar(n) needs the cluster at level 2; upgrade n0 first"),
        "{refusal}"
    );
    check_client_refuses_live_features(&client).await;
    check_node_refuses_live_features(&cluster.nodes[1]).await;
    Box::pin(check_sql_only_inserts(&client)).await;
    let expiring = "table create sessions --columns 'id int' --key id --ttl 1h";
    cluster.run(expiring).await.fails().says("upgrade n0 first");
    assert_eq!(client.get("key").await, Ok(None));

    fs::remove_file(cluster.nodes[0].dir.join("faults/level")).unwrap();
    eventually("the level rises", async || {
        ensure(client.status().await?.level == 2, "level 1")
    })
    .await;
    assert!(
        cluster
            .run("status")
            .await
            .exits(0)
            .text()
            .contains("level 2")
    );
    set_null().await.unwrap();
    cluster.run(create).await.exits(0);
    catalog.add_column(add).await.unwrap();
    cluster.run(expiring).await.exits(0);
    client.put_expiring("key", "on", HOUR).await.unwrap();
    client.watch(Watch::default()).await.unwrap();
    client.lock("job").await.unwrap().unlock().await.unwrap();
}

async fn check_sql_only_inserts(client: &Client) {
    let run = async |text: &str| client.execute(Sql::new(text)).await;
    run("create table t (id int primary key, n int default 7)")
        .await
        .unwrap();
    assert_eq!(
        run("insert into t values (1, 1), (2, default)").await,
        Ok(2)
    );
    assert_eq!(run("insert into t (id) values (3)").await, Ok(1));
    assert_eq!(
        run("insert into t select id + 10 from t where n = 7").await,
        Ok(2)
    );
    assert_refused(
        run("insert into t values (4), (13)").await,
        Reason::UniqueViolation,
        "13",
    );
    for statement in [
        "update t set n = 0 where id = 1",
        "delete from t",
        "insert into t values (1) on conflict do nothing",
        "truncate t",
    ] {
        assert_refused(run(statement).await, Reason::Refused, "upgrade n0 first");
    }
    let mut result = client
        .sql(Sql::new("select sum(id), sum(n) from t"))
        .await
        .unwrap();
    let totals = result.next().await.unwrap().unwrap();
    assert_eq!(totals.values(), [Value::Int(31), Value::Int(29)]);
}

async fn check_client_refuses_live_features(client: &Client) {
    let hourly = TableUpdate::default().ttl(HOUR);
    let kept = TableUpdate::default().history(History::Kept(HOUR));
    for outcome in [
        client.put_expiring("key", "on", HOUR).await.map(drop),
        client.watch(Watch::default()).await.map(drop),
        client.lock("job").await.map(drop),
        client.set_table("kv", hourly).await.map(drop),
        client.set_table("kv", kept).await.map(drop),
    ] {
        assert_refused(outcome, Reason::Refused, "upgrade n0 first");
    }
}

async fn check_node_refuses_live_features(node: &Node) {
    let put = v1::PutRequest {
        key: "key".into(),
        ttl: Some(encode_duration(HOUR)),
        ..Default::default()
    };
    let lock = v1::LockRequest {
        name: "job".into(),
        ..Default::default()
    };
    let mut kv = node.kv().await;
    for refusal in [
        kv.watch(v1::WatchRequest::default()).await.unwrap_err(),
        kv.put(put).await.unwrap_err(),
        kv.lock(lock).await.unwrap_err(),
    ] {
        assert!(refusal.message().contains("upgrade n0 first"), "{refusal}");
    }
}
