//! The pages of a scan, with read-ahead: each is fetched while the one before it is used.
//!
//! The first page is fetched in the caller's own task, so that a short lookup costs no more than
//! its request.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::JoinHandle;
use withy_model::{Error, Result, Row, limits};
use withy_proto::v1::{self, kv_client::KvClient};
use withy_proto::{decode_all, encode_all};

use super::{Scan, Source};
use crate::connection::{check_size, method};
use crate::retry::Effect;
use crate::snapshot::Snapshot;

const DEFAULT_PAGE_ROWS: u64 = 2_000;

/// What all pages of one scan share.
struct Pager {
    source: Source,
    /// The request for a page, without its token and size.
    request: v1::ScanRequest,
    page_size: u64,
    /// Held so that the snapshot stays open.
    _snapshot: Option<Snapshot>,
}

struct Cursor {
    pager: Arc<Pager>,
    next: NextPage,
    /// The rows that the scan's limit still allows, if it has one.
    left: Option<u64>,
    wanted: Wanted,
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Rows,
    Count,
    /// The rows, and whether any are left beyond the limit.
    RowsAndCursor,
}

/// Some rows of a scan, and where it goes on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Page {
    pub rows: Vec<Row>,
    /// For [`Scan::after`]. It is good on any node and does not expire. `None` once the scan is over.
    pub cursor: Option<String>,
}

enum NextPage {
    /// With its token.
    First(String),
    Fetching(JoinHandle<Result<v1::ScanResponse>>),
    End,
}

/// Streams the rows of `scan`. Nothing is sent until the stream is polled.
pub(crate) fn rows(source: Source, scan: Scan) -> BoxStream<'static, Result<Row>> {
    let rows = pages(source, scan, Wanted::Rows).map_ok(|page| stream::iter(rows_of(page)));
    rows.try_flatten().boxed()
}

fn rows_of(page: v1::ScanResponse) -> impl Iterator<Item = Result<Row>> {
    let names: Arc<[String]> = page.column_names.into();
    let row = move |row: v1::Row| {
        Ok(Row::new(names.clone(), decode_all(row.values)?)?.with_version(row.version))
    };
    page.rows.into_iter().map(row)
}

/// As [`rows`], a page at a time.
pub(crate) fn resumable(source: Source, scan: Scan) -> BoxStream<'static, Result<Page>> {
    let decode = |mut page: v1::ScanResponse| {
        let cursor = Some(std::mem::take(&mut page.next_page_token)).filter(|it| !it.is_empty());
        Ok(Page {
            rows: rows_of(page).collect::<Result<_>>()?,
            cursor,
        })
    };
    pages(source, scan, Wanted::RowsAndCursor)
        .map(move |page| decode(page?))
        .boxed()
}

/// All pages as one.
pub(crate) async fn collect(mut pages: BoxStream<'static, Result<Page>>) -> Result<Page> {
    let mut all = Page::default();
    while let Some(page) = pages.try_next().await? {
        all.rows.extend(page.rows);
        all.cursor = page.cursor;
    }
    Ok(all)
}

/// Counts the rows of `scan`. Nodes do the counting, and send no rows.
pub(crate) async fn count(source: Source, scan: Scan) -> Result<u64> {
    let limit = scan.limit;
    let mut pages = pages(source, scan, Wanted::Count);
    let mut sum: u64 = 0;
    while let Some(page) = pages.try_next().await? {
        sum += page.count;
    }
    Ok(limit.map_or(sum, |limit| limit.min(sum)))
}

