//! Building indexes, reading them, and checking them against their tables.

use futures::TryStreamExt;
use serde_json::{Value as Json, json};
use tokio::time::timeout;
use withy_client::{
    Client, Comparison, Filter, IndexKind, IndexSpec, Partition, Partitioning, Result, Row, Scan,
    Value,
};
use withy_model::Index;

use super::wait::PATIENCE;
use super::{Cluster, create_table, scan_values};

/// Every kind of index, with the suffix that tests give its name.
pub const INDEX_KINDS: [(&str, IndexKind); 3] = [
    ("local", IndexKind::Local),
    ("hash", IndexKind::GlobalHash),
    ("range", IndexKind::GlobalRange),
];

/// Creates an index and waits until it is ready. Returns the build's error if it fails.
pub async fn build_index(client: &Client, spec: IndexSpec) -> Result<()> {
    let name = spec.name.clone();
    client.create_index(spec).await?;
    finish_build(client, &name).await
}

pub async fn finish_build(client: &Client, name: &str) -> Result<()> {
    let status = timeout(PATIENCE, client.wait_for_index(name))
        .await
        .expect("the build ends")?;
    assert_eq!(status.state, "ready", "{name}");
    Ok(())
}

/// Gives a table of items the indexes `TABLE_local`, `TABLE_hash` and `TABLE_range`.
pub async fn index_sizes(client: &Client, table: &str) {
    for (word, kind) in INDEX_KINDS {
        build_index(
            client,
            IndexSpec::new(format!("{table}_{word}"), table, &["size"], kind),
        )
        .await
        .unwrap();
    }
}

pub async fn find_values(client: &Client, index: &str, scan: Scan) -> Result<Vec<Vec<Value>>> {
    let index = client.index(index).await?;
    index
        .find(scan)
        .map_ok(Row::into_values)
        .try_collect()
        .await
}

pub async fn count_found(client: &Client, index: &str, scan: Scan) -> u64 {
    let index = client.index(index).await.unwrap();
    index.count(scan).await.unwrap()
}

/// Checks that every index of a table of items finds for each of `sizes` what a filtered scan does.
pub async fn check_lookups(client: &Client, table: &str, sizes: impl IntoIterator<Item = i64>) {
    let table = client.table(table).await.unwrap();
    let mut compared = 0;
    for size in sizes {
        let scanned = scan_values(
            &table,
            Scan::default().filter(Filter::new("size", Comparison::Equal, size)),
        )
        .await;
        for index in table.definition().indexes() {
            let name = index.spec().name.as_str();
            let lookup = Scan::default().equal(size);
            assert_eq!(
                find_values(client, name, lookup.clone()).await.unwrap(),
                scanned,
                "{name}, size {size}"
            );
            // A count fetches no rows, so it also reveals an index entry whose row is missing.
            assert_eq!(
                count_found(client, name, lookup).await,
                scanned.len() as u64,
                "{name}, size {size}"
            );
            compared += scanned.len();
        }
    }
    assert!(compared > 0, "no row was compared");
}

/// The partition in which a global hash index on one int has the entries of `term`.
pub async fn locate_term(client: &Client, term: i64) -> Partition {
    // Equal keys of all hash tables share a partition, so locating the term in any table that is
    // keyed by terms gives the answer.
    let terms = match client.table("terms").await {
        Ok(terms) => terms,
        Err(_) => {
            create_table(
                client,
                "terms",
                "term bytes",
                &["term"],
                Partitioning::Hash(Vec::new()),
            )
            .await
        }
    };
    let encoded = Index::encode_term([&Value::Int(term)]).unwrap();
    terms.locate(vec![Value::Bytes(encoded)]).await.unwrap()
}

impl Cluster {
    /// Waits until no node that is up has an intent or a transaction record.
    pub async fn intents_resolved(&self) {
        self.view_where("no intent is left", |view| {
            view.status.nodes.iter().all(|node| node.intents == 0)
        })
        .await;
    }

    /// Checks that `verify` finds no difference and leaves nothing out, and returns its report.
    pub async fn verified(&self) -> Json {
        let report = self.report("verify --timeout 90s").await;
        assert!(
            report["clean"] == true && report["notes"] == json!([]),
            "{report}"
        );
        report
    }
}
