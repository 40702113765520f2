//! A leader's part in opening, renewing and closing a snapshot at level 1, where each step is an
//! entry of its log.

use withy_model::{Error, limits};
use withy_proto::peer::Logged;
use withy_proto::store::pin_change::Kind;
use withy_proto::store::{PinChange, command};
use withy_store::GroupError;
use withy_store::raft::Outcome;

use crate::replica::Replica;

pub(super) fn too_many_snapshots() -> Error {
    Error::limit(format!(
        "a group of these tables is at the limit of {} open snapshots",
        limits::SNAPSHOTS
    ))
}

pub(super) async fn change(replica: &Replica, mut change: PinChange) -> Result<Logged, GroupError> {
    let is_opening = matches!(change.kind, Some(Kind::Open(_)));
    // A lease is counted from the group's age, which may be a little behind.
    if !matches!(change.kind, Some(Kind::Close(_))) {
        change.lease_ms += replica.age_lag().await.as_millis() as u64;
    }
    match replica.propose(command::Kind::Pin(change)).await? {
        Outcome::Accepted(true) => Ok(logged(replica)),
        _ if is_opening => Err(too_many_snapshots().into()),
        _ => Err(withy_store::expired().into()),
    }
}

/// The reply to a command that goes to every group. It names the groups that were split off this
/// one, so that the caller misses none.
pub(super) fn logged(replica: &Replica) -> Logged {
    let meta = replica.group.meta();
    let children = meta.children.iter().flat_map(|child| &child.descriptor);
    Logged {
        children: children.map(|child| child.group).collect(),
        clock: replica.group.clock(),
        index: replica.group.applied().map_or(0, |id| id.index),
    }
}
