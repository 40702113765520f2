//! Reading a span of a table at a snapshot, a page at a time.
//!
//! A page comes from this node's replica if that has the snapshot, and otherwise from the leader.
//! So a span gives the same rows wherever it is read, whatever moves meanwhile.

use std::sync::Arc;

use tokio::time::Instant;
use withy_indexer::{entry_of, owner_of};
use withy_model::{
    Error, GroupId, Index, KeyRange, Reason, Result, SnapshotId, Table, TableId, limits, stored,
};
use withy_proto::peer::{Position, Span};
use withy_proto::store::Pair;

use super::spans;
use crate::cluster::View;
use crate::gateway::Gateway;
use crate::gateway::get::{Served, Source, fetch_some};
use crate::gateway::scanner::{Order, ScanPlan};
use crate::routing::{AttemptError, MetaClient, RetryState, retry};

/// A span that is being read.
pub struct Cursor {
    table: TableId,
    snapshot: SnapshotId,
    span: Span,
    /// Where the next page starts. It holds for every snapshot that reads the same rows.
    pub position: Option<Position>,
    /// The keys of rows that are yet to be fetched. Each has as its value the key of the index
    /// entry that named it, if one did.
    wanted: Vec<Pair>,
    is_scanned: bool,
}

pub struct Rows {
    /// The definition to decode them with.
    pub table: Arc<Table>,
    /// Keys and stored rows.
    pub pairs: Vec<Pair>,
    /// How many rows and index entries each node served for them.
    pub served: Served,
}

impl Cursor {
    pub fn new(table: TableId, snapshot: SnapshotId, mut span: Span) -> Self {
        let wanted: Vec<_> = span
            .keys
            .drain(..)
            .map(|key| Pair {
                key,
                ..Pair::default()
            })
            .collect();
        Self {
            table,
            snapshot,
            span,
            position: None,
            is_scanned: !wanted.is_empty(),
            wanted,
        }
    }

    pub fn is_done(&self) -> bool {
        self.is_scanned && self.wanted.is_empty()
    }

    /// The group that its next page comes from.
    pub(super) fn group(&self, view: &View) -> Option<GroupId> {
        let bucket = self.position.as_ref().map(|it| it.bucket);
        spans::group_of(view, self.table, &self.span, bucket)
    }

    pub(super) async fn next_page(
        &mut self,
        meta: &MetaClient,
        gateway: &Gateway,
        most_rows: usize,
    ) -> Result<Rows> {
        let mut state = RetryState::new(limits::CALL_TIME);
        retry!(state, async {
            let table = gateway.table_with_id(self.table, &mut state).await?;
            if self.wanted.is_empty() {
                self.scan(&meta.view(), gateway, table, most_rows, state.deadline)
                    .await
            } else {
                self.fetch(gateway, table, most_rows, state.deadline).await
            }
        })
    }

    fn index<'a>(&self, table: &'a Table) -> Result<Option<&'a Index>> {
        if self.span.index == 0 {
            return Ok(None);
        }
        let dropped = || {
            Error::new(
                Reason::IndexNotFound,
                "an index was dropped while the query read it",
            )
        };
        table
            .index(TableId(self.span.index))
            .map(Some)
            .ok_or_else(dropped)
    }

    /// Reads a page of rows, or a page of index entries, whose rows are then wanted.
    async fn scan(
        &mut self,
        view: &View,
        gateway: &Gateway,
        table: Arc<Table>,
        most_rows: usize,
        deadline: Instant,
    ) -> Result<Rows, AttemptError> {
        let index = self.index(&table)?;
        let keys = self.span.key_range();
        let snapshot = Some(self.snapshot);
        let mut plan = match (index, &self.span.buckets) {
            (Some(index), _) => ScanPlan::of_index(&table, index, keys, snapshot),
            (None, Some(run)) => {
                ScanPlan::new(&table, keys, Order::Buckets(run.start, run.end), snapshot)
            }
            (None, None) => ScanPlan::in_any_order(&table, keys, snapshot),
        };
        plan.narrow(view);
        plan.call.any_replica = true;
        if index.is_none() {
            plan.call.columns = (0..table.columns().len() as u32).collect();
        }
        let mut found = plan
            .read_page(gateway, self.position.clone(), most_rows, deadline)
            .await?;
        if let Some(index) = index {
            for entry in found.rows.drain(..) {
                let key = owner_of(index, &entry.key, stored::split(&entry.value)?.1)?.into();
                self.wanted.push(Pair {
                    key,
                    value: entry.key,
                });
            }
        }
        self.is_scanned = found.rest.is_none();
        self.position = found.rest;
        Ok(Rows {
            table,
            pairs: found.rows,
            served: found.served,
        })
    }

    /// Reads the first of the wanted rows. One that an index named counts only if it has that
    /// entry.
    async fn fetch(
        &mut self,
        gateway: &Gateway,
        table: Arc<Table>,
        most_rows: usize,
        deadline: Instant,
    ) -> Result<Rows, AttemptError> {
        let index = self.index(&table)?;
        let source = Source {
            any_replica: true,
            ..Source::rows(&table, Some(self.snapshot))
        };
        let mut fetched = self.wanted[..most_rows.min(self.wanted.len())].to_vec();
        let mut served = Served::new();
        fetch_some(gateway, source, &mut fetched, &mut served, deadline).await?;
        let mut pairs = Vec::new();
        for (named, row) in self.wanted.drain(..fetched.len()).zip(fetched) {
            if row.value.is_empty() {
                continue;
            }
            if let Some(index) = index {
                let cells = table.decode_row(&row.key, stored::split(&row.value)?.1)?;
                if entry_of(index, &row.key, &cells).is_none_or(|entry| entry.key != named.value) {
                    continue;
                }
            }
            pairs.push(row);
        }
        Ok(Rows {
            table,
            pairs,
            served,
        })
    }
}

pub(super) async fn count_entries(
    view: &View,
    gateway: &Gateway,
    table: &Table,
    index: &Index,
    keys: KeyRange,
    most: u64,
) -> Option<u64> {
    let mut plan = ScanPlan::of_index(table, index, keys, None);
    plan.narrow(view);
    let deadline = RetryState::default().deadline;
    let mut position = None;
    let mut count = 0;
    loop {
        let page_rows = (most + 1 - count).min(limits::BATCH_ROWS as u64) as usize;
        let found = plan
            .read_page(gateway, position, page_rows, deadline)
            .await
            .ok()?;
        position = found.rest;
        count += found.rows.len() as u64;
        if count > most || position.is_none() {
            return (count <= most).then_some(count);
        }
    }
}
