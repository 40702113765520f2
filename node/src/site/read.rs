//! Reading spans of a table at a snapshot, a page at a time.
//!
//! A page comes from this node's replica if that has the snapshot, and otherwise from the leader. So a span gives the
//! same rows wherever it is read, whatever moves meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use withy_indexer::{entry_of, owner_of};
use withy_model::{
    Error, GroupId, Index, KeyRange, NodeId, PartitionId, Reason, Result, Table, TableId, limits, stored,
};
use withy_proto::peer::{Position, Span};
use withy_proto::store::Pair;

use super::Site;
use crate::gateway::{Attempts, Obstacle, Order, Source, Walk};

/// How long a query waits for this node's replicas to hear of its snapshot.
const CATCH_UP: Duration = Duration::from_secs(1);

/// A span that is being read.
pub struct Cursor {
    table: TableId,
    snapshot: u64,
    span: Span,
    /// Where the next page starts. It holds for every snapshot that reads the same rows.
    pub position: Option<Position>,
    /// The keys of rows that are yet to be fetched, each with the key of the index entry that named it, if one did.
    wanted: Vec<Pair>,
    is_walked: bool,
}

pub struct Rows {
    /// The definition to decode them with.
    pub table: Arc<Table>,
    /// Keys and stored rows.
    pub pairs: Vec<Pair>,
    /// How many rows and index entries each node served for them.
    pub served: BTreeMap<NodeId, u64>,
}

impl Cursor {
    pub fn new(table: TableId, snapshot: u64, mut span: Span) -> Self {
        let wanted: Vec<_> = span.keys.drain(..).map(|key| Pair { key, ..Pair::default() }).collect();
        Self { table, snapshot, span, position: None, is_walked: !wanted.is_empty(), wanted }
    }

    pub fn is_done(&self) -> bool {
        self.is_walked && self.wanted.is_empty()
    }

    fn index<'a>(&self, table: &'a Table) -> Result<Option<&'a Index>> {
        let dropped = || Error::new(Reason::IndexNotFound, "an index was dropped while the query read it");
        (self.span.index != 0).then(|| table.index(TableId(self.span.index)).ok_or_else(dropped)).transpose()
    }
}

fn failed(error: Error) -> Obstacle {
    (GroupId::META, error.into())
}

impl Site {
    /// Gives this node's replicas a moment to apply the opening of a snapshot, so that they can serve it.
    pub async fn catch_up(&self, snapshot: u64) {
        let waits = self.0.running().into_iter().filter(|it| it.group.id != GroupId::META).map(|replica| async move {
            replica.group.watch_shape().wait_for(|shape| shape.is_blank() || shape.has_fixed(snapshot)).await.ok();
        });
        tokio::time::timeout(CATCH_UP, join_all(waits.collect::<Vec<_>>())).await.ok();
    }

    /// The latest definition that this node has heard of.
    pub async fn table(&self, id: TableId) -> Result<Arc<Table>> {
        self.definition(id, false, &mut Attempts::default()).await
    }

    async fn definition(&self, id: TableId, doubts: bool, attempts: &mut Attempts) -> Result<Arc<Table>> {
        if let Some(table) = self.0.view().table_with_id(id).filter(|_| !doubts) {
            return Ok(table.clone());
        }
        let table = self.0.fresh_view(attempts).await?.table_with_id(id).cloned();
        table.ok_or_else(|| Error::new(Reason::TableNotFound, "a table was dropped while the query read it"))
    }

    /// The next page, which may be empty before the end.
    pub async fn read(&self, cursor: &mut Cursor, most_rows: usize) -> Result<Rows> {
        let (mut attempts, mut doubts) = (Attempts::new(limits::CALL_TIME), false);
        loop {
            let table = self.definition(cursor.table, doubts, &mut attempts).await?;
            let mut rows = Rows { table, pairs: Vec::new(), served: BTreeMap::new() };
            match self.try_read(cursor, &mut rows, most_rows, &attempts).await {
                Ok(()) => return Ok(rows),
                Err((group, detour)) => attempts.retry(group, detour).await?,
            }
            doubts = std::mem::take(&mut attempts.doubts_catalog);
        }
    }

