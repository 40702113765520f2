//! Finding out whether what a transaction has read still holds.

use bytes::Bytes;
use tokio::time::Instant;
use withy_model::{Error, Result, SnapshotId, TableId, limits};
use withy_proto::peer::txn_step::{Kind, Validation};
use withy_store::GroupError;

use super::reads::{ReadSet, Seen};
use super::{conflict, rows};
use crate::handle::HandleParts;
use crate::txn::holders;

fn changed() -> Error {
    conflict("another transaction has changed rows that this one read")
}

/// What a snapshot has under each of some keys, which are in order of table.
async fn look(
    node: &HandleParts,
    keys: &[(TableId, Bytes)],
    snapshot: Option<SnapshotId>,
) -> Result<Vec<Seen>> {
    let mut seen = Vec::with_capacity(keys.len());
    for of_table in keys.chunk_by(|a, b| a.0 == b.0) {
        let wanted: Vec<_> = of_table.iter().map(|(_, key)| key.clone()).collect();
        let stored = rows::fetch(node, of_table[0].0, &wanted, snapshot).await?;
        seen.extend(stored.rows.iter().map(|row| rows::seen(row)));
    }
    Ok(seen)
}

/// Reads the versions that the transaction's snapshot has for the keys that queries named.
pub(super) async fn learn_versions(
    node: &HandleParts,
    reads: &mut ReadSet,
    snapshot: Option<SnapshotId>,
) -> Result<()> {
    let view = node.meta.view();
    if reads.tables().any(|id| view.was_dropped(id)) {
        return Err(conflict("a table that it read was dropped or truncated"));
    }
    let unknown = reads.keys.iter().filter(|it| *it.1 == Seen::AtSnapshot);
    let unknown: Vec<_> = unknown.map(|(key, _)| key.clone()).collect();
    let seen = look(node, &unknown, snapshot).await?;
    for ((table, key), seen) in unknown.into_iter().zip(seen) {
        reads.add_key(table, key, seen);
    }
    Ok(())
}

/// Fails unless all reads, made at the snapshot `earlier` or before there was one, hold at `later`.
pub(super) async fn check(
    node: &HandleParts,
    reads: &mut ReadSet,
    earlier: Option<SnapshotId>,
    later: SnapshotId,
) -> Result<()> {
    learn_versions(node, reads, earlier).await?;
    let keys: Vec<_> = reads.keys.keys().cloned().collect();
    let seen = look(node, &keys, Some(later)).await?;
    if !seen.iter().eq(reads.keys.values()) {
        return Err(changed());
    }
    let Some(guards) = reads.guards(earlier, Vec::new()) else {
        return Ok(());
    };
    let extents = holders::extents_of(&guards.guards);
    let step = Kind::Validate(Validation {
        guards: Some(guards),
        ..Validation::default()
    });
    let deadline = Instant::now() + limits::CALL_TIME;
    match holders::call(&node.router, &extents, step, deadline).await {
        Ok(replies) if replies.iter().all(|it| it.holds) => Ok(()),
        Err(GroupError::Failed(error)) => Err(error),
        _ => Err(changed()),
    }
}
