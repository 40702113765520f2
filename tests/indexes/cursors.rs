//! A scan or a find goes on in another process from its cursor, inside a run of equal terms too.

use serde_json::Value as Json;
use withy_client::Partitioning;

use crate::harness::{Cluster, Setup, create_items, index_sizes, key};

/// The rows of a command, fetched seven at a time.
async fn paged(cluster: &Cluster, line: &str) -> Vec<Json> {
    let (mut rows, mut after) = (Vec::new(), String::new());
    loop {
        let output = cluster
            .run(&format!("--output json {line} --limit 7 {after}"))
            .await
            .exits(0);
        let page = output.rows();
        assert!(page.len() == 7 || output.stderr.is_empty(), "{output:?}");
        rows.extend(page);
        if output.stderr.is_empty() {
            return rows;
        }
        after = format!("--after {}", output.error()["cursor"]);
    }
}

#[tokio::test]
async fn pages_add_up_to_the_whole_and_a_cursor_fits_only_its_own_command() {
    let cluster = Setup::nodes(2).start().await;
    let client = cluster.client().await;
    create_items(&client, "items", Partitioning::Hash(Vec::new()), 100).await;
    create_items(&client, "ranged", Partitioning::Range(key(10)), 21).await;
    index_sizes(&client, "items").await;
    for line in [
        "scan --table items --where 'size < 3'",
        "scan --table ranged",
        "scan --table ranged --reverse --columns note",
        "find --index items_local --eq 3",
        "find --index items_hash --eq 3",
        "find --index items_range --from 2 --to 5",
        "find --index items_local --from 2 --to 4 --reverse --columns note",
    ] {
        let whole = cluster.rows(line).await;
        assert!(whole.len() > 7, "{line}");
        assert_eq!(paged(&cluster, line).await, whole, "{line}");
    }
    let cursor = cluster
        .run("--output json find --index items_hash --eq 3 --limit 2")
        .await
        .error()["cursor"]
        .clone();
    for line in [
        format!("scan --table ranged --after {cursor}"),
        "find --index items_hash --eq 3 --after nonsense".to_owned(),
    ] {
        cluster.run(&line).await.exits(2).says("cursor");
    }
}
