//! [`TableClient`], with its reads and writes of single rows.
//!
//! The handle's copy of the definition serves to route requests and to order columns. Nodes check
//! each request against the current one.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use withy_model::{Error, Result, Row, Table, Value, block, levels};
use withy_proto::encode_all;
use withy_proto::v1::{self, kv_client::KvClient};

use super::bulk;
use crate::admin::status::require_level;
use crate::admin::{Partition, partitions};
use crate::batcher::{Batcher, Mutation};
use crate::connection::{Connection, check_size, method, new_request_id};
use crate::retry::Effect;
use crate::routing::{Destination, Shape};
use crate::rows::{
    Condition, Update, Write, delete_message, found_row, key_of, named_row, put_message, row_from,
};
use crate::scan::{self, Page, Scan, Source};
use crate::snapshot::Snapshot;
use crate::watch::{Watch, Watcher};

/// One table of a cluster. The handle stays valid when columns or the partitioning change. Once the key
/// has other columns, a call that gives a key's values fails with
/// [`Reason::TableChanged`](crate::Reason::TableChanged), and the table must be opened again.
///
/// Values are converted to their columns' types when nothing is lost, so text may spell a value of
/// any type.
#[derive(Clone)]
pub struct TableClient {
    connection: Connection,
    batcher: Batcher,
    table: Arc<Table>,
}

impl TableClient {
    pub(crate) fn new(connection: Connection, batcher: Batcher, table: Arc<Table>) -> Self {
        Self {
            connection: connection.holding([Shape::of(&table)]),
            batcher,
            table,
        }
    }

    /// The table's definition when this handle was made.
    pub fn definition(&self) -> &Table {
        &self.table
    }

    /// Reads the row with this key, if there is one.
    pub async fn get(&self, key: Vec<Value>) -> Result<Option<Row>> {
        let destination = self.destination(Some(key.clone()));
        let request = v1::GetRequest {
            table: self.name(),
            key_values: encode_all(key),
            ..Default::default()
        };
        let found = self
            .batcher
            .get(Shape::of(&self.table), destination, request)
            .await?;
        found.map(|found| self.decode_found(found)).transpose()
    }

    /// Reads up to 10,000 rows, in the order of their keys in `keys`. They are not read at one
    /// instant.
    pub async fn batch_get(&self, keys: Vec<Vec<Value>>) -> Result<Vec<Option<Row>>> {
        let row_keys = keys
            .into_iter()
            .map(|key| v1::Key {
                values: encode_all(key),
            })
            .collect();
        let request = v1::BatchGetRequest {
            table: self.name(),
            row_keys,
            keys: Vec::new(),
            max_staleness: self.connection.max_staleness(),
        };
        check_size(&request)?;
        let reply = self
            .connection
            .read_rows(Destination::AnyNode, request, method!(KvClient::batch_get))
            .await?;
        let mut rows = Vec::with_capacity(reply.results.len());
        for found in reply.results {
            rows.push(match found.version {
                0 => None,
                _ => Some(self.decode_found(found)?),
            });
        }
        Ok(rows)
    }

    /// Replaces the whole row, and returns it as stored, with its defaults and version. It expires
    /// after the table's time to live, if there is one.
    pub async fn put(&self, row: Row, condition: Condition) -> Result<Row> {
        self.store(row, None, condition).await
    }

    /// As [`put`](Self::put), for a row that expires after `ttl`, which is from 1 ms to 100 years.
    pub async fn put_expiring(&self, row: Row, ttl: Duration, condition: Condition) -> Result<Row> {
        require_level(&self.connection, levels::EXPIRY).await?;
        self.store(row, Some(ttl), condition).await
    }

    async fn store(&self, row: Row, ttl: Option<Duration>, condition: Condition) -> Result<Row> {
        let destination = self.destination(key_of(&self.table, &row));
        let put = Mutation::Put(v1::PutRequest {
            table: self.name(),
            ..put_message(named_row(row)?, ttl, condition)?
        });
        let written = self
            .batcher
            .write(Shape::of(&self.table), destination, put)
            .await?;
        self.decode(written.row)
    }

    /// Changes a row atomically, and returns it. A missing row is an error.
    pub async fn update(
        &self,
        key: Vec<Value>,
        update: Update,
        condition: Condition,
    ) -> Result<Row> {
        if update.sets_expiry() {
            require_level(&self.connection, levels::EXPIRY).await?;
        }
        let destination = self.destination(Some(key.clone()));
        let request = v1::UpdateRequest {
            table: self.name(),
            request_id: new_request_id(),
            ..update.into_message(key, condition)?
        };
        check_size(&request)?;
        let reply = self
            .connection
            .call(
                destination,
                Effect::Writes,
                request,
                method!(KvClient::update),
            )
            .await?;
        self.decode(reply.row)
    }

    /// Deletes the row with this key, and returns whether there was one.
    pub async fn delete(&self, key: Vec<Value>, condition: Condition) -> Result<bool> {
        let destination = self.destination(Some(key.clone()));
        let delete = Mutation::Delete(v1::DeleteRequest {
            table: self.name(),
            ..delete_message(key, condition)
        });
        let written = self
            .batcher
            .write(Shape::of(&self.table), destination, delete)
            .await?;
        Ok(written.version != 0)
    }

