//! Creating, changing and dropping tables, and where their rows lie.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use withy_client::{
    Client, Condition, Partitioning, Reason, Row, Scan, TableSpec, Txn, Update, Value, Write,
    parse_columns,
};
use withy_proto::v1::{self, catalog_client::CatalogClient};

use crate::harness::{
    Setup, assert_refused, create_table, ensure, eventually, on_both_engines, put_all, scan_values,
};

on_both_engines!(definitions_can_be_made_changed_and_dropped);

const TOWNS: [&str; 4] = ["Bath", "Hull", "Leeds", "York"];

#[tokio::test]
async fn each_partitioning_places_rows_its_own_way() {
    let cluster = Setup::nodes(3).flag("--partitions", "16").start().await;
    let client = cluster.client().await;

    let hashed = fill_partitions(&client, "hashed", Partitioning::Hash(Vec::new())).await;
    assert!(hashed.len() == 16 && !hashed.contains(&0), "{hashed:?}");
    let by_town = fill_partitions(
        &client,
        "by_town",
        Partitioning::Hash(vec!["town".to_owned()]),
    )
    .await;
    assert!(
        by_town.iter().all(|rows| rows.is_multiple_of(80)),
        "{by_town:?}"
    );
    let ranges = Partitioning::Range(vec!["Hull".into(), "M".into()]);
    assert_eq!(
        fill_partitions(&client, "ranged", ranges).await,
        [80, 160, 80]
    );
    assert_eq!(
        fill_partitions(&client, "dealt", Partitioning::RoundRobin).await,
        [20; 16]
    );
    assert_eq!(
        fill_partitions(&client, "everywhere", Partitioning::Replicated).await,
        [320]
    );

    for name in ["hashed", "by_town", "ranged", "everywhere"] {
        let table = client.table(name).await.unwrap();
        let key = vec![Value::from("Leeds"), Value::Int(7)];
        let row = table.get(key.clone()).await.unwrap().unwrap();
        assert_eq!(row.get("visits"), Some(&Value::Int(70)), "in {name}");
        assert_eq!(table.locate(key).await.unwrap().nodes.len(), 3, "in {name}");
        assert_refused(
            table.get(vec!["Leeds".into()]).await,
            Reason::InvalidArgument,
            "key",
        );
    }
    let range = client
        .table("ranged")
        .await
        .unwrap()
        .locate(vec!["Hull".into()])
        .await
        .unwrap();
    assert_eq!(
        (range.from, range.to),
        (vec![Value::from("Hull")], vec![Value::from("M")])
    );

    // A round-robin row is known by an id that shows only when asked for.
    let dealt = client.table("dealt").await.unwrap();
    let mut scan = Scan::default().limit(1);
    let first = scan_values(&dealt, scan.clone()).await.remove(0);
    assert_eq!(first.len(), 3);
    scan.columns = vec!["_id".to_owned()];
    let id = scan_values(&dealt, scan).await.remove(0);
    assert_eq!(
        dealt.get(id).await.unwrap().unwrap().get("day"),
        Some(&first[1])
    );
}

/// Puts 80 rows for each town in a new table, and returns how many each partition got.
async fn fill_partitions(client: &Client, name: &str, partitioning: Partitioning) -> Vec<u64> {
    let key: &[&str] = if partitioning == Partitioning::RoundRobin {
        &[]
    } else {
        &["town", "day"]
    };
    let table = create_table(
        client,
        name,
        "town text, day int, visits int",
        key,
        partitioning,
    )
    .await;
    let row = |town: &str, day: i64| {
        Row::from([
            ("town", Value::from(town)),
            ("day", Value::Int(day)),
            ("visits", Value::Int(day * 10)),
        ])
    };
    put_all(
        &table,
        TOWNS
            .into_iter()
            .flat_map(|town| (0..80).map(move |day| row(town, day))),
    )
    .await;
    assert_eq!(table.count(Scan::default()).await.unwrap(), 320);
    eventually("the partitions report every row", async || {
        let rows: Vec<u64> = table
            .partitions()
            .await?
            .iter()
            .map(|partition| partition.rows)
            .collect();
        ensure(rows.iter().sum::<u64>() == 320, (name, &rows))?;
        Ok(rows)
    })
    .await
}

async fn definitions_can_be_made_changed_and_dropped(engine: &str) {
    let mut cluster = Setup::nodes(3).engine(engine).start().await;
    let client = cluster.client().await;
    defaults_fill_what_a_put_leaves_out(&client).await;
    stored_rows_read_an_added_column(&client).await;
    a_table_made_again_starts_empty(&client).await;

    let before = client.tables().await.unwrap();
    let names: Vec<_> = before.iter().map(|table| table.name()).collect();
    assert_eq!(names, ["kv", "orders", "scratch", "towns"]);
    cluster.kill_all();
    cluster.restart(&[0, 1, 2]).await;
    assert_eq!(client.tables().await.unwrap(), before);
    assert_eq!(
        client
            .table("scratch")
            .await
            .unwrap()
            .count(Scan::default())
            .await
            .unwrap(),
        1
    );
}

