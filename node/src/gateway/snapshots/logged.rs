//! Snapshots at level 1, which a cluster is at until all its nodes are upgraded.
//!
//! Opening takes two entries in the log of every group. First each *pins* the snapshot, so that it
//! keeps old versions, and tells its clock. Then each raises its clock to the highest.

use std::sync::Arc;
use std::time::Duration;

use withy_model::{Result, SnapshotId};
use withy_proto::peer::call;
use withy_proto::store::PinChange;
use withy_proto::store::pin_change::{Kind, Tables};

use super::{Scope, Snapshot};
use crate::gateway::{Gateway, every_group};
use crate::routing::RetryState;

pub(super) async fn open(
    gateway: &Arc<Gateway>,
    ids: &[u32],
    lease: Duration,
    retry: &mut RetryState,
) -> Result<Snapshot> {
    let snapshot = Snapshot {
        id: SnapshotId {
            number: rand::random_range(1..=u64::MAX),
            tick: None,
        },
        lease,
        scope: Scope::Everything,
        catalog_number: None,
    };
    let opening = async {
        let tables = Kind::Open(Tables { ids: ids.to_vec() });
        let tick = change_pins(gateway, &snapshot, tables, retry).await?;
        tell_groups(gateway, &snapshot, Kind::Fix(tick), retry).await
    };
    if let Err(error) = opening.await {
        let own = gateway.clone();
        gateway.context.spawn(async move {
            tell_groups(
                &own,
                &snapshot,
                Kind::Close(true),
                &mut RetryState::default(),
            )
            .await
        });
        return Err(error);
    }
    Ok(snapshot)
}

pub(super) async fn tell_groups(
    gateway: &Gateway,
    snapshot: &Snapshot,
    kind: Kind,
    retry: &mut RetryState,
) -> Result<()> {
    change_pins(gateway, snapshot, kind, retry).await?;
    Ok(())
}

/// Returns the highest clock of any group, which is at least 1.
async fn change_pins(
    gateway: &Gateway,
    snapshot: &Snapshot,
    kind: Kind,
    retry: &mut RetryState,
) -> Result<u64> {
    let change = PinChange {
        id: snapshot.id.number,
        lease_ms: snapshot.lease.as_millis() as u64,
        kind: Some(kind),
    };
    let replies = every_group::call(gateway, call::Kind::Pin(change), retry).await?;
    Ok(replies
        .values()
        .map(|logged| logged.clock)
        .fold(1, u64::max))
}
