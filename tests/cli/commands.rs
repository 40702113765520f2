//! The command line as scripts use it: exit statuses, JSON fields, stdin and pipes.

use std::fs;

use serde_json::{Value as Json, json};
use tokio::io::AsyncReadExt;
use withy_client::{Row, Value};

use crate::harness::{Output, Setup, ensure, eventually, put_all, withy};

#[tokio::test]
async fn plain_values_come_back_as_they_were_put() {
    let cluster = Setup::nodes(1).start().await;
    cluster.run("put greeting 'hello there'").await.exits(0);
    assert_eq!(
        cluster.run("get greeting").await.exits(0).text(),
        "hello there"
    );
    let row = cluster.report("get greeting").await;
    assert_eq!(
        (&row["key"], &row["value"]),
        (&json!("greeting"), &json!("aGVsbG8gdGhlcmU="))
    );
    assert!(row["_version"].as_u64().unwrap() > 0);

    let binary = b"\0\xff\r\n\x1b two lines\n";
    cluster
        .run_with_input("put binary -", binary)
        .await
        .exits(0);
    assert_eq!(
        cluster
            .client()
            .await
            .get("binary")
            .await
            .unwrap()
            .unwrap()
            .value,
        binary
    );
    assert_eq!(cluster.run("get binary").await.exits(0).stdout, binary);

    cluster.run("delete greeting").await.exits(0);
    assert_eq!(cluster.run("get greeting").await.exits(1).text(), "");
}

