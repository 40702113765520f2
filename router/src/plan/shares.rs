//! Fair shares: by weight, with no more than one copy on a node, and no more than its part of the
//! copies in a zone.
//!
//! They are found by water-filling (weighted max-min fairness). A water level rises, and each node
//! takes its weight times the level until it or its zone is full.

use std::collections::BTreeMap;

use super::Cluster;

/// The cluster's failure domains, and how many copies of a partition each may hold.
pub(super) struct Zones {
    /// For each node, its zone's number. Nodes with no zone share one.
    pub of: Vec<usize>,
    /// The most copies of a partition in one zone: the fewest with which all copies find a node.
    pub limit: usize,
    /// For each zone, its active nodes.
    members: Vec<Vec<usize>>,
    /// The copies of each partition: the cluster's number, or that of active nodes if it is less.
    copies: usize,
}

impl Zones {
    pub fn new(cluster: &Cluster) -> Self {
        let mut numbers = BTreeMap::new();
        let mut of = Vec::new();
        let mut members = Vec::<Vec<usize>>::new();
        for (index, node) in cluster.nodes.iter().enumerate() {
            let number = *numbers.entry(&node.zone).or_insert(members.len());
            members.resize(numbers.len(), Vec::new());
            members[number].extend(node.role.is_active().then_some(index));
            of.push(number);
        }
        let copies = cluster.replicas.min(members.iter().map(Vec::len).sum());
        let is_enough = |&limit: &usize| {
            members
                .iter()
                .map(|zone| zone.len().min(limit))
                .sum::<usize>()
                >= copies
        };
        Self {
            of,
            limit: (1..=copies).find(is_enough).unwrap_or(1),
            members,
            copies,
        }
    }
}

/// The least water level, up to `highest`, at which `filled` reaches `wanted`, found by bisection.
fn water_level(highest: f64, wanted: f64, filled: impl Fn(f64) -> f64) -> f64 {
    let mut low = 0.0;
    let mut high = highest;
    for _ in 0..64 {
        let middle = (low + high) / 2.0;
        if filled(middle) < wanted {
            low = middle;
        } else {
            high = middle;
        }
    }
    high
}

/// Each node's share of all replicas, where one copy of everything weighs `one_copy`. No node gets
/// more than its entry in `most`.
pub(super) fn fair(cluster: &Cluster, zones: &Zones, one_copy: f64, most: &[f64]) -> Vec<f64> {
    let share = |node: usize, level: f64| {
        (level * cluster.nodes[node].weight)
            .min(one_copy)
            .min(most[node])
    };
    let in_zone =
        |zone: &[usize], level: f64| zone.iter().map(|&node| share(node, level)).sum::<f64>();
    let zone_most = zones.limit as f64 * one_copy;
    let least_weight = cluster
        .nodes
        .iter()
        .map(|node| node.weight)
        .fold(1.0, f64::min);
    // At this level every node is full.
    let highest = one_copy / least_weight;
    let in_all = |level| {
        zones
            .members
            .iter()
            .map(|zone| in_zone(zone, level).min(zone_most))
            .sum()
    };
    let common = water_level(highest, zones.copies as f64 * one_copy, in_all);
    let mut shares = vec![0.0; cluster.nodes.len()];
    for zone in &zones.members {
        // A zone that is full below the common level stays at its own.
        let own = water_level(common, zone_most, |level| in_zone(zone, level));
        for &node in zone {
            shares[node] = share(node, own);
        }
    }
    shares
}