fn pages(
    source: Source,
    scan: Scan,
    wanted: Wanted,
) -> BoxStream<'static, Result<v1::ScanResponse>> {
    let page_size = scan
        .page_size
        .filter(|&rows| rows > 0)
        .map_or(DEFAULT_PAGE_ROWS, u64::from)
        .min(limits::BATCH_ROWS as u64);
    let snapshot_id = scan.snapshot.as_ref().map_or("", Snapshot::id);
    let request = v1::ScanRequest {
        table: source.table.clone(),
        equal: encode_all(scan.equal),
        prefix: scan.prefix.map(Into::into),
        from: encode_all(scan.from),
        to: encode_all(scan.to),
        filters: encode_all(scan.filters),
        columns: scan.columns,
        reverse: scan.reverse,
        unordered: scan.unordered,
        count_only: wanted == Wanted::Count,
        compact: true,
        snapshot: snapshot_id.to_owned(),
        max_staleness: source
            .connection
            .max_staleness()
            .filter(|_| snapshot_id.is_empty()),
        ..Default::default()
    };
    let pager = Arc::new(Pager {
        source,
        request,
        page_size,
        _snapshot: scan.snapshot,
    });
    let cursor = Cursor {
        pager,
        next: NextPage::First(scan.after.unwrap_or_default()),
        left: scan.limit,
        wanted,
    };
    stream::try_unfold(cursor, Cursor::advance).boxed()
}

impl Pager {
    async fn fetch(
        self: Arc<Self>,
        page_token: String,
        left: Option<u64>,
    ) -> Result<v1::ScanResponse> {
        let connection = &self.source.connection;
        let destination = self.source.destination;
        let page_size = left.map_or(self.page_size, |left| left.clamp(1, self.page_size));
        let scan = v1::ScanRequest {
            page_token,
            page_size: page_size as i32,
            ..self.request.clone()
        };
        check_size(&scan)?;
        // Only a leader is sure to have a snapshot.
        let chosen = scan
            .snapshot
            .is_empty()
            .then(|| connection.for_read(destination));
        let (destination, _reading) = chosen.unwrap_or((destination, None));
        match self.source.index.clone() {
            None => {
                connection
                    .call(destination, Effect::Reads, scan, method!(KvClient::scan))
                    .await
            }
            Some(index) => {
                let request = v1::FindRequest {
                    index,
                    scan: Some(scan),
                };
                connection
                    .call(destination, Effect::Reads, request, method!(KvClient::find))
                    .await
            }
        }
    }
}

impl Cursor {
    /// Waits for the next page, and starts to fetch the one after it.
    async fn advance(self) -> Result<Option<(v1::ScanResponse, Self)>> {
        let Self {
            pager,
            next,
            mut left,
            wanted,
        } = self;
        let mut page = match next {
            // The row that it has to ask for is not given, so the cursor stays where it was.
            NextPage::First(token) if left == Some(0) => v1::ScanResponse {
                next_page_token: token.clone(),
                ..pager.clone().fetch(token, left).await?
            },
            NextPage::First(token) => pager.clone().fetch(token, left).await?,
            NextPage::Fetching(task) => task
                .await
                .map_err(|cause| Error::internal(cause.to_string()))??,
            NextPage::End => return Ok(None),
        };
        if let Some(stats) = &pager.source.stats {
            stats.add_page(&page.nodes, page.partitions_read);
        }
        if let Some(allowed) = left {
            page.rows.truncate(allowed.try_into().unwrap_or(usize::MAX));
            left = Some(allowed.saturating_sub(page.count));
        }
        let token = page.next_page_token.clone();
        if wanted == Wanted::RowsAndCursor && left == Some(0) && !token.is_empty() {
            // One more page tells whether a row is left, unless filters pass so few that it ends with none.
            let beyond = pager.clone().fetch(token.clone(), left).await?;
            if beyond.rows.is_empty() {
                page.next_page_token = beyond.next_page_token;
            }
        }
        let next = if left == Some(0) || token.is_empty() {
            NextPage::End
        } else {
            NextPage::Fetching(tokio::spawn(pager.clone().fetch(token, left)))
        };
        Ok(Some((
            page,
            Self {
                pager,
                next,
                left,
                wanted,
            },
        )))
    }
}
