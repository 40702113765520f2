//! The stored rows that writes would meet: their own, and those that hold their unique terms. A
//! leader expires the ones that are due first, so that applying needs no clock.

use std::io;

use bytes::Bytes;
use withy_indexer::{owner_of, term_keys};
use withy_model::{Table, stored};
use withy_proto::store::Operation;

use super::{EvaluatedBatch, RowEffect, Target};
use crate::error::damaged;
use crate::group::{GroupMeta, ReplicaState};
use crate::keys;

/// The rows that hold the unique terms which some writes would take.
#[derive(Default)]
pub struct Rivals {
    /// The keys of those in this group.
    pub rows: Vec<Bytes>,
    /// The index and the key of each entry of a global index, which names its row if it exists.
    pub entries: Vec<(u32, Bytes)>,
}

/// Those of `keys` that the group owns, and whose rows expire at or before `now`.
pub(crate) fn due_among(
    group: &ReplicaState,
    table: &Table,
    keys: Vec<Bytes>,
    now: i64,
) -> io::Result<Vec<Bytes>> {
    let meta = group.meta();
    let mut due = Vec::new();
    for key in keys {
        let Some(target) = target(&meta, table, &key) else {
            continue;
        };
        if let Some(row) = group.engine.get(&target.row_key(&key))? {
            let expiry = stored::split(&row).and_then(|(_, body)| table.expiry_of(body));
            if expiry.map_err(damaged)?.is_some_and(|it| it <= now) {
                due.push(key);
            }
        }
    }
    Ok(due)
}

fn target<'a>(meta: &GroupMeta, table: &'a Table, key: &[u8]) -> Option<Target<'a>> {
    let partition = meta.partition_of(table, key).ok()?;
    Some(Target { table, partition })
}

/// The rivals of those operations on `table` that the group owns. Unless they are `atomic`, each is
/// tried by itself.
pub(crate) fn rivals(
    group: &ReplicaState,
    table: &Table,
    mut operations: Vec<Operation>,
    atomic: bool,
) -> io::Result<Rivals> {
    let meta = group.meta();
    operations.retain(|it| target(&meta, table, &it.key).is_some());
    let mut rivals = Rivals::default();
    for together in operations.chunk_by(|a, b| atomic && a.turn == b.turn) {
        let targets = together
            .iter()
            .filter_map(|it| target(&meta, table, &it.key));
        let evaluated =
            EvaluatedBatch::new(targets.collect(), together, |it| group.engine.get(it))?;
        for effect in &evaluated.effects {
            add_rivals(group, effect, &mut rivals)?;
        }
    }
    Ok(rivals)
}

fn add_rivals(group: &ReplicaState, effect: &RowEffect<'_>, rivals: &mut Rivals) -> io::Result<()> {
    let changes = effect.changes.iter();
    for claim in changes.filter(|it| it.is_exclusive && it.body.is_some()) {
        let index = claim.index;
        if !index.is_local() {
            rivals
                .entries
                .push((index.id().0, claim.key.clone().into()));
            continue;
        }
        let prefix = keys::index_entry(index.id(), effect.target.partition, &[]);
        let span = term_keys(&claim.key).map_err(damaged)?.under(&prefix);
        for pair in group.engine.view().range(&span, false) {
            let (key, _) = pair?;
            let holder = owner_of(index, &key[prefix.len()..], &[]).map_err(damaged)?;
            rivals.rows.push(holder.into());
        }
    }
    Ok(())
}
