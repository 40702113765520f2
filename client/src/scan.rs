//! Scans, as streams of rows that fetch a page ahead.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use withy_model::{Error, Filter, Reason, Result, Row, Value, limits};
use withy_proto::v1::{self, kv_client::KvClient};
use withy_proto::{decode_all, encode_all};

use crate::retry::{Aim, Effect, method};
use crate::rows::check_size;
use crate::{Condition, TableClient, Write};

/// Which rows to read. The default is all of them, in key order.
///
/// A scan returns, once and in order, every row that exists throughout it. It is not a snapshot.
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
}

impl TableClient {
    /// Streams rows. After a failover it goes on where it was.
    pub fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Row>> {
        let rows = self.pages(scan, false).map_ok(|page| {
            let names: Arc<[String]> = page.column_names.into();
            let row =
                move |row: v1::Row| Ok(Row::new(names.clone(), decode_all(row.values)?)?.with_version(row.version));
            stream::iter(page.rows.into_iter().map(row))
        });
        rows.try_flatten().boxed()
    }

    /// Counts the rows that [`scan`](Self::scan) would return, where they lie.
    pub async fn count(&self, scan: Scan) -> Result<u64> {
        let limit = scan.limit.unwrap_or(u64::MAX);
        Ok(self.pages(scan, true).try_fold(0, async |sum, page| Ok(sum + page.count)).await?.min(limit))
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

    fn pages(&self, scan: Scan, count_only: bool) -> BoxStream<'static, Result<v1::ScanResponse>> {
        let aim = match self.table.encode_key_prefix(scan.equal.clone()) {
            Ok(key) if self.table.partition_key(&key).is_some() => match self.client.aim(&self.table, &key) {
                Aim::Direct(group) if !group.is_everywhere() => Aim::Near(group),
                _ => Aim::Any,
            },
            _ => Aim::Any,
        };
        let page_size = scan.page_size.filter(|&rows| rows > 0).map_or(2_000, u64::from).min(limits::BATCH_ROWS as u64);
        let request = v1::ScanRequest {
            table: self.name(),
            equal: encode_all(scan.equal),
            prefix: scan.prefix.map(Into::into),
            from: encode_all(scan.from),
            to: encode_all(scan.to),
            filters: encode_all(scan.filters),
            columns: scan.columns,
            reverse: scan.reverse,
            unordered: scan.unordered,
            count_only,
            compact: true,
            ..Default::default()
        };
        let client = self.client.clone();
        let fetch = move |page_token: String, left: u64| {
            let (client, page_size) = (client.clone(), page_size.min(left).max(1) as i32);
            let request = v1::ScanRequest { page_token, page_size, ..request.clone() };
            let page = async move {
                check_size(&request)?;
                client.call(aim, Effect::Reads, request, method!(KvClient::scan)).await
            };
            (tokio::spawn(page), left)
        };
        let first = stream::once(async move { (Some(fetch(String::new(), scan.limit.unwrap_or(u64::MAX))), fetch) });
        let pages = first.flat_map(|start| {
            stream::try_unfold(start, async |(coming, fetch)| {
                let Some((page, left)) = coming else { return Ok(None) };
                let mut page = page.await.map_err(|cause| Error::internal(cause.to_string()))??;
                page.rows.truncate(left.try_into().unwrap_or(usize::MAX));
                let left = left.saturating_sub(page.count);
                let token = std::mem::take(&mut page.next_page_token);
                let coming = (left > 0 && !token.is_empty()).then(|| fetch(token, left));
                Ok(Some((page, (coming, fetch))))
            })
        });
        pages.boxed()
    }
}
