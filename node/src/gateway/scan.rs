//! One page of a scan, as the API gives it.

use std::sync::Arc;

use prost::Message;
use withy_model::{Error, ID_COLUMN, Result, Table, Value, limits};
use withy_proto::peer::Position;
use withy_proto::{decode_all, v1};
use withy_router::{bucket_of, uses_buckets};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::operation::normalize_filters;
use super::page::{Page, open_token};
use super::walk::{Order, Walk};
use super::{Attempts, snapshot_id};
use crate::host::Host;

/// What scans and finds take from a request alike.
pub(super) struct Paging {
    pub columns: Vec<usize>,
    pub most_rows: usize,
    /// Ties tokens to the request.
    pub hash: u64,
    pub start: Option<Position>,
    pub snapshot: u64,
}

impl Paging {
    /// `source` is the id of the table or the index that is walked.
    pub fn new(table: &Table, source: u32, request: &v1::ScanRequest) -> Result<Self> {
        let most_rows = match usize::try_from(request.page_size).map_err(|_| Error::invalid("page_size is negative"))? {
            0 => 1_000,
            rows => rows.min(limits::BATCH_ROWS),
        };
        let columns = match request.columns.is_empty() {
            true => {
                (0..table.columns().len()).filter(|&position| table.columns()[position].name != ID_COLUMN).collect()
            }
            false => table.positions(request.columns.iter().map(String::as_str))?,
        };
        let fixed = v1::ScanRequest { page_size: 0, page_token: String::new(), compact: false, ..request.clone() };
        let hash = xxh3_64_with_seed(&fixed.encode_to_vec(), source.into());
        Ok(Self {
            columns,
            most_rows,
            hash,
            start: open_token(hash, &request.page_token)?,
            snapshot: snapshot_id(&request.snapshot)?,
        })
    }
}

impl Host {
    pub async fn scan(
        self: &Arc<Self>,
        request: &v1::ScanRequest,
        attempts: &mut Attempts,
    ) -> Result<v1::ScanResponse> {
        let check = |table: &Table| {
            let prefix = request.prefix.clone().map(Value::try_from).transpose()?;
            let [equal, from, to] = [&request.equal, &request.from, &request.to].map(decode_all::<_, Value>);
            let keys = table.key_range(&equal?, prefix, &from?, &to?)?;
            let filters = normalize_filters(table, &request.filters)?;
            Ok((keys, filters, Paging::new(table, table.id().0, request)?))
        };
        loop {
            let (table, (keys, filters, paging)) = self.with_table(&request.table, attempts, check, |_| true).await?;
            // With the partition columns among `equal`, every key of the scan starts with them.
            let only = bucket_of(&table, &keys.start, self.view().lookup.hash_partitions());
            let order = match only.filter(|_| request.equal.len() >= table.partition_columns()) {
                _ if !uses_buckets(&table) => Order::Ranges,
                Some(bucket) => Order::Bucket(bucket),
                None if request.unordered || request.count_only => Order::Any,
                None => Order::Merged,
            };
            let mut walk = Walk::new(&table, keys, order, paging.snapshot);
            walk.call.columns = paging.columns.iter().map(|&position| position as u32).collect();
            walk.call.filters = filters;
            walk.call.reverse = request.reverse;
            walk.call.count_only = request.count_only;
            match self.walk(&walk, paging.start.clone(), paging.most_rows, attempts.deadline).await {
                Ok(mut found) => {
                    let mut page = Page::new(&table, &paging, request.compact);
                    for row in &found.rows {
                        if !page.push(&row.key, &row.value)? {
                            found.rest = Some(walk.before(&self.view(), &row.key));
                            break;
                        }
                    }
                    return Ok(page.finish(found));
                }
                Err((group, detour)) => attempts.retry(group, detour).await?,
            }
        }
    }
}
