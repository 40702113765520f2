//! What the meta group and a group's leader tell each other: orders one way, reports the other.
//!
//! An *order* is a split of a group, a cut of a range or a reset after a recovery. A group has at
//! most one, and the report that shows it done takes it away.

use withy_model::Descriptor;
use withy_proto::store::group::Order;
use withy_proto::store::{ClusterState, Cut, Group};
use withy_store::GroupMeta;

use super::catalog;

/// Orders a cut of a range and gives the new range an id, unless the group has changed since it was
/// `seen` or has another order.
pub(crate) fn order_cut(state: &mut ClusterState, seen: &Descriptor, mut cut: Cut) {
    if let Some(group) = state.groups.get_mut(&seen.group.0)
        && group.order.is_none()
        && group
            .descriptor
            .as_ref()
            .is_some_and(|known| known.epoch == seen.epoch)
    {
        let settings = state.settings.get_or_insert_default();
        settings.last_range += 1;
        cut.split.get_or_insert_default().id = settings.last_range;
        group.order = Some(Order::Cut(cut));
    }
}

fn is_done(order: &Order, actual: &GroupMeta) -> bool {
    match order {
        Order::Split(split) => {
            let mut children = actual.children.iter().flat_map(|child| &child.descriptor);
            children.any(|child| child.group == split.child)
        }
        Order::Cut(cut) => cut
            .split
            .iter()
            .all(|split| actual.descriptor.partitions().any(|id| id.0 == split.id)),
        Order::Reset(reset) => reset
            .descriptor
            .iter()
            .all(|base| base.epoch < actual.descriptor.epoch),
    }
}

/// Records what a group is now, unless a newer report is there, and adds the groups that were split
/// off it. Only a leader that has committed an entry of its own term may report.
pub(crate) fn record_report(state: &mut ClusterState, actual: &GroupMeta) {
    let id = actual.descriptor.group.0;
    let Some(mut group) = state.groups.remove(&id) else {
        return;
    };
    if group
        .descriptor
        .as_ref()
        .is_none_or(|reported| reported.epoch < actual.descriptor.epoch)
    {
        group.descriptor = Some(actual.descriptor.clone().into());
    }
    let lost = state
        .settings
        .as_ref()
        .map_or(&[][..], |settings| &settings.lost_groups);
    let children = actual
        .children
        .iter()
        .filter_map(|child| child.descriptor.as_ref());
    for child in children.filter(|child| !lost.contains(&child.group)) {
        let new_group = || Group {
            descriptor: Some(child.clone()),
            order: None,
            parent: id,
            ..group.clone()
        };
        state.groups.entry(child.group).or_insert_with(new_group);
    }
    group.parent = 0;
    group.order.take_if(|order| is_done(order, actual));
    state.groups.insert(id, group);
    let everywhere = catalog::number_everywhere(state);
    state
        .catalog_changes
        .retain(|&number, _| number > everywhere);
}
