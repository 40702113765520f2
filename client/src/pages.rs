//! The pages of a scan or a find, each fetched while the one before it is used.
//!
//! The first page is fetched in the caller's own task, so that a short lookup costs no more than its request.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::JoinHandle;
use withy_model::{Error, Result, Row, limits};
use withy_proto::v1::{self, kv_client::KvClient};
use withy_proto::{decode_all, encode_all};

use crate::retry::{Aim, Effect, method};
use crate::rows::check_size;
use crate::{Client, Scan, Snapshot, Stats};

/// What a [`Scan`] is read from.
pub(crate) struct Source {
    pub client: Client,
    pub aim: Aim,
    pub table: String,
    /// The name of the index to go through.
    pub index: Option<String>,
    pub stats: Option<Stats>,
}

/// What all pages share.
struct Query {
    source: Source,
    request: v1::ScanRequest,
    page_size: u64,
    /// Held so that it stays open.
    _snapshot: Option<Snapshot>,
}

struct Cursor {
    query: Arc<Query>,
    next: Next,
    /// The rows that the limit still allows.
    left: u64,
}

enum Next {
    First,
    Coming(JoinHandle<Result<v1::ScanResponse>>),
    Over,
}

impl Source {
    pub fn rows(self, scan: Scan) -> BoxStream<'static, Result<Row>> {
        let rows = self.pages(scan, false).map_ok(|page| {
            let names: Arc<[String]> = page.column_names.into();
            let row =
                move |row: v1::Row| Ok(Row::new(names.clone(), decode_all(row.values)?)?.with_version(row.version));
            stream::iter(page.rows.into_iter().map(row))
        });
        rows.try_flatten().boxed()
    }

    pub async fn count(self, scan: Scan) -> Result<u64> {
        let limit = scan.limit.unwrap_or(u64::MAX);
        let mut pages = self.pages(scan, true);
        let mut sum = 0;
        while let Some(page) = pages.try_next().await? {
            sum += page.count;
        }
        Ok(limit.min(sum))
    }

    fn pages(self, scan: Scan, count_only: bool) -> BoxStream<'static, Result<v1::ScanResponse>> {
        let page_size = scan.page_size.filter(|&rows| rows > 0).map_or(2_000, u64::from).min(limits::BATCH_ROWS as u64);
        let request = v1::ScanRequest {
            table: self.table.clone(),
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
            snapshot: scan.snapshot.as_ref().map(|snapshot| snapshot.id().to_owned()).unwrap_or_default(),
            ..Default::default()
        };
        let query = Arc::new(Query { source: self, request, page_size, _snapshot: scan.snapshot });
        let cursor = Cursor { query, next: Next::First, left: scan.limit.unwrap_or(u64::MAX) };
        stream::try_unfold(cursor, Cursor::advance).boxed()
    }
}

impl Query {
    async fn fetch(self: Arc<Self>, page_token: String, left: u64) -> Result<v1::ScanResponse> {
        let (client, aim) = (&self.source.client, self.source.aim);
        let page_size = self.page_size.min(left).max(1) as i32;
        let scan = v1::ScanRequest { page_token, page_size, ..self.request.clone() };
        check_size(&scan)?;
        match self.source.index.clone() {
            None => client.call(aim, Effect::Reads, scan, method!(KvClient::scan)).await,
            Some(index) => {
                let request = v1::FindRequest { index, scan: Some(scan) };
                client.call(aim, Effect::Reads, request, method!(KvClient::find)).await
            }
        }
    }
}

impl Cursor {
    async fn advance(self) -> Result<Option<(v1::ScanResponse, Self)>> {
        let Self { query, next, left } = self;
        let mut page = match next {
            Next::First => query.clone().fetch(String::new(), left).await?,
            Next::Coming(task) => task.await.map_err(|cause| Error::internal(cause.to_string()))??,
            Next::Over => return Ok(None),
        };
        if let Some(stats) = &query.source.stats {
            stats.add_page(&page.nodes, page.partitions_read);
        }
        page.rows.truncate(left.try_into().unwrap_or(usize::MAX));
        let left = left.saturating_sub(page.count);
        let token = std::mem::take(&mut page.next_page_token);
        let next = if left > 0 && !token.is_empty() {
            Next::Coming(tokio::spawn(query.clone().fetch(token, left)))
        } else {
            Next::Over
        };
        Ok(Some((page, Self { query, next, left })))
    }
}
