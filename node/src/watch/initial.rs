//! The first rows of a watch: those of one snapshot, in key order.
//!
//! A watch may go on with them long after that snapshot was closed. It then reads a newer one, and
//! undoes what the table's history has between the two.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use withy_model::{Error, KeyRange, Reason, Result, SnapshotId, Table, TableId, limits};
use withy_proto::v1;
use withy_router::{bucket_of_range, uses_buckets};
use withy_store::cursor_expired;

use super::change::split_row;
use super::feed::stopping;
use super::merge::Merge;
use super::{Change, Histories, Op, Place};
use crate::context::Context;
use crate::gateway::Gateway;
use crate::gateway::scanner::{Found, Order, ScanPlan};
use crate::gateway::snapshots::Extent;
use crate::handle::lease;
use crate::routing::{RetryState, retry};

/// All nodes' watches together keep to this many of the snapshots that a group allows.
const SNAPSHOTS: usize = limits::SNAPSHOTS / 4;
/// The snapshot of a watch that reads no page for this long is closed.
const IDLE_TIME: Duration = Duration::from_secs(10);
/// The most that may have changed in the rows that a watch has yet to get, when it goes on.
const UNDO_BYTES: usize = 32 << 20;
const PAGE_ROWS: usize = 1_000;

/// What opening and reading such snapshots needs.
pub(super) struct InitialSource {
    pub context: Arc<Context>,
    pub gateway: Arc<Gateway>,
    pub histories: Histories,
    turns: Arc<Semaphore>,
}

/// The rows as they were at a tick, where a later snapshot has others.
type Undo = BTreeMap<Bytes, Option<(u64, Bytes)>>;

pub(super) struct Initial {
    snapshot: SnapshotId,
    /// The tick as of which it gives the rows.
    pub tick: u64,
    /// It goes with the snapshot, so that a stalled watch keeps neither.
    undo: Weak<OnceLock<Undo>>,
    /// Keeps the snapshot open while it is used.
    in_use: watch::Sender<()>,
}

impl InitialSource {
    pub fn new(context: Arc<Context>, gateway: Arc<Gateway>, histories: Histories) -> Self {
        Self {
            context,
            gateway,
            histories,
            turns: Arc::new(Semaphore::new(SNAPSHOTS)),
        }
    }

    /// The rows of `keys` as of a tick, or with none as they are.
    pub async fn open(
        &self,
        table: TableId,
        keys: KeyRange,
        as_of: Option<u64>,
    ) -> Result<Initial> {
        let nodes = self.histories.meta.view().state.nodes.len();
        let turn = self
            .turns
            .clone()
            .acquire_many_owned(nodes.clamp(1, SNAPSHOTS) as u32);
        let turn = turn.await.map_err(|_| stopping())?;
        // Of the whole table, so that its tick lies within the history of every group.
        let extents = vec![Extent::whole(table)];
        let lease = lease::open(&self.context, &self.gateway, extents, Some(turn)).await?;
        let snapshot = lease.snapshot.id;
        let (in_use, mut uses) = watch::channel(());
        let shared_undo = Arc::new(OnceLock::new());
        let kept = (lease, shared_undo.clone());
        self.context.spawn(async move {
            while let Ok(Ok(())) = timeout(IDLE_TIME, uses.changed()).await {}
            drop(kept);
        });
        let opened_at = snapshot.tick.unwrap_or(0);
        let initial = Initial {
            snapshot,
            tick: as_of.unwrap_or(opened_at),
            undo: Arc::downgrade(&shared_undo),
            in_use,
        };
        let mut place = Place::after_tick(initial.tick);
        let mut merge = Merge::new(
            self.histories.clone(),
            table,
            keys,
            place.clone(),
            opened_at,
        );
        let mut undo = Undo::new();
        let mut bytes = 0;
        while place.tick <= opened_at {
            let batch = merge.next().await?;
            initial.in_use.send_replace(());
            for change in batch.changes {
                let change_bytes = change.bytes() / 2;
                undo.entry(change.place.key).or_insert_with(|| {
                    bytes += change_bytes;
                    // Copied, since a slice would keep the whole page alive.
                    let copy = |(version, body): (u64, Bytes)| (version, body.to_vec().into());
                    change.old.map(copy)
                });
            }
            if bytes > UNDO_BYTES {
                return Err(cursor_expired());
            }
            place = batch.end;
        }
        shared_undo.get_or_init(|| undo);
        Ok(initial)
    }

    /// The first rows of `keys`, and the key at which more may begin. Some may not pass `filters`.
    pub async fn page(
        &self,
        initial: &Initial,
        table: TableId,
        keys: &KeyRange,
        filters: &[v1::Filter],
    ) -> Result<(Vec<Change>, Option<Bytes>)> {
        initial.in_use.send_replace(());
        let undo = initial.undo.upgrade();
        let Some(undo) = undo.as_deref().and_then(OnceLock::get) else {
            return Err(Error::new(Reason::SnapshotExpired, "the watch was idle"));
        };
        let found = self.scan(initial.snapshot, table, keys, filters).await?;
        let rest = found.rest.and_then(|position| position.cut);
        let mut rows = BTreeMap::new();
        for pair in found.rows {
            rows.insert(pair.key, split_row(&pair.value)?);
        }
        let undone = undo.range(Bytes::from(keys.start.clone())..);
        let undone = undone.take_while(|(key, _)| rest.as_ref().is_none_or(|rest| *key < rest));
        rows.extend(undone.map(|(key, row)| (key.clone(), row.clone())));
        let change = |(key, row): (Bytes, Option<_>)| {
            Some(Change {
                op: Op::Row,
                place: Place {
                    tick: initial.tick,
                    key,
                },
                old: None,
                new: Some(row?),
                encoded: OnceLock::new(),
            })
        };
        Ok((rows.into_iter().filter_map(change).collect(), rest))
    }

    async fn scan(
        &self,
        snapshot: SnapshotId,
        id: TableId,
        keys: &KeyRange,
        filters: &[v1::Filter],
    ) -> Result<Found> {
        let meta = &self.histories.meta;
        let mut state = RetryState::default();
        retry!(state, async {
            if std::mem::take(&mut state.catalog_is_stale) {
                meta.fresh_view(&mut state).await?;
            }
            let table = self.histories.table(id)?;
            let order = key_order(&table, keys, meta.view().lookup.hash_partitions());
            let mut plan = ScanPlan::new(&table, keys.clone(), order, Some(snapshot));
            plan.call.columns = (0..table.columns().len() as u32).collect();
            plan.call.filters = filters.to_vec();
            plan.read_page(&self.gateway, None, PAGE_ROWS, state.deadline)
                .await
        })
    }
}

fn key_order(table: &Table, keys: &KeyRange, hash_partitions: u32) -> Order {
    if !uses_buckets(table) {
        return Order::Ranges;
    }
    bucket_of_range(table, keys, hash_partitions).map_or(Order::Merged, Order::Bucket)
}
