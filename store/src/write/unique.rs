//! Enforcing unique local indexes.
//!
//! An entry's key is its *term*, the indexed values, followed by its row's key. So a term is free
//! if no other key starts with it.

use std::collections::BTreeMap;
use std::io;

use withy_indexer::{owner_of, term_keys, violation};
use withy_model::Result;

use super::RowEffect;
use crate::engine::{Batch, Engine, Slice, bounds};
use crate::error::damaged;
use crate::keys;

/// Refuses effects that would give two rows one term of a unique local index, when they are applied
/// on top of the engine and `batch`.
pub(super) fn check_local_terms(
    engine: &dyn Engine,
    batch: &Batch,
    effects: &[RowEffect<'_>],
) -> io::Result<Result<()>> {
    let mut changes = BTreeMap::new();
    for effect in effects {
        let partition = effect.target.partition;
        for change in &effect.changes {
            if change.is_exclusive && change.index.is_local() {
                let key = keys::index_entry(change.index.id(), partition, &change.key);
                changes.insert(Slice::from(key), (effect, change));
            }
        }
    }
    for (own_key, (effect, change)) in &changes {
        if change.body.is_none() {
            continue;
        }
        let prefix = keys::index_entry(change.index.id(), effect.target.partition, &[]);
        let span = term_keys(&change.key).map_err(damaged)?.under(&prefix);

        // Whether each entry with this term exists afterwards. Later sources override earlier ones.
        let mut exists = BTreeMap::new();
        for pair in engine.view().range(&span, false) {
            let (key, _) = pair?;
            exists.insert(key, true);
        }
        for (key, entry) in batch.range::<[u8], _>(bounds(&span)) {
            exists.insert(key.clone(), entry.is_some());
        }
        for (key, (_, other)) in changes.range::<[u8], _>(bounds(&span)) {
            exists.insert(key.clone(), other.body.is_some());
        }

        let conflict = exists
            .iter()
            .find(|(key, exists)| **exists && *key != own_key);
        if let Some((other_key, _)) = conflict {
            let holder =
                owner_of(change.index, &other_key[prefix.len()..], &[]).map_err(damaged)?;
            let table = effect.target.table;
            let error = violation(table, change.index, &change.key, &holder, &effect.key);
            return Ok(Err(error));
        }
    }
    Ok(Ok(()))
}