    /// Applies any number of writes, each by itself and once. Returns for each the version that it
    /// took, which is 0 for a delete that found no row.
    ///
    /// Writes to one key are applied in order. Rows that share their names are sent most compactly.
    pub async fn batch_write(&self, writes: Vec<Write>) -> Vec<Result<u64>> {
        bulk::write(&self.connection, &self.table, writes, None).await
    }

    /// [`Self::batch_write`] for the job that fills a [hidden table](crate::TableSpec::load).
    ///
    /// If the table was hidden when this handle was made, the writes are refused once it is
    /// published or dropped.
    pub async fn load(&self, writes: Vec<Write>) -> Vec<Result<u64>> {
        // Only a cluster that knows the field has hidden tables, so its level needs no check.
        let hidden_table = self.table.is_hidden().then_some(self.table.id());
        bulk::write(&self.connection, &self.table, writes, hidden_table).await
    }

    /// Adds a [block](withy_model::block) of encoded rows to this table, which must be hidden and
    /// have no index. Rows whose keys are taken are left out. After an error, any part may be stored.
    pub async fn load_block(&self, rows: Vec<u8>) -> Result<()> {
        let destination = match block::rows(&rows).next().transpose()? {
            Some((key, _)) => self.connection.routes().starting_at(&self.table, key),
            None => Destination::AnyNode,
        };
        let request = v1::LoadBlockRequest {
            table: self.name(),
            hidden_table_id: self.table.id().0,
            rows,
        };
        check_size(&request)?;
        let send = method!(KvClient::load_block);
        self.connection
            .call(destination, Effect::Writes, request, send)
            .await?;
        Ok(())
    }

    /// Streams rows. After a failover it goes on where it was.
    pub fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Row>> {
        let source = Source::of_table(&self.connection, &self.table, &scan);
        scan::rows(source, scan)
    }

    /// As [`scan`](Self::scan), in pages that each have a cursor to go on from.
    pub fn pages(&self, scan: Scan) -> BoxStream<'static, Result<Page>> {
        scan::resumable(Source::of_table(&self.connection, &self.table, &scan), scan)
    }

    /// The rows up to the scan's limit, and the cursor after them.
    pub async fn page(&self, scan: Scan) -> Result<Page> {
        scan::collect(self.pages(scan)).await
    }

    /// Counts the rows that [`scan`](Self::scan) would return, without fetching them.
    pub async fn count(&self, scan: Scan) -> Result<u64> {
        let source = Source::of_table(&self.connection, &self.table, &scan);
        scan::count(source, scan).await
    }

    /// Deletes the rows that a scan finds, each only if it still passes the filters, and returns
    /// how many. It is not atomic.
    pub async fn delete_matching(&self, scan: Scan) -> Result<u64> {
        bulk::delete_matching(&self.connection, &self.table, scan).await
    }

    /// Begins to watch for changes. Once it returns, no write that is sent later is missed.
    ///
    /// The table's first watch turns its [history](crate::History) on.
    pub async fn watch(&self, watch: Watch) -> Result<Watcher> {
        Watcher::start(&self.connection, self.table.clone(), watch).await
    }

    /// Opens a snapshot of this table alone.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::open(&self.connection, &[self.table.name()]).await
    }

    /// The partitions that can hold this table's rows, with what they hold of it.
    pub async fn partitions(&self) -> Result<Vec<Partition>> {
        partitions::of_table(&self.connection, self.table.name()).await
    }

    /// The partition that holds `key`, or that would. The columns that decide the partition are
    /// enough.
    pub async fn locate(&self, key: Vec<Value>) -> Result<Partition> {
        partitions::locate(&self.connection, self.table.name(), key).await
    }

    /// Splits a range in two at these values of the key's leading columns. If a range already
    /// begins there, nothing changes.
    pub async fn split(&self, at: Vec<Value>) -> Result<()> {
        partitions::split_table(&self.connection, self.table.name(), at).await
    }

    fn name(&self) -> String {
        self.table.name().to_owned()
    }

    /// A key that is left to a default goes to any node. So does one that does not suit the table:
    /// the node says what is wrong.
    fn destination(&self, key: Option<Vec<Value>>) -> Destination {
        match key.and_then(|key| self.table.encode_key(key).ok()) {
            Some(key) => self.connection.routes().for_row(&self.table, &key),
            None => Destination::AnyNode,
        }
    }

    fn decode(&self, row: Option<v1::Row>) -> Result<Row> {
        row_from(Some(self.definition()), row.ok_or_else(missing_row)?)
    }

    fn decode_found(&self, found: v1::GetResponse) -> Result<Row> {
        if found.row.is_none() {
            return Err(missing_row());
        }
        found_row(Some(self.definition()), found)
    }
}

fn missing_row() -> Error {
    Error::internal("a node's reply lacks its row")
}
