//! `withy watch`, `withy lock` and the `--ttl` flags.

use serde_json::{Value as Json, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use withy_client::LockOptions;

use crate::harness::{Cluster, Output, Setup};
use crate::live::time::{HOUR, assert_lasts, now_micros, patiently};

const CREATE: &str = "table create items --columns 'id int, size int' --key id";

async fn first_line(pipe: impl AsyncRead + Unpin) -> String {
    let mut line = String::new();
    let mut reader = BufReader::new(pipe);
    patiently(reader.read_line(&mut line)).await.unwrap();
    line
}

/// Puts an item with `flags`, and returns it as stored.
async fn put(cluster: &Cluster, id: i64, size: i64, flags: &str) -> Json {
    let row = json!({"id": id, "size": size});
    let line = format!("put --table items --row '{row}' {flags}");
    cluster.report(&line).await
}

#[tokio::test]
async fn watch_prints_each_change_as_a_line_and_goes_on_after_a_cursor() {
    let cluster = Setup::nodes(1).start().await;
    cluster.run(CREATE).await.exits(0);
    put(&cluster, 1, 1, "").await;
    let watch = "watch --table items --output json";
    let mut child = cluster
        .command(&format!("{watch} --limit 4"))
        .spawn()
        .unwrap();
    let notice = first_line(child.stderr.as_mut().unwrap()).await;
    assert!(notice.contains("watching"), "{notice}");
    let stored = put(&cluster, 1, 2, "").await;
    cluster.run("delete --table items 1").await.exits(0);
    put(&cluster, 1, 3, "--ttl 1ms").await;

    let changes = Output::of(child, b"").await.exits(0).rows();
    let ops: Vec<&str> = changes.iter().filter_map(|it| it["op"].as_str()).collect();
    assert_eq!(ops, ["put", "delete", "put", "expire"]);
    let cursor = changes[0]["cursor"].as_str().unwrap();
    let first = json!({
        "op": "put",
        "key": [1],
        "row": {"id": 1, "size": 2},
        "old": {"id": 1, "size": 1},
        "version": stored["_version"],
        "last": true,
        "cursor": cursor,
    });
    assert_eq!(changes[0], first);
    assert!(changes[1]["row"].is_null() && changes[2]["old"].is_null());
    assert!(changes[3]["old"]["_expires"].is_string(), "{changes:?}");
    let rest = format!("watch --table items --after={cursor} --limit 3");
    assert_eq!(cluster.rows(&rest).await, changes[1..]);
    let large = format!("watch --table items --after={cursor} --where 'size > 2' --limit 2");
    assert_eq!(cluster.rows(&large).await, changes[2..]);

    let mut idle = cluster
        .command(&format!("{watch} --progress"))
        .spawn()
        .unwrap();
    let line = first_line(idle.stdout.as_mut().unwrap()).await;
    drop(idle);
    let mark: Json = serde_json::from_str(&line).unwrap();
    let cursor = mark["cursor"].as_str().unwrap();
    let version = mark["version"].as_u64().unwrap();
    assert!(version >= changes[3]["version"].as_u64().unwrap());
    assert_eq!(
        mark,
        json!({"op": "progress", "version": version, "cursor": cursor})
    );
    put(&cluster, 2, 4, "").await;
    let next = format!("watch --table items --after={cursor} --limit 1");
    assert_eq!(cluster.report(&next).await["key"], json!([2]));
    let initial = "watch --table items --initial --limit 1";
    assert_eq!(cluster.report(initial).await["op"], "row");

    cluster.run("watch --after nonsense").await.exits(2);
    let of_kv = format!("watch --after={cursor}");
    cluster.refuses(&of_kv, "TABLE_CHANGED", "kv").await;
    cluster.run("table set items --history off").await.exits(0);
    cluster.refuses(&next, "CURSOR_EXPIRED", "history").await;
}

#[tokio::test]
async fn lock_runs_its_command_with_a_fence_and_exits_with_its_status() {
    let cluster = Setup::nodes(1).start().await;
    let fence_of = |output: Output| output.text().trim().parse::<u64>().unwrap();
    let failing = "lock job --ttl 1h -- sh -c 'echo $WITHY_FENCE; exit 7'";
    let first = fence_of(cluster.run(failing).await.exits(7));
    let at_once = "lock job --ttl 1h --no-wait -- sh -c 'echo $WITHY_FENCE'";
    let second = fence_of(cluster.run(at_once).await.exits(0));
    assert!(second > first);
    let missing = "lock job --ttl 1h -- ./no-such-program";
    cluster.run(missing).await.exits(2);
    cluster.run("lock job --ttl 0s -- true").await.exits(2);

    // Each of those has released the lock.
    let client = cluster.client().await;
    let options = LockOptions::default().ttl(HOUR).no_wait();
    let held = client.lock_with("job", options).await.unwrap();
    let refused = "lock job --no-wait -- touch ran";
    cluster.refuses(refused, "LOCK_HELD", "job").await;
    assert!(!cluster.path("ran").exists());

    let waiter = cluster.command(failing).spawn().unwrap();
    let fence = held.fence();
    held.unlock().await.unwrap();
    assert!(fence_of(Output::of(waiter, b"").await.exits(7)) > fence);
}

#[tokio::test]
async fn the_ttl_flags_set_keep_and_clear_an_expiry() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let expiry = async || client.get("key").await.unwrap().unwrap().expiry;
    let sent = now_micros();
    cluster.run("put key on --ttl 1h").await.exits(0);
    assert_lasts(expiry().await, sent, HOUR);
    cluster.run("update key --ttl 2h").await.exits(0);
    assert_lasts(expiry().await, sent, 2 * HOUR);
    let scanned = cluster.report("scan --columns key,_expires").await;
    assert!(scanned["_expires"].is_string(), "{scanned}");
    cluster.run("update key --no-ttl").await.exits(0);
    assert_eq!(expiry().await, None);
    let txn = br#"{"then": [{"update": {"key": ["key"], "ttl": "3h"}}]}"#;
    cluster.run_with_input("txn", txn).await.exits(0);
    assert_lasts(expiry().await, sent, 3 * HOUR);
    for ttl in ["0s", "-5s", "101y"] {
        let refused = cluster.run(&format!("put key off --ttl {ttl}")).await;
        refused.exits(2).says("1 ms and 100 years");
    }

    cluster.run(&format!("{CREATE} --ttl 30d")).await.exits(0);
    let stored = put(&cluster, 1, 1, "").await;
    assert!(stored["_expires"].is_string(), "{stored}");
    let found = cluster.report("get --table items 1").await;
    assert_eq!(found["_expires"], stored["_expires"]);
    let scanned = cluster.report("scan --table items").await;
    assert!(scanned.get("_expires").is_none(), "{scanned}");
    assert_eq!(cluster.report("table describe items").await["ttl"], "30d");

    let change = "table set items --ttl off --history 2h";
    cluster.run(change).await.exits(0);
    assert!(put(&cluster, 2, 2, "").await.get("_expires").is_none());
    let described = cluster.report("table describe items").await;
    assert!(described["ttl"].is_null(), "{described}");
    assert_eq!(described["history"], "2h");
    assert_eq!(described["history_mode"], "kept");
}
