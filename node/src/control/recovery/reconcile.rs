//! Deciding which group owns what after a recovery, as a pure edit of the cluster's state.
//!
//! Afterwards every key has exactly one owner. Two groups own the same keys only if one missed the
//! split that the other came from, so the younger keeps them. The rows of keys that no group owns
//! are lost, and those keys go to a new, empty group. The newest catalog that survived is the
//! catalog.

use std::collections::{BTreeMap, BTreeSet};

use withy_model::{
    Descriptor, GroupId, KeyRange, NodeId, PartitionId, Partitioning, RangePartition, Table,
    TableId,
};
use withy_proto::peer::RecoveryInfo;
use withy_proto::store::{ClusterState, Group, Reset, Settings, group::Order};
use withy_proto::v1;

use crate::cluster::{members, reshapes};
use crate::control::placement::rebalance;

/// How far each counter is moved past every known id. The dead may have handed out ids that no
/// survivor heard of.
const ID_MARGIN: u32 = 100;

/// For each group that still has a replica, what its most advanced one knows.
pub(super) type SurvivingGroups = BTreeMap<GroupId, RecoveryInfo>;

pub(super) struct Outcome {
    /// The partitions whose rows were lost, whole or in part.
    pub lost_partitions: BTreeSet<u32>,
    /// The group that is to own their keys. The caller must create its first replica.
    pub new_group: Option<Descriptor>,
    /// Whether some group was ordered to reset what it owns, or its catalog.
    pub has_resets: bool,
}

/// What has been given an owner so far.
#[derive(Default)]
struct Assigned {
    buckets: BTreeSet<PartitionId>,
    keys: BTreeMap<TableId, Vec<KeyRange>>,
    range_ids: BTreeSet<PartitionId>,
}

impl Assigned {
    /// Assigns those of a table's `keys` that have no owner yet, and returns them as ranges. The
    /// first gets `id`, if no other range has that. The rest get new ids.
    fn take_free(
        &mut self,
        table: TableId,
        keys: &KeyRange,
        id: Option<PartitionId>,
        settings: &mut Settings,
    ) -> Vec<RangePartition> {
        let assigned = self.keys.entry(table).or_default();
        let free = keys.without(&*assigned);
        assigned.extend(free.clone());
        let mut ranges = Vec::new();
        for keys in free {
            let id = match id {
                Some(id) if self.range_ids.insert(id) => id,
                _ => {
                    settings.last_range += 1;
                    PartitionId(settings.last_range)
                }
            };
            ranges.push(RangePartition { id, table, keys });
        }
        ranges
    }
}

/// A new group gets its only replica on the node `here`.
pub(super) fn reconcile(
    state: &mut ClusterState,
    surviving: &SurvivingGroups,
    dead: &BTreeSet<u64>,
    here: NodeId,
) -> Outcome {
    let recorded = decode(state.groups.values().map(|it| &it.descriptor));
    let mut groups = decode(surviving.values().map(|it| &it.descriptor));
    rebalance::cancel(state);
    for (id, node) in &mut state.nodes {
        if dead.contains(id) {
            node.lost = true;
            node.removing = false;
        }
    }
    adopt_newest_catalog(state, surviving, &groups);
    skip_ids(state, &groups);
    forget_lost_groups(state, surviving);

    let mut assigned = remove_overlaps(state, &mut groups);
    let mut unowned = unowned_buckets(state, &assigned);
    let mut lost_partitions: BTreeSet<_> = unowned.buckets.iter().map(|id| id.0).collect();
    for gap in fill_gaps(state, &mut assigned, &mut groups, &mut unowned) {
        lost_partitions.extend(former_ids(&recorded, &gap));
    }

    let mut has_resets = false;
    for group in groups {
        let actual = surviving[&group.group].descriptor.clone();
        has_resets |= record_group(state, group, actual.unwrap_or_default(), dead);
    }
    let is_any_unowned = unowned.partitions().next().is_some();
    Outcome {
        lost_partitions,
        new_group: is_any_unowned.then(|| add_group(state, unowned, here)),
        has_resets,
    }
}

fn decode<'a>(messages: impl Iterator<Item = &'a Option<v1::Descriptor>>) -> Vec<Descriptor> {
    messages.flatten().cloned().map(Descriptor::from).collect()
}

/// Takes the tables of a group that has applied more catalog changes than the state knows of.
/// Pending changes are dropped, since a group that lacks one is reset to the whole catalog.
fn adopt_newest_catalog(
    state: &mut ClusterState,
    surviving: &SurvivingGroups,
    groups: &[Descriptor],
) {
    let settings = state.settings.get_or_insert_default();
    if let Some(newest) = groups.iter().max_by_key(|it| it.catalog_number)
        && newest.catalog_number > settings.last_catalog_change
    {
        let tables = &surviving[&newest.group].tables;
        state.tables = tables.iter().map(|it| (it.id, it.clone())).collect();
        settings.last_catalog_change = newest.catalog_number;
    }
    reshapes::abandon_all(state);
    state.catalog_changes.clear();
}

