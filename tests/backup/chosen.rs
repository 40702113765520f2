//! Backups of chosen tables, and `backup check`, which needs no cluster.

use std::fs;

use withy_client::Partitioning;

use crate::harness::{Setup, create_items, index_sizes};

#[tokio::test]
async fn a_backup_of_one_table_is_checked_with_no_cluster_and_restored_beside_the_others() {
    let mut cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    for name in ["wanted", "other"] {
        create_items(&client, name, Partitioning::Hash(Vec::new()), 300).await;
    }
    index_sizes(&client, "wanted").await;
    cluster
        .refuses("backup none --table missing", "TABLE_NOT_FOUND", "missing")
        .await;
    assert_eq!(
        cluster.report("backup saved --table wanted").await["rows"],
        300
    );
    client.drop_table("wanted").await.unwrap();
    cluster.run("restore saved").await.exits(0);
    assert_eq!(
        cluster.rows("find --index wanted_hash --eq 3").await.len(),
        30
    );

    cluster.kill_all();
    let listed = cluster
        .run("--output json backup check saved")
        .await
        .exits(0)
        .text();
    assert!(
        listed.contains("wanted_range") && listed.contains("300") && !listed.contains("other"),
        "{listed}"
    );
    let mut piece = cluster.path("saved");
    while piece.is_dir() {
        let mut entries = fs::read_dir(&piece).unwrap().map(|it| it.unwrap().path());
        piece = entries
            .find(|it| it.extension().is_none_or(|it| it != "json"))
            .unwrap();
    }
    let mut bytes = fs::read(&piece).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&piece, bytes).unwrap();
    cluster
        .run("backup check saved")
        .await
        .fails()
        .says(piece.file_name().unwrap().to_str().unwrap());
}
