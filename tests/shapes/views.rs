//! Views outside SQL's queries, and what they hold on to. The oracle compares their rows with PostgreSQL's.

use serde_json::json;
use withy_client::{Client, Reason, Sql};

use crate::harness::{Cluster, Setup, assert_refused};
use crate::query::answer::{ask, lines_of};

async fn start() -> (Cluster, Client) {
    let cluster = Setup::nodes(2).start().await;
    let client = cluster.client().await;
    for statement in [
        "create table orders (id int primary key, town text, total decimal(8,2), note text)",
        "insert into orders values (1, 'Ely', 10, 'a'), (2, 'Ely', 5.5, 'b'), (3, 'Hull', 7, 'c')",
        r#"create view "Sums" as with all_ as (select town, total from orders) select town, sum(total) as "Total" from all_ group by town"#,
        "create view large as with all_ as (select * from sums where total > 8) select town from all_",
    ] {
        client.execute(Sql::new(statement)).await.unwrap();
    }
    (cluster, client)
}

#[tokio::test]
async fn a_view_is_listed_described_scanned_exported_and_joined() {
    let (cluster, _) = start().await;
    let listed = cluster.rows("table list").await;
    let kinds = Vec::from_iter(
        listed
            .iter()
            .map(|it| format!("{} {}", it["name"], it["partition"]).replace('"', "")),
    );
    assert_eq!(kinds, ["kv hash", "orders hash", "large view", "Sums view"]);
    let described = cluster.report("table describe Sums").await;
    assert_eq!(
        (&described["columns"][1]["name"], &described["reads"]),
        (&json!("Total"), &json!(["orders"]))
    );

    let scanned = cluster
        .rows("scan -t Sums --where 'total < 7.001' --columns town")
        .await;
    assert_eq!(scanned, [json!({"town": "Hull"})]);
    assert_eq!(
        cluster.report("scan -t Sums --count --limit 1").await["count"],
        1
    );
    cluster
        .run("scan -t Sums --eq Ely")
        .await
        .exits(2)
        .says("no key");
    assert_eq!(
        cluster.run("export -t large").await.exits(0).text(),
        "town\nEly\n"
    );
    let joined = cluster
        .rows("join orders Sums --on town --where 'id = 3' --columns id,Sums.total")
        .await;
    assert_eq!(joined, [json!({"id": 3, "Sums.Total": "7.00"})]);
    let small = cluster
        .rows("join Sums large --on town --type anti --columns town")
        .await;
    assert_eq!(small, [json!({"Sums.town": "Hull"})]);
    cluster
        .refuses(
            r#"put -t large --row '{"town":"York"}'"#,
            "TABLE_NOT_FOUND",
            "is a view",
        )
        .await;
}

#[tokio::test]
async fn a_view_follows_its_table_and_keeps_what_it_needs() {
    let (cluster, client) = start().await;
    for (statement, reason, mention) in [
        ("drop table orders", Reason::Refused, "view Sums"),
        (
            "create view v as select * from orders order by total",
            Reason::InvalidArgument,
            "keeps no order",
        ),
        (
            "create view v as select id, town from orders group by id",
            Reason::InvalidArgument,
            "table's key",
        ),
        ("drop view sums", Reason::Refused, "view large"),
        (
            "alter table orders drop column total",
            Reason::Refused,
            "view Sums",
        ),
        (
            "alter table orders alter total type float",
            Reason::Refused,
            "view Sums",
        ),
        ("create table large (a int)", Reason::AlreadyExists, "large"),
        (
            "create or replace view large as select town from large",
            Reason::InvalidArgument,
            "itself",
        ),
        ("delete from large", Reason::TableNotFound, "is a view"),
    ] {
        assert_refused(ask(&client, statement).await, reason, mention);
    }
    for command in [
        "table drop-column orders note",
        "table rename-column orders total amount",
        "table add-column orders 'total int default 1'",
        "table rename orders sales",
        "table repartition sales --key town,id --partition hash:town",
        "table create orders --columns 'town text, total int'",
    ] {
        cluster.run(command).await.exits(0);
        assert_eq!(
            lines_of(&client, "select * from sums").await,
            ["Ely|15.50", "Hull|7.00"],
            "{command}"
        );
    }
    let described = cluster.run("table describe Sums").await.exits(0).text();
    assert!(
        described.contains("total is now called amount"),
        "{described}"
    );
}

#[tokio::test]
async fn views_are_backed_up_with_their_tables() {
    let (cluster, _) = start().await;
    cluster
        .run("table rename-column orders total amount")
        .await
        .exits(0);
    assert_eq!(cluster.report("backup saved").await["views"], 2);
    let saved = cluster.path("saved").display().to_string();

    let target = Setup::nodes(1).start().await;
    target
        .run("sql 'create view large as select 1 as one'")
        .await
        .exits(0);
    target
        .refuses(&format!("restore {saved}"), "ALREADY_EXISTS", "view large")
        .await;
    assert_eq!(target.rows("table list").await.len(), 2);
    target.run("sql 'drop view large'").await.exits(0);
    assert_eq!(
        target.report(&format!("restore {saved} --table kv")).await["views"],
        0
    );
    assert_eq!(
        target
            .report(&format!("restore {saved} --table orders"))
            .await["views"],
        2
    );
    assert_eq!(
        target.rows("sql 'select * from large'").await,
        [json!({"town": "Ely"})]
    );
    assert_eq!(
        target.client().await.views().await,
        cluster.client().await.views().await
    );
}

#[tokio::test]
async fn a_table_from_a_query_is_whole_or_absent() {
    let (cluster, client) = start().await;
    let series =
        "create table many as select n, n % 7 as rest from generate_series(1, 50000) as s(n)";
    assert_eq!(client.execute(Sql::new(series)).await.unwrap(), 50_000);
    client
        .execute(Sql::new("alter table many add primary key (n)"))
        .await
        .unwrap();
    assert_eq!(
        lines_of(&client, "select count(*), sum(n) from many").await,
        ["50000|1250025000"]
    );
    assert_eq!(cluster.report("get -t many 9").await["rest"], 2);

    let broken = ask(
        &client,
        "create table broken as select 1 / (n - 49999) as q from many",
    )
    .await;
    assert_refused(broken, Reason::InvalidArgument, "zero");
    assert!(
        client
            .tables()
            .await
            .unwrap()
            .iter()
            .all(|it| it.name() != "broken")
    );
}

#[tokio::test]
async fn a_transaction_sees_one_definition_of_a_view() {
    let (_cluster, client) = start().await;
    let unused = "create view one as with idle as (select note from orders) select 1 as n";
    client.execute(Sql::new(unused)).await.unwrap();
    client
        .execute(Sql::new("create view outer_ as select n from one"))
        .await
        .unwrap();
    let mut session = client.session();
    for step in ["begin", "select * from outer_"] {
        session.sql(Sql::new(step)).await.unwrap();
    }
    client
        .execute(Sql::new("create or replace view one as select 2 as n"))
        .await
        .unwrap();
    assert_refused(
        session.sql(Sql::new("select * from outer_")).await,
        Reason::SerializationFailure,
        "view one",
    );
    assert_eq!(lines_of(&client, "select * from outer_").await, ["2"]);
}
