//! One page of the stored rows of a table, or of the entries of an index.
//!
//! Work is addressed to partitions, and a position is a place among keys, so a split or a move between two calls or
//! two pages changes nothing. Ranges, and hash partitions in no order, are read one after another. Partitions whose
//! keys interleave are read from all groups at once and merged.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use tokio::time::Instant;
use withy_model::{GroupId, Index, KeyRange, NodeId, PartitionId, Result, Table};
use withy_proto::peer::{self, Detour, Position, call, detour, reply};
use withy_proto::store::Pair;
use withy_router::{bucket_of, bucket_of_range, uses_buckets};

use super::mismatched;
use super::page::PAGE_BYTES;
use crate::host::Host;
use crate::view::View;

/// A page that is not full by then is sent as it is.
const PAGE_TIME: Duration = Duration::from_millis(500);

pub(crate) type Obstacle = (GroupId, Detour);

#[derive(Clone, Copy)]
pub(crate) enum Order {
    Ranges,
    /// Only this hash partition.
    Bucket(PartitionId),
    /// One hash partition after another.
    Any,
    /// The same, from the first of these to just before the second.
    Buckets(u32, u32),
    Merged,
}

/// What to read.
pub(crate) struct Walk<'a> {
    /// The table whose partitions are read.
    table: &'a Table,
    keys: KeyRange,
    pub order: Order,
    /// What every call to a group has in common.
    pub call: peer::Scan,
}

#[derive(Default)]
pub(crate) struct Found {
    pub rows: Vec<Pair>,
    /// For `count_only`.
    pub counted: u64,
    /// Where the next page begins.
    pub rest: Option<Position>,
    pub partitions: u32,
    /// How many rows each node sent.
    pub nodes: BTreeMap<NodeId, u64>,
}

/// One attempt at a page.
struct Scanner<'a> {
    host: &'a Arc<Host>,
    view: Arc<View>,
    plan: &'a Walk<'a>,
    start: Option<Position>,
    found: Found,
    most_rows: usize,
    bytes: usize,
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

impl<'a> Walk<'a> {
    /// It returns no columns but the key's.
    pub fn new(table: &'a Table, keys: KeyRange, order: Order, snapshot: u64) -> Self {
        let (start, end) = (keys.start.clone().into(), keys.end.clone().map(Bytes::from));
        let call = peer::Scan {
            table: table.id().0,
            table_version: table.version(),
            start,
            end,
            snapshot,
            ..peer::Scan::default()
        };
        Self { table, keys, order, call }
    }

    pub fn in_any_order(table: &'a Table, keys: KeyRange, snapshot: u64) -> Self {
        Self::new(table, keys, if uses_buckets(table) { Order::Any } else { Order::Ranges }, snapshot)
    }

    /// It returns whole entries, in order unless the index is hashed.
    pub fn of_index(table: &'a Table, index: &'a Index, keys: KeyRange, snapshot: u64) -> Self {
        if index.is_local() {
            let mut walk = Self::new(table, keys, Order::Merged, snapshot);
            (walk.call.index, walk.call.entries_only) = (index.id().0, true);
            return walk;
        }
        let mut walk = Self::in_any_order(index.entries(), keys, snapshot);
        walk.call.columns = (0..index.entries().columns().len() as u32).collect();
        walk
    }

    /// Keeps to one hash partition, if all its keys lie in that one.
    pub fn narrow(&mut self, view: &View) {
        if matches!(self.order, Order::Any)
            && let Some(bucket) = bucket_of_range(self.table, &self.keys, view.lookup.hash_partitions())
        {
            self.order = Order::Bucket(bucket);
        }
    }

    /// The position from which the next row is the one at `key`.
    pub fn before(&self, view: &View, key: &[u8]) -> Position {
        let bucket = match self.order {
            Order::Bucket(bucket) => Some(bucket),
            Order::Any | Order::Buckets(..) => bucket_of(self.table, key, view.lookup.hash_partitions()),
            Order::Ranges | Order::Merged => None,
        };
        Position {
            bucket: bucket.unwrap_or_default().0,
            cut: Some(KeyRange::cut_before(key, self.call.reverse).into()),
        }
    }
}

impl Host {
    pub async fn walk(
        self: &Arc<Self>,
        plan: &Walk<'_>,
        start: Option<Position>,
        most_rows: usize,
        deadline: Instant,
    ) -> Result<Found, Obstacle> {
        let send_by = Instant::now() + PAGE_TIME.min(deadline.saturating_duration_since(Instant::now()) / 4);
        let (view, found) = (self.view(), Found::default());
        let count = view.lookup.hash_partitions();
        let mut scanner = Scanner { host: self, view, plan, start, found, most_rows, bytes: 0, deadline, send_by };
        let rest = match plan.order {
            _ if plan.keys.is_empty() => None,
            Order::Ranges => scanner.walk_ranges().await?,
            Order::Bucket(bucket) => scanner.walk_buckets(bucket.0..bucket.0 + 1).await?,
            Order::Any => scanner.walk_buckets(0..count).await?,
            Order::Buckets(start, end) => scanner.walk_buckets(start..end).await?,
            Order::Merged => scanner.merge().await?,
        };
        Ok(Found { rest, ..scanner.found })
    }
}

/// No group has reported the partition: the table is very new, or was just dropped.
pub(super) fn unrouted() -> Obstacle {
    (GroupId::META, detour::Kind::OtherDefinition.into())
}

