//! One page of a scan.
//!
//! Work is addressed to partitions, and a position is a place among keys, so a split or a move between two calls or
//! two pages changes nothing. Ranges, and hash partitions in no order, are read one after another. Hash partitions in
//! key order are read from all groups at once and merged.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use prost::Message;
use tokio::time::Instant;
use withy_model::{Error, GroupId, ID_COLUMN, KeyRange, PartitionId, Result, Table, Value, limits};
use withy_proto::peer::{self, Detour, Position, call, detour, reply};
use withy_proto::store::Pair;
use withy_proto::{decode_all, v1};
use withy_router::{bucket_of, uses_buckets};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Attempts;
use super::page::{PAGE_BYTES, Page, open_token, seal_token};
use crate::host::Host;
use crate::view::View;

/// A page that is not full by then is sent as it is.
const PAGE_TIME: Duration = Duration::from_millis(500);

type Obstacle = (GroupId, Detour);

/// A request that was checked against its table.
struct Plan {
    keys: KeyRange,
    columns: Vec<usize>,
    /// What every call to a group has in common.
    call: peer::Scan,
    /// Ties tokens to the request.
    hash: u64,
    start: Option<Position>,
}

/// One attempt at a page.
struct Scanner<'a> {
    host: &'a Arc<Host>,
    view: Arc<View>,
    plan: &'a Plan,
    page: Page<'a>,
    deadline: Instant,
    send_by: Instant,
}

/// One group's share of a merged scan.
struct Source {
    group: GroupId,
    buckets: Vec<u32>,
    rows: VecDeque<Pair>,
    /// Where its next call begins. `None` once it has sent all.
    rest: Option<Position>,
}

impl Plan {
    fn new(table: &Table, request: &v1::ScanRequest) -> Result<Self> {
        let values = |messages: &[v1::Value]| decode_all::<_, Value>(messages.to_vec());
        let prefix = request.prefix.clone().map(Value::try_from).transpose()?;
        let keys = table.key_range(&values(&request.equal)?, prefix, &values(&request.from)?, &values(&request.to)?)?;
        table.bind(decode_all(request.filters.clone())?)?;
        let columns = match request.columns.is_empty() {
            true => {
                (0..table.columns().len()).filter(|&position| table.columns()[position].name != ID_COLUMN).collect()
            }
            false => table.positions(request.columns.iter().map(String::as_str))?,
        };
        let call = peer::Scan {
            table: table.id().0,
            table_version: table.version(),
            start: keys.start.clone().into(),
            end: keys.end.clone().map(Bytes::from),
            reverse: request.reverse,
            filters: request.filters.clone(),
            columns: columns.iter().map(|&position| position as u32).collect(),
            count_only: request.count_only,
            ..peer::Scan::default()
        };
        let fixed = v1::ScanRequest { page_size: 0, page_token: String::new(), compact: false, ..request.clone() };
        let hash = xxh3_64_with_seed(&fixed.encode_to_vec(), table.id().0.into());
        Ok(Self { keys, columns, call, hash, start: open_token(hash, &request.page_token)? })
    }
}

impl Host {
    pub async fn scan(
        self: &Arc<Self>,
        request: &v1::ScanRequest,
        attempts: &mut Attempts,
    ) -> Result<v1::ScanResponse> {
        let most_rows = match usize::try_from(request.page_size).map_err(|_| Error::invalid("page_size is negative"))? {
            0 => 1_000,
            rows => rows.min(limits::BATCH_ROWS),
        };
        loop {
            let (table, plan) =
                self.with_table(&request.table, attempts, |table| Plan::new(table, request), |_| true).await?;
            let column_names = plan.columns.iter().map(|&position| table.columns()[position].name.clone()).collect();
            let reply = v1::ScanResponse { column_names, ..v1::ScanResponse::default() };
            let page = Page {
                table: &table,
                columns: &plan.columns,
                compact: request.compact,
                most_rows,
                reply,
                bytes: 0,
                cells: Vec::new(),
            };
            let send_by =
                Instant::now() + PAGE_TIME.min(attempts.deadline.saturating_duration_since(Instant::now()) / 4);
            let mut scanner =
                Scanner { host: self, view: self.view(), plan: &plan, page, deadline: attempts.deadline, send_by };
            match scanner.fill(request).await {
                Ok(rest) => {
                    let next_page_token = rest.map(|position| seal_token(plan.hash, position)).unwrap_or_default();
                    return Ok(v1::ScanResponse { next_page_token, ..scanner.page.reply });
                }
                Err((group, detour)) => attempts.retry(group, detour).await?,
            }
        }
    }
}

