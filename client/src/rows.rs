//! Reads and writes of single rows of a typed table.

use std::sync::Arc;

use prost::Message;
use withy_model::{Error, Result, Row, Table, Value, limits};
use withy_proto::encode_all;
use withy_proto::v1::{self, kv_client::KvClient};

use crate::merged::Change;
use crate::retry::{Aim, Effect, method, new_request_id};
use crate::write::{delete_message, put_message};
use crate::{Client, Condition, Update};

/// One table of a cluster. It stays good when columns are added.
///
/// Values are converted to their columns' types when nothing is lost, so text may spell a value of any type.
#[derive(Clone)]
pub struct TableClient {
    pub(crate) client: Client,
    pub(crate) table: Arc<Table>,
}

pub(crate) fn check_size(request: &impl Message) -> Result<()> {
    match request.encoded_len() {
        size if size > limits::REQUEST_BYTES => {
            Err(Error::limit(format!("the request is {size} bytes, over the limit of 16 MiB; a row may have 4 MiB")))
        }
        _ => Ok(()),
    }
}

impl Client {
    pub(crate) fn aim(&self, table: &Table, key: &[u8]) -> Aim {
        let route = self.shared.topology.read().lookup.route(table, key);
        if route.is_none() {
            self.shared.want_refresh();
        }
        route.map_or(Aim::Any, |route| Aim::Direct(route.group))
    }

    /// For a request that starts at `key`, and may need other groups too.
    pub(crate) fn near(&self, table: &Table, key: &[u8]) -> Aim {
        match self.aim(table, key) {
            Aim::Direct(group) if !group.is_everywhere() => Aim::Near(group),
            _ => Aim::Any,
        }
    }
}

impl TableClient {
    /// The definition when this handle was made.
    pub fn definition(&self) -> &Table {
        &self.table
    }

    pub(crate) fn name(&self) -> String {
        self.table.name().to_owned()
    }

    /// A key that does not suit the table goes to any node, which says why.
    fn aim_at(&self, key: Option<Vec<Value>>) -> Aim {
        let key = key.and_then(|key| self.table.encode_key(key).ok());
        key.map_or(Aim::Any, |key| self.client.aim(&self.table, &key))
    }

    fn row_from(&self, row: Option<v1::Row>) -> Result<Row> {
        row_from(Some(self.definition()), row.ok_or_else(|| Error::internal("a node's reply lacks its row"))?)
    }

    pub async fn get(&self, key: Vec<Value>) -> Result<Option<Row>> {
        let aim = self.aim_at(Some(key.clone()));
        let request = v1::GetRequest { table: self.name(), key_values: encode_all(key), key: Vec::new() };
        self.client.merged(self.table.id(), aim, request).await?.map(|found| self.row_from(found.row)).transpose()
    }

    /// Reads up to 10,000 rows, in the order of their keys in `keys`. They are not read at one instant.
    pub async fn batch_get(&self, keys: Vec<Vec<Value>>) -> Result<Vec<Option<Row>>> {
        let row_keys = keys.into_iter().map(|key| v1::Key { values: encode_all(key) }).collect();
        let request = v1::BatchGetRequest { table: self.name(), row_keys, keys: Vec::new() };
        check_size(&request)?;
        let reply = self.client.call(Aim::Any, Effect::Reads, request, method!(KvClient::batch_get)).await?;
        reply.results.into_iter().map(|it| (it.version != 0).then(|| self.row_from(it.row)).transpose()).collect()
    }

    /// Replaces the whole row, and returns it as stored, with its defaults and version.
    pub async fn put(&self, row: Row, condition: Condition) -> Result<Row> {
        let aim = self.aim_at(key_of(&self.table, &row));
        let request = v1::PutRequest { table: self.name(), ..put_message(named_row(row)?, condition) };
        self.row_from(self.client.merged(self.table.id(), aim, Change::Put(request)).await?.row)
    }

    /// Changes a row atomically, and returns it. A missing row is an error.
    pub async fn update(&self, key: Vec<Value>, update: Update, condition: Condition) -> Result<Row> {
        let aim = self.aim_at(Some(key.clone()));
        let request = v1::UpdateRequest {
            table: self.name(),
            request_id: new_request_id(),
            ..update.into_message(key, condition)?
        };
        check_size(&request)?;
        self.row_from(self.client.call(aim, Effect::Writes, request, method!(KvClient::update)).await?.row)
    }

    /// Returns whether there was a row.
    pub async fn delete(&self, key: Vec<Value>, condition: Condition) -> Result<bool> {
        let aim = self.aim_at(Some(key.clone()));
        let request = v1::DeleteRequest { table: self.name(), ..delete_message(key, condition) };
        Ok(self.client.merged(self.table.id(), aim, Change::Delete(request)).await?.version != 0)
    }
}

/// The row's key, unless it is left to a default.
pub(crate) fn key_of(table: &Table, row: &Row) -> Option<Vec<Value>> {
    table.key_columns().map(|column| row.get(&column.name).cloned()).collect()
}

/// Puts a reply's columns in the table's order, if that is known.
pub(crate) fn row_from(table: Option<&Table>, row: v1::Row) -> Result<Row> {
    let mut cells: Vec<_> = row.columns.into_iter().collect();
    if let Some(table) = table {
        cells.sort_by_cached_key(|(name, _)| table.position(name).unwrap_or(usize::MAX));
    }
    let cells = cells.into_iter().map(|(name, value)| Ok((name, value.try_into()?)));
    Ok(cells.collect::<Result<Row>>()?.with_version(row.version))
}

/// A map would keep one of two values for a name in silence.
pub(crate) fn named_row(row: Row) -> Result<v1::Row> {
    let cells = row.values().len();
    Some(v1::Row::from(row))
        .filter(|message| message.columns.len() == cells)
        .ok_or_else(|| Error::invalid("the row names a column twice"))
}
