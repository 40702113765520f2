//! `withy import` into a table that has rows: updates, deletes, swaps, dry runs and rejects.

use std::fs;

use serde_json::{Value as Json, json};

use crate::harness::{Cluster, Setup, ensure, eventually};

const PRODUCTS: &str = "sku,price,code\na,1,A\nb,2,B\nc,3,C\n";

/// A table `products` with a unique index on its `code`.
async fn shop() -> Cluster {
    let cluster = Setup::nodes(2).start().await;
    fs::write(cluster.path("first.csv"), PRODUCTS).unwrap();
    cluster
        .run("import first.csv --table products --key sku")
        .await
        .exits(0);
    cluster
        .run("index create by_code --table products --on code --unique --global")
        .await
        .exits(0);
    cluster
}

fn line(cluster: &Cluster, text: &str, flags: &str) -> String {
    fs::write(cluster.path("next.csv"), text).unwrap();
    format!("import next.csv --table products {flags}")
}

/// The rows that were added, changed, unchanged and removed.
async fn reload(cluster: &Cluster, text: &str, flags: &str) -> [Json; 4] {
    let report = cluster.report(&line(cluster, text, flags)).await;
    ["added", "changed", "unchanged", "removed"].map(|name| report[name].clone())
}

async fn stored(cluster: &Cluster) -> String {
    cluster
        .run("--output csv scan --table products --columns sku,price,code")
        .await
        .exits(0)
        .text()
}

async fn version_of(cluster: &Cluster, sku: &str) -> Json {
    cluster.report(&format!("get --table products {sku}")).await["_version"].clone()
}

#[tokio::test]
async fn an_update_changes_only_the_columns_of_the_file_and_writes_only_rows_that_differ() {
    let cluster = shop().await;
    let before = version_of(&cluster, "a").await;
    let file = "sku,price\na,1\nb,20\nd,4\n";
    assert_eq!(
        reload(
            &cluster,
            file,
            "--on-duplicate update --delete-missing --dry-run"
        )
        .await,
        [1, 1, 1, 1]
    );
    assert_eq!(stored(&cluster).await, PRODUCTS);
    assert_eq!(
        reload(&cluster, file, "--on-duplicate update").await,
        [1, 1, 1, 0]
    );
    assert_eq!(
        stored(&cluster).await,
        "sku,price,code\na,1,A\nb,20,B\nc,3,C\nd,4,\n"
    );
    assert_eq!(
        reload(&cluster, file, "--on-duplicate update --delete-missing").await,
        [0, 0, 3, 1]
    );
    assert_eq!(
        stored(&cluster).await,
        "sku,price,code\na,1,A\nb,20,B\nd,4,\n"
    );
    assert_eq!(version_of(&cluster, "a").await, before);
    cluster.verified().await;
}

#[tokio::test]
async fn a_file_with_no_rows_removes_none() {
    let cluster = shop().await;
    for flags in ["--on-duplicate update --delete-missing", "--replace-table"] {
        for text in ["", "sku,price,code\n", "sku,price,code\n,,\n"] {
            cluster.run(&line(&cluster, text, flags)).await.exits(2);
        }
        let all_bad = line(
            &cluster,
            "sku,price,code\na,much,A\n",
            &format!("{flags} --rejects bad.csv"),
        );
        cluster.run(&all_bad).await.says("rejected");
        assert!(
            fs::read_to_string(cluster.path("bad.csv"))
                .unwrap()
                .contains("not a valid int")
        );
        fs::remove_file(cluster.path("bad.csv")).unwrap();
    }
    assert_eq!(stored(&cluster).await, PRODUCTS);
}

#[tokio::test]
async fn two_rows_swap_their_unique_values_when_the_table_is_replaced() {
    let cluster = shop().await;
    let swapped = "sku,price,code\na,1,B\nb,2,A\n";
    cluster
        .run(&line(&cluster, swapped, "--on-duplicate replace"))
        .await
        .fails()
        .says("by_code");
    assert_eq!(stored(&cluster).await, PRODUCTS);
    cluster
        .run(&line(&cluster, swapped, "--replace-table"))
        .await
        .exits(0);
    assert_eq!(stored(&cluster).await, swapped);
    assert_eq!(
        cluster.report("find --index by_code --eq A").await["sku"],
        "b"
    );
    cluster
        .run(&line(
            &cluster,
            "sku,price,code\nx,1,X\ny,2,X\n",
            "--replace-table",
        ))
        .await
        .fails()
        .says("by_code");
    assert_eq!(stored(&cluster).await, swapped);
    let taken = cluster
        .run(r#"--output json put --table products --row '{"sku":"z","code":"A"}'"#)
        .await
        .fails()
        .error();
    assert!(
        taken["index"] == "by_code" && taken["table"] == "products",
        "{taken}"
    );
    let tables = cluster.rows("table list").await;
    assert_eq!(
        Vec::from_iter(tables.iter().map(|it| &it["name"])),
        ["kv", "products"]
    );
    cluster.verified().await;
}

#[tokio::test]
async fn rejected_lines_can_be_mended_and_loaded() {
    let cluster = shop().await;
    let file = "sku;price;code;remark\nd;4;D;\ne;much;E;\"x;\"\nf;6;A;\ng;7;G;\n";
    let flags = "--on-duplicate update --delete-missing --ignore-column remark --rejects bad.csv";
    let output = cluster
        .run(&format!("--output json {}", line(&cluster, file, flags)))
        .await;
    let report = output.says("no row is deleted").report();
    assert_eq!(
        [&report["rows"], &report["rejected"]],
        [&json!(2), &json!(2)],
        "{report}"
    );
    assert_eq!(stored(&cluster).await, format!("{PRODUCTS}d,4,D\ng,7,G\n"));
    assert_eq!(report["added"], 2, "{report}");
    let misnamed = line(
        &cluster,
        file,
        "--ignore-column remark --rejects bad.parquet",
    );
    cluster.run(&misnamed).await.exits(2).says("rejects.csv");
    let rejects = fs::read_to_string(cluster.path("bad.csv")).unwrap();
    assert!(
        rejects.starts_with("_error;") && rejects.contains("by_code"),
        "{rejects}"
    );

    fs::write(
        cluster.path("bad.csv"),
        rejects.replace(";much;", ";5;").replace(";6;A", ";6;F"),
    )
    .unwrap();
    cluster
        .run("import bad.csv --table products --ignore-column remark")
        .await
        .exits(0);
    assert_eq!(
        stored(&cluster).await,
        format!("{PRODUCTS}d,4,D\ne,5,E\nf,6,F\ng,7,G\n")
    );
}

#[tokio::test]
async fn the_rows_that_replace_a_table_get_its_time_to_live() {
    let cluster = shop().await;
    cluster.run("table set products --ttl 1s").await.exits(0);
    cluster
        .run(&line(&cluster, PRODUCTS, "--replace-table"))
        .await
        .exits(0);
    eventually("the rows have expired", async || {
        let rows = stored(&cluster).await;
        ensure(rows == "sku,price,code\n", rows)
    })
    .await;
    cluster.verified().await;
}
