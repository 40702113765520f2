//! Tables of small rows with a key `id` and a number `size`, to change in transactions and to
//! index.

use tokio::task::JoinHandle;
use withy_client::{Client, Partitioning, Row, TableClient, Value};
use withy_proto::v1;

use super::{Node, create_table, put_all};

/// The items of a new table have the sizes from 0 to below this, in turn.
pub const SIZES: i64 = 10;

pub fn key(id: i64) -> Vec<Value> {
    vec![Value::Int(id)]
}

pub fn item(id: i64, size: impl Into<Value>) -> Row {
    Row::from([
        ("id", Value::Int(id)),
        ("size", size.into()),
        ("note", Value::Text(format!("item {id}"))),
    ])
}

/// Makes a table with the keys from 0 to below `rows`.
pub async fn create_items(
    client: &Client,
    name: &str,
    partitioning: Partitioning,
    rows: i64,
) -> TableClient {
    let table = create_table(
        client,
        name,
        "id int, size int, note text",
        &["id"],
        partitioning,
    )
    .await;
    put_all(&table, (0..rows).map(|id| item(id, id % SIZES))).await;
    table
}

#[track_caller]
pub fn int_in(row: &Row, column: &str) -> i64 {
    match row.get(column) {
        Some(&Value::Int(int)) => int,
        _ => panic!("{row:?} has no int {column}"),
    }
}

/// The `size` of an item, or `None` if there is no such row.
pub async fn stored_size(table: &TableClient, id: i64) -> Option<i64> {
    table
        .get(key(id))
        .await
        .unwrap()
        .map(|row| int_in(&row, "size"))
}

impl Node {
    /// Starts an update of an item's size by plain gRPC, so that no client retries it. The task
    /// returns whether it was acknowledged.
    pub async fn resize_once(&self, table: &str, id: i64, size: i64) -> JoinHandle<bool> {
        let request = v1::UpdateRequest {
            table: table.to_owned(),
            key_values: vec![Value::Int(id).into()],
            set: [("size".to_owned(), Value::Int(size).into())].into(),
            ..Default::default()
        };
        let mut kv = self.kv().await;
        tokio::spawn(async move { kv.update(request).await.is_ok() })
    }
}