    async fn try_read(
        &self,
        cursor: &mut Cursor,
        rows: &mut Rows,
        most_rows: usize,
        attempts: &Attempts,
    ) -> Result<(), Obstacle> {
        let table = &*rows.table;
        let index = cursor.index(table).map_err(failed)?;
        if cursor.wanted.is_empty() {
            let mut walk = match (index, &cursor.span.buckets) {
                (Some(index), _) => Walk::of_index(table, index, cursor.span.key_range(), cursor.snapshot),
                (None, Some(run)) => {
                    Walk::new(table, cursor.span.key_range(), Order::Buckets(run.start, run.end), cursor.snapshot)
                }
                (None, None) => Walk::in_any_order(table, cursor.span.key_range(), cursor.snapshot),
            };
            walk.narrow(&self.0.view());
            walk.call.any_replica = true;
            if index.is_none() {
                walk.call.columns = (0..table.columns().len() as u32).collect();
            }
            let found = self.0.walk(&walk, cursor.position.clone(), most_rows, attempts.deadline).await?;
            if let Some(index) = index {
                let owner = |entry: Pair| {
                    Ok(Pair {
                        key: owner_of(index, &entry.key, stored::split(&entry.value)?.1)?.into(),
                        value: entry.key,
                    })
                };
                cursor.wanted = found.rows.into_iter().map(owner).collect::<Result<_>>().map_err(failed)?;
            } else {
                rows.pairs = found.rows;
            }
            (cursor.is_walked, cursor.position, rows.served) = (found.rest.is_none(), found.rest, found.nodes);
            return Ok(());
        }
        let source = Source { table, index: None, snapshot: cursor.snapshot, any_replica: true };
        let mut fetched = cursor.wanted[..most_rows.min(cursor.wanted.len())].to_vec();
        self.0.fetch_some(source, &mut fetched, &mut rows.served, attempts.deadline).await?;
        for (named, row) in cursor.wanted.drain(..fetched.len()).zip(fetched).filter(|(_, row)| !row.value.is_empty()) {
            let has_entry = |index| {
                let cells = table.decode_row(&row.key, stored::split(&row.value)?.1)?;
                Ok(entry_of(index, &row.key, &cells).is_some_and(|entry| entry.key == named.value))
            };
            if index.map_or(Ok(true), has_entry).map_err(failed)? {
                rows.pairs.push(row);
            }
        }
        Ok(())
    }

    /// How many entries of an index lie in `keys` now, unless they are more than `most`.
    pub async fn count_entries(&self, table: &Table, index: &Index, keys: KeyRange, most: u64) -> Option<u64> {
        let (mut walk, attempts) = (Walk::of_index(table, index, keys, 0), Attempts::default());
        walk.narrow(&self.0.view());
        let (mut position, mut count) = (None, 0);
        loop {
            let page_rows = (most + 1 - count).min(limits::BATCH_ROWS as u64) as usize;
            let found = self.0.walk(&walk, position, page_rows, attempts.deadline).await.ok()?;
            (position, count) = (found.rest, count + found.rows.len() as u64);
            if count > most || position.is_none() {
                return (count <= most).then_some(count);
            }
        }
    }

    /// Waits while a test holds this node's reads of the cursor's group at `point`.
    pub async fn wait_while_held(&self, point: &str, cursor: &Cursor) {
        let group = self.group_of(cursor.table, &cursor.span, cursor.position.as_ref().map(|it| it.bucket));
        self.0.wait_while_held(point, group.unwrap_or(GroupId::META)).await;
    }

    /// The group in which a span starts, or in which it goes on at `bucket`.
    pub(super) fn group_of(&self, table: TableId, span: &Span, bucket: Option<u32>) -> Option<GroupId> {
        let (view, bucket) = (self.0.view(), bucket.or(span.buckets.map(|run| run.start)));
        match view.lookup.first_range(table, &span.key_range(), false) {
            Some(route) => Some(route.group),
            None => view.lookup.bucket_owner(PartitionId(bucket.unwrap_or(0))),
        }
    }
}
