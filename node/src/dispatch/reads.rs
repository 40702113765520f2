//! Serving a get or a page of a scan at a replica: first the read barrier, then a wait for the
//! intents in its way, and then the rows.

use std::sync::Arc;

use tokio::time::Instant;
use withy_model::{KeyRange, SnapshotId, TableId};
use withy_proto::peer::{Found, Get, Page, Scan};
use withy_store::{GroupError, faults};

use super::snapshot_steps;
use crate::context::blocking;
use crate::replica::Replica;
use crate::txn::IntentResolver;
use crate::txn::conflicts::wait_for_writes;

/// A read of no more keys than this is not worth another thread.
const INLINE_KEYS: usize = 16;

pub(super) async fn get(
    resolver: &IntentResolver,
    replica: Arc<Replica>,
    get: Get,
    deadline: Instant,
) -> Result<Found, GroupError> {
    let source = if get.index == 0 { get.table } else { get.index };
    let tick = begin_read(&replica, get.snapshot_id(), source, get.any_replica).await?;
    let table = TableId(get.table);
    if get.index == 0 {
        replica.load.note(get.table, get.keys.iter(), false);
        let spans = get.keys.iter().map(|key| KeyRange::prefix(key));
        wait_for_writes(resolver, &replica, table, spans, tick, deadline).await?;
    } else {
        // An intent on any row may change an entry of a local index.
        wait_for_writes(
            resolver,
            &replica,
            table,
            [KeyRange::default()],
            tick,
            deadline,
        )
        .await?;
    }
    if tick.is_none() && get.keys.len() <= INLINE_KEYS {
        return replica.group.get(&get);
    }
    let found = blocking(move || Ok(replica.group.get(&get))).await;
    found.map_err(|_| GroupError::Unknown)?
}

pub(super) async fn scan(
    resolver: &IntentResolver,
    replica: Arc<Replica>,
    scan: Scan,
    deadline: Instant,
) -> Result<Page, GroupError> {
    let source = if scan.index == 0 {
        scan.table
    } else {
        scan.index
    };
    let tick = begin_read(&replica, scan.snapshot_id(), source, scan.any_replica).await?;
    let table = TableId(scan.table);
    let span = if scan.index == 0 {
        scan.key_range()
    } else {
        KeyRange::default()
    };
    wait_for_writes(resolver, &replica, table, [span], tick, deadline).await?;
    // Most lookups of one value in a global index find a few entries, and are not worth another
    // thread.
    let is_global_index = || {
        replica
            .group
            .meta()
            .tables
            .get(&table)
            .is_some_and(|it| it.index_of().is_some())
    };
    if tick.is_none() && scan.buckets.len() == 1 && is_global_index() {
        let limit_rows = scan.limit_rows.min(INLINE_KEYS as u32);
        let few = replica.group.scan(&Scan {
            limit_rows,
            ..scan.clone()
        })?;
        if few.rest.is_none() {
            return Ok(few);
        }
    }
    let page = blocking(move || Ok(replica.group.scan(&scan))).await;
    page.map_err(|_| GroupError::Unknown)?
}

/// Passes the read barrier, unless any replica may answer and this one has all that the snapshot
/// reads. Returns the snapshot's tick, or `None` for a read of the present.
///
/// `source` is the table, or the local index, that is read.
async fn begin_read(
    replica: &Replica,
    snapshot: Option<SnapshotId>,
    source: u32,
    any_replica: bool,
) -> Result<Option<u64>, GroupError> {
    let complete_tick = snapshot.and_then(|it| replica.group.complete_tick(it));
    if any_replica && complete_tick.is_some() {
        return Ok(complete_tick);
    }
    if !faults::is_planted("no-read-barrier") {
        replica.read_barrier().await?;
    }
    let Some(snapshot) = snapshot else {
        return Ok(None);
    };
    if snapshot.tick.is_some() {
        snapshot_steps::check_open(replica, snapshot, source)?;
        return Ok(snapshot.tick);
    }
    // With no such pin there is nothing to wait for, and the read itself says that it has expired.
    Ok(Some(replica.group.complete_tick(snapshot).unwrap_or(0)))
}
