//! Serving a get or a page of a scan at a replica: first the read barrier, then a wait for the
//! intents in its way, then the expiry of due rows, and then the rows.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use withy_model::{KeyRange, SnapshotId, TableId};
use withy_proto::peer::{Done, Found, Get, Page, Recall, Scan};
use withy_store::{GroupError, faults};

use super::snapshot_steps;
use crate::context::blocking;
use crate::replica::Replica;
use crate::txn::conflicts::wait_for_writes;
use crate::txn::{Expirer, IntentResolver};

/// A read of no more keys than this is not worth another thread.
const INLINE_KEYS: usize = 16;
/// How long a leader expires rows for a snapshot before it says how far it is.
const SWEEP_TIME: Duration = Duration::from_secs(1);

pub(super) async fn get(
    resolver: &IntentResolver,
    expirer: &Expirer,
    replica: Arc<Replica>,
    get: Get,
    deadline: Instant,
) -> Result<Found, GroupError> {
    let staleness = get.staleness_micros.map(Duration::from_micros);
    let source = if get.index == 0 { get.table } else { get.index };
    let tick = begin_read(
        &replica,
        get.snapshot_id(),
        source,
        get.any_replica,
        staleness,
    )
    .await?;
    let table = TableId(get.table);
    if get.index == 0 {
        replica.load.note(get.table, get.keys.iter(), false);
        let spans = get.keys.iter().map(|key| KeyRange::prefix(key));
        wait_for_writes(resolver, &replica, table, spans, tick, deadline).await?;
        if tick.is_none()
            && let Some(due_by) = expirer
                .due_by(&replica, table, staleness.unwrap_or_default())
                .await?
        {
            let keys = get.keys.clone();
            Box::pin(expirer.expire_among(&replica, &due_by, keys, deadline)).await?;
        }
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
    expirer: &Expirer,
    replica: Arc<Replica>,
    scan: Scan,
    deadline: Instant,
) -> Result<Page, GroupError> {
    let staleness = scan.staleness_micros.map(Duration::from_micros);
    let source = if scan.index == 0 {
        scan.table
    } else {
        scan.index
    };
    let tick = begin_read(
        &replica,
        scan.snapshot_id(),
        source,
        scan.any_replica,
        staleness,
    )
    .await?;
    let table = TableId(scan.table);
    let span = if scan.index == 0 {
        scan.key_range()
    } else {
        KeyRange::default()
    };
    wait_for_writes(resolver, &replica, table, [span], tick, deadline).await?;
    if tick.is_none()
        && let Some((table, now)) = expirer
            .due_by(&replica, table, staleness.unwrap_or_default())
            .await?
    {
        let read = || {
            let group = replica.group.clone();
            let scan = scan.clone();
            blocking(move || Ok(group.scan_until_due(&scan, now)))
        };
        let (page, due) = read().await.map_err(|_| GroupError::Unknown)??;
        if due.is_empty() {
            return Ok(page);
        }
        expirer.expire(&replica, &table, due, now, deadline).await?;
        return Ok(read().await.map_err(|_| GroupError::Unknown)??.0);
    }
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

pub(super) async fn recall(replica: Arc<Replica>, recall: Recall) -> Result<Done, GroupError> {
    if !replica.group.meta().is_retired(TableId(recall.retired)) {
        replica.read_barrier().await?;
    }
    let answers = blocking(move || replica.group.answers(&recall.id, recall.digest)).await;
    Ok(Done {
        answers: answers.map_err(|_| GroupError::Blocked)?,
        ..Done::default()
    })
}

/// Expires the due rows of tables that a snapshot is about to read. Returns whether some are left.
pub(super) async fn expire_all(
    resolver: &IntentResolver,
    expirer: &Expirer,
    replica: &Replica,
    tables: &[u32],
    deadline: Instant,
) -> Result<bool, GroupError> {
    replica.check_leading()?;
    replica.read_barrier().await?;
    let until = Instant::now() + SWEEP_TIME;
    for table in tables.iter().copied().map(TableId) {
        // A transaction that has committed may have written a row that is due already.
        let all = [KeyRange::default()];
        wait_for_writes(resolver, replica, table, all, None, deadline).await?;
        while expirer.sweep(replica, table, deadline).await? {
            if Instant::now() >= until {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Passes the read barrier, unless any replica may answer and this one has all that the snapshot
/// reads. Returns the snapshot's tick, or `None` for a read of the present.
///
/// `source` is the table, or the local index, that is read. With a `staleness` a follower may pass too.
async fn begin_read(
    replica: &Replica,
    snapshot: Option<SnapshotId>,
    source: u32,
    any_replica: bool,
    staleness: Option<Duration>,
) -> Result<Option<u64>, GroupError> {
    let complete_tick = snapshot.and_then(|it| replica.group.complete_tick(it));
    if any_replica && complete_tick.is_some() {
        return Ok(complete_tick);
    }
    if !faults::is_planted("no-read-barrier") {
        match staleness.filter(|_| snapshot.is_none()) {
            Some(staleness) => replica.catch_up(staleness).await?,
            None => drop(replica.read_barrier().await?),
        }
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
