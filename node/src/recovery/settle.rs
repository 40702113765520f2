//! Deciding who owns what after a recovery. Everything here is pure.
//!
//! Two groups claim the same rows only if one missed a split that the other came from, so the younger keeps them.
//! Rows that no group claims are lost, and go to a new group. The newest catalog that survived is the catalog.

use std::collections::{BTreeMap, BTreeSet};

use withy_model::{Descriptor, GroupId, KeyRange, NodeId, PartitionId, Partitioning, RangePartition, Table, TableId};
use withy_proto::store::{ClusterState, Group, Reset, Settings, group::Order};

use super::Accounts;
use crate::steward::{job, wanted};

/// The dead may have handed out ids that no survivor heard of.
const ID_LEAP: u32 = 100;

#[derive(Default)]
pub(super) struct Verdict {
    /// The partitions that were lost, whole or in part.
    pub lost: Vec<u32>,
    /// The group that is to be seeded for them.
    pub fresh: Option<Descriptor>,
    /// Whether some group was ordered to change.
    pub resets: bool,
}

/// What the groups so far keep.
#[derive(Default)]
struct Claims {
    buckets: BTreeSet<PartitionId>,
    ranges: BTreeMap<TableId, Vec<KeyRange>>,
    range_ids: BTreeSet<PartitionId>,
}

impl Claims {
    /// Takes what is free of a range. The first part keeps the id, if that is free too.
    fn take(&mut self, range: &RangePartition, settings: &mut Settings) -> Vec<RangePartition> {
        let taken = self.ranges.entry(range.table).or_default();
        let parts = range.keys.without(&*taken);
        taken.extend(parts.clone());
        let part = |keys| {
            let keeps_id = range.id >= PartitionId::FIRST_RANGE && self.range_ids.insert(range.id);
            settings.last_range += u32::from(!keeps_id);
            RangePartition {
                id: if keeps_id { range.id } else { PartitionId(settings.last_range) },
                table: range.table,
                keys,
            }
        };
        parts.into_iter().map(part).collect()
    }
}

pub(super) fn settle(state: &mut ClusterState, accounts: &Accounts, dead: &BTreeSet<u64>, home: NodeId) -> Verdict {
    let known: Vec<Descriptor> = state.groups.values().filter_map(|it| it.descriptor.clone()).map(Into::into).collect();
    let mut groups: Vec<Descriptor> =
        accounts.values().filter_map(|it| it.descriptor.clone()).map(Into::into).collect();
    job::cancel(state);
    state
        .nodes
        .iter_mut()
        .filter(|(id, _)| dead.contains(id))
        .for_each(|(_, it)| (it.lost, it.removing) = (true, false));
    let mut settings = state.settings.take().unwrap_or_default();
    let newest = groups.iter().max_by_key(|it| it.catalog_number);
    if let Some(newest) = newest.filter(|it| it.catalog_number > settings.last_catalog_change) {
        state.tables = accounts[&newest.group].tables.iter().map(|table| (table.id, table.clone())).collect();
        settings.last_catalog_change = newest.catalog_number;
    }
    state.catalog_changes.clear();
    leap(&mut settings, state, &groups);
    settings
        .lost_groups
        .extend(state.groups.extract_if(.., |id, _| !accounts.contains_key(&GroupId(*id))).map(|(id, _)| id));

    let mut claims = Claims::default();
    for group in groups.iter_mut().rev().filter(|group| group.group != GroupId::META) {
        group.catalog_number = settings.last_catalog_change;
        group.buckets.retain(|&bucket| claims.buckets.insert(bucket));
        let ranges = group.ranges.iter().filter(|range| state.tables.contains_key(&range.table.0));
        group.ranges = ranges.flat_map(|range| claims.take(range, &mut settings)).collect();
    }
    let mut fresh = Descriptor { epoch: 1, catalog_number: settings.last_catalog_change, ..Descriptor::default() };
    fresh.buckets = (0..settings.hash_partitions).map(PartitionId).filter(|it| !claims.buckets.contains(it)).collect();
    let mut lost: Vec<_> = fresh.buckets.iter().map(|bucket| bucket.0).collect();
    for table in state.tables.values().filter_map(|message| Table::try_from(message.clone()).ok()) {
        let owner = match table.partitioning() {
            Partitioning::Range(_) => Some(&mut fresh),
            Partitioning::Replicated => groups.iter_mut().find(|group| group.group == GroupId::REPLICATED),
            _ => None,
        };
        let Some(owner) = owner else { continue };
        let whole = RangePartition { id: PartitionId(0), table: table.id(), keys: KeyRange::default() };
        for hole in claims.take(&whole, &mut settings) {
            let was = known.iter().flat_map(|group| group.ranges_of(table.id()));
            let was: Vec<_> =
                was.filter(|old| !old.keys.intersect(&hole.keys).is_empty()).map(|old| old.id.0).collect();
            lost.extend(if was.is_empty() { vec![hole.id.0] } else { was });
            owner.ranges.push(hole);
        }
        owner.ranges.sort_by(|a, b| (a.table, &a.keys.start).cmp(&(b.table, &b.keys.start)));
    }
    lost.sort_unstable();
    lost.dedup();

    let mut verdict = Verdict { lost, ..Verdict::default() };
    for group in groups {
        let actual = accounts[&group.group].descriptor.clone().unwrap_or_default();
        let entry = state.groups.entry(group.group.0).or_default();
        // The dead stay wanted until they are barred, so that they are replaced as lost nodes are.
        let gone =
            entry.wanted.iter().filter(|it| dead.contains(&it.node) && wanted::on(&actual.members, it.node).is_none());
        let members = actual.members.iter().filter(|it| state.nodes.contains_key(&it.node)).chain(gone);
        let votes = |it: &withy_proto::v1::Member| it.voter || !group.group.is_everywhere();
        entry.wanted = members.map(|it| withy_proto::v1::Member { voter: votes(it), ..*it }).collect();
        wanted::swap(entry, 0, None);
        let descriptor = withy_proto::v1::Descriptor::from(group);
        let tables = state.tables.values().cloned().collect();
        entry.order = (descriptor != actual).then_some(Order::Reset(Reset { descriptor: Some(descriptor), tables }));
        verdict.resets |= entry.order.is_some();
        (entry.descriptor, entry.parent) = (Some(actual), 0);
    }
    if fresh.partitions().next().is_some() {
        settings.last_group += 1;
        fresh.group = GroupId(settings.last_group);
        verdict.fresh = Some(fresh);
    }
    state.settings = Some(settings);
    if let Some(fresh) = &mut verdict.fresh {
        let member = wanted::new_member(state, home.0, true);
        fresh.members = vec![member.into()];
        let descriptor = Some(fresh.clone().into());
        state.groups.insert(
            fresh.group.0,
            Group { descriptor, wanted: vec![member], preferred_leader: home.0, ..Group::default() },
        );
    }
    verdict
}

