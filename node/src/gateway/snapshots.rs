//! Opening, renewing and closing the snapshots that readers use (MVCC).
//!
//! Each group has a logical clock, whose *ticks* are the versions of its writes. Opening takes two
//! rounds. First every group *pins* the snapshot, so that it keeps old versions, and tells its
//! clock. The highest is the snapshot's tick, which covers every acknowledged write. Then each
//! group raises its clock to that tick, after which nothing new can be written at or below it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use withy_model::{Result, SnapshotId, Table};
use withy_proto::peer::call;
use withy_proto::store::PinChange;
use withy_proto::store::pin_change::{Kind, Tables};

use super::{Gateway, every_group};
use crate::cluster::View;
use crate::routing::RetryState;

pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) struct Snapshot {
    pub id: SnapshotId,
    /// It is closed this long after it was last opened or renewed.
    pub lease: Duration,
}

impl Snapshot {
    /// One that is yet to be opened.
    pub fn random(lease: Duration) -> Self {
        // In a call, 0 means no snapshot.
        let id = SnapshotId(rand::random::<u64>().max(1));
        Self { id, lease }
    }
}

/// With no `tables`, it covers all.
pub(crate) async fn open(
    gateway: &Arc<Gateway>,
    snapshot: Snapshot,
    tables: &[String],
    retry: &mut RetryState,
) -> Result<()> {
    let view = gateway.meta.fresh_view(retry).await?;
    let ids = covered_ids(&view, tables)?;
    let opening = async {
        let tick = change_pins(gateway, snapshot, Kind::Open(Tables { ids }), retry).await?;
        change_pins(gateway, snapshot, Kind::Fix(tick), retry).await
    };
    if let Err(error) = opening.await {
        let own = gateway.clone();
        gateway
            .context
            .spawn(async move { close(&own, snapshot, &mut RetryState::default()).await });
        return Err(error);
    }
    Ok(())
}

pub(crate) async fn renew(
    gateway: &Gateway,
    snapshot: Snapshot,
    retry: &mut RetryState,
) -> Result<()> {
    change_pins(gateway, snapshot, Kind::Renew(true), retry).await?;
    Ok(())
}

pub(crate) async fn close(
    gateway: &Gateway,
    snapshot: Snapshot,
    retry: &mut RetryState,
) -> Result<()> {
    change_pins(gateway, snapshot, Kind::Close(true), retry).await?;
    Ok(())
}

/// The ids of the tables, and of their indexes that are ready.
fn covered_ids(view: &View, names: &[String]) -> Result<Vec<u32>> {
    let tables: Vec<Arc<Table>> = if names.is_empty() {
        // Of a table that is being loaded, the snapshot would show a part once the table is
        // published.
        view.tables
            .values()
            .filter(|table| !table.is_hidden())
            .cloned()
            .collect()
    } else {
        names
            .iter()
            .map(|name| view.table(name))
            .collect::<Result<_>>()?
    };
    let mut ids = BTreeSet::new();
    for table in tables {
        // Queries and exports read through a snapshot, so this is where they are refused.
        table.check_published()?;
        ids.insert(table.id().0);
        ids.extend(table.indexes().iter().map(|index| index.id().0));
    }
    Ok(ids
        .into_iter()
        .filter(|id| !view.state.builds.contains_key(id))
        .collect())
}

/// Returns the highest clock of any group, which is at least 1.
async fn change_pins(
    gateway: &Gateway,
    snapshot: Snapshot,
    kind: Kind,
    retry: &mut RetryState,
) -> Result<u64> {
    let change = PinChange {
        id: snapshot.id.0,
        lease_ms: snapshot.lease.as_millis() as u64,
        kind: Some(kind),
    };
    let replies = every_group::call(gateway, call::Kind::Pin(change), retry).await?;
    Ok(replies
        .values()
        .map(|logged| logged.clock)
        .fold(1, u64::max))
}
