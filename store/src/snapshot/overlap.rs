//! Whether a Raft snapshot may be installed.
//!
//! A node's groups share one key space, so no two may own the same rows. The groups of a split
//! catch up independently, and a snapshot of one can arrive out of step with the others.

use std::sync::Arc;

use withy_model::GroupId;

use super::Spool;
use crate::handle::Group;
use crate::replicas::Replicas;

/// Another group on this node whose rows a snapshot of `group` would overlap.
pub(crate) fn overlapped_group(
    replicas: &Replicas,
    group: GroupId,
    spool: &Spool,
) -> Option<GroupId> {
    ancestor_behind(replicas, spool)
        .or_else(|| descendant_ahead(replicas, group, spool))
        // After a recovery, a group may have passed the index of a split that it never saw.
        .or_else(|| replicas.overlapping(&spool.group_meta.descriptor))
}

/// An ancestor of the snapshot's group that has yet to apply the split which leads to that group.
fn ancestor_behind(replicas: &Replicas, spool: &Spool) -> Option<GroupId> {
    // Oldest first, since a group that is seen past a split may only just have made the next.
    for ancestor in &spool.group_meta.ancestors {
        let Some(local) = replicas.get(GroupId(ancestor.group)) else {
            continue;
        };
        // Taking the apply lock waits for a split that is being applied.
        let applied = local.state.applying.lock().progress.applied;
        if applied.is_some_and(|id| id.index < ancestor.index) {
            return Some(local.id);
        }
    }
    None
}

/// A group that descends from a split of `group` which the snapshot lacks.
fn descendant_ahead(replicas: &Replicas, group: GroupId, spool: &Spool) -> Option<GroupId> {
    let is_ahead = |other: &Arc<Group>| {
        let meta = other.meta();
        meta.ancestors
            .iter()
            .any(|it| it.group == group.0 && it.index > spool.applied.index)
    };
    let descendant = replicas.all().into_iter().find(is_ahead)?;
    Some(descendant.id)
}
