//! `restore --as` puts a table of a backup beside the live one.

use withy_client::{Condition, Partitioning, Scan};

use crate::harness::{Setup, check_lookups, create_items, index_sizes, item};
use crate::shapes::lines;

#[tokio::test]
async fn a_table_comes_back_under_another_name_with_its_indexes() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let live = create_items(&client, "items", Partitioning::Range(vec![10.into()]), 30).await;
    index_sizes(&client, "items").await;
    client.put("greeting", "hello").await.unwrap();
    let saved = lines(&live).await;
    cluster.run("backup saved").await.exits(0);
    live.delete_matching(Scan::default().from(1)).await.unwrap();
    live.put(item(0, 99), Condition::default()).await.unwrap();

    cluster
        .refuses("restore saved --table items", "ALREADY_EXISTS", "--as")
        .await;
    cluster
        .run("restore saved --as old")
        .await
        .exits(2)
        .says("--table");
    cluster
        .run("restore saved -t items -t kv --as old")
        .await
        .exits(2)
        .says("one --table");
    let report = cluster
        .report("restore saved --table items --as old --skip-index items_local")
        .await;
    assert_eq!(
        (report["rows"].as_i64(), report["indexes"].as_i64()),
        (Some(30), Some(2))
    );
    assert_eq!(lines(&client.table("old").await.unwrap()).await, saved);
    assert_eq!(lines(&live).await, ["0|99|item 0"]);
    client.index("old_items_hash").await.unwrap();
    check_lookups(&client, "old", [3]).await;
    cluster
        .refuses(
            "restore saved --table items --as old",
            "ALREADY_EXISTS",
            "old",
        )
        .await;

    cluster
        .run("restore saved --table kv --as old_kv")
        .await
        .exits(0);
    assert_eq!(cluster.rows("scan -t old_kv").await[0]["key"], "greeting");
    cluster.verified().await;
}