/// Moves every counter well past all ids that survive.
fn skip_ids(state: &mut ClusterState, groups: &[Descriptor]) {
    let settings = state.settings.get_or_insert_default();
    for group in groups {
        settings.last_group = settings.last_group.max(group.group.0);
        for member in &group.members {
            settings.last_node = settings.last_node.max(member.node.0);
            settings.last_replica = settings.last_replica.max(member.replica.0);
        }
        for range in &group.ranges {
            settings.last_range = settings.last_range.max(range.id.0);
        }
    }
    for &table in state.tables.keys() {
        settings.last_table = settings.last_table.max(table);
    }
    settings.last_group += u64::from(ID_MARGIN);
    settings.last_node += u64::from(ID_MARGIN);
    settings.last_replica += u64::from(ID_MARGIN);
    settings.last_range += ID_MARGIN;
    settings.last_table += ID_MARGIN;
}

/// Removes the groups that have no replica left. Their ids are kept, since the group that one was
/// split off still names it.
fn forget_lost_groups(state: &mut ClusterState, surviving: &SurvivingGroups) {
    let lost = state
        .groups
        .extract_if(.., |&id, _| !surviving.contains_key(&GroupId(id)));
    let settings = state.settings.get_or_insert_default();
    settings.lost_groups.extend(lost.map(|(id, _)| id));
}

/// Leaves each group only what no younger one owns, and no range of a table that is gone. Each also
/// gets the number of the catalog.
fn remove_overlaps(state: &mut ClusterState, groups: &mut [Descriptor]) -> Assigned {
    let settings = state.settings.get_or_insert_default();
    let mut assigned = Assigned::default();
    for group in groups.iter_mut().rev() {
        if group.group == GroupId::META {
            continue;
        }
        group.catalog_number = settings.last_catalog_change;
        group.buckets.retain(|&id| assigned.buckets.insert(id));
        for range in std::mem::take(&mut group.ranges) {
            if state.tables.contains_key(&range.table.0) {
                let kept = assigned.take_free(range.table, &range.keys, Some(range.id), settings);
                group.ranges.extend(kept);
            }
        }
    }
    assigned
}

/// A descriptor of the hash partitions that no group owns. It has no id and no members yet.
fn unowned_buckets(state: &mut ClusterState, assigned: &Assigned) -> Descriptor {
    let settings = state.settings.get_or_insert_default();
    let all = (0..settings.hash_partitions).map(PartitionId);
    Descriptor {
        epoch: 1,
        catalog_number: settings.last_catalog_change,
        buckets: all.filter(|id| !assigned.buckets.contains(id)).collect(),
        ..Descriptor::default()
    }
}

/// Makes ranges of the keys that no group owns, and returns them. Those of a replicated table go to
/// the group of such tables, and the others to `unowned`.
fn fill_gaps(
    state: &mut ClusterState,
    assigned: &mut Assigned,
    groups: &mut [Descriptor],
    unowned: &mut Descriptor,
) -> Vec<RangePartition> {
    let settings = state.settings.get_or_insert_default();
    let mut all_gaps = Vec::new();
    for message in state.tables.values() {
        let Ok(table) = Table::try_from(message.clone()) else {
            continue;
        };
        let owner = match table.partitioning() {
            Partitioning::Range(_) => Some(&mut *unowned),
            Partitioning::Replicated => {
                groups.iter_mut().find(|it| it.group == GroupId::REPLICATED)
            }
            Partitioning::Hash(_) | Partitioning::RoundRobin => None,
        };
        let Some(owner) = owner else { continue };
        let gaps = assigned.take_free(table.id(), &KeyRange::default(), None, settings);
        owner.ranges.extend(gaps.clone());
        owner
            .ranges
            .sort_by(|a, b| (a.table, &a.keys.start).cmp(&(b.table, &b.keys.start)));
        all_gaps.extend(gaps);
    }
    all_gaps
}

/// The ids by which the operator knew the keys of a gap: those of the recorded ranges that overlap
/// it, or else its own.
fn former_ids(recorded: &[Descriptor], gap: &RangePartition) -> Vec<u32> {
    let ids: Vec<_> = recorded
        .iter()
        .flat_map(|group| group.ranges_of(gap.table))
        .filter(|range| !range.keys.intersect(&gap.keys).is_empty())
        .map(|range| range.id.0)
        .collect();
    if ids.is_empty() { vec![gap.id.0] } else { ids }
}

