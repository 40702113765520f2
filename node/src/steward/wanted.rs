//! Reading and editing the members that groups are to have.

use withy_model::GroupId;
use withy_proto::store::{ClusterState, Group, Node};
use withy_proto::v1::Member;

pub(crate) fn data_groups(state: &ClusterState) -> impl Iterator<Item = (u64, &Group)> {
    state.groups.range(GroupId::FIRST_DATA.0..).map(|(&id, group)| (id, group))
}

/// The members that the group last reported.
pub(crate) fn present(group: &Group) -> &[Member] {
    group.descriptor.as_ref().map_or(&[], |descriptor| &descriptor.members)
}

pub(crate) fn on(members: &[Member], node: u64) -> Option<&Member> {
    members.iter().find(|member| member.node == node)
}

/// Whether a node is wanted in a group of partitions.
pub(crate) fn is_holder(state: &ClusterState, node: u64) -> bool {
    data_groups(state).any(|(_, group)| on(&group.wanted, node).is_some())
}

pub(crate) fn has_its_members(group: &Group) -> bool {
    present(group).len() == group.wanted.len() && group.wanted.iter().all(|member| present(group).contains(member))
}

/// Whether the group's leader has nothing left to do.
pub(crate) fn is_settled(group: &Group) -> bool {
    has_its_members(group) && group.order.is_none() && group.parent == 0
}

/// Whether a node is one to give replicas to.
pub(crate) fn is_active(node: &Node) -> bool {
    !node.standby && !node.draining && !node.lost
}

pub(crate) fn replicas(state: &ClusterState) -> usize {
    state.settings.as_ref().map_or(0, |settings| settings.replicas as usize)
}

pub(crate) fn new_member(state: &mut ClusterState, node: u64, voter: bool) -> Member {
    let settings = state.settings.get_or_insert_default();
    settings.last_replica += 1;
    Member { replica: settings.last_replica, node, voter }
}

/// Wants `member` in place of the one on `from`, which may be no node.
pub(crate) fn swap(group: &mut Group, from: u64, member: Option<Member>) {
    group.wanted.retain(|member| member.node != from);
    group.wanted.extend(member);
    if on(&group.wanted, group.preferred_leader).is_none() {
        let heir = group.wanted.iter().rev().find(|member| member.voter);
        group.preferred_leader = heir.map_or(0, |member| member.node);
    }
}

/// Wants a replica on `to` in place of the one on `from`. Either may be 0, for no node.
pub(crate) fn shift(state: &mut ClusterState, group: u64, from: u64, to: u64) {
    // A voter that was about to leave stays. A new replica on its node would wait for it, and it may be the only one.
    let leaving = state.groups.get(&group).and_then(|group| on(present(group), to)).copied().filter(|it| it.voter);
    let member = leaving.or_else(|| (to != 0).then(|| new_member(state, to, true)));
    if let Some(group) = state.groups.get_mut(&group) {
        swap(group, from, member);
    }
}