/// Moves every counter well past all ids that survive.
fn leap(settings: &mut Settings, state: &ClusterState, groups: &[Descriptor]) {
    let members = || groups.iter().flat_map(|group| &group.members);
    let past = |last: u64, seen: Option<u64>| last.max(seen.unwrap_or(0)) + u64::from(ID_LEAP);
    settings.last_node = past(settings.last_node, members().map(|it| it.node.0).max());
    settings.last_replica = past(settings.last_replica, members().map(|it| it.replica.0).max());
    settings.last_group = past(settings.last_group, groups.iter().map(|it| it.group.0).max());
    settings.last_table = state.tables.keys().copied().fold(settings.last_table, u32::max) + ID_LEAP;
    let ranges = groups.iter().flat_map(|group| &group.ranges).map(|range| range.id.0);
    settings.last_range = ranges.fold(settings.last_range, u32::max) + ID_LEAP;
}

#[cfg(test)]
mod tests {
    use withy_model::{TableSpec, parse_columns};
    use withy_proto::peer::Account;

    use super::*;
    use crate::{Config, founding};

    fn range(id: u32, start: &[u8], end: Option<&[u8]>) -> RangePartition {
        let keys = KeyRange { start: start.into(), end: end.map(Vec::from) };
        RangePartition { id: PartitionId(id), table: TableId(2), keys }
    }

    /// Group 3 missed a range split and the split of group 9. Group 4 is lost, and the meta group missed a table.
    #[test]
    fn the_younger_group_keeps_what_two_claim_and_a_new_one_gets_what_none_does() {
        let config = Config { partitions: Some(3), ..Config::new("") };
        let mut state = founding::first_state(&config, Default::default());
        let spec = TableSpec::new("t", parse_columns("k bytes").unwrap(), &["k"]);
        let table = Table::new(TableId(2), 1, spec.partitioned(Partitioning::Range(Vec::new()))).unwrap();
        let account = |group, buckets: &[u32], ranges| {
            let (group, buckets) = (GroupId(group), buckets.iter().copied().map(PartitionId).collect());
            let catalog_number = u64::from(group != GroupId::META);
            let descriptor = Descriptor { group, epoch: 5, catalog_number, buckets, ranges, members: Vec::new() };
            let tables = vec![(&Table::kv()).into(), (&table).into()];
            (group, Account { descriptor: Some(descriptor.into()), tables, ..Account::default() })
        };
        let accounts = Accounts::from([
            account(1, &[], Vec::new()),
            account(2, &[], Vec::new()),
            account(3, &[0, 2], vec![range(100_001, b"", Some(b"t"))]),
            account(9, &[2], vec![range(100_001, b"", Some(b"m"))]),
        ]);
        let verdict = settle(&mut state, &accounts, &BTreeSet::new(), NodeId(1));

        let Some(Order::Reset(reset)) = state.groups[&3].order.clone() else { panic!("{:?}", state.groups[&3]) };
        let (kept, fresh) = (Descriptor::from(reset.descriptor.unwrap()), verdict.fresh.unwrap());
        assert_eq!((kept.buckets, fresh.buckets), (vec![PartitionId(0)], vec![PartitionId(1)]));
        assert_eq!(kept.ranges, [range(100_102, b"m", Some(b"t"))]);
        assert_eq!(fresh.ranges, [range(100_103, b"t", None)]);
        assert_eq!(verdict.lost, [1, 100_103]);
        assert_eq!(state.groups.keys().copied().collect::<Vec<_>>(), [1, 2, 3, 9, fresh.group.0]);
        assert!(state.groups[&9].order.is_none() && state.tables.contains_key(&2));
        assert_eq!(state.settings.unwrap().lost_groups, [4, 5]);
    }
}
