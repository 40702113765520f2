//! Finding the intents that stand in the way of a request. Applying never waits for one: the
//! request is refused with the lock, and its sender decides what to do.

use withy_model::levels;
use withy_model::{KeyRange, Table};
use withy_proto::store::Operation;
use withy_proto::store::Request;
use withy_proto::store::operation::Action;

use crate::error::GroupError;
use crate::group::locks::span_of;
use crate::write::{EntryWriter, Target, targets};

/// Whether an operation only names a key, such as that of a home. It neither reads nor writes the row.
pub fn is_bare(operation: &Operation) -> bool {
    matches!(operation.action, Some(Action::Check(_))) && operation.condition.is_none()
}

/// The targets of a request's operations, unless an attempt other than `own` has locked one.
pub(crate) fn unlocked_targets<'a>(
    writer: &EntryWriter<'a>,
    request: &Request,
    own: Option<u64>,
) -> Result<Vec<Target<'a>>, GroupError> {
    let targets = targets(writer.meta, request, &request.operations)?;
    let keys = targets.iter().zip(&request.operations);
    let has_bare = writer.meta.level >= levels::SQL_WRITES.level;
    let keys = keys.filter(|(_, operation)| !(has_bare && is_bare(operation)));
    let keys = keys.map(|(target, operation)| (target.table, &operation.key[..]));
    check_unlocked(writer, keys, own)?;
    Ok(targets)
}

/// Fails if an attempt other than `own` has locked one of these keys.
pub(super) fn check_unlocked<'k>(
    writer: &EntryWriter<'_>,
    keys: impl Iterator<Item = (&'k Table, &'k [u8])>,
    own: Option<u64>,
) -> Result<(), GroupError> {
    let locks = writer.group.locks.lock();
    let changed = &writer.effects.intents;
    let changed_tables = &writer.effects.table_intents;
    let has_no_table = locks.tables.is_empty() && changed_tables.is_empty();
    if locks.intents.is_empty() && changed.is_empty() && has_no_table {
        return Ok(());
    }
    for (table, key) in keys {
        let id = table.id();
        let whole = changed_tables
            .get(&id)
            .map_or(locks.tables.get(&id), Option::as_ref);
        if let Some(held) = whole.filter(|held| Some(held.attempt.id) != own) {
            return Err(GroupError::Locked(Some(Box::new(held.lock(id)))));
        }
        let span = span_of(id, &conflicting_keys(table, key));
        let from_earlier_entries = locks
            .intents
            .range(span.clone())
            .filter(|(key, _)| !changed.contains_key(key));
        let from_this_entry = changed
            .range(span)
            .filter_map(|(key, held)| Some((key, held.as_ref()?)));
        let conflict = from_earlier_entries
            .chain(from_this_entry)
            .find(|(_, held)| Some(held.attempt.id) != own);
        if let Some((key, held)) = conflict {
            return Err(GroupError::Locked(Some(Box::new(held.lock([key])))));
        }
    }
    Ok(())
}

/// The keys whose intents conflict with an operation on `key`.
///
/// That is `key` alone, unless the table has a unique local index. A term of one is checked when
/// its intent is made, and must stay free until that is resolved. Any row with the same partition
/// columns could take it, and no other.
fn conflicting_keys(table: &Table, key: &[u8]) -> KeyRange {
    let has_unique_local_index = table
        .indexes()
        .iter()
        .any(|index| index.is_local() && index.spec().unique);
    if has_unique_local_index {
        return KeyRange::prefix(table.partition_key(key).unwrap_or_default());
    }
    KeyRange {
        start: key.to_vec(),
        end: Some([key, &[0]].concat()),
    }
}
