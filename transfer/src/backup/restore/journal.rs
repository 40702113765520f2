//! The checkpoint of a restore. It is kept in the cluster that is being written to, so that any
//! machine can resume.
//!
//! It is one value of `kv`, under a key that names the cluster and the backup. It identifies the
//! restore's own tables by their ids, which are never reused. Each change is a compare-and-swap on
//! the value's version, so if two restores run at once, one of them stops.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use withy_client::{Client, Condition};
use withy_model::{EXPIRY_COLUMN, Error, Reason, Result, Row, Value};

/// Format 1 has the same fields. But the releases that read only format 1 do not publish tables, so
/// they must not finish a restore that hid some.
const FORMAT: u32 = 2;
/// The start of every journal's key in `kv`.
pub(super) const PREFIX: &str = "withy/restore/";

/// How far the restore of one table is.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// The table's id, or `None` while it is yet to be created.
    pub id: Option<u32>,
    /// How many of its pieces are loaded.
    pub pieces: usize,
}

/// The stored value, as JSON.
#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    tables: BTreeMap<String, Checkpoint>,
}

pub(super) struct Journal {
    client: Client,
    key: String,
    /// The version of the stored value, or `None` while nothing is stored.
    version: Option<u64>,
    record: Record,
}

impl Journal {
    /// Reads the journal of this backup's restore, or gives an empty one. It writes nothing.
    pub async fn read(client: &Client, backup_id: &str) -> Result<Self> {
        let cluster_id = client.status().await?.cluster_id;
        let key = format!("{PREFIX}{cluster_id}/{backup_id}");
        let stored = client.get(&key).await?;
        let tables = match &stored {
            None => BTreeMap::new(),
            Some(entry) => match serde_json::from_slice::<Record>(&entry.value) {
                Ok(record) if (1..=FORMAT).contains(&record.format) => record.tables,
                _ => {
                    return Err(Error::invalid(format!(
                        "the key {key} of kv is no record of a restore that this withy reads"
                    )));
                }
            },
        };
        let record = Record {
            format: FORMAT,
            tables,
        };
        Ok(Self {
            client: client.clone(),
            key,
            version: stored.map(|entry| entry.version),
            record,
        })
    }

    pub fn checkpoint(&self, table: &str) -> Option<Checkpoint> {
        self.record.tables.get(table).copied()
    }

    pub async fn save(&mut self, table: &str, checkpoint: Checkpoint) -> Result<()> {
        self.record.tables.insert(table.to_owned(), checkpoint);
        self.store().await
    }

    /// Removes the checkpoints of these tables in one write. If none is left, the journal is
    /// deleted.
    pub async fn release(mut self, tables: &[&str]) -> Result<()> {
        self.record
            .tables
            .retain(|name, _| !tables.contains(&name.as_str()));
        if !self.record.tables.is_empty() {
            return self.store().await;
        }
        let Some(version) = self.version else {
            return Ok(());
        };
        let kv = self.client.table("kv").await?;
        kv.delete(vec![self.key.into()], Condition::version(version))
            .await
            .map_err(explain_conflict)?;
        Ok(())
    }

    async fn store(&mut self) -> Result<()> {
        let value =
            serde_json::to_vec(&self.record).map_err(|cause| Error::internal(cause.to_string()))?;
        let condition = self
            .version
            .map_or_else(Condition::absent, Condition::version);
        let kv = self.client.table("kv").await?;
        let stored = if kv.definition().expiry_position().is_some() {
            // The NULL keeps the time to live of `kv` from applying to the journal.
            let row = Row::from_iter([
                ("key", Value::Text(self.key.clone())),
                ("value", Value::Bytes(value)),
                (EXPIRY_COLUMN, Value::Null),
            ]);
            kv.put(row, condition).await.map(|row| row.version())
        } else {
            self.client.put_if(&self.key, value, condition).await
        };
        self.version = Some(stored.map_err(explain_conflict)?);
        Ok(())
    }
}

/// A failed compare-and-swap means that another restore wrote the journal.
fn explain_conflict(error: Error) -> Error {
    match error.reason {
        Reason::ConditionFailed => {
            Error::new(Reason::Refused, "another restore of this backup is at work")
        }
        _ => error,
    }
}
