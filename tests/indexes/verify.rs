//! `withy verify` names a damaged replica or index, and repairs it when asked.

use serde_json::{Value as Json, json};
use withy_client::{Condition, IndexSpec, Partitioning, Update, Value};

use crate::harness::{
    Cluster, Damage, Hold, INDEX_KINDS, SIZES, Setup, build_index, check_lookups, create_items,
    ensure, eventually, in_one_group_and_several, index_sizes, item, key, locate_term, put_all,
};

in_one_group_and_several!(a_damaged_index_is_named_and_mended);

const ROWS: i64 = 100;

/// Runs `verify` with `flags`, which must find a difference and end with `status`.
async fn differing(cluster: &Cluster, flags: &str, status: i32) -> Json {
    let report = cluster
        .run(&format!("verify {flags} --output json --timeout 90s"))
        .await
        .exits(status)
        .report();
    assert_eq!(report["clean"], false, "{report}");
    let repaired = if status == 0 {
        report["difference_count"].clone()
    } else {
        json!(0)
    };
    assert_eq!(report["repaired_count"], repaired, "{report}");
    report
}

/// These fields of each difference, sorted, and each combination once.
fn listed(report: &Json, fields: &[&str]) -> Vec<Json> {
    let pick = |difference: &Json| {
        fields
            .iter()
            .map(|&field| difference[field].clone())
            .collect::<Json>()
    };
    let mut picked: Vec<Json> = report["differences"]
        .as_array()
        .unwrap()
        .iter()
        .map(pick)
        .collect();
    picked.sort_by_key(Json::to_string);
    picked.dedup();
    picked
}

#[tokio::test]
async fn a_damaged_replica_is_named_and_rebuilt() {
    let cluster = Setup::nodes(3).faults().start().await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", Partitioning::Range(Vec::new()), ROWS).await;
    create_items(&client, "sound", Partitioning::Hash(Vec::new()), ROWS).await;
    cluster
        .quiescent_where("the leaders are spread", |it| {
            it.status.nodes.iter().all(|node| node.leaders == 2)
        })
        .await;
    assert!(cluster.verified().await["groups"].as_u64().unwrap() >= 6);

    let follower = &cluster.nodes[(cluster.leader_of(&table, Value::Int(0)).await + 1) % 3];
    let damage = Damage::to(table.definition().id(), follower);
    // The replica keeps its number of rows and of bytes.
    put_all(&table, [item(1, 2)]).await;
    let report = differing(&cluster, "", 1).await;
    drop(damage);
    let partition = table.locate(key(1)).await.unwrap().id;
    let named = [json!(["replica", "items", follower.name, partition])];
    assert_eq!(
        listed(&report, &["kind", "table", "node", "partition"]),
        named
    );
    assert!(client.verify(Some("sound"), false).await.unwrap().clean);
    assert!(!client.verify(Some("items"), false).await.unwrap().clean);

    differing(&cluster, "--repair", 0).await;
    eventually("the replica is rebuilt", async || {
        cluster.healthy().await;
        let found = client.verify(None, false).await?;
        ensure(found.clean && found.notes.is_empty(), &found)
    })
    .await;
    assert_eq!(cluster.quiescent().await.holders(partition).len(), 3);
    cluster.verified().await;
    assert_eq!(
        table.get(key(1)).await.unwrap().unwrap().values(),
        item(1, 2).values()
    );
}

async fn a_damaged_index_is_named_and_mended(setup: impl Fn(usize) -> Setup) {
    let cluster = setup(1).faults().start().await;
    let client = cluster.client().await;
    let always = Condition::default;
    for (name, kind) in INDEX_KINDS {
        let table = create_items(&client, name, Partitioning::Hash(Vec::new()), ROWS).await;
        let index = format!("by_size_{name}");
        build_index(
            &client,
            IndexSpec::new(&index, name, &["size"], kind).include("note"),
        )
        .await
        .unwrap();
        let id = client.table(name).await.unwrap().definition().indexes()[0].id();
        cluster.intents_resolved().await;

        let damage = Damage::to(id, &cluster.nodes[0]);
        table.put(item(ROWS, 0), always()).await.unwrap();
        table.delete(key(1), always()).await.unwrap();
        table
            .update(key(2), Update::default().set("size", 5), always())
            .await
            .unwrap();
        table
            .update(key(3), Update::default().set("note", "changed"), always())
            .await
            .unwrap();
        // The entries of a global index are written after the reply.
        cluster.intents_resolved().await;
        drop(damage);

        let expected = [
            ("missing_entry", ROWS),
            ("missing_entry", 2),
            ("stray_entry", 1),
            ("stray_entry", 2),
            ("wrong_entry", 3),
        ];
        for (flags, status) in [("", 1), ("--repair", 0)] {
            let report = differing(&cluster, flags, status).await;
            assert_eq!(
                listed(&report, &["kind", "key"]),
                expected.map(|(kind, id)| json!([kind, [id]]))
            );
            assert_eq!(
                listed(&report, &["table", "index", "repaired"]),
                [json!([name, index, status == 0])]
            );
            assert_eq!(report["difference_count"], expected.len());
        }
        cluster.verified().await;
        check_lookups(&client, name, 0..SIZES).await;
    }
}

#[tokio::test]
async fn after_a_recovery_a_repair_settles_orphans_and_makes_indexes_exact() {
    const TERMS: i64 = 40;
    let mut cluster = Setup::nodes(3)
        .flag("--replicas", "1")
        .faults()
        .start()
        .await;
    let client = cluster.client().await;
    let table = create_items(&client, "items", Partitioning::Hash(Vec::new()), 0).await;
    index_sizes(&client, "items").await;
    put_all(&table, (0..5 * TERMS).map(|id| item(id, id % TERMS))).await;
    cluster.rebalance().await;
    cluster.intents_resolved().await;

    // The row of this write is lost with its node, and the intent for its entry is not.
    let mut id = 0;
    let mut size = TERMS;
    while table.locate(key(id)).await.unwrap().nodes != ["n2"] {
        id += 1;
    }
    while locate_term(&client, size).await.nodes == ["n2"] {
        size += 1;
    }
    let hold = Hold::at("prepared", &cluster.nodes);
    let sent = cluster.nodes[2].resize_once("items", id, size).await;
    hold.reached().await;
    cluster.nodes[2].kill();
    drop(hold);
    assert!(!sent.await.unwrap());
    let stranded = cluster
        .view_where("its groups are unavailable", |it| {
            it.status.unavailable_groups > 0
        })
        .await;
    assert!(
        stranded.status.nodes.iter().any(|node| node.intents > 0),
        "{stranded:?}"
    );

    cluster.recover("n2").await;
    cluster.quiescent().await;
    let report = differing(&cluster, "--repair", 0).await;
    assert!(
        listed(&report, &["kind"])
            .iter()
            .all(|it| it[0] == "missing_entry" || it[0] == "stray_entry"),
        "{report}"
    );
    cluster.intents_resolved().await;
    cluster.verified().await;
    check_lookups(&client, "items", (0..TERMS).chain([size])).await;
}
