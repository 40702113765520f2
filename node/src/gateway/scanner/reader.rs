//! Filling a page from the groups' replies, until it has enough rows or bytes, or its time is up.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use withy_model::{GroupId, NodeId, PartitionId};
use withy_proto::peer::{self, Position, call, reply};
use withy_proto::store::Pair;

use super::ScanPlan;
use crate::cluster::View;
use crate::gateway::get::Served;
use crate::routing::{AttemptError, Router, mismatched};

/// A page's limit. It leaves room for names and a token under gRPC's default limit of 4 MiB.
pub(crate) const PAGE_BYTES: usize = 3 << 20;
/// A page that is not full by then is sent as it is.
const PAGE_TIME: Duration = Duration::from_millis(500);

/// One page.
#[derive(Default)]
pub(crate) struct Found {
    pub rows: Vec<Pair>,
    /// For `count_only`: the rows that passed the filters.
    pub counted: u64,
    /// Where the next page begins. `None` after the last.
    pub rest: Option<Position>,
    /// How many partitions were read.
    pub partitions: u32,
    /// How many rows each node sent.
    pub served: Served,
}

/// One attempt at a page. Each way to read it returns where the next page begins.
pub(super) struct PageReader<'a> {
    pub view: Arc<View>,
    pub plan: &'a ScanPlan<'a>,
    pub found: Found,
    router: &'a Router,
    most_rows: usize,
    /// The size of the rows so far.
    bytes: usize,
    deadline: Instant,
    /// No further call begins after this.
    send_by: Instant,
}

impl<'a> PageReader<'a> {
    pub fn new(
        router: &'a Router,
        plan: &'a ScanPlan<'a>,
        most_rows: usize,
        deadline: Instant,
    ) -> Self {
        let now = Instant::now();
        Self {
            view: router.view(),
            plan,
            found: Found::default(),
            router,
            most_rows,
            bytes: 0,
            deadline,
            send_by: now + PAGE_TIME.min(deadline.saturating_duration_since(now) / 4),
        }
    }

    /// Returns a group's rows, and the node that sent them.
    pub async fn ask(
        &self,
        group: GroupId,
        call: peer::Scan,
    ) -> Result<(peer::Page, NodeId), AttemptError> {
        let kind = call::Kind::Scan(call);
        match self.router.call_reader(group, kind, self.deadline).await {
            Ok((reply::Kind::Page(page), node)) => Ok((page, node)),
            Ok(_) => Err(mismatched().into()),
            Err(error) => Err(AttemptError::Group(group, error)),
        }
    }

    /// A call for one of `shares` equal parts of the room that is left in the page. It asks for a
    /// few more rows than that, since groups do not contribute evenly.
    pub fn call(&self, buckets: Vec<u32>, cut: Option<Bytes>, shares: usize) -> peer::Scan {
        let rows = self.most_rows - self.found.rows.len();
        peer::Scan {
            buckets,
            cut,
            limit_rows: rows.min(rows / shares * 5 / 4 + 8) as u32,
            limit_bytes: (PAGE_BYTES.saturating_sub(self.bytes) / shares) as u32,
            ..self.plan.call.clone()
        }
    }

    fn is_full(&self) -> bool {
        self.found.rows.len() >= self.most_rows || self.bytes >= PAGE_BYTES
    }

    /// Whether the page is to be sent now.
    pub fn is_due(&self) -> bool {
        self.is_full() || Instant::now() >= self.send_by
    }

    /// Adds a row. If the page is full, it returns the position before the row instead.
    pub fn push(&mut self, row: Pair) -> Option<Position> {
        if self.is_full() {
            return Some(self.plan.before(&self.view, &row.key));
        }
        self.bytes += row.key.len() + row.value.len();
        self.found.rows.push(row);
        None
    }

    /// Adds what a group sent. Returns where to go on, unless all that the call named has been
    /// read.
    fn add(&mut self, page: peer::Page, node: NodeId) -> Option<Position> {
        if self.plan.call.count_only {
            self.found.counted += page.count;
        }
        *self.found.served.entry(node).or_default() += page.rows.len() as u64;
        for row in page.rows {
            if let Some(rest) = self.push(row) {
                return Some(rest);
            }
        }
        page.rest
    }

    /// Reads the ranges that overlap the plan's keys, one after another.
    pub async fn read_ranges(
        &mut self,
        start: Option<Position>,
    ) -> Result<Option<Position>, AttemptError> {
        let plan = self.plan;
        let reverse = plan.call.reverse;
        let mut position = start.unwrap_or_default();
        let mut last_range = None;
        loop {
            let keys = match &position.cut {
                Some(cut) => plan.keys.resumed(cut, reverse),
                None => plan.keys.clone(),
            };
            if keys.is_empty() {
                return Ok(None);
            }
            let route = self
                .view
                .lookup
                .first_range(plan.table.id(), &keys, reverse);
            let route = route.ok_or_else(AttemptError::unrouted)?;
            if last_range != Some(route.partition) {
                last_range = Some(route.partition);
                self.found.partitions += 1;
            }
            let call = self.call(Vec::new(), position.cut, 1);
            let (page, node) = self.ask(route.group, call).await?;
            match self.add(page, node) {
                Some(rest) if !self.is_due() => position = rest,
                rest => return Ok(rest),
            }
        }
    }

    /// Reads `buckets` in order of id. One call covers a run of them that has one owner.
    pub async fn read_buckets(
        &mut self,
        buckets: Range<u32>,
        start: Option<Position>,
    ) -> Result<Option<Position>, AttemptError> {
        let start = start.filter(|start| buckets.contains(&start.bucket));
        let mut position = start.unwrap_or(start_of(buckets.start));
        let first = position.bucket;
        loop {
            let owner = |bucket: u32| self.view.lookup.bucket_owner(PartitionId(bucket));
            let group = owner(position.bucket).ok_or_else(AttemptError::unrouted)?;
            let run: Vec<_> = (position.bucket..buckets.end)
                .take_while(|&bucket| owner(bucket) == Some(group))
                .collect();
            let run_end = position.bucket + run.len() as u32;
            let call = self.call(run, position.cut, 1);
            let (page, node) = self.ask(group, call).await?;
            let read_end = page.rest.as_ref().map_or(run_end, |rest| rest.bucket + 1);
            self.found.partitions = read_end - first;
            let next_run = (run_end < buckets.end).then_some(start_of(run_end));
            match self.add(page, node).or(next_run) {
                Some(rest) if !self.is_due() => position = rest,
                rest => return Ok(rest),
            }
        }
    }
}

fn start_of(bucket: u32) -> Position {
    Position { bucket, cut: None }
}