/// Records a surviving group as it actually is, and orders a reset if `decided` differs from that.
/// Returns whether it did.
fn record_group(
    state: &mut ClusterState,
    decided: Descriptor,
    actual: v1::Descriptor,
    dead: &BTreeSet<u64>,
) -> bool {
    let id = decided.group;
    let group = state.groups.entry(id.0).or_default();
    let mut wanted = actual.members.clone();
    wanted.retain(|member| state.nodes.contains_key(&member.node));
    // The dead stay wanted until they are removed, so that they are replaced as lost nodes are.
    for &member in &group.wanted {
        if dead.contains(&member.node) && members::on(&actual.members, member.node).is_none() {
            wanted.push(member);
        }
    }
    // Only the groups that are on every node have learners for good.
    for member in &mut wanted {
        member.voter |= !id.is_everywhere();
    }
    group.wanted = wanted;
    members::fix_preferred_leader(group);

    let decided = v1::Descriptor::from(decided);
    let needs_reset = decided != actual;
    group.order = needs_reset.then(|| {
        Order::Reset(Reset {
            descriptor: Some(decided),
            tables: state.tables.values().cloned().collect(),
        })
    });
    group.descriptor = Some(actual);
    group.parent = 0;
    needs_reset
}

/// Adds a group for what `descriptor` owns. Returns the descriptor with its id and its one member.
fn add_group(state: &mut ClusterState, mut descriptor: Descriptor, node: NodeId) -> Descriptor {
    let settings = state.settings.get_or_insert_default();
    settings.last_group += 1;
    descriptor.group = GroupId(settings.last_group);
    let member = members::new_member(state, node.0, true);
    descriptor.members = vec![member.into()];
    let group = Group {
        descriptor: Some(descriptor.clone().into()),
        wanted: vec![member],
        preferred_leader: node.0,
        ..Group::default()
    };
    state.groups.insert(descriptor.group.0, group);
    descriptor
}

#[cfg(test)]
mod tests {
    use withy_model::{TableSpec, parse_columns};

    use super::*;
    use crate::cluster::first_state;
    use crate::context::Config;

    fn range(id: u32, start: &[u8], end: Option<&[u8]>) -> RangePartition {
        let keys = KeyRange {
            start: start.into(),
            end: end.map(Vec::from),
        };
        RangePartition {
            id: PartitionId(id),
            table: TableId(2),
            keys,
        }
    }

    /// Group 3 missed a range split and the split of group 9. Group 4 is lost, and the meta group
    /// missed a table.
    #[test]
    fn the_younger_group_keeps_what_two_own_and_a_new_one_gets_what_none_does() {
        let config = Config {
            partitions: Some(3),
            groups: Some(3),
            ..Config::new("")
        };
        let mut state = first_state(&config, Default::default());
        let spec = TableSpec::new("t", parse_columns("k bytes").unwrap(), &["k"]);
        let spec = spec.partitioned(Partitioning::Range(Vec::new()));
        let table = Table::new(TableId(2), 1, spec).unwrap();
        let survivor = |group, buckets: &[u32], ranges| {
            let group = GroupId(group);
            let buckets = buckets.iter().copied().map(PartitionId).collect();
            let catalog_number = u64::from(group != GroupId::META);
            let descriptor = Descriptor {
                group,
                epoch: 5,
                catalog_number,
                buckets,
                ranges,
                members: Vec::new(),
            };
            let tables = vec![(&Table::kv()).into(), (&table).into()];
            let info = RecoveryInfo {
                descriptor: Some(descriptor.into()),
                tables,
                ..RecoveryInfo::default()
            };
            (group, info)
        };
        let surviving = SurvivingGroups::from([
            survivor(1, &[], Vec::new()),
            survivor(2, &[], Vec::new()),
            survivor(3, &[0, 2], vec![range(100_001, b"", Some(b"t"))]),
            survivor(9, &[2], vec![range(100_001, b"", Some(b"m"))]),
        ]);
        let outcome = reconcile(&mut state, &surviving, &BTreeSet::new(), NodeId(1));

        let Some(Order::Reset(reset)) = state.groups[&3].order.clone() else {
            panic!("{:?}", state.groups[&3])
        };
        let kept = Descriptor::from(reset.descriptor.unwrap());
        let new = outcome.new_group.unwrap();
        assert_eq!(kept.buckets, [PartitionId(0)]);
        assert_eq!(new.buckets, [PartitionId(1)]);
        assert_eq!(kept.ranges, [range(100_102, b"m", Some(b"t"))]);
        assert_eq!(new.ranges, [range(100_103, b"t", None)]);
        assert_eq!(outcome.lost_partitions, BTreeSet::from([1, 100_103]));
        assert_eq!(
            state.groups.keys().copied().collect::<Vec<_>>(),
            [1, 2, 3, 9, new.group.0]
        );
        assert!(state.groups[&9].order.is_none() && state.tables.contains_key(&2));
        assert_eq!(state.settings.unwrap().lost_groups, [4, 5]);
    }
}
