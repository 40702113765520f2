//! Reading and editing the members of groups, in the cluster's state.
//!
//! Each group has *wanted* members, which placement edits, and *reported* ones, which its leader
//! last said that it has. A node has at most one replica in either list, and the preferred leader
//! is among the wanted members.

use withy_model::GroupId;
use withy_proto::store::{ClusterState, Group, Node};
use withy_proto::v1::Member;

/// The groups that hold partitions, with their ids: all but the two that are on every node.
pub(crate) fn data_groups(state: &ClusterState) -> impl Iterator<Item = (u64, &Group)> {
    let groups = state.groups.range(GroupId::FIRST_DATA.0..);
    groups.map(|(&id, group)| (id, group))
}

/// The members that the group last reported.
pub(crate) fn reported(group: &Group) -> &[Member] {
    match &group.descriptor {
        Some(descriptor) => &descriptor.members,
        None => &[],
    }
}

/// The member that lies on `node`.
pub(crate) fn on(members: &[Member], node: u64) -> Option<&Member> {
    members.iter().find(|member| member.node == node)
}

pub(crate) fn wanted_on(group: &Group, node: u64) -> Option<&Member> {
    on(&group.wanted, node)
}

pub(crate) fn reported_on(group: &Group, node: u64) -> Option<&Member> {
    on(reported(group), node)
}

/// Whether the nodes that pass `test` are a majority of the group's reported voters.
pub(crate) fn has_majority(group: &Group, test: impl Fn(u64) -> bool) -> bool {
    let voters = reported(group).iter().filter(|member| member.voter);
    let passing = voters.clone().filter(|member| test(member.node));
    passing.count() * 2 > voters.count()
}

/// Whether a node is wanted in some group that holds partitions.
pub(crate) fn holds_partitions(state: &ClusterState, node: u64) -> bool {
    data_groups(state).any(|(_, group)| wanted_on(group, node).is_some())
}

/// Whether the reported members are exactly the wanted ones.
pub(crate) fn has_wanted_members(group: &Group) -> bool {
    let reported = reported(group);
    reported.len() == group.wanted.len() && group.wanted.iter().all(|it| reported.contains(it))
}

/// Whether the group's leader has nothing left to do: no change of members, no order, and no split
/// that made the group and is not finished.
pub(crate) fn is_reconciled(group: &Group) -> bool {
    has_wanted_members(group) && group.order.is_none() && group.parent == 0
}

/// Whether a node may be given replicas.
pub(crate) fn is_active(node: &Node) -> bool {
    !node.standby && !node.draining && !node.lost
}

/// The number of voters that each group should have.
pub(crate) fn replication_factor(state: &ClusterState) -> usize {
    let settings = state.settings.as_ref();
    settings.map_or(0, |settings| settings.replicas as usize)
}

/// A member with a replica id that was never used. It is in no group yet.
pub(crate) fn new_member(state: &mut ClusterState, node: u64, voter: bool) -> Member {
    let settings = state.settings.get_or_insert_default();
    settings.last_replica += 1;
    Member {
        replica: settings.last_replica,
        node,
        voter,
    }
}

/// Wants `member` in place of the one on the node `from`. With only one of the two, the group gains
/// or loses a member.
pub(crate) fn swap(group: &mut Group, from: Option<u64>, member: Option<Member>) {
    group.wanted.retain(|old| Some(old.node) != from);
    group.wanted.extend(member);
    fix_preferred_leader(group);
}

/// If the preferred leader is not wanted, prefers the voter that was added last.
pub(crate) fn fix_preferred_leader(group: &mut Group) {
    if wanted_on(group, group.preferred_leader).is_none() {
        let successor = group.wanted.iter().rfind(|member| member.voter);
        group.preferred_leader = successor.map_or(0, |member| member.node);
    }
}

/// Wants a voter on the node `to` in place of the replica on the node `from`. With only one of the
/// two, the group gains or loses a replica.
pub(crate) fn shift(state: &mut ClusterState, group: u64, from: Option<u64>, to: Option<u64>) {
    let member = to.map(|node| voter_for(state, group, node));
    if let Some(group) = state.groups.get_mut(&group) {
        swap(group, from, member);
    }
}

/// A voter that was about to leave the node is kept. A new replica there would wait for it to go,
/// and it may be the group's only one.
fn voter_for(state: &mut ClusterState, group: u64, node: u64) -> Member {
    let group = state.groups.get(&group);
    match group.and_then(|group| reported_on(group, node)).copied() {
        Some(leaving) if leaving.voter => leaving,
        _ => new_member(state, node, true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::{DATA, cluster, wanted_voters};

    #[test]
    fn a_move_that_is_reversed_keeps_the_old_voter() {
        let mut state = cluster(4);
        shift(&mut state, DATA, Some(1), Some(4));
        assert_eq!(wanted_voters(&state, DATA), [2, 3, 4]);
        assert_eq!(state.groups[&DATA].preferred_leader, 4);
        assert!(!has_wanted_members(&state.groups[&DATA]));

        shift(&mut state, DATA, Some(4), Some(1));
        assert!(has_wanted_members(&state.groups[&DATA]));
    }

    #[test]
    fn a_shift_with_one_end_changes_the_number_of_replicas() {
        let mut state = cluster(4);
        shift(&mut state, DATA, None, Some(4));
        assert_eq!(wanted_voters(&state, DATA), [1, 2, 3, 4]);
        shift(&mut state, DATA, Some(2), None);
        assert_eq!(wanted_voters(&state, DATA), [1, 3, 4]);
    }
}
