//! From what writes do to global indexes, to the operations that lock those entries, and from their
//! answers to unique violations. Everything here is pure.
//!
//! An entry of a unique index has the indexed values as its key, and names the row that owns it. So
//! two rows that want the same values meet on one key.

use std::collections::BTreeMap;

use withy_indexer::{find_conflict, owner_of, violation};
use withy_model::{Comparison, Error, Filter, Reason, TableId, stored};
use withy_proto::store::operation::Action;
use withy_proto::store::{Answer, Change, Operation};
use withy_proto::v1::{Condition, Failure};
use withy_store::GroupError;

use crate::cluster::View;

/// What the writes together do to one entry.
#[derive(Default)]
struct EntryChanges<'a> {
    puts: Vec<&'a Change>,
    removals: Vec<&'a Change>,
}

pub(super) struct EntryWrites<'a> {
    /// What is to be prepared.
    pub operations: Vec<Operation>,
    /// Each unique entry that is put, with the index of the operation that reads its present owner.
    unique: Vec<(usize, EntryChanges<'a>)>,
}

/// Whether the entry's group has dropped its part of the index, so that no lookup can read it.
/// Other groups may be slow to do so, and the write need not wait for them.
fn is_dropped(view: &View, change: &Change) -> bool {
    let build = view
        .state
        .builds
        .get(&change.index)
        .filter(|build| build.dropping);
    let Some((build, (_, index))) = build.zip(view.index_with_id(TableId(change.index))) else {
        return false;
    };
    let route = view.lookup.route(index.entries(), &change.key);
    let owner = route.and_then(|route| view.lookup.group(route.group));
    owner.is_none_or(|owner| owner.catalog_number >= build.catalog_number)
}

fn operation(change: &Change, action: Action) -> Operation {
    Operation {
        number: change.number,
        table: change.index,
        table_version: 1,
        key: change.key.clone(),
        action: Some(action),
        ..Operation::default()
    }
}

fn removal(change: &Change) -> Operation {
    let mut delete = operation(change, Action::Delete(true));
    // While a unique index is built, a row may have values whose entry another row got.
    if change.exclusive {
        let is_own = Filter::new("owner", Comparison::Equal, &change.row[..]);
        delete.condition = Some(Condition {
            filters: vec![is_own.into()],
            ..Condition::default()
        });
    }
    delete
}

impl<'a> EntryWrites<'a> {
    pub fn new(view: &View, changes: &'a [Change]) -> Self {
        let mut entries = BTreeMap::<_, EntryChanges<'_>>::new();
        for change in changes.iter().filter(|change| !is_dropped(view, change)) {
            let entry = entries.entry((change.index, &change.key)).or_default();
            if change.body.is_some() {
                entry.puts.push(change);
            } else {
                entry.removals.push(change);
            }
        }
        let mut operations = Vec::new();
        let mut unique = Vec::new();
        for entry in entries.into_values() {
            let Some(&put) = entry.puts.first() else {
                operations.extend(entry.removals.into_iter().map(removal));
                continue;
            };
            if put.exclusive {
                unique.push((operations.len(), entry));
                operations.push(operation(put, Action::Read(true)));
            }
            operations.push(operation(
                put,
                Action::Put(put.body.clone().unwrap_or_default()),
            ));
        }
        Self { operations, unique }
    }

    /// The unique violations, by the numbers of the client's operations that cause them.
    pub fn violations(
        &self,
        view: &View,
        answers: &[Answer],
    ) -> Result<BTreeMap<u32, Failure>, GroupError> {
        // The entries may be too large to come back together, and then none of them was seen.
        let mut refusals = answers
            .iter()
            .filter_map(|answer| answer.refusal.clone().map(Error::from));
        if let Some(error) = refusals.find(|error| error.reason != Reason::ConditionFailed) {
            return Err(error.into());
        }
        let mut violations = BTreeMap::new();
        for (read, EntryChanges { puts, removals }) in &self.unique {
            let first = puts[0];
            let (table, index) = view
                .index_with_id(TableId(first.index))
                .ok_or(GroupError::OtherDefinition)?;
            let owner = match &answers[*read].row {
                Some(entry) => Some(owner_of(index, &entry.key, stored::split(&entry.value)?.1)?),
                None => None,
            };
            let claimants: Vec<_> = puts.iter().map(|it| &it.row[..]).collect();
            let leavers: Vec<_> = removals.iter().map(|it| &it.row[..]).collect();
            if let Some(conflict) = find_conflict(owner.as_deref(), &claimants, &leavers) {
                let loser = puts[conflict.loser];
                let error = violation(table, index, &loser.key, conflict.holder, &loser.row);
                violations.insert(loser.number, error.into());
            }
        }
        Ok(violations)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(key: &'static str, is_put: bool, exclusive: bool) -> Change {
        Change {
            index: 7,
            key: key.into(),
            body: is_put.then(|| "body".into()),
            exclusive,
            ..Change::default()
        }
    }

    #[test]
    fn a_put_replaces_a_removal_and_a_unique_entry_is_read_first() {
        let changes = [
            change("a", false, false),
            change("a", true, false),
            change("b", true, true),
            change("c", false, true),
        ];
        let writes = EntryWrites::new(&View::default(), &changes);
        let actions: Vec<_> = writes
            .operations
            .iter()
            .map(|it| (&it.key[..], it.action.clone().unwrap()))
            .collect();
        let put = Action::Put("body".into());
        assert_eq!(
            actions,
            [
                (&b"a"[..], put.clone()),
                (b"b", Action::Read(true)),
                (b"b", put),
                (b"c", Action::Delete(true))
            ]
        );
        assert!(writes.operations[3].condition.is_some());
    }
}
