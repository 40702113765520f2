//! withy as a [`Store`]: a [`Client`] is the built-in `kv`, and a [`TableClient`] is a table from
//! [`table_for`].

use std::sync::Arc;

use futures::TryStreamExt;
use withy_client::{Client, Condition, Scan, TableClient, Write};
use withy_model::{Column, Error, Partitioning, Reason, Result, Row, TableSpec, Type, Value};

use crate::record::KEY_PREFIX;
use crate::{Store, Stored, Workload};

/// A table shaped like `kv`. For a workload that scans it is cut into 16 ranges with equal shares
/// of the keys.
pub fn table_for(name: &str, workload: Workload) -> TableSpec {
    let columns = vec![
        Column::new("key", Type::Text),
        Column::new("value", Type::Bytes),
    ];
    let spec = TableSpec::new(name, columns, &["key"]);
    if !workload.scans() {
        return spec;
    }
    let split_points = (1..16).map(|digit| Value::Text(format!("{KEY_PREFIX}{digit:x}")));
    spec.partitioned(Partitioning::Range(split_points.collect()))
}

fn row(key: &str, value: Vec<u8>) -> Row {
    Row::from([("key", Value::from(key)), ("value", Value::Bytes(value))])
}

fn cells(row: Row) -> Result<(String, Vec<u8>)> {
    match <[Value; 2]>::try_from(row.into_values()) {
        Ok([Value::Text(key), Value::Bytes(value)]) => Ok((key, value)),
        _ => Err(Error::internal("a row is not a key and a value")),
    }
}

impl Store for Client {
    async fn read(&self, key: &str) -> Result<Option<Stored>> {
        Ok(self.get(key).await?.map(|entry| Stored {
            value: entry.value,
            version: entry.version,
        }))
    }

    async fn write(&self, key: &str, value: Vec<u8>) -> Result<()> {
        self.put(key, value).await.map(drop)
    }
}

impl Store for TableClient {
    async fn read(&self, key: &str) -> Result<Option<Stored>> {
        let Some(row) = self.get(vec![key.into()]).await? else {
            return Ok(None);
        };
        let version = row.version();
        let (_, value) = cells(row)?;
        Ok(Some(Stored { value, version }))
    }

    async fn write(&self, key: &str, value: Vec<u8>) -> Result<()> {
        self.put(row(key, value), Condition::default())
            .await
            .map(drop)
    }

    async fn write_if(&self, key: &str, value: Vec<u8>, version: u64) -> Result<bool> {
        match self.put(row(key, value), Condition::version(version)).await {
            Err(error) if error.reason == Reason::ConditionFailed => Ok(false),
            other => other.map(|_| true),
        }
    }

    async fn read_from(&self, start: &str, rows: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let mut stream = self.scan(Scan::default().from(start).limit(rows as u64));
        let mut found = Vec::with_capacity(rows);
        while let Some(row) = stream.try_next().await? {
            found.push(cells(row)?);
        }
        Ok(found)
    }

    async fn write_all(&self, rows: Vec<(String, Vec<u8>)>) -> Result<()> {
        let names: Arc<[String]> = Arc::new(["key".to_owned(), "value".to_owned()]);
        let mut writes = Vec::with_capacity(rows.len());
        for (key, value) in rows {
            let row = Row::new(names.clone(), vec![key.into(), value.into()])?;
            writes.push(Write::Put(row, Condition::default()));
        }
        for result in self.batch_write(writes).await {
            result?;
        }
        Ok(())
    }
}
