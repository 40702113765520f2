//! Locking the entries of global indexes that writes change, and finding the terms that are taken.

use std::collections::BTreeMap;

use withy_indexer::{owner_of, violation};
use withy_model::{Comparison, Error, Filter, Reason, TableId, stored};
use withy_proto::peer::{Detour, detour};
use withy_proto::store::operation::Action;
use withy_proto::store::{Change, Operation};
use withy_proto::v1;

use super::attempt::Attempt;
use crate::view::View;

/// What the writes together do to one entry.
#[derive(Default)]
struct Net<'a> {
    puts: Vec<&'a Change>,
    removals: Vec<&'a Change>,
}

/// Whether the entry's group has dropped its part of the index, so that no lookup can read it. Other groups may be slow
/// to do so, and the write need not wait for them.
fn is_dropped(view: &View, change: &Change) -> bool {
    let build = view.state.builds.get(&change.index).filter(|build| build.dropping);
    build.zip(view.index_with_id(TableId(change.index))).is_some_and(|(build, (_, index))| {
        let owner = view.lookup.route(index.entries(), &change.key).and_then(|route| view.lookup.group(route.group));
        owner.is_none_or(|owner| owner.catalog_number >= build.catalog_number)
    })
}

impl Attempt<'_> {
    /// Returns the refusals, by the numbers of their operations. The entries stay locked, so they hold at the commit.
    pub async fn claim(&mut self, changes: &[Change]) -> Result<BTreeMap<u32, v1::Failure>, Detour> {
        let mut entries = BTreeMap::<_, Net<'_>>::new();
        let view = self.host.view();
        for change in changes.iter().filter(|change| !is_dropped(&view, change)) {
            let net = entries.entry((change.index, &change.key)).or_default();
            if change.body.is_some() { &mut net.puts } else { &mut net.removals }.push(change);
        }
        let (mut operations, mut checks) = (Vec::new(), Vec::new());
        for net in entries.values() {
            let on = |change: &Change, action| Operation {
                number: change.number,
                table: change.index,
                table_version: 1,
                key: change.key.clone(),
                action: Some(action),
                ..Operation::default()
            };
            if let Some(put) = net.puts.first() {
                if put.exclusive {
                    checks.push((operations.len(), net));
                    operations.push(on(put, Action::Read(true)));
                }
                operations.push(on(put, Action::Put(put.body.clone().unwrap_or_default())));
                continue;
            }
            // While an index is built, a row may have a term whose entry another row got.
            operations.extend(net.removals.iter().map(|removal| {
                let is_own = || vec![Filter::new("owner", Comparison::Equal, &removal.row[..]).into()];
                let condition =
                    removal.exclusive.then(|| v1::Condition { filters: is_own(), ..v1::Condition::default() });
                Operation { condition, ..on(removal, Action::Delete(true)) }
            }));
        }
        let (answers, _) = self.prepare(&operations).await?;
        // The entries may be too large to come back together, and then none of them was seen.
        let mut refused = answers.iter().filter_map(|answer| answer.refusal.clone().map(Error::from));
        if let Some(error) = refused.find(|error| error.reason != Reason::ConditionFailed) {
            return Err(error.into());
        }
        let mut refusals = BTreeMap::new();
        for (place, Net { puts, removals }) in checks {
            let (table, index) = view.index_with_id(TableId(puts[0].index)).ok_or(detour::Kind::OtherDefinition)?;
            let holder =
                answers[place].row.as_ref().map(|entry| owner_of(index, &entry.key, stored::split(&entry.value)?.1));
            let holder =
                holder.transpose()?.filter(|holder| puts.iter().take(1).chain(removals).all(|it| it.row != *holder));
            let clash = holder.map(|holder| (holder, puts[0])).or_else(|| Some((puts[0].row.to_vec(), puts.get(1)?)));
            if let Some((holder, claim)) = clash {
                refusals.insert(claim.number, violation(table, index, &claim.key, &holder, &claim.row).into());
            }
        }
        Ok(refusals)
    }
}
