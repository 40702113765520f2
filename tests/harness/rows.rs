//! Making, filling and reading tables, where a failure ends the test.

use futures::TryStreamExt;
use withy_client::{
    Client, Condition, Partitioning, Reason, Result, Row, Scan, TableClient, TableSpec, Value, Write, parse_columns,
};

/// `columns` is as in `withy table create`.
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
    let writes = rows.into_iter().map(|row| Write::Put(row, Condition::default())).collect();
    for result in table.batch_write(writes).await {
        result.unwrap();
    }
}

pub async fn scan_values(table: &TableClient, scan: Scan) -> Vec<Vec<Value>> {
    table.scan(scan).map_ok(Row::into_values).try_collect().await.unwrap()
}

/// Checks a refusal's reason, and that its message holds `mention`.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, reason: Reason, mention: &str) {
    let Err(error) = result else { panic!("expected {reason:?}, but the request succeeded") };
    assert_eq!(error.reason, reason, "{error}");
    assert!(error.message.contains(mention), "{:?} does not mention {mention:?}", error.message);
}