#[tokio::test]
async fn failures_have_their_exit_status_and_reason() {
    let mut cluster = Setup::nodes(1).start().await;
    cluster
        .run("table create towns --columns 'id int, size int' --key id")
        .await
        .exits(0);
    cluster
        .run(r#"put --table towns --row '{"id": 1, "size": 1}'"#)
        .await
        .exits(0);
    for (line, status, code, reason) in [
        ("get --table towns 2", 1, "NOT_FOUND", "ROW_NOT_FOUND"),
        (
            "update --table towns 2 --add size=1",
            1,
            "NOT_FOUND",
            "ROW_NOT_FOUND",
        ),
        ("scan --table cities", 1, "NOT_FOUND", "TABLE_NOT_FOUND"),
        (
            r#"put --table towns --row '{"id": 1}' --if-absent"#,
            1,
            "FAILED_PRECONDITION",
            "CONDITION_FAILED",
        ),
        (
            "delete --table towns 1 --if-version 1",
            1,
            "FAILED_PRECONDITION",
            "CONDITION_FAILED",
        ),
        (
            "table create towns --columns 'id int'",
            1,
            "ALREADY_EXISTS",
            "ALREADY_EXISTS",
        ),
        (
            "get --table towns one",
            2,
            "INVALID_ARGUMENT",
            "INVALID_ARGUMENT",
        ),
        (
            "delete --table towns",
            2,
            "INVALID_ARGUMENT",
            "INVALID_ARGUMENT",
        ),
        (
            "scan --table towns --where 'colour = red'",
            2,
            "INVALID_ARGUMENT",
            "COLUMN_NOT_FOUND",
        ),
        (
            "update --table towns 1 --add size=9223372036854775807",
            2,
            "OUT_OF_RANGE",
            "OVERFLOW",
        ),
    ] {
        let output = cluster
            .run(&format!("{line} --output json"))
            .await
            .exits(status);
        let error = output.error();
        assert_eq!(
            (&error["code"], &error["reason"]),
            (&json!(code), &json!(reason)),
            "{output:?}"
        );
        assert!(
            error["message"].is_string() && output.stdout.is_empty(),
            "{output:?}"
        );
    }
    // An unset variable must not stand for `kv`.
    for line in [
        "delete --table '' --prefix a",
        "export --table ''",
        "import - --table ''",
    ] {
        cluster.run(line).await.exits(2).says("--table");
    }
    cluster
        .run("scan --no-such-flag")
        .await
        .exits(2)
        .says("--no-such-flag");
    assert_eq!(
        cluster.rows("scan --table towns").await,
        [json!({"id": 1, "size": 1})]
    );

    cluster.nodes[0].stop().await;
    cluster
        .run("get anything --timeout 300ms")
        .await
        .exits(3)
        .says(&cluster.nodes[0].address);
}

#[tokio::test]
async fn a_filter_means_what_it_looks_like_in_every_command() {
    let cluster = Setup::nodes(1).start().await;
    cluster
        .run("table create orders --columns 'id int, status text, note text' --key id")
        .await
        .exits(0);
    for (id, status) in [(1, "paid"), (2, "open"), (101, "paid"), (102, "open")] {
        cluster
            .run(&format!(
                "put --table orders --row '{}'",
                json!({"id": id, "status": status})
            ))
            .await
            .exits(0);
    }
    cluster
        .run("index create by_status --table orders --on status --local")
        .await
        .exits(0);
    let ids = async || -> Vec<Json> {
        cluster
            .rows("scan --table orders")
            .await
            .iter()
            .map(|row| row["id"].clone())
            .collect()
    };

    for (filter, advice) in [
        ("status != paid or id > 100", "once for each alternative"),
        ("status != note", "is a column"),
        ("status != null", "is not null"),
        ("status != ", "expected a value"),
        ("status != ‘paid’", "straight quotes"),
    ] {
        for command in [
            "delete --table orders",
            "scan --table orders",
            "find --index by_status",
            "join orders orders --on id",
        ] {
            cluster
                .run(&format!(r#"{command} --where "{filter}""#))
                .await
                .exits(2)
                .says(advice);
        }
    }
    assert_eq!(ids().await, [1, 2, 101, 102]);

    let unless_paid = |id: i64| {
        let check = json!({"table": "orders", "key": [id], "where": "status != 'paid' and id > 0"});
        json!({"if": [check], "then": [{"get": {"table": "orders", "key": [id]}}]}).to_string()
    };
    cluster
        .run_with_input("txn", unless_paid(1).as_bytes())
        .await
        .exits(1);
    cluster
        .run_with_input("txn", unless_paid(2).as_bytes())
        .await
        .exits(0);
    assert_eq!(
        cluster
            .report(r#"find --index by_status --where "status = 'paid'" --count"#)
            .await["count"],
        2
    );

    cluster
        .report("delete --table orders --where 'status != paid and id > 100'")
        .await;
    assert_eq!(ids().await, [1, 2, 101]);
    cluster
        .report(r#"delete --table orders --where "status != 'paid'""#)
        .await;
    assert_eq!(ids().await, [1, 101]);

    assert_eq!(
        cluster
            .report(r#"update --table orders 1 --set "note = 'it''s in'""#)
            .await["note"],
        "it's in"
    );
    cluster
        .run("update --table orders 1 --set 'note=late, status=open'")
        .await
        .exits(2)
        .says("one column");
}

fn without_version(mut row: Json) -> Json {
    assert!(
        row.as_object_mut()
            .unwrap()
            .remove("_version")
            .is_some_and(|version| version.is_u64()),
        "{row}"
    );
    row
}

#[tokio::test]
async fn typed_rows_take_negative_arguments() {
    let cluster = Setup::nodes(1).start().await;
    let create =
        "table create depths --columns 'level int, heat float, note text default none' --key level";
    cluster
        .run(&format!(
            "{create} --partition range --split-at -2 --split-at 1"
        ))
        .await
        .exits(0);
    for level in -3..=2 {
        let row = cluster
            .report(&format!(
                "put --table depths --row '{}'",
                json!({"level": level, "heat": -0.5})
            ))
            .await;
        assert_eq!(
            without_version(row),
            json!({"level": level, "heat": -0.5, "note": "none"})
        );
    }

    let version = cluster.report("get --table depths -3").await["_version"].clone();
    let update =
        format!("update --table depths -3 --add heat=-1 --unset note --if-version {version}");
    assert_eq!(
        without_version(cluster.report(&update).await),
        json!({"level": -3, "heat": -1.5, "note": null})
    );
    cluster.run(&update).await.exits(1);
    assert_eq!(
        cluster
            .report("update --table depths 2 --set heat=-Infinity")
            .await["heat"],
        "-Infinity"
    );

    for flags in [
        "--from \"'-2'\"",
        "--to '\"1\"'",
        "--eq \"'1'\"",
        "--prefix \"'a'\"",
    ] {
        cluster
            .run(&format!("delete --table depths {flags}"))
            .await
            .exits(2)
            .says("leave the quotes out");
    }
    for flags in ["--unordered --reverse", "--count --columns level"] {
        cluster
            .run(&format!("scan --table depths {flags}"))
            .await
            .exits(2)
            .says("cannot be used with");
    }
    let levels = cluster
        .rows("scan --table depths --from -2 --to 1 --reverse --limit 2 --columns level")
        .await;
    assert_eq!(levels, [json!({"level": 0}), json!({"level": -1})]);
    assert_eq!(
        cluster
            .run("scan --table depths --eq -3 --output csv")
            .await
            .exits(0)
            .text(),
        "level,heat,note\n-3,-1.5,\n"
    );
    assert_eq!(
        cluster
            .report("scan --table depths --where 'heat < -1' --count")
            .await["count"],
        2
    );
    assert_eq!(
        cluster.report("partition locate --table depths -1").await["rows"],
        3
    );

    cluster.run("delete --table depths -1").await.exits(0);
    assert_eq!(
        cluster
            .report("delete --table depths --where 'note is not null'")
            .await["count"],
        4
    );
    assert_eq!(
        cluster.rows("scan --table depths --columns level").await,
        [json!({"level": -3})]
    );
}

#[tokio::test]
async fn reports_describe_the_cluster() {
    let cluster = Setup::nodes(3).flag("--partitions", "12").start().await;
    cluster.run("put colour green").await.exits(0);

    let status = cluster.report("status --wait").await;
    assert_eq!(status["cluster_id"], cluster.nodes[0].cluster_id.as_str());
    assert_eq!(status["healthy"], true);
    assert_eq!(status["can_lose"], 1);
    assert_eq!(status["unavailable_groups"], 0);
    assert!(status["balanced"].is_boolean(), "{status}");
    for (index, node) in cluster.nodes.iter().enumerate() {
        let shown = &status["nodes"][index];
        let fields = json!([
            shown["name"],
            shown["address"],
            shown["state"],
            shown["partitions"]
        ]);
        assert_eq!(fields, json!([node.name, node.address, "up", 12]));
        assert!(
            shown["leaders"].is_u64() && shown["bytes"].is_u64(),
            "{shown}"
        );
    }
    eventually("every node leads a group", async || {
        let nodes = cluster.healthy().await.nodes;
        ensure(nodes.iter().all(|node| node.leaders > 0), &nodes)
    })
    .await;

    let partitions = cluster.rows("partition list --table kv").await;
    assert_eq!(partitions.len(), 12);
    let holding: Vec<_> = partitions
        .iter()
        .filter(|partition| partition["rows"] != 0)
        .collect();
    let [partition] = holding[..] else {
        panic!("one row lies in {holding:?}")
    };
    assert_eq!(
        partition["id"],
        cluster.report("partition locate --table kv colour").await["id"]
    );
    assert_eq!(partition["nodes"].as_array().unwrap().len(), 3);
    assert!(
        partition["group"].is_u64() && partition["bytes"].as_u64() > Some(0),
        "{partition}"
    );
}

#[tokio::test]
async fn a_global_index_has_partitions_to_list_and_split() {
    let cluster = Setup::nodes(1).flag("--partitions", "6").start().await;
    cluster
        .run("table create towns --columns 'id int, size int, name text' --key id")
        .await
        .exits(0);
    for id in 0..10 {
        let row = json!({"id": id, "size": id * 10, "name": "a"});
        cluster
            .run(&format!("put --table towns --row '{row}'"))
            .await
            .exits(0);
    }
    // An index may have the name of a table.
    for index in [
        "towns --global --partition range",
        "hashed --global",
        "beside --local",
    ] {
        cluster
            .run(&format!(
                "index create {index} --table towns --on size,name"
            ))
            .await
            .exits(0);
    }

    for _ in 0..2 {
        cluster
            .run("partition split --index towns --at 30")
            .await
            .exits(0);
    }
    cluster
        .run("partition split --index towns --at 80 --at b")
        .await
        .exits(0);
    eventually("the ranges are listed with their entries", async || {
        let ranges = cluster.rows("partition list --index towns").await;
        let shown: Vec<_> = ranges
            .iter()
            .map(|range| json!([range["from"], range["rows"]]))
            .collect();
        ensure(
            shown == [json!([[], 3]), json!([[30], 6]), json!([[80, "b"], 1])],
            &ranges,
        )
    })
    .await;
    assert_eq!(
        cluster.report("find --index towns --from 20 --count").await["count"],
        8
    );

    let buckets = cluster.rows("partition list --index hashed").await;
    assert_eq!(buckets.len(), 6);
    assert_eq!(
        buckets
            .iter()
            .filter_map(|bucket| bucket["rows"].as_u64())
            .sum::<u64>(),
        10
    );
    cluster
        .run("partition split --index hashed --at 30")
        .await
        .exits(2)
        .says("not partitioned by range");
    cluster
        .run("partition list --index beside")
        .await
        .exits(2)
        .says("table towns");
    cluster
        .run("partition split --index towns --at many")
        .await
        .exits(2)
        .says("column size");
    cluster
        .refuses(
            "partition list --index nothing",
            "INDEX_NOT_FOUND",
            "nothing",
        )
        .await;
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let cluster = Setup::nodes(1).start().await;
    let kv = cluster.client().await.table("kv").await.unwrap();
    let row = |number: i32| {
        Row::from([
            ("key", Value::Text(number.to_string())),
            ("value", Value::Bytes(vec![7; 500])),
        ])
    };
    // Far more than a pipe holds.
    put_all(&kv, (0..3_000).map(row)).await;

    for line in [
        "scan",
        "scan --output json",
        "scan --output csv",
        "export --table kv",
    ] {
        let mut child = cluster.command(line).spawn().unwrap();
        child.stdout.take().unwrap().read_u8().await.unwrap();
        assert_eq!(Output::of(child, b"").await.exits(0).stderr, "");
    }
}

#[tokio::test]
async fn describe_prints_the_command_that_makes_the_table() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let columns = r#""shop name" text, day int, price decimal(6,2) not null default 1.50, motto text default 'it''s, ok',
        tag uuid default uuid(), at timestamp default now()"#;
    for layout in [
        "--key 'shop name,day' --partition 'hash:shop name'",
        "--key day --partition range --split-at -5 --split-at 10",
        "--key day --partition replicated",
        "",
    ] {
        let create = format!(
            "table create sales --columns {} {layout}",
            shlex::try_quote(columns).unwrap()
        );
        cluster.run(&create).await.exits(0);
        let original = client.table("sales").await.unwrap();
        let described = cluster.run("table describe sales").await.exits(0).text();
        let command = described
            .lines()
            .find_map(|line| line.trim().strip_prefix("withy "))
            .expect(&described);

        cluster.run("table drop sales").await.exits(0);
        cluster.run(command).await.exits(0);
        assert_eq!(
            client.table("sales").await.unwrap().definition().spec(),
            original.definition().spec()
        );
        cluster.run("table drop sales").await.exits(0);
    }
}

#[tokio::test]
async fn the_demo_runs_and_cleans_up() {
    let folder = tempfile::tempdir().unwrap();
    let demo = withy("demo").env("TMPDIR", folder.path()).spawn().unwrap();
    let tour = Output::of(demo, b"").await.exits(0).text();
    // The value is put while a node is down, and read once it is back.
    assert!(tour.contains("$ withy get greeting\nstill here"), "{tour}");
    assert!(tour.contains("$ withy watch --prefix session/"), "{tour}");
    assert!(tour.contains("expire  key=session/ada"), "{tour}");
    assert_eq!(
        fs::read_dir(folder.path()).unwrap().count(),
        0,
        "the demo left its folder"
    );
}

#[tokio::test]
async fn bench_reports_operations_and_no_errors() {
    let cluster = Setup::nodes(1).start().await;
    for workload in ["put", "get", "scan"] {
        let report = cluster
            .report(&format!(
                "bench {workload} --clients 4 --keys 1000 --warm-up 0s --duration 1s"
            ))
            .await;
        assert!(report["count"].as_u64() > Some(0), "{report}");
        assert_eq!(report["errors"], 0, "{report}");
    }
}

#[test]
fn every_node_of_the_compose_file_restarts_after_a_crash() {
    let file = include_str!("../../packaging/compose.yaml");
    let shared = file
        .split("\n\n")
        .find(|block| block.starts_with("x-node: &node"))
        .unwrap();
    assert!(shared.contains("\n  restart: unless-stopped\n"), "{shared}");
    assert_eq!(
        file.matches("<<: *node").count(),
        file.matches("WITHY_NAME:").count()
    );
}
