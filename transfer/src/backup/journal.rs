//! How far a restore is, kept in the cluster that it writes to, so that any machine can go on with it.
//!
//! It is one value of `kv`, under a key that names the cluster and the backup. It knows the restore's own tables by
//! their ids, which are never reused. Each change is conditional on the last, so of two restores at once one stops.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use withy_client::{Client, Condition};
use withy_model::{Error, Reason, Result};

/// Format 1 has the same fields. Its readers do not publish tables, so they must not finish a restore that hid some.
const FORMAT: u32 = 2;
pub(super) const PREFIX: &str = "withy/restore/";

/// A restore's hold on one table.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Claim {
    /// `None` while the table is yet to be created.
    pub id: Option<u32>,
    /// How many of its pieces are loaded.
    pub pieces: usize,
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    tables: BTreeMap<String, Claim>,
}

pub(super) struct Journal {
    client: Client,
    key: String,
    /// `None` while nothing is stored.
    version: Option<u64>,
    record: Record,
}

impl Journal {
    /// It writes nothing.
    pub async fn read(client: &Client, backup_id: &str) -> Result<Self> {
        let key = format!("{PREFIX}{}/{backup_id}", client.status().await?.cluster_id);
        let stored = client.get(&key).await?;
        let unreadable =
            || Error::invalid(format!("the key {key} of kv is no record of a restore that this withy reads"));
        let record = match &stored {
            None => Record { format: FORMAT, tables: BTreeMap::new() },
            Some(entry) => {
                let record = serde_json::from_slice::<Record>(&entry.value).ok();
                let record = record.filter(|it| (1..=FORMAT).contains(&it.format)).ok_or_else(unreadable)?;
                Record { format: FORMAT, ..record }
            }
        };
        Ok(Self { client: client.clone(), key, version: stored.map(|entry| entry.version), record })
    }

    pub fn claim(&self, table: &str) -> Option<Claim> {
        self.record.tables.get(table).copied()
    }

    pub async fn note(&mut self, table: &str, claim: Claim) -> Result<()> {
        self.record.tables.insert(table.to_owned(), claim);
        self.store().await
    }

    /// Gives up these tables at one instant. The record goes with the last.
    pub async fn release(mut self, tables: &[&str]) -> Result<()> {
        self.record.tables.retain(|name, _| !tables.contains(&name.as_str()));
        if !self.record.tables.is_empty() {
            return self.store().await;
        }
        let Some(version) = self.version else { return Ok(()) };
        let kv = self.client.table("kv").await?;
        kv.delete(vec![self.key.into()], Condition::version(version)).await.map(drop).map_err(overtaken)
    }

    async fn store(&mut self) -> Result<()> {
        let value = serde_json::to_vec(&self.record).map_err(|cause| Error::internal(cause.to_string()))?;
        let condition = self.version.map_or_else(Condition::absent, Condition::version);
        self.version = Some(self.client.put_if(&self.key, value, condition).await.map_err(overtaken)?);
        Ok(())
    }
}

fn overtaken(error: Error) -> Error {
    match error.reason {
        Reason::ConditionFailed => Error::new(Reason::Refused, "another restore of this backup is at work"),
        _ => error,
    }
}
