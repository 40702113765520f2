//! What each node holds, and what it should hold if no disk is short of room.
//!
//! Fair shares are found by bisection: a level rises, and each node takes its weight times the
//! level until it or its zone is full.

use std::collections::BTreeMap;

use withy_model::NodeId;
use withy_router::plan::{Cluster, Group, Node, Role};

/// The size of one replica of a group.
pub type Measure = fn(&Group) -> u64;

pub fn bytes_of(group: &Group) -> u64 {
    group
        .partitions
        .iter()
        .map(|partition| partition.bytes)
        .sum()
}

pub fn is_active(node: &Node) -> bool {
    matches!(node.role, Role::Active | Role::Relief)
}

/// What each node of the cluster holds.
pub fn held(cluster: &Cluster, measure: Measure) -> BTreeMap<NodeId, u64> {
    let mut held: BTreeMap<NodeId, u64> = cluster.nodes.iter().map(|node| (node.id, 0)).collect();
    for group in &cluster.groups {
        let size = measure(group);
        for &node in &group.nodes {
            *held.entry(node).or_default() += size;
        }
    }
    held
}

/// The size of all replicas.
pub fn total(cluster: &Cluster, measure: Measure) -> u64 {
    held(cluster, measure).into_values().sum()
}

pub fn most_groups(cluster: &Cluster) -> u64 {
    held(cluster, |_| 1).into_values().max().unwrap_or(0)
}

pub fn copies(cluster: &Cluster) -> usize {
    cluster
        .replicas
        .min(cluster.nodes.iter().filter(|node| is_active(node)).count())
}

fn zones(cluster: &Cluster) -> Vec<Vec<&Node>> {
    let mut zones: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
    for node in cluster.nodes.iter().filter(|node| is_active(node)) {
        zones.entry(node.zone.as_str()).or_default().push(node);
    }
    zones.into_values().collect()
}

/// The most copies of a partition that one zone may hold: the least that leaves a place for every
/// copy.
pub fn zone_limit(cluster: &Cluster) -> usize {
    let zones = zones(cluster);
    let copies = copies(cluster);
    let places = |limit: usize| {
        zones
            .iter()
            .map(|zone| zone.len().min(limit))
            .sum::<usize>()
    };
    (0..copies)
        .find(|&limit| places(limit) >= copies)
        .unwrap_or(copies)
}

/// What `nodes` take at this water level, in copies of everything.
fn taken(nodes: &[&Node], level: f64) -> f64 {
    nodes
        .iter()
        .map(|node| (node.weight * level).min(1.0))
        .sum()
}

/// The level at which `amount`, which never falls, reaches `wanted`.
fn level_for(wanted: f64, amount: impl Fn(f64) -> f64) -> f64 {
    // At the top even the lightest node allowed is full.
    let mut low = 0.0_f64;
    let mut high = 2_000.0_f64;
    for _ in 0..64 {
        let middle = low.midpoint(high);
        if amount(middle) < wanted {
            low = middle;
        } else {
            high = middle;
        }
    }
    high
}

/// Each node's fair share, which is 0 if it is not active.
pub fn fair(cluster: &Cluster, measure: Measure) -> BTreeMap<NodeId, f64> {
    let one_copy = cluster.groups.iter().map(measure).sum::<u64>() as f64;
    let zones = zones(cluster);
    let limit = zone_limit(cluster) as f64;
    let level = level_for(copies(cluster) as f64, |level| {
        zones
            .iter()
            .map(|zone| taken(zone, level).min(limit))
            .sum::<f64>()
    });
    let mut fair: BTreeMap<NodeId, f64> = cluster.nodes.iter().map(|node| (node.id, 0.0)).collect();
    for zone in &zones {
        let level = level.min(level_for(limit, |level| taken(zone, level)));
        fair.extend(
            zone.iter()
                .map(|&node| (node.id, one_copy * taken(&[node], level))),
        );
    }
    fair
}

/// The sum of the nodes' shortfalls.
pub fn minimum(cluster: &Cluster, measure: Measure) -> f64 {
    let held = held(cluster, measure);
    fair(cluster, measure)
        .into_iter()
        .map(|(node, fair)| (fair - held[&node] as f64).max(0.0))
        .sum()
}

/// The furthest that a node is from its share, as a part of that share.
pub fn worst_distance(cluster: &Cluster, measure: Measure) -> f64 {
    let held = held(cluster, measure);
    let shares = fair(cluster, measure)
        .into_iter()
        .filter(|&(_, fair)| fair > 0.0);
    shares
        .map(|(node, fair)| (held[&node] as f64 / fair - 1.0).abs())
        .fold(0.0, f64::max)
}
