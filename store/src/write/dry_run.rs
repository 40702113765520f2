//! Dry runs: what writes would do to global indexes if they were applied now, so that their
//! coordinator can lock those entries first.
//!
//! This is optimistic. A dry run passes no read barrier and may be wrong. Applying checks it by the
//! [`digest`](super::digest), and if it was wrong, asks for the write again.

use std::collections::HashSet;

use prost::Message;
use withy_proto::store::{Change, Operation, Request};

use super::{EvaluatedBatch, Target, targets};
use crate::error::{GroupError, unreadable};
use crate::group::ReplicaState;

/// A run of independent operations takes no more once its index entries are this large.
const INDEPENDENT_BYTES: usize = 4 << 20;

fn evaluate<'a>(
    group: &ReplicaState,
    targets: Vec<Target<'a>>,
    operations: &[Operation],
) -> Result<EvaluatedBatch<'a>, GroupError> {
    EvaluatedBatch::new(targets, operations, |key| group.engine.get(key)).map_err(unreadable)
}

/// The changes to global indexes of operations that are applied together.
pub(crate) fn global_changes(
    group: &ReplicaState,
    request: &Request,
    operations: &[Operation],
) -> Result<Vec<Change>, GroupError> {
    let meta = group.meta();
    let targets = targets(&meta, request, operations)?;
    let has_global_index = targets
        .iter()
        .flat_map(|target| target.table.indexes())
        .any(|index| !index.is_local());
    if !has_global_index {
        return Ok(Vec::new());
    }
    Ok(evaluate(group, targets, operations)?.global_changes())
}

/// The size of the rows that operations return if they are applied together.
pub(crate) fn returned_bytes(
    group: &ReplicaState,
    request: &Request,
    operations: &[Operation],
) -> Result<usize, GroupError> {
    let meta = group.meta();
    let targets = targets(&meta, request, operations)?;
    Ok(evaluate(group, targets, operations)?.returned_bytes())
}

/// The changes to global indexes of each of the first operations, for as long as they share no row
/// and no unique entry.
pub(crate) fn independent(
    group: &ReplicaState,
    request: &Request,
    operations: &[Operation],
) -> Result<Vec<Vec<Change>>, GroupError> {
    let mut taken = Vec::new();
    // Each key has the id of its index, or none if it is a row's.
    let mut touched = HashSet::new();
    let mut bytes = 0;
    for operation in operations {
        let changes = global_changes(group, request, std::slice::from_ref(operation))?;
        let is_independent = changes
            .iter()
            .filter(|change| change.exclusive)
            .map(|change| (Some(change.index), change.key.clone()))
            .chain([(None, operation.key.clone())])
            .all(|key| touched.insert(key));
        if bytes > INDEPENDENT_BYTES || !is_independent {
            break;
        }
        bytes += changes.iter().map(Message::encoded_len).sum::<usize>();
        taken.push(changes);
    }
    Ok(taken)
}
