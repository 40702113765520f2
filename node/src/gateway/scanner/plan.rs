//! What a scan reads, and in which order. A plan is the same for every page.

use bytes::Bytes;
use tokio::time::Instant;
use withy_model::{Index, KeyRange, PartitionId, SnapshotId, Table};
use withy_proto::peer::{self, Position};
use withy_router::{bucket_of, bucket_of_range, uses_buckets};

use super::merge;
use super::reader::{Found, PageReader};
use crate::cluster::View;
use crate::gateway::Gateway;
use crate::routing::AttemptError;

/// Which partitions are read, and how. A *bucket* is a hash partition.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    /// One range after another, which gives key order.
    Ranges,
    /// Only this bucket.
    Bucket(PartitionId),
    /// One bucket after another.
    Any,
    /// The same, from the first of these buckets to just before the second.
    Buckets(u32, u32),
    /// All partitions at once, merged into key order.
    Merged,
}

pub(crate) struct ScanPlan<'a> {
    /// The table whose partitions are read.
    pub(super) table: &'a Table,
    pub(super) keys: KeyRange,
    pub order: Order,
    /// What every call to a group has in common. Callers add columns, filters and the direction.
    pub call: peer::Scan,
}

impl<'a> ScanPlan<'a> {
    /// A plan that returns no columns but the key's.
    pub fn new(
        table: &'a Table,
        keys: KeyRange,
        order: Order,
        snapshot: Option<SnapshotId>,
    ) -> Self {
        let call = peer::Scan {
            table: table.id().0,
            table_version: table.version(),
            start: keys.start.clone().into(),
            end: keys.end.clone().map(Bytes::from),
            snapshot: snapshot.map_or(0, |id| id.number),
            snapshot_tick: snapshot.and_then(|id| id.tick).unwrap_or(0),
            ..peer::Scan::default()
        };
        Self {
            table,
            keys,
            order,
            call,
        }
    }

    /// A plan that reads the partitions one after another, however the table is partitioned.
    pub fn in_any_order(table: &'a Table, keys: KeyRange, snapshot: Option<SnapshotId>) -> Self {
        let order = if uses_buckets(table) {
            Order::Any
        } else {
            Order::Ranges
        };
        Self::new(table, keys, order, snapshot)
    }

    /// A plan that returns an index's whole entries, in order unless the index is hashed.
    pub fn of_index(
        table: &'a Table,
        index: &'a Index,
        keys: KeyRange,
        snapshot: Option<SnapshotId>,
    ) -> Self {
        if index.is_local() {
            let mut plan = Self::new(table, keys, Order::Merged, snapshot);
            plan.call.index = index.id().0;
            plan.call.entries_only = true;
            return plan;
        }
        let mut plan = Self::in_any_order(index.entries(), keys, snapshot);
        plan.call.columns = (0..index.entries().columns().len() as u32).collect();
        plan
    }

    /// Partition pruning: reads only one bucket, if all the plan's keys lie in that one.
    pub fn narrow(&mut self, view: &View) {
        if matches!(self.order, Order::Any)
            && let Some(bucket) =
                bucket_of_range(self.table, &self.keys, view.lookup.hash_partitions())
        {
            self.order = Order::Bucket(bucket);
        }
    }

    /// The position from which the next row is the one at `key`.
    pub fn before(&self, view: &View, key: &[u8]) -> Position {
        let bucket = match self.order {
            Order::Bucket(bucket) => Some(bucket),
            Order::Any | Order::Buckets(..) => {
                bucket_of(self.table, key, view.lookup.hash_partitions())
            }
            Order::Ranges | Order::Merged => None,
        };
        Position {
            bucket: bucket.map_or(0, |bucket| bucket.0),
            cut: Some(KeyRange::cut_before(key, self.call.reverse).into()),
        }
    }

    /// One attempt to read the page that begins at `start`, or the first page.
    pub async fn read_page(
        &self,
        gateway: &Gateway,
        start: Option<Position>,
        most_rows: usize,
        deadline: Instant,
    ) -> Result<Found, AttemptError> {
        let mut reader = PageReader::new(&gateway.router, self, most_rows, deadline);
        let buckets = reader.view.lookup.hash_partitions();
        let rest = match self.order {
            _ if self.keys.is_empty() => None,
            Order::Ranges => reader.read_ranges(start).await?,
            Order::Bucket(only) => reader.read_buckets(only.0..only.0 + 1, start).await?,
            Order::Any => reader.read_buckets(0..buckets, start).await?,
            Order::Buckets(first, end) => reader.read_buckets(first..end, start).await?,
            Order::Merged => merge::read(&mut reader, start).await?,
        };
        Ok(Found {
            rest,
            ..reader.found
        })
    }
}
