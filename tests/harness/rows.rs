//! Creating, filling and reading tables. Each function panics if a request fails.

use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use withy_client::{
    Client, Condition, Partitioning, Reason, Result, Row, Scan, TableClient, TableSpec, Value,
    Write, parse_columns,
};

/// Creates a table. `columns` is written as in `withy table create`.
pub async fn create_table(
    client: &Client,
    name: &str,
    columns: &str,
    key: &[&str],
    partitioning: Partitioning,
) -> TableClient {
    let spec = TableSpec::new(name, parse_columns(columns).unwrap(), key).partitioned(partitioning);
    client.create_table(spec).await.unwrap()
}

pub async fn put_all(table: &TableClient, rows: impl IntoIterator<Item = Row>) {
    let writes = rows
        .into_iter()
        .map(|row| Write::Put(row, Condition::default()))
        .collect();
    for result in table.batch_write(writes).await {
        result.unwrap();
    }
}

pub async fn scan_values(table: &TableClient, scan: Scan) -> Vec<Vec<Value>> {
    table
        .scan(scan)
        .map_ok(Row::into_values)
        .try_collect()
        .await
        .unwrap()
}

/// A row of about 1 kB that does not compress, and that is determined by its key.
pub fn filler(id: i64) -> Row {
    let mut noise = vec![0u8; 1_000];
    StdRng::seed_from_u64(id as u64).fill_bytes(&mut noise);
    Row::from([("id", Value::Int(id)), ("noise", Value::Bytes(noise))])
}

/// Makes a table that holds the [`filler`] of each key from 0 to below `rows`.
pub async fn fill(
    client: &Client,
    name: &str,
    partitioning: Partitioning,
    rows: i64,
) -> TableClient {
    let table = create_table(client, name, "id int, noise bytes", &["id"], partitioning).await;
    put_all(&table, (0..rows).map(filler)).await;
    table
}

/// Checks that a table holds the [`filler`] of each of `ids`, which must be in ascending order, and
/// nothing else.
pub async fn check_filled(table: &TableClient, ids: impl IntoIterator<Item = i64>) {
    let name = table.definition().name();
    let mut found = scan_values(table, Scan::default()).await.into_iter();
    for id in ids {
        let row = found
            .next()
            .unwrap_or_else(|| panic!("{name} ends before row {id}"));
        assert_eq!(row[0], Value::Int(id), "in {name}");
        assert!(
            row == filler(id).into_values(),
            "row {id} of {name} has changed"
        );
    }
    assert_eq!(found.next().map(|row| row[0].clone()), None, "in {name}");
}

/// The partition of the rows whose key starts with `key`.
pub async fn partition_of(table: &TableClient, key: i64) -> u32 {
    table.locate(vec![Value::Int(key)]).await.unwrap().id
}

/// Checks a refusal's reason, and that its message holds `mention`.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, reason: Reason, mention: &str) {
    let Err(error) = result else {
        panic!("expected {reason:?}, but the request succeeded")
    };
    assert_eq!(error.reason, reason, "{error}");
    assert!(
        error.message.contains(mention),
        "{:?} does not mention {mention:?}",
        error.message
    );
}
