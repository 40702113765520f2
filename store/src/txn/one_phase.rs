//! One-phase commit: a group that owns a whole global index writes its entries in the same batch as
//! their rows.
//!
//! The entries end as they would by way of intents. So the two ways can be mixed, as they are
//! around a split, and a write that meets another's intent on an entry waits as it does for a row.

use std::collections::BTreeMap;
use std::io;

use withy_indexer::{Change, find_conflict, owner_of, violation};
use withy_model::{Error, stored};

use super::conflicts::check_unlocked;
use crate::error::{GroupError, damaged};
use crate::write::{EntryWriter, GlobalEntry, RowEffect, Target};

/// What some effects on rows mean for the entries of global indexes.
pub(crate) enum EntryPlan<'a> {
    Write(Vec<GlobalEntry<'a>>),
    /// A unique index refuses the rows.
    Violation(Error),
    /// An intent is in the way.
    Blocked(GroupError),
}

/// The rows that change one entry.
struct Writers<'e, 'a> {
    /// The first of their changes, and its row.
    first: (&'e Change<'a>, &'e RowEffect<'a>),
    /// What the first of the claimants puts.
    body: Option<&'e [u8]>,
    claimants: Vec<&'e [u8]>,
    leavers: Vec<&'e [u8]>,
}

/// Works out the entries of effects that are applied together, and writes nothing. The group must
/// [hold the indexes](crate::GroupMeta::holds_global_indexes).
pub(crate) fn plan_entries<'a>(
    writer: &EntryWriter<'a>,
    effects: &[RowEffect<'a>],
) -> io::Result<EntryPlan<'a>> {
    let by_entry = writers_by_entry(effects);
    let changes = by_entry.iter().map(|writers| writers.first.0);
    let keys = changes.map(|change| (&**change.index.entries(), &change.key[..]));
    if let Err(locked) = check_unlocked(writer, keys, None) {
        return Ok(EntryPlan::Blocked(locked));
    }
    let mut entries = Vec::with_capacity(by_entry.len());
    for writers in by_entry {
        let (change, effect) = writers.first;
        let table = change.index.entries();
        let target = match writer.meta.partition_of(table, &change.key) {
            Ok(partition) => Target { table, partition },
            Err(error) => return Ok(EntryPlan::Blocked(error)),
        };
        if change.is_exclusive {
            let owner = present_owner(writer, target, change)?;
            let owner = owner.as_deref();
            if let Some(conflict) = find_conflict(owner, &writers.claimants, &writers.leavers) {
                let loser = writers.claimants[conflict.loser];
                let rows = effect.target.table;
                let error = violation(rows, change.index, &change.key, conflict.holder, loser);
                return Ok(EntryPlan::Violation(error));
            }
            // While a unique index is built, a row may have values whose entry another row got.
            let is_given_up = owner.is_some_and(|owner| writers.leavers.contains(&owner));
            if writers.body.is_none() && !is_given_up {
                continue;
            }
        }
        entries.push(GlobalEntry {
            target,
            key: change.key.clone(),
            body: writers.body.map(<[u8]>::to_vec),
        });
    }
    Ok(EntryPlan::Write(entries))
}

fn writers_by_entry<'e, 'a>(effects: &'e [RowEffect<'a>]) -> Vec<Writers<'e, 'a>> {
    let mut by_entry = BTreeMap::new();
    for effect in effects {
        for change in effect.changes.iter().filter(|it| !it.index.is_local()) {
            let entry = by_entry.entry((change.index.id(), &change.key));
            let writers = entry.or_insert_with(|| Writers {
                first: (change, effect),
                body: None,
                claimants: Vec::new(),
                leavers: Vec::new(),
            });
            match &change.body {
                Some(body) => {
                    writers.body.get_or_insert(body);
                    writers.claimants.push(&effect.key);
                }
                None => writers.leavers.push(&effect.key),
            }
        }
    }
    by_entry.into_values().collect()
}

/// The key of the row that has a unique entry now.
fn present_owner(
    writer: &EntryWriter<'_>,
    target: Target<'_>,
    change: &Change<'_>,
) -> io::Result<Option<Vec<u8>>> {
    let Some(entry) = writer.read(&target.row_key(&change.key))? else {
        return Ok(None);
    };
    let (_, body) = stored::split(&entry).map_err(damaged)?;
    let owner = owner_of(change.index, &change.key, body).map_err(damaged)?;
    Ok(Some(owner))
}
