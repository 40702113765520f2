//! Placing one partition by hand. The partition is *pinned* to its new node, so that later plans
//! leave it there. These pins have nothing to do with those of snapshots.

use withy_model::{Descriptor, Error, NodeId, PartitionId, Reason, Result};
use withy_proto::store::step::{Kind, Move, State};
use withy_proto::store::{ClusterState, SplitGroup};

use super::nodes;
use super::plans::waiting_step;
use super::rebalance::{self, obstacles};
use crate::cluster::{ClusterReport, members};

/// The descriptor of the group that owns a partition.
fn owner(state: &ClusterState, partition: u32) -> Result<Descriptor> {
    let groups = state.groups.values();
    let found = groups
        .filter_map(|group| group.descriptor.clone().map(Descriptor::from))
        .find(|descriptor| descriptor.partitions().any(|id| id.0 == partition));
    found.ok_or_else(|| {
        let message = format!("there is no partition {partition}");
        Error::new(Reason::PartitionNotFound, message)
    })
}

/// Starts a rebalance that gives a partition a group of its own, and moves one replica of that.
pub(crate) fn move_partition(
    state: &mut ClusterState,
    report: &ClusterReport,
    id: u32,
    from: &str,
    to: &str,
) -> Result<()> {
    let descriptor = owner(state, id)?;
    let source = nodes::find(state, from)?;
    let target = nodes::find(state, to)?;
    rebalance::check_none_is_open(state)?;
    let sizes = report.partitions();
    let copy = Move {
        from: source,
        to: target,
        partitions: vec![id],
        bytes: sizes.get(&PartitionId(id)).map_or(0, |size| size.bytes),
    };
    let group = &state.groups[&descriptor.group.0];
    let obstacle = if descriptor.group.is_everywhere() {
        Some("it is a replicated table, which is on every node".to_owned())
    } else if !report.has_majority(group) {
        Some("its group has no majority".to_owned())
    } else if !report.is_up(NodeId(target)) {
        Some(format!("{to} is down"))
    } else {
        obstacles::in_members(state, group, &copy)
            .or_else(|| obstacles::at_target(state, report, &copy, State::Waiting))
    };
    if let Some(why) = obstacle {
        let message = format!("cannot move partition {id}: {why}");
        return Err(Error::new(Reason::Refused, message));
    }

    let settings = state.settings.get_or_insert_default();
    settings.pins.insert(id, target);
    let steps = if descriptor.partitions().count() > 1 {
        let child = settings.last_group + 1;
        let split = SplitGroup {
            child,
            partitions: vec![id],
        };
        vec![
            waiting_step(descriptor.group.0, Kind::Split(split)),
            waiting_step(child, Kind::Move(copy)),
        ]
    } else {
        vec![waiting_step(descriptor.group.0, Kind::Move(copy))]
    };
    rebalance::start_by_hand(state, steps);
    Ok(())
}

/// Unpins a partition.
pub(crate) fn release(state: &mut ClusterState, id: u32) -> Result<()> {
    owner(state, id)?;
    state.settings.get_or_insert_default().pins.remove(&id);
    Ok(())
}

/// A partition that is pinned to the node, and whose replica there already votes.
pub(super) fn first_on(state: &ClusterState, node: u64) -> Option<u32> {
    let has_arrived = |partition| {
        owner(state, partition).is_ok_and(|group| group.voters().any(|it| it.node.0 == node))
    };
    let pins = &state.settings.as_ref()?.pins;
    let pinned = pins.iter().filter(|(_, holder)| **holder == node);
    pinned
        .map(|(&partition, _)| partition)
        .find(|&partition| has_arrived(partition))
}

/// Drops each pin whose partition is not wanted on its node: the table was dropped, the node is
/// gone, or the move did not happen. It waits for an open rebalance, which may be making that move.
pub(super) fn drop_obsolete(state: &mut ClusterState) {
    if rebalance::is_open(state) {
        return;
    }
    let mut pins = std::mem::take(&mut state.settings.get_or_insert_default().pins);
    pins.retain(|&partition, &mut node| {
        owner(state, partition)
            .is_ok_and(|it| members::wanted_on(&state.groups[&it.group.0], node).is_some())
    });
    state.settings.get_or_insert_default().pins = pins;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::{DATA, cluster, report};

    #[test]
    fn a_partition_is_split_off_before_it_moves_and_its_pin_goes_if_it_does_not() {
        let mut state = cluster(4);
        let report = report(&state, &[]);
        let refusal = move_partition(&mut state, &report, 1, "node3", "node2").unwrap_err();
        assert_eq!(
            refusal.message,
            "cannot move partition 1: node2 holds it already"
        );

        move_partition(&mut state, &report, 1, "node3", "node4").unwrap();
        let steps = state.job.clone().unwrap().steps;
        let groups: Vec<_> = steps.iter().map(|step| step.group).collect();
        assert_eq!(groups, [DATA, DATA + 1]);
        drop_obsolete(&mut state);
        assert_eq!(state.settings.clone().unwrap().pins, [(1, 4)].into());

        rebalance::cancel(&mut state);
        drop_obsolete(&mut state);
        assert!(state.settings.unwrap().pins.is_empty());
    }
}