/// No group has reported the partition: the table is very new, or was just dropped.
fn unrouted() -> Obstacle {
    (GroupId::META, detour::Kind::OtherDefinition.into())
}

impl Scanner<'_> {
    /// Returns where the next page begins.
    async fn fill(&mut self, request: &v1::ScanRequest) -> Result<Option<Position>, Obstacle> {
        let (table, count) = (self.page.table, self.view.lookup.hash_partitions());
        if self.plan.keys.is_empty() {
            return Ok(None);
        }
        if !uses_buckets(table) {
            return self.walk_ranges().await;
        }
        // With the partition columns among `equal`, every key of the scan starts with them.
        let only =
            bucket_of(table, &self.plan.keys.start, count).filter(|_| request.equal.len() >= table.partition_columns());
        match only {
            Some(bucket) => self.walk_buckets(bucket.0..bucket.0 + 1).await,
            None if request.unordered || request.count_only => self.walk_buckets(0..count).await,
            None => self.merge_buckets(count).await,
        }
    }

    async fn ask(&self, group: GroupId, call: peer::Scan) -> Result<peer::Page, Obstacle> {
        match self.host.ask_reader(group, call::Kind::Scan(call), self.deadline).await {
            Ok(reply::Kind::Page(page)) => Ok(page),
            Ok(_) => Err((group, Error::internal("a leader's reply does not match its request").into())),
            Err(detour) => Err((group, detour)),
        }
    }

    /// A call for one of `shares` equal parts of the room that is left, and a little more.
    fn call(&self, buckets: Vec<u32>, cut: Option<Bytes>, shares: usize) -> peer::Scan {
        let rows = self.page.most_rows - self.page.reply.rows.len();
        let limit_rows = rows.min(rows / shares * 5 / 4 + 8) as u32;
        let limit_bytes = (PAGE_BYTES.saturating_sub(self.page.bytes) / shares) as u32;
        peer::Scan { buckets, cut, limit_rows, limit_bytes, ..self.plan.call.clone() }
    }

    fn is_due(&self) -> bool {
        self.page.is_full() || Instant::now() >= self.send_by
    }

    fn before(&self, row: &Pair) -> Position {
        let bucket = bucket_of(self.page.table, &row.key, self.view.lookup.hash_partitions()).unwrap_or_default().0;
        Position { bucket, cut: Some(KeyRange::cut_before(&row.key, self.plan.call.reverse).into()) }
    }

    /// Adds what a group sent. Returns the place of the first row that does not fit.
    fn take(&mut self, group: GroupId, found: &peer::Page) -> Result<Option<Position>, Obstacle> {
        if self.plan.call.count_only {
            self.page.reply.count += found.count;
        }
        for row in &found.rows {
            if !self.page.push(row).map_err(|error| (group, error.into()))? {
                return Ok(Some(self.before(row)));
            }
        }
        Ok(None)
    }

    async fn walk_ranges(&mut self) -> Result<Option<Position>, Obstacle> {
        let (mut position, reverse) = (self.plan.start.clone().unwrap_or_default(), self.plan.call.reverse);
        let mut last_range = None;
        loop {
            let keys = position
                .cut
                .as_ref()
                .map_or_else(|| self.plan.keys.clone(), |cut| self.plan.keys.resumed(cut, reverse));
            if keys.is_empty() {
                return Ok(None);
            }
            let route = self.view.lookup.first_range(self.page.table.id(), &keys, reverse).ok_or_else(unrouted)?;
            self.page.reply.partitions_read += u32::from(last_range.replace(route.partition) != Some(route.partition));
            let found = self.ask(route.group, self.call(Vec::new(), position.cut, 1)).await?;
            match self.take(route.group, &found)?.or(found.rest) {
                Some(rest) if !self.is_due() => position = rest,
                rest => return Ok(rest),
            }
        }
    }

    async fn walk_buckets(&mut self, buckets: std::ops::Range<u32>) -> Result<Option<Position>, Obstacle> {
        let start = self.plan.start.clone().filter(|start| buckets.contains(&start.bucket));
        let mut position = start.unwrap_or(Position { bucket: buckets.start, cut: None });
        let first = position.bucket;
        loop {
            let owner = |bucket: u32| self.view.lookup.bucket_owner(PartitionId(bucket));
            let group = owner(position.bucket).ok_or_else(unrouted)?;
            let run: Vec<_> =
                (position.bucket..buckets.end).take_while(|&bucket| owner(bucket) == Some(group)).collect();
            let after = position.bucket + run.len() as u32;
            let found = self.ask(group, self.call(run, position.cut, 1)).await?;
            self.page.reply.partitions_read = found.rest.as_ref().map_or(after, |rest| rest.bucket + 1) - first;
            let next_run = (after < buckets.end).then_some(Position { bucket: after, cut: None });
            match self.take(group, &found)?.or(found.rest).or(next_run) {
                Some(rest) if !self.is_due() => position = rest,
                rest => return Ok(rest),
            }
        }
    }

    async fn merge_buckets(&mut self, count: u32) -> Result<Option<Position>, Obstacle> {
        let mut shares = BTreeMap::<GroupId, Vec<u32>>::new();
        for bucket in 0..count {
            shares
                .entry(self.view.lookup.bucket_owner(PartitionId(bucket)).ok_or_else(unrouted)?)
                .or_default()
                .push(bucket);
        }
        let rest = Some(self.plan.start.clone().unwrap_or_default());
        let source = |(group, buckets)| Source { group, buckets, rows: VecDeque::new(), rest: rest.clone() };
        let mut sources: Vec<_> = shares.into_iter().map(source).collect();
        self.page.reply.partitions_read = count;
        let (shares, reverse) = (sources.len(), self.plan.call.reverse);
        loop {
            let scanner = &*self;
            let refills = sources.iter_mut().filter(|source| source.rows.is_empty()).filter_map(|source| {
                let call =
                    peer::Scan { merge: true, ..scanner.call(source.buckets.clone(), source.rest.take()?.cut, shares) };
                Some(async move {
                    scanner
                        .ask(source.group, call)
                        .await
                        .map(|found| (source.rows, source.rest) = (found.rows.into(), found.rest))
                })
            });
            try_join_all(refills.collect::<Vec<_>>()).await?;
            // A row is next only while no group can still send an earlier one.
            let waited_for = loop {
                let open = sources.iter_mut().filter(|source| source.frontier().is_some());
                let next = if reverse {
                    open.max_by(|a, b| a.frontier().cmp(&b.frontier()))
                } else {
                    open.min_by(|a, b| a.frontier().cmp(&b.frontier()))
                };
                let Some(source) = next else { return Ok(None) };
                let Some(row) = source.rows.pop_front() else { break source.rest.clone() };
                if !self.page.push(&row).map_err(|error| (source.group, error.into()))? {
                    return Ok(Some(self.before(&row)));
                }
            };
            if self.is_due() {
                return Ok(waited_for);
            }
        }
    }
}

impl Source {
    /// The key of its next row, or else the cut before it. No other group has a row at that cut.
    fn frontier(&self) -> Option<&[u8]> {
        self.rows.front().map(|row| &*row.key).or_else(|| self.rest.as_ref()?.cut.as_deref())
    }
}
