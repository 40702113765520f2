//! A token for some tables reaches no other, and learns nothing of them, by any protocol.

use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{CommandGetPrimaryKeys, CommandGetTables};
use futures::TryStreamExt;
use reqwest::{Certificate, StatusCode};
use serde_json::json;
use withy_client::{Client, Reason, Role, Sql, Tls, Txn, open_channel};

use crate::harness::{Cluster, Setup, assert_refused, key};

/// Every name and value that the token must not see has this in it.
const SECRET: &str = "hush";

/// The token may write `mine`.
async fn start() -> (Cluster, String) {
    let cluster = Setup::nodes(2)
        .secure()
        .flag("--http", "HOST:0")
        .start()
        .await;
    let client = cluster.client().await;
    for statement in [
        "create table mine (id int primary key, n int)",
        "create table hush (hush_id text primary key, n int) with (partition = 'range')",
        "insert into mine values (1, 10)",
        "insert into hush values ('hush-a', 10), ('hush-z', 20)",
        "create index mine_n on mine (n)",
        "create index hush_n on hush (n)",
        "create view own as select * from mine",
        "create view hush_view as select hush_id from hush join own using (n)",
    ] {
        client.execute(Sql::new(statement)).await.unwrap();
    }
    cluster
        .run("partition split --table hush --at hush-m")
        .await
        .exits(0);
    cluster.run("table set hush --history 1h").await.exits(0);
    client.put("hush-key", "hush-value").await.unwrap();
    let made = cluster
        .report("token create app --role write --table mine")
        .await;
    (cluster, made["token"].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn another_table_is_refused_just_as_a_name_that_nothing_has() {
    let (cluster, token) = start().await;
    std::fs::write(cluster.path("rows.csv"), "hush_id,n\nx,1\n").unwrap();
    let run = async |line: String| cluster.run(&format!("{line} --token {token}")).await;
    for line in [
        "get -t hush a",
        r#"put -t hush --row '{"n":"1"}'"#,
        "delete -t hush a",
        "scan -t hush",
        "scan -t hush_view",
        "export -t hush",
        "import rows.csv --table hush",
        "watch -t hush",
        "find --index hush_n --eq 10",
        "table describe hush",
        "table job hush",
        "partition list --table hush",
        "join mine hush --on n",
        "join mine hush_view --on n=hush_id",
        "sql 'select * from hush'",
        "sql 'select * from hush_view'",
        "sql 'select * from mine where n in (select n from hush)'",
        "sql 'explain select * from hush'",
        "sql 'describe hush'",
        "sql \"select n from hush where hush_id = 'a'\"",
        "sql 'insert into mine select n, n from hush'",
        "sql 'update mine set n = hush.n from hush'",
        "sql 'delete from hush'",
        "sql 'truncate hush'",
        "sql 'begin; select * from hush for update; commit'",
    ] {
        // An admin goes first, so that the nodes have planned and cached all that they can.
        if line.starts_with("sql 'select") || line.starts_with("sql \"select") {
            cluster.run(line).await.exits(0);
        }
        let real = run(line.to_owned()).await.exits(4);
        let invented = run(line.replace(SECRET, "none")).await.exits(4);
        assert_eq!(real.stderr.replace(SECRET, "none"), invented.stderr);
    }
    run("get hush-key".to_owned()).await.exits(4);
    cluster
        .run(&format!("lock job --token {token} -- true"))
        .await
        .exits(4);

    let app = Client::connect_with(cluster.endpoints(), cluster.options(&token))
        .await
        .unwrap();
    let mixed = Txn::default()
        .delete("mine", key(1))
        .get("hush", vec!["a".into()]);
    assert_refused(
        app.txn(mixed).await,
        Reason::PermissionDenied,
        "some tables",
    );
    assert_refused(
        app.snapshot(&["hush"]).await,
        Reason::PermissionDenied,
        "some tables",
    );
    assert_eq!(cluster.report("scan -t hush --count").await["count"], 2);
    assert_eq!(
        cluster.rows("scan -t mine").await,
        [json!({"id": 1, "n": 10})]
    );
}

#[tokio::test]
async fn listings_and_reports_show_nothing_of_other_tables() {
    let (cluster, token) = start().await;
    let mut told_admin = 0;
    for line in [
        "table list",
        "index list",
        "partition list",
        "partition hot",
        "status",
        "node list",
        "sql 'show tables'",
        "sql 'select * from information_schema.tables'",
        "sql 'select * from information_schema.columns'",
        "sql 'select * from information_schema.views'",
        "sql 'explain analyze select * from own'",
    ] {
        let line = format!("--output json {line}");
        told_admin += usize::from(cluster.run(&line).await.exits(0).text().contains(SECRET));
        let output = cluster
            .run(&format!("{line} --token {token}"))
            .await
            .exits(0);
        assert!(
            !format!("{}{}", output.text(), output.stderr).contains(SECRET),
            "{output:?}"
        );
    }
    assert!(told_admin >= 7, "only {told_admin} of them tell an admin");
    let app = Client::connect_with(cluster.endpoints(), cluster.options(&token))
        .await
        .unwrap();
    assert!(app.histories().await.unwrap().is_empty());
    assert_eq!(
        cluster
            .report(&format!("backup saved --token {token}"))
            .await["tables"],
        1
    );

    let tls = Tls::trusting(cluster.ca_cert()).unwrap();
    let mut flight =
        FlightSqlServiceClient::new(open_channel(&cluster.nodes[1].address, Some(&tls)).unwrap());
    flight.set_token(token.clone());
    let keys = CommandGetPrimaryKeys {
        table: SECRET.to_owned(),
        ..Default::default()
    };
    let mut shown = String::new();
    for info in [
        flight.get_tables(CommandGetTables::default()).await,
        flight.get_primary_keys(keys).await,
        flight.execute("select * from own".to_owned(), None).await,
    ] {
        let ticket = info.unwrap().endpoint[0].ticket.clone().unwrap();
        let batches: Vec<_> = flight
            .do_get(ticket)
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap();
        shown += &format!("{batches:?}");
    }
    assert!(shown.contains("mine") && !shown.contains(SECRET), "{shown}");
    for statement in ["select * from hush", "delete from hush"] {
        let refusal = flight
            .execute(statement.to_owned(), None)
            .await
            .unwrap_err();
        assert!(refusal.to_string().contains("some tables"), "{refusal}");
    }

    let ca = Certificate::from_pem(&std::fs::read(cluster.ca_cert()).unwrap()).unwrap();
    let web = reqwest::Client::builder()
        .no_proxy()
        .add_root_certificate(ca)
        .build()
        .unwrap();
    for page in ["page.json", "metrics"] {
        let request = web.get(format!("https://{}/{page}", cluster.nodes[0].http));
        assert_eq!(
            request.bearer_auth(&token).send().await.unwrap().status(),
            StatusCode::FORBIDDEN
        );
    }
}

#[tokio::test]
async fn a_right_follows_its_table_and_ends_with_it() {
    let (cluster, token) = start().await;
    let run = async |line: &str| cluster.run(&format!("{line} --token {token}")).await;
    for line in [
        r#"put -t mine --row '{"id":"2","n":"20"}'"#,
        "find --index mine_n --eq 20",
        "scan -t own",
        "join mine own --on id",
        "sql 'update mine set n = n + 1'",
    ] {
        run(line).await.exits(0);
    }
    cluster.run("table rename mine ours").await.exits(0);
    cluster.run("table repartition ours --key n").await.exits(0);
    cluster.run("table rename hush mine").await.exits(0);
    run("get -t ours 21").await.exits(0);
    run("scan -t mine").await.exits(1).says("renamed to ours");
    assert_eq!(
        cluster.rows("token list").await[1]["tables"],
        json!(["ours"])
    );

    cluster
        .run("sql 'drop view hush_view, own; drop table ours; create table ours (a int)'")
        .await
        .exits(0);
    run("scan -t ours").await.exits(4);
    assert_eq!(run("--output json table list").await.exits(0).text(), "");

    let client = cluster.client().await;
    let admin = client
        .create_token_for("boss", Role::Admin, &["ours"])
        .await;
    assert_refused(admin, Reason::InvalidArgument, "admin");
    let typo = client.create_token_for("typo", Role::Read, &["uors"]).await;
    assert_refused(typo, Reason::TableNotFound, "uors");
}
