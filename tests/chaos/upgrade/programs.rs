//! The released command and the released Python client, against a cluster that was upgraded.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::harness::{Cluster, Output};

const SCRIPT: &str = include_str!("released_client.py");

/// In key order, so an export gives the same text.
const TOWNS: &str = "id,name,visits\n1,Deal,10\n2,Ely,20\n3,Hull,30\n";
const TRANSFER: &str = r#"{
    "if": [{"table": "towns", "key": [1], "where": "visits >= 10"}],
    "then": [{"update": {"table": "towns", "key": [1], "add": {"visits": -10}}},
             {"update": {"table": "towns", "key": [2], "add": {"visits": 10}}}]}"#;

async fn run(cluster: &Cluster, program: &Path, line: &str, input: &str) -> Output {
    Output::of(
        cluster.command_with(program, line).spawn().unwrap(),
        input.as_bytes(),
    )
    .await
}

pub async fn check_command(cluster: &Cluster, released: &Path) {
    let feed = async |line: &str, input: &str| {
        run(cluster, released, &format!("--timeout 90s {line}"), input).await
    };
    let withy = async |line: &str| feed(line, "").await.exits(0);

    let status = withy("status --output json").await.report();
    assert_eq!(status["healthy"], true);
    assert_eq!(
        status["nodes"].as_array().unwrap().len(),
        cluster.nodes.len()
    );

    withy("put greeting hello").await;
    assert_eq!(withy("get greeting").await.text(), "hello");
    let refusal = feed("--output json put greeting again --if-absent", "")
        .await
        .exits(1)
        .error();
    assert_eq!(refusal["reason"], "CONDITION_FAILED");

    feed("import - --table towns --key id", TOWNS)
        .await
        .exits(0);
    assert_eq!(withy("export --table towns").await.text(), TOWNS);
    withy("index create towns_by_name --table towns --on name --global --unique").await;

    assert_eq!(
        feed("txn", TRANSFER).await.exits(0).report()["committed"],
        true
    );
    assert_eq!(
        feed("txn", TRANSFER).await.exits(1).report()["failed_condition"],
        0
    );
    let busy = withy("--output json scan --table towns --where 'visits = 30' --columns name")
        .await
        .rows();
    assert_eq!(busy, [json!({"name": "Ely"}), json!({"name": "Hull"})]);

    withy("backup by-the-released").await;
    withy("table drop towns").await;
    assert_eq!(
        withy("--output json restore by-the-released --table towns")
            .await
            .report()["rows"],
        3
    );
    assert_eq!(
        withy("export --table towns").await.text(),
        "id,name,visits\n1,Deal,0\n2,Ely,30\n3,Hull,30\n"
    );
    let found = withy("--output json find --index towns_by_name --eq Ely --columns id")
        .await
        .rows();
    assert_eq!(found, [json!({"id": 2})]);
}

/// Runs the script with `python`, which must have the released client installed.
pub async fn check_python(cluster: &Cluster, python: &Path) {
    fs::write(cluster.path("released_client.py"), SCRIPT).unwrap();
    // -I keeps PYTHONPATH from putting another client first, and PYTHONOPTIMIZE from skipping the
    // assertions.
    run(cluster, python, "-I released_client.py", "")
        .await
        .exits(0);
    assert_eq!(
        cluster
            .client()
            .await
            .get("from python")
            .await
            .unwrap()
            .unwrap()
            .value,
        b"hello"
    );
}
