//! `txn`, `index`, `find` and `verify` as scripts use them: exit statuses and JSON fields.

use std::fs;

use serde_json::{Value as Json, json};
use withy_client::Partitioning;

use crate::harness::{Cluster, Hold, Output, Setup, create_items, finish_build, stored_size};

async fn txn(cluster: &Cluster, request: &Json) -> Output {
    cluster
        .run_with_input("txn --output json", request.to_string().as_bytes())
        .await
}

#[tokio::test]
async fn txn_reads_a_file_or_stdin_and_says_which_condition_failed() {
    let cluster = Setup::nodes(1).start().await;
    let table = create_items(
        &cluster.client().await,
        "items",
        Partitioning::Hash(Vec::new()),
        10,
    )
    .await;
    let version = cluster.report("get --table items 2").await["_version"].clone();
    let request = json!({
        "if": [
            {"table": "items", "key": [1], "exists": true},
            {"table": "items", "key": [2], "version": version},
            {"table": "items", "key": [5], "where": "size >= 5"},
        ],
        "then": [
            {"update": {"table": "items", "key": [5], "add": {"size": -3}, "set": {"note": "paid"}}},
            {"get": {"table": "items", "key": [5]}},
            {"put": {"table": "items", "row": {"id": 20, "size": 3}}},
            {"get": {"table": "items", "key": [20]}},
            {"delete": {"table": "items", "key": [6]}},
        ],
    });
    fs::write(cluster.path("pay.json"), request.to_string()).unwrap();

    let done = cluster.report("txn pay.json").await;
    assert!(
        done["committed"] == true && done.get("failed_condition") == Some(&Json::Null),
        "{done}"
    );
    let results = done["results"].as_array().unwrap();
    assert!(
        results.len() == 5 && results[0]["note"] == "paid" && results[3].is_null(),
        "{done}"
    );
    assert!(
        results[0]["size"] == 2 && results[1]["size"] == 5 && results[2]["size"] == 3,
        "{done}"
    );

    let failed = txn(&cluster, &request).await.exits(1).report();
    assert!(
        failed["committed"] == false && failed["failed_condition"] == 2,
        "{failed}"
    );
    for (operation, status, reason) in [
        (
            json!({"update": {"table": "items", "key": [6], "add": {"size": 1}}}),
            1,
            "ROW_NOT_FOUND",
        ),
        (
            json!({"get": {"table": "nothing", "key": [1]}}),
            1,
            "TABLE_NOT_FOUND",
        ),
        (
            json!({"get": {"table": "items", "key": ["one"]}}),
            2,
            "INVALID_ARGUMENT",
        ),
        (
            json!({"rename": {"table": "items", "key": [1]}}),
            2,
            "INVALID_ARGUMENT",
        ),
    ] {
        let request = json!({"then": [{"delete": {"table": "items", "key": [5]}}, operation]});
        assert_eq!(
            txn(&cluster, &request).await.exits(status).error()["reason"],
            reason,
            "{request}"
        );
    }
    cluster.run_with_input("txn", b"{").await.exits(2);
    for (id, size) in [(5, Some(2)), (6, None), (20, Some(3))] {
        assert_eq!(stored_size(&table, id).await, size, "row {id}");
    }
}

async fn ready_indexes(cluster: &Cluster) -> Vec<Json> {
    let listed = cluster.rows("index list").await;
    listed
        .iter()
        .filter(|index| index["state"] == "ready")
        .map(|index| index["name"].clone())
        .collect()
}

#[tokio::test]
async fn indexes_are_created_read_verified_and_dropped() {
    let cluster = Setup::nodes(1).faults().start().await;
    let client = cluster.client().await;
    create_items(&client, "items", Partitioning::Hash(Vec::new()), 30).await;
    cluster
        .run("index create beside --table items --on size --local")
        .await
        .exits(0);
    cluster
        .run("index create hashed --table items --on size --global --include note")
        .await
        .exits(0);

    let hold = Hold::at("build-start", &cluster.nodes);
    let create = "index create ranged --table items --on note --global --partition range --unique --rate 0 --no-wait";
    cluster.run(create).await.exits(0);
    hold.reached().await;
    cluster
        .refuses(
            "find --index ranged --prefix item",
            "INDEX_NOT_READY",
            "ranged",
        )
        .await;
    drop(hold);
    finish_build(&client, "ranged").await.unwrap();
    assert_eq!(
        ready_indexes(&cluster).await,
        ["beside", "hashed", "ranged"]
    );

    for (flags, ids) in [
        ("hashed --eq 3", vec![3, 13, 23]),
        ("hashed --eq -3", vec![]),
        (
            "hashed --eq 3 --where 'id > 3' --reverse --snapshot",
            vec![23, 13],
        ),
        ("beside --from 8 --page-size 1", vec![8, 18, 28, 9, 19, 29]),
        (
            "beside --from -1 --to 2 --reverse --limit 4",
            vec![21, 11, 1, 20],
        ),
        ("ranged --prefix 'item 2' --limit 3", vec![2, 20, 21]),
    ] {
        let expected: Vec<Json> = ids.into_iter().map(|id: i64| json!({"id": id})).collect();
        assert_eq!(
            cluster
                .rows(&format!("find --index {flags} --columns id"))
                .await,
            expected,
            "{flags}"
        );
    }
    assert_eq!(
        cluster.report("find --index beside --to 5 --count").await["count"],
        15
    );
    let found = cluster
        .run("find --index hashed --eq 3 --stats --output json")
        .await
        .exits(0);
    assert_eq!(
        found.rows()[0],
        json!({"id": 3, "size": 3, "note": "item 3"})
    );
    let stats = found.error();
    assert!(
        stats["nodes_contacted"] == 1 && stats["index_partitions_read"] == 1,
        "{stats}"
    );

    cluster
        .refuses(
            r#"put --table items --row '{"id": 99, "note": "item 3"}'"#,
            "UNIQUE_VIOLATION",
            "item 3",
        )
        .await;
    cluster
        .refuses(
            "index create twice --table items --on size --global --unique",
            "UNIQUE_VIOLATION",
            "twice",
        )
        .await;
    cluster
        .refuses("find --index nothing --eq 1", "INDEX_NOT_FOUND", "nothing")
        .await;
    cluster
        .refuses("verify --table nothing", "TABLE_NOT_FOUND", "nothing")
        .await;
    cluster
        .run("index create other --table items --on size --local --unique")
        .await
        .exits(2)
        .says("--global");
    cluster
        .run("index create other --table items --on size")
        .await
        .exits(2)
        .says("--local");
    cluster
        .run("find --index hashed --from 3")
        .await
        .exits(2)
        .says("range");

    cluster.run("index drop beside").await.exits(0);
    cluster
        .refuses("find --index beside --eq 1", "INDEX_NOT_FOUND", "beside")
        .await;
    assert_eq!(ready_indexes(&cluster).await, ["hashed", "ranged"]);
    let report = cluster.report("verify --table items").await;
    assert!(
        report["clean"] == true && report["differences"] == json!([]),
        "{report}"
    );
    assert!(
        report["indexes"] == 2 && report["entries"] == 60,
        "{report}"
    );
    assert!(!cluster.run("verify").await.exits(0).text().is_empty());
}
