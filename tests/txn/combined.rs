//! Transactions that queue for the same rows in several groups share attempts, and still take effect
//! one after another.

use std::collections::BTreeMap;

use futures::future::join_all;
use rand::seq::index::sample;
use withy_client::{Condition, Partitioning, Txn, Update};

use crate::harness::{Setup, create_items, int_in, item, key, put_all, seeded_rng, stored_size};

const ROWS: i64 = 5;
const CLIENTS: usize = 48;
const EACH: usize = 6;

#[tokio::test]
async fn each_has_a_version_of_its_own_and_sees_all_before_it() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    let ranges = Partitioning::Range((1..ROWS).map(Into::into).collect());
    let table = create_items(&client, "items", ranges, 0).await;
    put_all(&table, (0..ROWS).map(|id| item(id, 0))).await;
    let mut rng = seeded_rng();
    let mut draw = || {
        Vec::from_iter(
            sample(&mut rng, ROWS as usize, 3)
                .iter()
                .map(|it| it as i64),
        )
    };
    let scripts: Vec<Vec<_>> = (0..CLIENTS)
        .map(|_| (0..EACH).map(|_| draw()).collect())
        .collect();

    let run = async |(number, script): (usize, Vec<Vec<i64>>)| {
        let mut writes = Vec::new();
        for (step, ids) in script.into_iter().enumerate() {
            let is_doomed = (number + step).is_multiple_of(12);
            let mut txn = Txn::default();
            for &id in &ids {
                txn = txn.update("items", key(id), Update::default().plus("size", 1));
            }
            if is_doomed {
                txn = txn.when("items", key(ids[2]), Condition::absent());
            }
            let outcome = client.txn(txn).await.unwrap();
            assert_eq!(outcome.committed, !is_doomed);
            for row in outcome.results.iter().flatten() {
                writes.push((int_in(row, "id"), row.version(), int_in(row, "size")));
            }
        }
        writes
    };
    let mut sizes = BTreeMap::<i64, BTreeMap<_, i64>>::new();
    let written = join_all(scripts.into_iter().enumerate().map(run)).await;
    for (id, version, size) in written.into_iter().flatten() {
        assert_eq!(sizes.entry(id).or_default().insert(version, size), None);
    }
    for (id, by_version) in sizes {
        let count = by_version.len() as i64;
        assert!(by_version.values().copied().eq(1..=count), "{by_version:?}");
        assert_eq!(stored_size(&table, id).await, Some(count));
        let stored = table.get(key(id)).await.unwrap().unwrap();
        assert_eq!(by_version.keys().last(), Some(&stored.version()));
    }
    cluster.intents_resolved().await;
}
