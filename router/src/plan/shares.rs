//! Fair shares: by weight, with no more than one copy on a node, and no more than its part of the copies in a zone.

use std::collections::BTreeMap;

use super::Cluster;

pub(super) struct Zones {
    /// For each node, its zone's number. Nodes with no zone share one.
    pub of: Vec<usize>,
    /// The most copies of a partition in one zone: the fewest with which all copies find a node.
    pub limit: usize,
    /// The active nodes of each.
    members: Vec<Vec<usize>>,
    copies: usize,
}

impl Zones {
    pub fn new(cluster: &Cluster) -> Self {
        let (mut numbers, mut of, mut members) = (BTreeMap::new(), Vec::new(), Vec::<Vec<usize>>::new());
        for (place, node) in cluster.nodes.iter().enumerate() {
            let number = *numbers.entry(&node.zone).or_insert(members.len());
            members.resize(numbers.len(), Vec::new());
            members[number].extend(node.role.is_active().then_some(place));
            of.push(number);
        }
        let copies = cluster.replicas.min(members.iter().map(Vec::len).sum());
        let is_enough = |&limit: &usize| members.iter().map(|zone| zone.len().min(limit)).sum::<usize>() >= copies;
        Self { of, limit: (1..=copies).find(is_enough).unwrap_or(1), members, copies }
    }
}

/// The least level, up to `highest`, at which `filled` reaches `wanted`.
fn level(highest: f64, wanted: f64, filled: impl Fn(f64) -> f64) -> f64 {
    let (mut low, mut high) = (0.0, highest);
    for _ in 0..64 {
        let middle = (low + high) / 2.0;
        *if filled(middle) < wanted { &mut low } else { &mut high } = middle;
    }
    high
}

/// Each node's share of all copies of `one_copy`, where none gets more than its entry in `most`.
pub(super) fn fair(cluster: &Cluster, zones: &Zones, one_copy: f64, most: &[f64]) -> Vec<f64> {
    let share = |node: usize, level: f64| (level * cluster.nodes[node].weight).min(one_copy).min(most[node]);
    let in_zone = |zone: &[usize], level: f64| zone.iter().map(|&node| share(node, level)).sum::<f64>();
    let zone_most = zones.limit as f64 * one_copy;
    let highest = one_copy / cluster.nodes.iter().map(|node| node.weight).fold(1.0, f64::min);
    let in_all = |level| zones.members.iter().map(|zone| in_zone(zone, level).min(zone_most)).sum();
    let common = level(highest, zones.copies as f64 * one_copy, in_all);
    let mut shares = vec![0.0; cluster.nodes.len()];
    for zone in &zones.members {
        let own = level(common, zone_most, |level| in_zone(zone, level));
        zone.iter().for_each(|&node| shares[node] = share(node, own));
    }
    shares
}