impl Scanner<'_> {
    async fn ask(&self, group: GroupId, call: peer::Scan) -> Result<(peer::Page, NodeId), Obstacle> {
        match self.host.ask_reader(group, call::Kind::Scan(call), self.deadline).await {
            Ok((reply::Kind::Page(page), node)) => Ok((page, node)),
            Ok(_) => Err((group, mismatched().into())),
            Err(detour) => Err((group, detour)),
        }
    }

    /// A call for one of `shares` equal parts of the room that is left, and a little more.
    fn call(&self, buckets: Vec<u32>, cut: Option<Bytes>, shares: usize) -> peer::Scan {
        let rows = self.most_rows - self.found.rows.len();
        let limit_rows = rows.min(rows / shares * 5 / 4 + 8) as u32;
        let limit_bytes = (PAGE_BYTES.saturating_sub(self.bytes) / shares) as u32;
        peer::Scan { buckets, cut, limit_rows, limit_bytes, ..self.plan.call.clone() }
    }

    fn is_full(&self) -> bool {
        self.found.rows.len() >= self.most_rows || self.bytes >= PAGE_BYTES
    }

    fn is_due(&self) -> bool {
        self.is_full() || Instant::now() >= self.send_by
    }

    /// Returns the place before the row if it does not fit.
    fn push(&mut self, row: Pair) -> Option<Position> {
        if self.is_full() {
            return Some(self.plan.before(&self.view, &row.key));
        }
        self.bytes += row.key.len() + row.value.len();
        self.found.rows.push(row);
        None
    }

    /// Adds what a group sent. Returns where to go on within its part.
    fn take(&mut self, page: peer::Page, node: NodeId) -> Option<Position> {
        self.found.counted += if self.plan.call.count_only { page.count } else { 0 };
        *self.found.nodes.entry(node).or_default() += page.rows.len() as u64;
        page.rows.into_iter().find_map(|row| self.push(row)).or(page.rest)
    }

    async fn walk_ranges(&mut self) -> Result<Option<Position>, Obstacle> {
        let (mut position, reverse) = (self.start.clone().unwrap_or_default(), self.plan.call.reverse);
        let mut last_range = None;
        loop {
            let keys = position
                .cut
                .as_ref()
                .map_or_else(|| self.plan.keys.clone(), |cut| self.plan.keys.resumed(cut, reverse));
            if keys.is_empty() {
                return Ok(None);
            }
            let route = self.view.lookup.first_range(self.plan.table.id(), &keys, reverse).ok_or_else(unrouted)?;
            self.found.partitions += u32::from(last_range.replace(route.partition) != Some(route.partition));
            let (found, node) = self.ask(route.group, self.call(Vec::new(), position.cut, 1)).await?;
            match self.take(found, node) {
                Some(rest) if !self.is_due() => position = rest,
                rest => return Ok(rest),
            }
        }
    }

    async fn walk_buckets(&mut self, buckets: std::ops::Range<u32>) -> Result<Option<Position>, Obstacle> {
        let start = self.start.clone().filter(|start| buckets.contains(&start.bucket));
        let mut position = start.unwrap_or(Position { bucket: buckets.start, cut: None });
        let first = position.bucket;
        loop {
            let owner = |bucket: u32| self.view.lookup.bucket_owner(PartitionId(bucket));
            let group = owner(position.bucket).ok_or_else(unrouted)?;
            let run: Vec<_> =
                (position.bucket..buckets.end).take_while(|&bucket| owner(bucket) == Some(group)).collect();
            let after = position.bucket + run.len() as u32;
            let (found, node) = self.ask(group, self.call(run, position.cut, 1)).await?;
            self.found.partitions = found.rest.as_ref().map_or(after, |rest| rest.bucket + 1) - first;
            let next_run = (after < buckets.end).then_some(Position { bucket: after, cut: None });
            match self.take(found, node).or(next_run) {
                Some(rest) if !self.is_due() => position = rest,
                rest => return Ok(rest),
            }
        }
    }

    async fn merge(&mut self) -> Result<Option<Position>, Obstacle> {
        let (lookup, mut shares) = (&self.view.lookup, BTreeMap::<GroupId, Vec<u32>>::new());
        if uses_buckets(self.plan.table) {
            for bucket in 0..lookup.hash_partitions() {
                shares.entry(lookup.bucket_owner(PartitionId(bucket)).ok_or_else(unrouted)?).or_default().push(bucket);
            }
        } else {
            let ranges = lookup.ranges(self.plan.table.id());
            if !KeyRange::default().without(ranges.iter().map(|(range, _)| &range.keys)).is_empty() {
                return Err(unrouted());
            }
            ranges.iter().for_each(|(range, group)| shares.entry(*group).or_default().push(range.id.0));
        }
        self.found.partitions = shares.values().map(|partitions| partitions.len() as u32).sum();
        let rest = Some(self.start.clone().unwrap_or_default());
        let source = |(group, buckets)| Source { group, buckets, rows: VecDeque::new(), rest: rest.clone() };
        let mut sources: Vec<_> = shares.into_iter().map(source).collect();
        let (shares, reverse) = (sources.len(), self.plan.call.reverse);
        loop {
            let scanner = &*self;
            let refills = sources.iter_mut().filter(|source| source.rows.is_empty()).filter_map(|source| {
                let call =
                    peer::Scan { merge: true, ..scanner.call(source.buckets.clone(), source.rest.take()?.cut, shares) };
                Some(async move {
                    let (found, node) = scanner.ask(source.group, call).await?;
                    (source.rows, source.rest) = (found.rows.into(), found.rest);
                    Ok::<_, Obstacle>((node, source.rows.len() as u64))
                })
            });
            for (node, rows) in try_join_all(refills.collect::<Vec<_>>()).await? {
                *self.found.nodes.entry(node).or_default() += rows;
            }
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
                if let Some(rest) = self.push(row) {
                    return Ok(Some(rest));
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
