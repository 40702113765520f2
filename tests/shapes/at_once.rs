//! The changes that touch only the catalog.

use serde_json::json;
use withy_client::{
    Alteration, Check, Condition, IndexKind, IndexSpec, Reason, Row, Scan, Value, parse_columns,
};

use super::{HASHED, lines, rename_column};
use crate::harness::{
    Setup, alter, assert_refused, build_index, check_lookups, create_items, fill, index_sizes, key,
};

#[tokio::test]
async fn names_change_and_indexes_and_checks_follow() {
    let mut cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    create_items(&client, "items", HASHED, 30).await;
    index_sizes(&client, "items").await;
    let positive = Alteration::AddCheck(Check::from("positive: size >= 0"));
    alter(&client, "items", [positive]).await.unwrap();

    let opened = client.index("items_hash").await.unwrap();
    cluster.run("table rename items goods").await.exits(0);
    assert_eq!(opened.count(Scan::default().equal(1)).await, Ok(3));
    check_lookups(&client, "goods", 0..3).await;
    cluster
        .refuses("scan -t items", "TABLE_NOT_FOUND", "renamed to goods")
        .await;
    cluster
        .run("table rename-column goods size width")
        .await
        .exits(0);
    cluster
        .run("table rename-column goods id code")
        .await
        .exits(0);
    cluster
        .run("scan -t goods --columns size")
        .await
        .exits(2)
        .says("renamed to width");
    cluster
        .refuses(
            r#"put -t goods --row '{"code":"1","width":"-1"}'"#,
            "CHECK_VIOLATION",
            "positive",
        )
        .await;
    cluster
        .refuses("table rename goods KV", "ALREADY_EXISTS", "kv")
        .await;
    cluster
        .refuses(
            "table rename-column goods note WIDTH",
            "ALREADY_EXISTS",
            "WIDTH",
        )
        .await;

    cluster.kill_all();
    cluster.restart(&[0]).await;
    cluster.healthy().await;
    let found = cluster
        .rows("find --index items_hash --eq 4 --limit 1")
        .await;
    assert_eq!(found, [json!({"code": 4, "width": 4, "note": "item 4"})]);
    let described = cluster.report("table describe goods").await;
    assert_eq!(described["key"], json!(["code"]));
    assert_eq!(described["checks"][0]["expression"], "width >= 0");
    cluster.verified().await;
}

#[tokio::test]
async fn a_dropped_column_never_shows_through_one_that_takes_its_name() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    create_items(&client, "items", HASHED, 2).await;
    cluster.run("table drop-column items size").await.exits(0);
    let again = parse_columns("size text default 'new'").unwrap().remove(0);
    let table = alter(&client, "items", [Alteration::AddColumn(again)])
        .await
        .unwrap();
    let row = Row::from([("id", Value::Int(2)), ("size", "large".into())]);
    table.put(row, Condition::default()).await.unwrap();
    let expected = ["0|item 0|new", "1|item 1|new", "2|NULL|large"];
    assert_eq!(lines(&table).await, expected);
    assert_eq!(
        table.get(key(0)).await.unwrap().unwrap().names()[..],
        ["id", "note", "size"]
    );

    // Every path that writes whole rows must leave the gap.
    std::fs::write(cluster.path("more.csv"), "size,id,note\nsmall,3,x\n").unwrap();
    cluster.run("import more.csv --table items").await.exits(0);
    cluster.run("backup saved").await.exits(0);
    cluster
        .run("restore saved --table items --as copy")
        .await
        .exits(0);
    let exported = cluster.run("export -t copy").await.exits(0).text();
    let expected = "id,note,size\n0,item 0,new\n1,item 1,new\n2,,large\n3,x,small\n";
    assert_eq!(exported, expected);
}

#[tokio::test]
async fn a_drop_names_what_needs_the_column() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let create =
        "table create t --columns 'id int, a int, b int, c int' --key id --check 'small: c < 9'";
    cluster.run(create).await.exits(0);
    let index = IndexSpec::new("by_a", "t", &["a"], IndexKind::GlobalHash).include("b");
    build_index(&client, index).await.unwrap();
    for (column, needed_by) in [
        ("id", "the key"),
        ("a", "by_a"),
        ("b", "by_a"),
        ("c", "small"),
    ] {
        cluster
            .refuses(
                &format!("table drop-column t {column}"),
                "REFUSED",
                needed_by,
            )
            .await;
    }
    // Nothing of a refused list is made.
    let both = [
        rename_column("a", "z"),
        Alteration::DropColumn("c".to_owned()),
    ];
    assert_refused(alter(&client, "t", both).await, Reason::Refused, "small");
    assert_eq!(
        cluster.report("table describe t").await["columns"][1]["name"],
        "a"
    );
}

#[tokio::test]
async fn the_space_of_a_dropped_column_comes_back_and_versions_stay() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let table = fill(&client, "wide", HASHED, 2_000).await;
    let version = table.get(key(7)).await.unwrap().unwrap().version();
    cluster
        .view_where("the rows are counted", |it| it.bytes() > 2_000_000)
        .await;
    cluster.run("table drop-column wide noise").await.exits(0);
    cluster
        .view_where("the values are gone", |it| it.bytes() < 100_000)
        .await;
    assert_eq!(table.get(key(7)).await.unwrap().unwrap().version(), version);
    assert_eq!(lines(&table).await.len(), 2_000);
    cluster.verified().await;
}
