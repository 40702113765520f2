//! The built-in table `kv`, with plain keys and values.

use std::sync::{Arc, LazyLock};

use withy_model::{Reason, Result, Table, TableId, Value};
use withy_proto::v1;

use crate::merged::Change;
use crate::retry::Aim;
use crate::{Client, Condition};

pub(crate) static KV: LazyLock<Arc<Table>> = LazyLock::new(|| Arc::new(Table::kv()));

/// A value of `kv`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    pub value: Vec<u8>,
    /// Rises with every write to the key.
    pub version: u64,
}

/// Turns the error for a missing row into `None`.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.reason == Reason::RowNotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Client {
    fn aim_at(&self, key: &str) -> Result<Aim> {
        Ok(self.aim(&KV, &KV.encode_key(vec![Value::from(key)])?))
    }

    pub async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let request = v1::GetRequest { key: key.into(), ..Default::default() };
        let found = self.merged(TableId::KV, self.aim_at(key)?, request).await?;
        Ok(found.map(|found| Entry { value: found.value, version: found.version }))
    }

    /// Stores a value, and returns its version.
    pub async fn put(&self, key: &str, value: impl Into<Vec<u8>>) -> Result<u64> {
        self.put_if(key, value, Condition::default()).await
    }

    pub async fn put_if(&self, key: &str, value: impl Into<Vec<u8>>, condition: Condition) -> Result<u64> {
        let request = v1::PutRequest {
            key: key.into(),
            value: value.into(),
            condition: condition.into_message(),
            ..Default::default()
        };
        Ok(self.merged(TableId::KV, self.aim_at(key)?, Change::Put(request)).await?.version)
    }

    /// Returns whether the key had a value.
    pub async fn delete(&self, key: &str) -> Result<bool> {
        let request = v1::DeleteRequest { key: key.into(), ..Default::default() };
        Ok(self.merged(TableId::KV, self.aim_at(key)?, Change::Delete(request)).await?.version != 0)
    }
}
