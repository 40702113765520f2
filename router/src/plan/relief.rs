//! When a group is split, or changes its leader, without a rebalance. Neither copies any data.
//!
//! A log entry costs about as much as eight writes in it, so a group that is not needed halves the
//! speed. A cluster therefore starts with one, and gets another only for these reasons:
//!
//! - A group is too large to move or to rebuild quickly.
//! - A leader's node is saturated, while another of the group's nodes has room.
//! - A group can apply its entries no faster, while its leader's machine has idle cores.
//!
//! Each has a bound, so load that never lets up does not split groups for ever.

use std::collections::BTreeMap;

use withy_model::{GroupId, NodeId};

use super::{Cluster, Group, Partition, Step};

/// A group of this size moves in half a minute at the default rate.
pub const MOST_GROUP_BYTES: u64 = 2 << 30;
/// Workers, or the applying of one group, are saturated from this part of the time on.
const SATURATED: f64 = 0.75;
/// A node has room if its workers are busy for at most this part of the time, and its machine has
/// this part of a core idle.
const ROOMY: f64 = 0.5;
/// A saturated node hands work on only while it leads more than this times an even share of it.
const UNEVEN: f64 = 1.2;
/// A group that has more than this part of its leader's load is split, since handing it on whole
/// would only move the trouble.
const DOMINANT: f64 = 2.0 / 3.0;
/// A split that leaves either half less than this part gains too little, as with one hot key.
const LEAST_HALF: f64 = 0.2;

/// How hard the cluster has worked over the last few seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pressure {
    /// A node that is missing is neither saturated nor has room.
    pub nodes: BTreeMap<NodeId, NodePressure>,
    /// The part of the time that each group's leader spent applying entries.
    pub applying: BTreeMap<GroupId, f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodePressure {
    pub cores: usize,
    /// The part of the time for which its workers were busy.
    pub busy: f64,
    /// How many cores of its machine were idle.
    pub idle_cores: f64,
}

impl NodePressure {
    fn has_room(&self) -> bool {
        self.busy <= ROOMY && self.idle_cores >= ROOMY
    }
}

impl Pressure {
    /// Whether load can be a reason for [`relieve`] to act.
    pub fn is_high(&self) -> bool {
        let nodes = self.nodes.values().map(|node| &node.busy);
        let mut parts = nodes.chain(self.applying.values());
        parts.any(|&part| part >= SATURATED)
    }
}

/// The one split of a group or change of its leader that is due, if any is.
pub fn relieve(cluster: &Cluster, pressure: &Pressure) -> Option<Step> {
    let groups = || cluster.groups.iter().filter(|group| group.is_available);
    let nodes = || cluster.nodes.iter().map(|node| node.id);
    groups()
        .find_map(|group| split_if_large(cluster, group))
        .or_else(|| nodes().find_map(|node| unload(cluster, pressure, node)))
        .or_else(|| groups().find_map(|group| split_if_serial(cluster, pressure, group)))
}

fn split_if_large(cluster: &Cluster, group: &Group) -> Option<Step> {
    let bytes: u64 = group.partitions.iter().map(|it| it.bytes).sum();
    if bytes <= MOST_GROUP_BYTES {
        return None;
    }
    halve(cluster, group, |it| it.bytes as f64)
}

/// Takes a step toward leading less on a saturated node.
fn unload(cluster: &Cluster, pressure: &Pressure, node: NodeId) -> Option<Step> {
    let active = || cluster.nodes.iter().filter(|it| it.role.is_active());
    let even = cluster.groups.iter().map(load_of).sum::<f64>() / active().count() as f64;
    let led = led_load(cluster, node);
    if pressure.nodes.get(&node)?.busy < SATURATED || led <= UNEVEN * even {
        return None;
    }
    let successor = |group: &Group| {
        let able = active().filter(|it| it.spare_bytes > 0 && group.nodes.contains(&it.id));
        able.map(|it| (it.id, led_load(cluster, it.id)))
            .filter(|(id, load)| {
                *load < even && pressure.nodes.get(id).is_some_and(NodePressure::has_room)
            })
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(id, _)| id)
    };
    let step_for = |group: &Group| {
        let node = successor(group)?;
        if load_of(group) > DOMINANT * led {
            return halve(cluster, group, |it| it.load);
        }
        Some(Step::Lead {
            group: group.id,
            node,
        })
    };
    cluster
        .groups
        .iter()
        .filter(|group| group.leader == node && group.is_available && load_of(group) > 0.0)
        .filter_map(|group| Some((load_of(group), step_for(group)?)))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, step)| step)
}

/// Groups apply their entries side by side, so more of them use more cores, up to one each.
fn split_if_serial(cluster: &Cluster, pressure: &Pressure, group: &Group) -> Option<Step> {
    let leader = pressure.nodes.get(&group.leader)?;
    let is_beside = |other: &&Group| other.nodes.contains(&group.leader) && load_of(other) > 0.0;
    let has_spare_core =
        leader.idle_cores >= 1.0 && cluster.groups.iter().filter(is_beside).count() < leader.cores;
    if *pressure.applying.get(&group.id)? < SATURATED || !has_spare_core {
        return None;
    }
    halve(cluster, group, |it| it.load)
}

fn load_of(group: &Group) -> f64 {
    group.partitions.iter().map(|it| it.load).sum()
}

fn led_load(cluster: &Cluster, node: NodeId) -> f64 {
    let led = cluster.groups.iter().filter(|group| group.leader == node);
    led.map(load_of).sum()
}

/// Splits a group where the two sides weigh most nearly the same. Neighbouring partitions stay
/// together, since scans read them as one run.
fn halve(cluster: &Cluster, group: &Group, weight: fn(&Partition) -> f64) -> Option<Step> {
    let total: f64 = group.partitions.iter().map(weight).sum();
    let mut lower = 0.0;
    let lighter_sides = group.partitions.iter().map(|partition| {
        lower += weight(partition);
        f64::min(lower, total - lower)
    });
    let (last_kept, lighter) = lighter_sides
        .enumerate()
        .max_by(|a, b| a.1.total_cmp(&b.1))?;
    let given = &group.partitions[last_kept + 1..];
    (lighter > LEAST_HALF * total).then(|| Step::SplitGroup {
        group: group.id,
        child: GroupId(cluster.last_group.0 + 1),
        partitions: given.iter().map(|it| it.id).collect(),
    })
}
