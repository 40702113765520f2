//! Which rows to read, and scans of a table.

use futures::TryStreamExt;
use futures::stream::BoxStream;
use withy_model::{Error, Filter, Partitioning, Reason, Result, Row, Value};

use crate::pages::Source;
use crate::retry::Aim;
use crate::{Condition, Snapshot, TableClient, Write};

/// Which rows to read. The default is all of them, in key order.
///
/// A scan returns, once and in order, every row that exists throughout it. It reads one instant only
/// [`at`](Self::at) a snapshot.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scan {
    /// Whole values of leading columns of the key.
    pub equal: Vec<Value>,
    /// The start of the next column of the key, which is text or bytes.
    pub prefix: Option<Value>,
    /// The lowest values, included, of the columns after `equal`.
    pub from: Vec<Value>,
    /// The values of the columns after `equal` that rows stay below.
    pub to: Vec<Value>,
    pub filters: Vec<Filter>,
    /// Empty means all but `_id`.
    pub columns: Vec<String>,
    /// From the highest key down; `from` and `to` keep their meaning.
    pub reverse: bool,
    /// Any order will do, which is faster on a hash table.
    pub unordered: bool,
    pub limit: Option<u64>,
    /// The most rows to fetch at a time.
    pub page_size: Option<u32>,
    pub(crate) snapshot: Option<Snapshot>,
}

impl Scan {
    /// Fixes one more leading column of the key.
    pub fn equal(mut self, value: impl Into<Value>) -> Self {
        self.equal.push(value.into());
        self
    }

    pub fn prefix(self, start: impl Into<Value>) -> Self {
        Self { prefix: Some(start.into()), ..self }
    }

    /// Extends the lower bound by one column.
    pub fn from(mut self, value: impl Into<Value>) -> Self {
        self.from.push(value.into());
        self
    }

    /// Extends the upper bound by one column.
    pub fn to(mut self, value: impl Into<Value>) -> Self {
        self.to.push(value.into());
        self
    }

    pub fn filter(mut self, filter: Filter) -> Self {
        self.filters.push(filter);
        self
    }

    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// Reads `snapshot`, and holds it until the scan is over.
    pub fn at(self, snapshot: &Snapshot) -> Self {
        Self { snapshot: Some(snapshot.clone()), ..self }
    }
}

impl TableClient {
    /// Streams rows. After a failover it goes on where it was.
    pub fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Row>> {
        self.source(&scan).rows(scan)
    }

    /// Counts the rows that [`scan`](Self::scan) would return, where they lie.
    pub async fn count(&self, scan: Scan) -> Result<u64> {
        let source = self.source(&scan);
        source.count(scan).await
    }

    /// Deletes the rows that a scan finds, each only if it still passes the filters. Not atomic. Returns how many.
    pub async fn delete_matching(&self, mut scan: Scan) -> Result<u64> {
        scan.columns = self.table.key_columns().map(|column| column.name.clone()).collect();
        let condition = Condition::matches(scan.filters.clone());
        let mut chunks = self.scan(scan).try_chunks(2_000);
        let mut deleted = 0;
        let so_far = |deleted: u64, error: Error| match deleted {
            0 => error,
            _ => error.context(format_args!("stopped after deleting {deleted} rows")),
        };
        while let Some(rows) = chunks.try_next().await.map_err(|failed| so_far(deleted, failed.1))? {
            let writes = rows.into_iter().map(|row| Write::Delete(row.into_values(), condition.clone())).collect();
            let results = self.batch_write(writes).await;
            deleted += results.iter().flatten().count() as u64;
            let mut errors = results.into_iter().filter_map(Result::err);
            if let Some(error) = errors.find(|error| error.reason != Reason::ConditionFailed) {
                return Err(so_far(deleted, error));
            }
        }
        Ok(deleted)
    }

    fn source(&self, scan: &Scan) -> Source {
        let aim = self.aim_at_start(scan).unwrap_or(Aim::Any);
        Source { client: self.client.clone(), aim, table: self.name(), index: None, stats: None }
    }

    /// `None` if the scan starts in many groups at once, or does not suit the table.
    fn aim_at_start(&self, scan: &Scan) -> Option<Aim> {
        if matches!(self.table.partitioning(), Partitioning::Range(_)) {
            let keys = self.table.key_range(&scan.equal, scan.prefix.clone(), &scan.from, &scan.to).ok()?;
            let first = self.client.shared.topology.read().lookup.first_range(self.table.id(), &keys, scan.reverse);
            if first.is_none() && !keys.is_empty() {
                self.client.shared.want_refresh();
            }
            return first.map(|route| Aim::Near(route.group));
        }
        let key = self.table.encode_key_prefix(scan.equal.clone()).ok()?;
        self.table.partition_key(&key).map(|_| self.client.near(&self.table, &key))
    }
}