fn now_micros() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_micros() as i64
}

async fn defaults_fill_what_a_put_leaves_out(client: &Client) {
    let columns = "id uuid default uuid(), item text not null, amount int default 1, at timestamp default now()";
    let orders = create_table(
        client,
        "orders",
        columns,
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    let put = async |row: Row| orders.put(row, Condition::default()).await;

    let began = now_micros();
    let tea = put(Row::from([("item", Value::from("tea"))]))
        .await
        .unwrap();
    let [Value::Uuid(id), _, Value::Int(1), Value::Timestamp(at)] = tea.values() else {
        panic!("stored {tea:?}")
    };
    assert!((began..=now_micros()).contains(at), "{at} is not now");
    assert_eq!(
        orders.get(vec![Value::Uuid(*id)]).await.unwrap().as_ref(),
        Some(&tea)
    );

    let jam = put(Row::from([
        ("ITEM", Value::from("jam")),
        ("amount", Value::Null),
    ]))
    .await
    .unwrap();
    assert_ne!(jam.get("id"), tea.get("id"));
    assert_eq!(jam.get("amount"), Some(&Value::Null));

    assert_refused(
        put(Row::from([("amount", Value::Int(2))])).await,
        Reason::InvalidArgument,
        "item",
    );
    let mistyped = Row::from([
        ("item", Value::from("tea")),
        ("amount", Value::from("lots")),
    ]);
    assert_refused(put(mistyped).await, Reason::InvalidArgument, "amount");
    let unknown = Row::from([
        ("item", Value::from("tea")),
        ("colour", Value::from("green")),
    ]);
    assert_refused(put(unknown).await, Reason::ColumnNotFound, "colour");
    let unset = orders.update(
        vec![Value::Uuid(*id)],
        Update::default().set("item", Value::Null),
        Condition::default(),
    );
    assert_refused(unset.await, Reason::InvalidArgument, "item");
    assert_eq!(orders.count(Scan::default()).await.unwrap(), 2);
}

async fn stored_rows_read_an_added_column(client: &Client) {
    let towns = create_table(
        client,
        "towns",
        "name text",
        &["name"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    put_all(
        &towns,
        TOWNS.map(|name| Row::from([("name", Value::from(name))])),
    )
    .await;
    let add = async |column: &str| {
        client
            .add_column("towns", parse_columns(column).unwrap().remove(0))
            .await
    };

    add("size int not null default 7").await.unwrap();
    add("motto text").await.unwrap();
    assert_refused(add("Size float").await, Reason::AlreadyExists, "Size");
    assert_refused(
        add("mayor text not null").await,
        Reason::InvalidArgument,
        "default",
    );

    // The handle was made before the columns.
    let change = Update::default().plus("size", 1).set("motto", "onward");
    towns
        .update(vec!["Hull".into()], change, Condition::default())
        .await
        .unwrap();
    let expected = [
        vec![Value::from("Bath"), Value::Int(7), Value::Null],
        vec![Value::from("Hull"), Value::Int(8), Value::from("onward")],
    ];
    assert_eq!(scan_values(&towns, Scan::default().to("I")).await, expected);
    assert_eq!(
        towns
            .count(Scan::default().filter("size = 7".parse().unwrap()))
            .await
            .unwrap(),
        3
    );
}

async fn a_table_made_again_starts_empty(client: &Client) {
    let row = |id: i64| Row::from([("id", Value::Int(id))]);
    for partitioning in [
        Partitioning::Range(vec![Value::Int(20)]),
        Partitioning::Replicated,
    ] {
        let scratch = create_table(client, "scratch", "id int", &["id"], partitioning).await;
        assert_eq!(scratch.count(Scan::default()).await.unwrap(), 0);
        put_all(&scratch, (0..50).map(row)).await;
        for name in ["scratch", "Scratch"] {
            let twin = TableSpec::new(name, parse_columns("other text").unwrap(), &["other"]);
            assert_refused(
                client.create_table(twin).await,
                Reason::AlreadyExists,
                "scratch",
            );
        }

        client.drop_table("scratch").await.unwrap();
        assert_refused(
            scratch.get(vec![Value::Int(1)]).await,
            Reason::TableNotFound,
            "scratch",
        );
        assert_refused(
            scratch.put(row(1), Condition::default()).await,
            Reason::TableNotFound,
            "scratch",
        );
    }
    assert_refused(
        client.drop_table("scratch").await,
        Reason::TableNotFound,
        "scratch",
    );
    assert_refused(client.drop_table("kv").await, Reason::InvalidArgument, "kv");

    let scratch = create_table(
        client,
        "scratch",
        "id int",
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    scratch.put(row(7), Condition::absent()).await.unwrap();
    assert_eq!(
        scan_values(&scratch, Scan::default()).await,
        [[Value::Int(7)]]
    );
}

fn code(code: &str, label: &str) -> Row {
    Row::from([("code", Value::from(code)), ("label", Value::from(label))])
}

#[tokio::test]
async fn no_write_stores_more_than_a_varchar_holds() {
    let cluster = Setup::nodes(1).flag("--partitions", "6").start().await;
    let client = cluster.client().await;
    cluster
        .run("table create codes --columns 'code varchar(3), label varchar(3)' --key code")
        .await
        .exits(0);
    let codes = client.table("codes").await.unwrap();
    codes
        .put(code("abc", "äöü"), Condition::default())
        .await
        .unwrap();

    let too_long = |result: withy_client::Result<()>| {
        assert_refused(result, Reason::InvalidArgument, "varchar(3)")
    };
    for row in [code("abcd", "x"), code("x", "abcd")] {
        too_long(codes.put(row.clone(), Condition::default()).await.map(drop));
        too_long(
            codes
                .batch_write(vec![Write::Put(row.clone(), Condition::default())])
                .await
                .remove(0)
                .map(drop),
        );
        too_long(client.txn(Txn::default().put("codes", row)).await.map(drop));
    }
    let relabel = || Update::default().set("label", "abcd");
    too_long(
        codes
            .update(vec!["abc".into()], relabel(), Condition::default())
            .await
            .map(drop),
    );
    too_long(
        client
            .txn(Txn::default().update("codes", vec!["abc".into()], relabel()))
            .await
            .map(drop),
    );
    too_long(
        client
            .add_column(
                "codes",
                parse_columns("more varchar(3) default abcd")
                    .unwrap()
                    .remove(0),
            )
            .await
            .map(drop),
    );
    fs::write(cluster.path("codes.csv"), "code,label\nok,yes\nbad,abcd\n").unwrap();
    cluster
        .run("import codes.csv --table codes")
        .await
        .exits(2)
        .says("line 3")
        .says("varchar(3)");
    #[cfg(feature = "sql")]
    cluster
        .run(r#"sql "insert into codes values ('x', 'abcd')""#)
        .await
        .exits(2)
        .says("varchar(3)");
    assert_eq!(
        scan_values(&codes, Scan::default()).await,
        [code("abc", "äöü").into_values()]
    );

    // What is too long to store can still be looked for.
    assert_eq!(codes.get(vec!["abcd".into()]).await, Ok(None));
    assert_eq!(
        codes
            .delete(vec!["abcd".into()], Condition::default())
            .await,
        Ok(false)
    );
    assert_eq!(codes.count(Scan::default().prefix("abcd")).await, Ok(0));
    assert_eq!(codes.count(Scan::default().to("abcd")).await, Ok(1));
    assert_eq!(
        codes
            .count(Scan::default().filter("label = abcd".parse().unwrap()))
            .await,
        Ok(0)
    );

    client
        .add_column("codes", parse_columns("more varchar(3)").unwrap().remove(0))
        .await
        .unwrap();
    let more = Update::default().set("more", "abcd");
    too_long(
        codes
            .update(vec!["abc".into()], more, Condition::default())
            .await
            .map(drop),
    );
}

#[tokio::test]
async fn a_varchar_is_described_backed_up_and_sent_as_text() {
    let cluster = Setup::nodes(1).flag("--partitions", "6").start().await;
    let client = cluster.client().await;
    let columns = "code varchar(3), label varchar(5)";
    let codes = create_table(
        &client,
        "codes",
        columns,
        &["code"],
        Partitioning::Range(Vec::new()),
    )
    .await;
    put_all(&codes, [code("abc", "first")]).await;
    // A restore makes this a split point of the new table.
    codes.split(vec!["longer".into()]).await.unwrap();
    cluster.run("backup saved --timeout 90s").await.exits(0);
    // The first release knows no such type, so it refuses the backup.
    assert!(
        fs::read_to_string(cluster.path("saved/manifest.json"))
            .unwrap()
            .contains(r#""label varchar(5)""#)
    );
    client.drop_table("codes").await.unwrap();
    cluster.run("restore saved --timeout 90s").await.exits(0);

    assert_eq!(
        cluster.report("table describe codes").await["columns"][1]["type"],
        "varchar(5)"
    );
    let codes = client.table("codes").await.unwrap();
    assert_eq!(
        scan_values(&codes, Scan::default()).await,
        [code("abc", "first").into_values()]
    );
    assert_refused(
        codes.put(code("abc", "second"), Condition::default()).await,
        Reason::InvalidArgument,
        "label",
    );
    let mut catalog = CatalogClient::new(cluster.nodes[0].channel().await);
    let sent = catalog
        .get_table(v1::GetTableRequest {
            max_staleness: None,
            name: "codes".to_owned(),
        })
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        (sent.columns[1].r#type.as_str(), sent.columns[1].max_chars),
        ("text", Some(5))
    );
}
